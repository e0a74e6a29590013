"""Calls to one tmux server through libtmux, and the ways round what its public API lacks.

`tmux_cmd` takes no timeout, input, environment or directory. Changing our own would affect other threads.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections.abc import Sequence

from controlplane.sdk import REPLY_LIMIT, RuntimeUnknown, login_environment, run_runtime

_NOT_RUNNING = ("no server running on ", "(No such file or directory)", "(Connection refused)")
_FROM_THE_ROOT = ("/bin/sh", "-c", 'cd / && exec /usr/bin/env -i "$@"', "sh")
_LAST_OUTPUT_WAIT = 0.2
#: A hung server keeps a killed client's pipes open, and with them our thread. Later calls wait for that one.
_stuck: dict[object, threading.Thread] = {}


class Failed(RuntimeUnknown):
    """tmux failed or hung, after it had printed these lines."""

    def __init__(self, message: str, printed: Sequence[str]) -> None:
        super().__init__(message)
        self.printed = printed


class NotRunning(Failed):
    """The server's socket is missing or refuses connections."""


def tmux(arguments: list[str], timeout: float, *, as_login: bool = False) -> list[str]:
    """Run tmux and return the lines that it printed.

    A client hands its environment and directory to a server that it starts, its `update-environment`
    variables to a new session, and its PATH to a new window. `as_login` keeps the caller's out of them.
    """
    from libtmux.common import tmux_cmd

    if not (program := shutil.which("tmux")):
        raise RuntimeUnknown("tmux is not installed, or not on PATH")
    # -u: in a C locale tmux would print every other character as an underscore.
    argv = [os.path.abspath(program), "-u", *arguments]
    if as_login:
        argv = [*_FROM_THE_ROOT, *map("=".join, login_environment("TMUX_TMPDIR").items()), *argv]
    server, late = _identity(arguments), f"tmux did not answer within {timeout:g} s"
    if earlier := _stuck.get(server):
        earlier.join(timeout)
        if earlier.is_alive():
            raise Failed(late, ())
        _stuck.pop(server, None)
    # libtmux runs the command inside the constructor. Making the object first gives us its process to
    # kill while another thread waits in there.
    call = tmux_cmd.__new__(tmux_cmd)
    failures: list[Exception] = []

    def work() -> None:
        try:
            tmux_cmd.__init__(call, *argv[1:], tmux_bin=argv[0])
        except Exception as error:  # it is raised in the caller's thread
            failures.append(error)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(timeout)
    if worker.is_alive():
        if hasattr(call, "process"):
            call.process.kill()
        worker.join(_LAST_OUTPUT_WAIT)
        if server and worker.is_alive():
            _stuck[server] = worker
        raise Failed(late, getattr(call, "stdout", ()))
    if failures:
        raise RuntimeUnknown(f"cannot run tmux: {failures[0]!r}")
    if call.returncode:
        complaint = " ".join(call.stderr)[:500] or f"exit status {call.returncode}"
        stopped = any(sign in complaint for sign in _NOT_RUNNING)
        raise (NotRunning if stopped else Failed)(f"tmux: {complaint}", call.stdout)
    if sum(map(len, call.stdout)) > REPLY_LIMIT:
        raise RuntimeUnknown(f"tmux printed more than {REPLY_LIMIT} bytes")
    return call.stdout


def _identity(arguments: Sequence[str]) -> tuple[int, int] | None:
    """Of the socket that they name. A new server at the same path has another."""
    with contextlib.suppress(OSError, ValueError):
        socket = os.stat(arguments[arguments.index("-S") + 1])
        return socket.st_dev, socket.st_ino
    return None


def load_buffer(server: str, name: str, data: bytes, timeout: float) -> None:
    done = run_runtime(["tmux", "-S", server, "load-buffer", "-b", name, "-"], timeout, stdin=data)
    if done.status:
        raise RuntimeUnknown(f"tmux: {done.complaint}")


def literal(text: str) -> str:
    """Keep tmux from reading `#` in an argument as a format, or a last `;` as the end of the command."""
    text = text.replace("#", "##")
    return f"{text[:-1]}\\;" if text.endswith(";") else text
