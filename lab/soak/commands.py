"""Running the real command lines quickly: each is forked from a process that has imported the package."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NamedTuple, NoReturn, Self

from controlplane.waiting import wait_for
from lab.forking.identity import become
from lab.forking.preload import preload
from lab.soak import journal_kills
from lab.soak.sabotage import SABOTAGES

HANG_SECONDS = 240
# The audit events that come just before a change to the world.
_EFFECTS = {"subprocess.Popen", "socket.connect"} | {
    f"os.{name}" for name in ("kill", "link", "mkdir", "remove", "rename", "rmdir", "symlink")
}


class Command(NamedTuple):
    task: str
    verb: str  # with its flags, such as "teardown --force"
    arguments: Sequence[str] = ()
    delay: float = 0  # seconds before it begins
    kill_after: float | None = None  # seconds
    kill_at: int | None = None  # just before this effect, counted from 1
    spared_steps: frozenset[str] | None = (
        None  # if given, it dies at the first journalled step that is not one
    )

    @property
    def name(self) -> str:
        return self.verb.split()[0]

    @property
    def argv(self) -> list[str]:
        words = [*self.verb.split(), *self.arguments, "--json"]
        if self.name in ("spawn", "teardown"):
            return [f"fm-{self.name}", self.task, *words[1:]]
        return ["fm-control", self.task, *words]


class Ending(NamedTuple):
    code: str  # "ok", "killed", "hung", "crashed", or the code of the command's error
    said: str
    reply: Mapping[str, Any] = {}


class Runner:
    """One parent of commands. Only one thread may use it at a time."""

    def __init__(self, sabotage: str | None) -> None:
        preload()
        self._pipe, theirs = Pipe()
        self._pid = os.fork()
        if not self._pid:
            self._pipe.close()
            _serve(theirs, sabotage)
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()
        os.waitpid(self._pid, 0)

    def run(self, commands: Sequence[Command], env: Mapping[str, str]) -> list[Ending]:
        """Start these commands at once, and wait for them all."""
        self._pipe.send((commands, env))
        endings: list[Ending] = self._pipe.recv()
        return endings

    def abort(self) -> None:
        """End it, with its commands. A `run` under way raises EOFError."""
        os.kill(self._pid, signal.SIGTERM)


def _serve(pipe: Connection, sabotage: str | None) -> NoReturn:
    children: list[_Child] = []
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if sabotage:
            SABOTAGES[sabotage]()
        gc.freeze()
        while True:
            commands, env = pipe.recv()
            children.clear()
            children.extend(_Child(command, env) for command in commands)
            wait_for(lambda: all([child.poll() for child in children]), 2 * HANG_SECONDS, longest_pause=0.02)  # noqa: C419
            pipe.send([child.ending for child in children])
    except (EOFError, KeyboardInterrupt):
        for child in children:
            child.kill()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


class _Child:
    def __init__(self, command: Command, env: Mapping[str, str]) -> None:
        self.ending: Ending | None = None
        self._command = command
        self._streams = [tempfile.TemporaryFile(dir=env["TMPDIR"]) for _ in range(2)]  # noqa: SIM115
        self._started = time.monotonic()
        self._pid = os.fork()
        if not self._pid:
            try:
                _become(command, env, self._streams)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(70)

    def poll(self) -> Ending | None:
        if self.ending is None:
            age = time.monotonic() - self._started
            if age > HANG_SECONDS:
                self.kill()
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self.ending = self._read(os.waitstatus_to_exitcode(status), hung=age > HANG_SECONDS)
        return self.ending

    def kill(self) -> None:
        if self.ending is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def _read(self, status: int, *, hung: bool) -> Ending:
        printed, said = map(_drain, self._streams)
        if hung:
            return Ending("hung", said)
        if status == -signal.SIGKILL and (step := journal_kills.last_words(said)):
            return Ending("killed", said, {"step": step})
        timed_out = status == -signal.SIGALRM and self._command.kill_after
        if timed_out or (status == -signal.SIGKILL and self._command.kill_at):
            return Ending("killed", said)
        try:
            reply = json.loads(printed)
            code = reply["error"]["code"] if status else "ok"
        except (ValueError, KeyError):
            return Ending("crashed", f"exit status {status}: {printed}{said}")
        return Ending("crashed" if code == "internal_error" else code, said, reply)


def _drain(stream: IO[bytes]) -> str:
    with stream:
        stream.seek(0)
        return stream.read().decode(errors="replace").strip()


def _become(command: Command, env: Mapping[str, str], streams: Sequence[IO[bytes]]) -> None:
    become(command.argv, "/", env, [os.open(os.devnull, os.O_RDONLY), *(each.fileno() for each in streams)])
    for fatal in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(fatal, signal.SIG_DFL)
    time.sleep(command.delay)
    if command.kill_after:
        # Unhandled, SIGALRM ends a process as SIGKILL does, and the kernel picks the instant.
        signal.setitimer(signal.ITIMER_REAL, command.kill_after)
    if command.kill_at:
        _die_at_effect(command.kill_at)
    if command.spared_steps is not None:
        journal_kills.die_at_a_new_step(command.spared_steps)
    importlib.import_module(f"controlplane.cli.{sys.argv[0].removeprefix('fm-')}").main()


def _die_at_effect(left: int) -> None:
    pid = os.getpid()

    def count(event: str, _arguments: object) -> None:
        nonlocal left
        if event in _EFFECTS:
            left -= 1
            if left == 0:
                os.kill(pid, signal.SIGKILL)

    sys.addaudithook(count)
