"""A worker runs requests for `Fleet`, for a bulk verb, or for a caller that the verb would stop.

Jobs go to its standard input and events come back on its standard output, pickled. It is
nobody's child and has no terminal, and it ends when its input does. It ends its verb first only for a caller
that the verb stops, or that may leave.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple, Self

from controlplane.context import Context
from controlplane.effects import Effect, Effects, Happened
from controlplane.errors import ControlError, as_control_error, print_traceback
from controlplane.events import Event
from controlplane.processes.caller import Caller
from controlplane.processes.table import Process, find_pinned, own_lineage
from controlplane.processes.tag import Tag
from controlplane.programs import REPLY_LIMIT
from controlplane.results import (
    Result,
)
from controlplane.store.home import Home
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import HomeRequest, Request, TaskRequest

_PATH = "FM_WORKER_PATH"
_START = f"""import os, sys; sys.path[:] = os.environ.pop("{_PATH}").split(os.pathsep)
import {__name__}; {__name__}.serve()"""


class _Job(NamedTuple):
    request: Request[Any]
    task: str | None
    premise: Premise | None
    home: Home
    pins: Sequence[str]
    tag: Tag | None
    warned: list[str]
    effects: Effects
    may_leave: bool


class _Started(NamedTuple):
    pin: str


class _Ended(NamedTuple):
    ending: Result | ControlError
    effects: Effects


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
    ) -> Any:
        """As `request.run(context, ...)`: events, effects, the outcome and an error all arrive here."""
        assert self._starter.stdin
        caller = self._caller
        job = _Job(
            request,
            task,
            premise,
            context.home,
            caller.pins,
            caller.tag,
            context.warnings,
            context.effects,
            caller.may_leave,
        )
        _write(self._starter.stdin, job)
        return self.wait(context)

    def leave(self, context: Context, request: Request[Any], task: str, premise: Premise) -> None:
        """Hand over a request that goes on without us, and of which we hear nothing."""
        assert self._starter.stdin
        job = _Job(request, task, premise, context.home, (), None, [], Effects(), may_leave=True)
        _write(self._starter.stdin, job)

    def wait(self, context: Context) -> Any:
        """Go on with a `run` that Ctrl+C has cut short."""
        assert self._starter.stdout
        for reply in _read(self._starter.stdout):
            if isinstance(reply, _Started):
                self._process = find_pinned(reply.pin)
            elif isinstance(reply, Happened):
                context.changed(reply.effect, *reply.subjects)
            elif isinstance(reply, Event) and reply.kind == "warning":
                context.warn(reply.message)
            elif isinstance(reply, Event):
                context.listener(reply)
            else:
                self._repeat_printed(context)
                context.effects = reply.effects
                if isinstance(reply.ending, ControlError):
                    raise reply.ending
                return reply.ending
        self._repeat_printed(context)
        raise ControlError(
            "outcome_unknown", "its worker ended without a result", next_step="run the same command again"
        )

    def interrupt(self) -> bool:
        """Return False if it has not got as far as saying who it is."""
        if self._process:
            self._process.signal(signal.SIGINT)
        return self._process is not None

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
) -> Any:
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
                context.effects.add(Effect.HANDED_TO_WORKER)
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
    jobs, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(
            number, lambda *_: None
        )  # the caller's SIG_IGN would pass on to the servers that we start
    caller, waiting = _Absent(), queue.SimpleQueue[_Job | None]()

    def listen() -> None:
        may_leave = False
        for job in _read(jobs):
            may_leave = job.may_leave
            waiting.put(job)
        if not (caller.is_stopped_too or may_leave):
            with caller.departure:
                os._exit(0)  # or a rerun of a command that was killed would find its tasks locked
        waiting.put(None)

    threading.Thread(target=listen, daemon=True).start()
    _write(replies, _Started(own_lineage()[0].pin))
    while job := waiting.get():
        with contextlib.suppress(OSError, TypeError):
            os.chdir(caller.directory)  # type: ignore[arg-type]
        _work(job, caller, replies)
    os._exit(0)


def _work(job: _Job, caller: _Absent, replies: IO[bytes]) -> None:
    caller.pins, caller.tag, caller.is_stopped_too = job.pins, job.tag, False

    def tell(event: Event) -> None:
        # An effect goes as the kind that it is, so that the caller knows of it even if this process dies.
        latest = [each for each in context.effects if event.effect and str(each) == event.message]
        _write(replies, latest[0] if latest else event)

    context = Context(job.home, caller, tell)
    context.warnings, context.effects = job.warned, job.effects
    ending: Result | ControlError
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ending = _run(job, context)
    except BaseException as error:
        print_traceback()
        ending = as_control_error(error)
    signal.signal(signal.SIGINT, lambda *_: None)
    context.release()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    with caller.departure:  # a caller that leaves on this reply must not end the process halfway
        if _write(replies, _Ended(ending, context.effects)) or job.may_leave:
            context.reported()


def _run(job: _Job, context: Context) -> Result:
    request, result = job.request, None
    if isinstance(request, HomeRequest):
        result = request.run(context)
    elif isinstance(request, TaskRequest) and job.task:
        result = (
            request.run_as_picked(context, job.task, job.premise)
            if job.premise
            else request.run(context, job.task)
        )
    assert isinstance(result, Result)
    return result


def _write(pipe: IO[bytes], message: object) -> bool:
    """Return False if the other side has gone. Both sides are this same code, so pickles are safe."""
    with contextlib.suppress(OSError):
        pipe.write(pickle.dumps(message))
        pipe.flush()
        return True
    return False


def _read(pipe: IO[bytes]) -> Iterator[Any]:
    """Until the other side ends, perhaps in the middle of a message."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)
