"""A worker runs requests for `Fleet`, for a bulk verb, or for a caller that the verb would stop.

Jobs go to its standard input and events come back on its standard output, one JSON object a line. It is
nobody's child and has no terminal, and it ends when its input does. It ends its verb first only for a caller
that the verb stops, or that may leave.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Self

from controlplane.context import Context
from controlplane.errors import ControlError, Refusal, as_control_error, print_traceback
from controlplane.outcome import Event, Outcome
from controlplane.processes.caller import Caller
from controlplane.processes.table import Process, find_pinned, own_lineage
from controlplane.processes.tag import Tag
from controlplane.programs import REPLY_LIMIT
from controlplane.store.home import Home
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import HomeRequest, Request, TaskRequest

_ERROR_FIELDS = ("code", "message", "details", "next_step", "exit_code", "stage")
_PATH = "FM_WORKER_PATH"
_START = f"""import os, sys; sys.path[:] = os.environ.pop("{_PATH}").split(os.pathsep)
import {__name__}; {__name__}.serve()"""


class Worker:
    """It takes one job at a time. Use it in a `with` block."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._printed = _scratch_file()
        self._read_up_to = 0
        self._process: Process | None = None
        self._starter = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            env={**caller.environment, _PATH: os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._printed, contextlib.suppress(OSError), self._starter:
            pass

    def run(
        self, context: Context, request: Request[Any], task: str | None = None, premise: Premise | None = None
    ) -> Outcome:
        """As `request.run(context, ...)`: events, effects, the outcome and an error all arrive here."""
        assert self._starter.stdin
        job = {
            "request": [type(request).__module__, type(request).__name__, request.given()],
            "task": task,
            "premise": premise and premise.as_json(),
            "home": list(map(str, context.home)),
            "caller": [self._caller.pins, self._caller.tag],
            "warned": context.warnings,
            "may_leave": self._caller.may_leave,
        }
        with contextlib.suppress(BrokenPipeError):
            self._starter.stdin.write(f"{json.dumps(job)}\n".encode())
            self._starter.stdin.flush()
        return self.wait(context)

    def wait(self, context: Context) -> Outcome:
        """Go on with a `run` that Ctrl+C has cut short."""
        for reply in self._replies():
            if "pin" in reply:
                self._process = find_pinned(reply["pin"])
            elif "event" in reply:
                event = Event(*reply["event"])
                tell = {"warning": context.warn, "effect": context.changed}.get(event.kind)
                tell(event.message) if tell else context.listener(event)
            else:
                self._repeat_printed(context)
                context.changes[:] = reply["changes"]
                if "outcome" in reply:
                    return Outcome(*reply["outcome"])
                raise (Refusal if reply["refusal"] else ControlError)(**reply["error"])
        self._repeat_printed(context)
        raise ControlError(
            "outcome_unknown", "its worker ended without a result", next_step="run the same command again"
        )

    def interrupt(self) -> bool:
        """Return False if it has not got as far as saying who it is."""
        if self._process:
            self._process.signal(signal.SIGINT)
        return self._process is not None

    def _replies(self) -> Iterator[dict[str, Any]]:
        assert self._starter.stdout
        return (json.loads(line) for line in self._starter.stdout if line.endswith(b"\n"))

    def _repeat_printed(self, context: Context) -> None:
        """What a plugin has printed."""
        printed = os.pread(self._printed.fileno(), REPLY_LIMIT, self._read_up_to)
        self._read_up_to += len(printed)
        for line in printed.decode(errors="replace").splitlines():
            context.say(line)


def _scratch_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile()
    except OSError:  # a full disk must not keep an agent from being stopped
        return open(os.devnull, "r+b")


def run_detached(
    context: Context, request: Request[Any], task: str | None = None, premise: Premise | None = None
) -> Outcome:
    """Run one request in a worker, and pass its result on for as long as this process is left alive."""
    with Worker(context.caller) as worker:
        try:
            return worker.run(context, request, task, premise)
        except KeyboardInterrupt:
            # A person's Ctrl+C is meant for the work. An agent's may be the effect of its own stop.
            lineage = filter(None, map(find_pinned, context.caller.pins))
            if (
                context.caller.tag
                or any(map(context.harnesses.matcher.match, lineage))
                or not worker.interrupt()
            ):
                context.changes.append("handed the verb to a detached worker")
                raise
            return worker.wait(context)


class _Absent(Caller):
    """The caller, as its worker knows it."""

    in_worker = True
    departure = threading.Lock()

    def step_out(self) -> None:
        os.chdir("/")


def serve() -> None:
    """The worker's own side. This process is its alone."""
    if os.fork():
        os._exit(0)
    jobs, replies = open(os.dup(0), "rb"), open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(
            number, lambda *_: None
        )  # the caller's SIG_IGN would pass on to the servers that we start
    caller, waiting = _Absent(), queue.SimpleQueue[dict[str, Any] | None]()

    def listen() -> None:
        may_leave = False
        for job in (json.loads(line) for line in jobs if line.endswith(b"\n")):
            may_leave = job["may_leave"]
            waiting.put(job)
        if not (caller.is_stopped_too or may_leave):
            with caller.departure:
                os._exit(0)  # or a rerun of a command that was killed would find its tasks locked
        waiting.put(None)

    threading.Thread(target=listen, daemon=True).start()
    _reply(replies, pin=own_lineage()[0].pin)
    while job := waiting.get():
        with contextlib.suppress(OSError, TypeError):
            os.chdir(caller.directory)  # type: ignore[arg-type]
        _work(job, caller, replies)
    os._exit(0)


def _work(job: dict[str, Any], caller: _Absent, replies: IO[str]) -> None:
    module, name, options = job["request"]
    caller.pins, tag = job["caller"]
    caller.tag, caller.is_stopped_too = tag and Tag(*tag), False

    def tell(event: Event) -> None:
        _reply(replies, event=event)

    context = Context(Home(*map(Path, job["home"])), caller, tell)
    context.warnings = job["warned"]
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ending: dict[str, Any] = {
            "outcome": _run(getattr(import_module(module), name)(**options), context, job)
        }
    except BaseException as error:
        print_traceback()
        failure = as_control_error(error)
        ending = {
            "error": {name: getattr(failure, name) for name in _ERROR_FIELDS},
            "refusal": isinstance(failure, Refusal),
        }
    signal.signal(signal.SIGINT, lambda *_: None)
    context.release()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    with caller.departure:  # a caller that leaves on this reply must not end the process halfway
        if _reply(replies, changes=context.changes, **ending) or job["may_leave"]:
            context.reported()


def _run(request: HomeRequest[Any] | TaskRequest[Any], context: Context, job: dict[str, Any]) -> Outcome:
    if isinstance(request, HomeRequest):
        return request.run(context)
    if job["premise"]:
        return request.run_as_picked(context, job["task"], Premise(**job["premise"]))
    return request.run(context, job["task"])


def _reply(replies: IO[str], **reply: object) -> bool:
    """Return False if the caller has gone."""
    with contextlib.suppress(OSError):
        print(json.dumps(reply, default=str), file=replies, flush=True)
        return True
    return False
