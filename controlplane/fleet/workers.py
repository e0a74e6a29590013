"""Running one verb on many tasks, each in a process of its own that is forked after the imports."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from controlplane.cli.running import describe_error
from controlplane.context import Context
from controlplane.errors import ControlError, as_control_error
from controlplane.programs import REPLY_LIMIT
from controlplane.verbs import perform

Result = dict[str, Any]
_CONNECTION_LOST = 255  # the status of ssh, which a plugin that delegates a verb passes on


class Worker:
    """One task's verb. It has a process session of its own, so Ctrl+C does not cut it short."""

    def __init__(self, context: Context, verb: str, task: str, options: Mapping[str, Any]) -> None:
        self.task = task
        self._received = bytearray()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - `result` closes it
        self._pipe, writing = os.pipe()
        parent = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            threading.Thread(target=_end_with, args=[parent], daemon=True).start()
            _work(context, verb, task, options, writing, self._output.fileno())
        os.close(writing)

    def fileno(self) -> int:
        return self._pipe

    def receive(self) -> bool:
        """Read what is ready, and return whether that was all."""
        chunk = os.read(self._pipe, 1 << 16)
        self._received += chunk
        return not chunk or chunk.endswith(b"\n")

    def result(self) -> Result:
        os.close(self._pipe)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self.pid, 0)
        with self._output:
            self._output.seek(0)
            messages = self._output.read(REPLY_LIMIT).decode("utf-8", "replace").splitlines()
        if self._received.endswith(b"\n"):
            return {**json.loads(self._received), "messages": messages}
        lost = ControlError(
            "outcome_unknown", "its worker ended without a result", next_step="run the same command again"
        )
        return {**result_of(self.task, "failed", error=lost), "messages": messages}


class Pool:
    """The workers that are running. The first Ctrl+C lets them finish; the second interrupts them."""

    def __init__(self, context: Context, verb: str) -> None:
        self.running: list[Worker] = []
        self.interrupted = False
        self._context, self._verb, self._pid = context, verb, os.getpid()

    def __enter__(self) -> Pool:
        files = ["controlplane.worktrees.workspace"] if self._verb == "teardown" else []
        for module in (f"controlplane.verbs.{self._verb}", "filelock", *files):
            importlib.import_module(module)
        # Two processes must not share a connection to a runtime, or a buffer that is half written.
        self._context.release()
        sys.stdout.flush()
        self._handler = signal.signal(signal.SIGINT, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGINT, self._handler)

    def start(self, task: str, options: Mapping[str, Any]) -> None:
        self.running.append(Worker(self._context, self._verb, task, options))

    def finished(self, wait: float) -> Iterator[Result]:
        for worker in select.select(self.running, [], [], wait)[0]:
            if worker.receive():
                self.running.remove(worker)
                yield worker.result()

    def _interrupt(self, *_: object) -> None:
        if self.interrupted and os.getpid() == self._pid:
            for worker in self.running:
                # Not yet waited for, so the pid is still the worker's.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGINT)
        self.interrupted = True


def result_of(task: str, outcome: str, *, error: ControlError | None = None, **facts: Any) -> Result:
    """`outcome` is `done`, `failed`, `skipped` or `not_started`."""
    described = error and describe_error(error)
    empty: Result = {"reason": None, "lines": [], "data": None, "changes": [], "messages": []}
    return {"task": task, "outcome": outcome, "error": described, **empty, **facts}


def _end_with(parent: int) -> None:
    """Or a rerun of a command that was killed would find its tasks locked."""
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)


def _work(
    parent: Context, verb: str, task: str, options: Mapping[str, Any], pipe: int, output: int
) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        context = Context(parent.home)
        context.callers_tag = parent.callers_tag
        context._config, context.plugins, context.harnesses = parent._config, parent.plugins, parent.harnesses
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            done = perform(context, verb, task, **options)
            if done.exit_code:
                code = "outcome_unknown" if done.exit_code == _CONNECTION_LOST else "delegate_failed"
                raise ControlError(code, f"the program that took over exited {done.exit_code}")
            result = result_of(task, "done", lines=list(done.lines), data=done.data)
        except BaseException as error:
            result = result_of(task, "failed", error=as_control_error(error))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with open(pipe, "w") as file:
            print(json.dumps({**result, "changes": context.changes}, default=str), file=file)
    finally:
        os._exit(0)
