"""Doing one verb to a list of tasks, a few at a time. A verb that changes something runs in a worker."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from controlplane.api.many import Each
from controlplane.api.selection import Selection
from controlplane.context import Context
from controlplane.errors import ControlError, as_control_error
from controlplane.events import Event
from controlplane.processes.caller import Caller
from controlplane.results import Done, Failure, Result
from controlplane.verbs.premise import Stale
from controlplane.verbs.request import TaskRequest
from controlplane.verbs.worker import Worker

#: This many launches that fail in a row point to a cause that would cost every other task its agent too.
_MOST_LAUNCH_FAILURES = 3
_LAUNCH_STAGES = ("runtime", "endpoint", "launch", "confirm")
_CONNECTION_LOST = 255  # the status of ssh, which a plugin that delegates a verb passes on


class Batch:
    """A thread and a worker for each job. The first Ctrl+C lets them finish; the second interrupts them."""

    def __init__(self, context: Context, verb: TaskRequest[Any], selection: Selection, jobs: int) -> None:
        self.results: list[Each] = []
        self.interrupted = False
        self._context, self._verb, self._selection, self._jobs = context, verb, selection, jobs
        self._waiting = list(selection.chosen)
        self._running: dict[str, Worker | None] = {}
        self._turn = threading.Condition()
        self._launch_failures = 0
        self._launches_work = not verb.starts_agent or verb.is_dry

    def work_through(self) -> None:
        for _ in self._waiting[: self._jobs]:
            threading.Thread(target=self._serve, daemon=True).start()
        while True:
            try:
                with self._turn:
                    self._turn.wait_for(
                        lambda: not self._running and (self._reason_to_stop or not self._waiting)
                    )
                break
            except KeyboardInterrupt:
                if self.interrupted:
                    for worker in filter(None, list(self._running.values())):
                        worker.interrupt()
                self.interrupted = True
                self._show()
        for task in self._waiting:
            self.add(Each.of(task, "not_started", self._reason_to_stop))
        self._context.listener(Event("waiting", ""))

    def add(self, each: Each) -> None:
        if self._verb.starts_agent and each.error and each.error.stage in _LAUNCH_STAGES:
            self._launch_failures, self._launches_work = self._launch_failures + 1, False
        elif each.outcome == "done" and self._launch_failures < _MOST_LAUNCH_FAILURES:
            self._launch_failures, self._launches_work = 0, True
        self.results.append(each)
        self._context.listener(Event("result", "\n".join(each.told), each.as_json()))

    def _serve(self) -> None:
        with contextlib.ExitStack() as workers:
            worker = None
            while task := self._next():
                messages: list[str] = []
                context = self._context_for(task, messages)
                premise = self._selection.premises[task]
                try:
                    if self._verb.changes:
                        worker = self._running[task] = worker or workers.enter_context(Worker(context.caller))
                        result = worker.run(context, self._verb, task, premise)
                    else:
                        result = self._verb.run_as_picked(context, task, premise)
                    each = self._done(task, succeeded(result))
                except Stale as stale:
                    each = Each.of(task, "skipped", stale.change)
                except Exception as error:
                    failure = Failure.from_json(as_control_error(error).describe())
                    each = Each.of(task, "failed").but(error=failure)
                    if failure.code == "outcome_unknown" or not isinstance(error, ControlError):
                        worker = None  # it may be in any state
                        workers.close()
                context.release()
                each = each.but(changes=context.effects.sentences, messages=messages)
                with self._turn:
                    del self._running[task]
                    self._turn.notify_all()
                    self.add(each.but(premise=premise.as_json()) if self._verb.is_dry else each)

    def _context_for(self, task: str, messages: list[str]) -> Context:
        def listen(event: Event) -> None:
            if event.line:
                messages.append(event.line)
            if self._jobs == 1 and event.kind == "waiting" and event.message:
                self._context.listener(event)

        # A look is wanted as data here, so it gets a caller that has no terminal to show it on.
        context = Context(
            self._context.home, self._context.caller if self._verb.changes else Caller(), listen
        )
        context.warnings = list(self._context.warnings)
        return context

    def _done(self, task: str, result: Result) -> Each:
        was_to_resume = "resume" in self._verb.given() and not self._verb.is_dry
        return Each.of(task, "done").but(
            data=result,
            lines=result.lines if isinstance(result, Done) else (),
            fresh=was_to_resume and getattr(result, "resumed", None) is False,
        )

    def _next(self) -> str | None:
        with self._turn:
            self._turn.wait_for(lambda: self._reason_to_stop or not self._waiting or self._has_a_free_job)
            if self._reason_to_stop or not self._waiting:
                return None
            self._running[task := self._waiting.pop(0)] = None
            self._turn.notify_all()
            self._show()
            return task

    @property
    def _has_a_free_job(self) -> bool:
        """Until a launch has worked, no more agents are put at risk than may fail."""
        jobs = 1 if self._waiting[0] in self._selection.callers else self._jobs
        most = jobs if self._launches_work else min(jobs, _MOST_LAUNCH_FAILURES - self._launch_failures)
        return len(self._running) < most

    @property
    def _reason_to_stop(self) -> str | None:
        if self.interrupted:
            return "the command was interrupted"
        gave_up = self._launch_failures >= _MOST_LAUNCH_FAILURES
        return f"{_MOST_LAUNCH_FAILURES} launches in a row had failed" if gave_up else None

    def _show(self) -> None:
        running, total = list(self._running), len(self._selection.chosen)
        count = f"{total - len(self._waiting) - len(running)}/{total}"
        ending = " (Ctrl+C again interrupts these)" if self.interrupted else ""
        self._context.listener(Event("waiting", f"{self._verb.name} {count}{ending}: {', '.join(running)}"))


def succeeded(result: Result) -> Result:
    """Raise if a program that a plugin has left the verb to has failed."""
    if result.exit_code:
        code = "outcome_unknown" if result.exit_code == _CONNECTION_LOST else "delegate_failed"
        raise ControlError(code, f"the program that took over exited {result.exit_code}")
    return result
