"""Running the real command lines quickly: each is forked from a process that has imported the package."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, NoReturn, Self

from controlplane.context import Context
from controlplane.processes.table import ProcessTable
from controlplane.store.home import Home
from lab.forking.identity import become
from lab.forking.preload import preload
from lab.soak import journal_kills, python_calls
from lab.soak.blows import Blow
from lab.soak.nursery import Nursery

HANG_SECONDS = 240
#: The `task` of a command of `fm-fleet`.
FLEET = "fleet"
#: How a command ends that a blow has struck.
STRUCK = ("killed", "interrupted", "outcome_unknown")


class Command(NamedTuple):
    task: str
    verb: str  # with the flags that make it a step of its own, such as "teardown --force"
    arguments: Sequence[str] = ()
    route: Literal["shell", "api", "mcp"] = "shell"
    among: Sequence[str] = ()  # the tasks that a command of `fm-fleet` may change
    delay: float = 0  # seconds before it begins
    blow: Blow | None = None
    patience: Blow | None = None  # for the command itself, where `blow` is for its workers and may never come
    #: If given, it dies at the first journalled step that is not one of these.
    spared_steps: frozenset[str] | None = None
    #: What git's reflogs call it.
    signature: str = ""

    @property
    def name(self) -> str:
        return self.verb.split()[0]

    @property
    def words(self) -> list[str]:
        """Those after its name."""
        return [*self.verb.split()[1:], *self.arguments]

    @property
    def tasks(self) -> Sequence[str]:
        return self.among if self.task == FLEET else [self.task]

    @property
    def may_remove(self) -> bool:
        """A spawn that fails takes its worktree away as a teardown does."""
        return self.name in ("spawn", "teardown", "run") or "--teardown" in self.words

    @property
    def has_workers(self) -> bool:
        return self.route != "shell" or bool(self.among)

    @property
    def argv(self) -> list[str]:
        if self.task == FLEET:
            return ["fm-fleet", self.name, *self.words, "--json"]
        if self.name in ("spawn", "teardown"):
            return [f"fm-{self.name}", self.task, *self.words, "--json"]
        return ["fm-control", self.task, self.name, *self.words, "--json"]


class Ending(NamedTuple):
    code: str  # "ok", "killed", "hung", "crashed", or the code of the command's error
    said: str
    reply: Mapping[str, Any] = {}

    @classmethod
    def of(cls, reply: Mapping[str, Any], said: str = "") -> Ending:
        code = "interrupted" if reply.get("interrupted") else (reply.get("error") or {}).get("code", "ok")
        return cls("crashed" if code == "internal_error" else code, said, reply)

    @property
    def message(self) -> str:
        error = self.reply.get("error") or {}
        return " ".join([error.get("message", ""), *error.get("details", ())]).strip()

    def for_task(self, task: str) -> Ending:
        """What a command on several tasks has said of one."""
        if "results" not in self.reply:
            return self
        each = next((each for each in self.reply["results"] if each["task"] == task), None)
        if each is None or each["outcome"] in ("skipped", "not_started"):
            return Ending("skipped", self.said, {"changes": each["changes"] if each else []})
        return Ending.of(each["data"] or each, self.said)


def warm_up() -> None:
    """Do once, ahead of the forks, what every command begins with: imports, and compiling its patterns."""
    preload()
    with tempfile.TemporaryDirectory() as empty:
        matcher = Context(Home.at(Path(empty))).harnesses.matcher
        for process in ProcessTable.scan():
            matcher.match(process)


class Runner:
    """One parent of commands. Only one thread may use it at a time."""

    def __init__(self, nursery: Nursery) -> None:
        self._pipe, theirs = Pipe()
        self._pid = os.fork()
        if not self._pid:
            self._pipe.close()
            _serve(theirs, nursery)
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()
        os.waitpid(self._pid, 0)

    def run(self, commands: Sequence[Command], env: Mapping[str, str]) -> list[Ending]:
        """Start these commands at once, and wait for them all, and for their workers."""
        self._pipe.send((commands, env))
        endings: list[Ending] = self._pipe.recv()
        return endings

    def abort(self) -> None:
        """End it, with its commands. A `run` under way raises EOFError."""
        os.kill(self._pid, signal.SIGTERM)


def _serve(pipe: Connection, nursery: Nursery) -> NoReturn:
    children: list[_Child] = []
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        gc.freeze()
        while True:
            commands, env = pipe.recv()
            children.extend(_Child(command, env, nursery) for command in commands)
            endings = []
            while children:
                endings.append(children[0].wait())
                del children[0]
            pipe.send(endings)
    except (EOFError, KeyboardInterrupt):
        for child in children:
            child.kill()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


class _Child:
    def __init__(self, command: Command, env: Mapping[str, str], nursery: Nursery) -> None:
        self._command = command
        self._streams = [tempfile.TemporaryFile(dir=env["TMPDIR"]) for _ in range(2)]  # noqa: SIM115
        self._deadline = time.monotonic() + HANG_SECONDS
        self._lifeline, theirs = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                nursery.supply_workers(
                    [theirs], command.blow if command.blow and command.blow.in_worker else None
                )
                _become(command, env, self._streams)
            except KeyboardInterrupt:  # before or after the command can report it, as at Python's start
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.raise_signal(signal.SIGINT)
            except BaseException:
                traceback.print_exc()
            finally:
                if sys.exception():  # one that came while another was being handled
                    traceback.print_exc()
                os._exit(70)
        os.close(theirs)

    def wait(self) -> Ending:
        hung = not select.select([self._lifeline], [], [], max(self._deadline - time.monotonic(), 0))[0]
        os.close(self._lifeline)
        if hung:
            self.kill()
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        printed, said = map(_drain, self._streams)
        if hung:
            return Ending("hung", said)
        if status == -signal.SIGKILL and (step := journal_kills.last_words(said)):
            return Ending("killed", said, {"step": step})
        if self._command.blow and -status in (signal.SIGKILL, signal.SIGALRM, signal.SIGINT):
            return Ending("killed", said)
        if self._command.name == "events" and not (status or printed):
            return Ending("ok", said)  # one line an event, and there is none yet
        try:
            return Ending.of(json.loads(printed.rpartition("\n")[2]), said)
        except ValueError:
            return Ending("crashed", f"exit status {status} (blow: {self._command.blow}): {printed}{said}")

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)


def _drain(stream: IO[bytes]) -> str:
    with stream:
        stream.seek(0)
        return stream.read().decode(errors="replace").strip()


def _become(command: Command, env: Mapping[str, str], streams: Sequence[IO[bytes]]) -> None:
    files = [os.open(os.devnull, os.O_RDONLY), *(each.fileno() for each in streams)]
    become(command.argv, "/", {**env, "GIT_COMMITTER_NAME": command.signature}, files)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    time.sleep(command.delay)
    if blow := command.patience if command.blow and command.blow.in_worker else command.blow:
        blow.set_up(os.getpid())
    if command.spared_steps is not None:
        journal_kills.die_at_a_new_step(command.spared_steps)
    if command.route == "api":
        python_calls.main(None if command.task == FLEET else command.task, command.name, command.words)
    importlib.import_module(f"controlplane.cli.{sys.argv[0].removeprefix('fm-')}").main()
