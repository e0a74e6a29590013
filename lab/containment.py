"""Running a command in a pid namespace, where it sees only its own processes and none outlives it."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab.capacity import Capacity
from lab.setup import say
from lab.watchdog import watch

_PID_NAMESPACE = ("--pid", "--fork", "--mount-proc", "--kill-child")
_AS_USER = ("--user", "--map-current-user")
# The first process has to reap orphans, which a shell does while it waits.
_INIT = ("/bin/sh", "-c", '"$@"; exit $?', "init")
_PR_SET_PDEATHSIG = 1


class Uncontained(Exception):
    """This system gives us no pid namespace. The argument says why."""


def namespace_prefix() -> list[str]:
    """The words to put before a command, found by trying them."""
    if sys.platform != "linux" or not (unshare := shutil.which("unshare")):
        raise Uncontained("it takes Linux and unshare")
    for extra in ((), _AS_USER):
        prefix = [unshare, *extra, *_PID_NAMESPACE, *_INIT]
        trial = subprocess.run([*prefix, "true"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        if trial.returncode == 0:
            return prefix
    raise Uncontained(trial.stderr.decode(errors="replace").strip())


def run_contained(
    argv: Sequence[str], env: Mapping[str, str], cwd: Path | None = None, within: Capacity | None = None
) -> int:
    """Run `argv` and return its exit status. With no namespace to be had, say so and run it anyway.

    A namespace that comes near to using up `within` is killed.
    """
    try:
        prefix = namespace_prefix()
    except Uncontained as reason:
        say(f"no pid namespace here ({reason}); going on with private servers and homes only")
        child = subprocess.Popen(argv, env=env, cwd=cwd)
        # Ctrl+C reaches the command from the terminal, and it has to be given time to clean up.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: child.send_signal(signal.SIGINT))
    else:
        early: list[int] = []
        signal.signal(signal.SIGINT, lambda number, _: early.append(number))
        # A signal to one's own process group crosses a pid namespace, so the group must not be our caller's.
        child = subprocess.Popen(
            [*prefix, *argv], env=env, cwd=cwd, start_new_session=True, preexec_fn=_go_first
        )
        signal.signal(signal.SIGINT, lambda *_: _interrupt(child))
        if early:
            _interrupt(child)
        if within:
            watch(child, within)
    status = child.wait()
    return status if status >= 0 else 128 - status


def _interrupt(child: subprocess.Popen[bytes]) -> None:
    if child.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGINT)


def _go_first() -> None:
    """Die with the lab, and before the machine's other processes when memory runs out."""
    # unshare ignores SIGTERM, so ending the lab would otherwise leave the namespace running.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
