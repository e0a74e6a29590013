"""One verb on many tasks, a few at a time, each in a worker."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from controlplane.api.selection import Filter, Selection, select
from controlplane.context import Context
from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.outcome import Event, Outcome, incomplete_lines, name_of
from controlplane.processes.caller import Caller
from controlplane.verbs.change import Change
from controlplane.verbs.premise import STALE
from controlplane.verbs.request import Done, Fields, HomeRequest, Result
from controlplane.verbs.status import Report
from controlplane.verbs.wait import Wait
from controlplane.verbs.worker import Worker

_DEFAULT_JOBS = 4
#: This many launches that fail in a row point to a cause that would cost every other task its agent too.
_MOST_LAUNCH_FAILURES = 3
_LAUNCH_STAGES = ("runtime", "endpoint", "launch", "confirm")
_OUTCOMES = ("done", "failed", "skipped", "not_started")
_CONNECTION_LOST = 255  # the status of ssh, which a plugin that delegates a verb passes on


class Each(Fields):
    task: str
    outcome: Literal["done", "failed", "skipped", "not_started"]
    reason: str | None
    data: Any
    error: Any
    lines: Sequence[str]
    changes: Sequence[str]
    messages: Sequence[str]


class Results(Report):
    results: Sequence[Each]
    summary: Any
    fresh: Sequence[str]


@dataclass(frozen=True)
class Bulk(HomeRequest[Results]):
    """`yes` agrees to a verb that removes tasks. `fallen_only` is for tasks that were meant to be running."""

    verb: Change[Any]
    wanted: Filter
    yes: bool = False
    fallen_only: bool = False

    @property
    def changes(self) -> bool:
        return True

    @property
    def needs_consent(self) -> bool:
        return self.verb.removes_task and not (self.yes or self.verb.dry_run)

    def words(self) -> tuple[list[str], list[str], str]:
        (options, _, text), (filters, tasks, _) = self.verb.words(), self.wanted.words()
        return [*options, *filters, *["--yes"] * (self.yes and self.verb.removes_task)], tasks, text

    def run(self, context: Context) -> Outcome:
        self.verb.admit(context)
        to_show = self.verb.removes_task and not self.yes
        attempt = None if self.verb.dry_run else context.attempt(self._identity())
        selection = select(
            context, self.wanted, self.verb, fallen_only=self.fallen_only, to_show=to_show, attempt=attempt
        )
        skipped = [_result(task, "skipped", reason=reason) for task, reason in selection.skipped.items()]
        diagnostics = [diagnostic._asdict() for diagnostic in selection.diagnostics]
        if self.needs_consent and selection.chosen:
            plan = [*(f"tear down {line}" for line in selection.plan), *(told(each)[0] for each in skipped)]
            self.require_consent(
                context.caller, [*plan, *incomplete_lines(diagnostics)], len(selection.chosen)
            )
        context.release()
        batch = _Batch(context, self, selection)
        for result in skipped:
            batch.add(result)
        batch.work_through()
        if attempt:
            attempt.is_unfinished = batch.interrupted
        data = {"complete": not diagnostics, **summarised(sorted(batch.results, key=name_of))}
        failed = data["summary"]["failed"] or data["summary"]["not_started"]
        return Outcome(
            [], {**data, "diagnostics": diagnostics}, 130 if batch.interrupted else int(bool(failed))
        )

    def _identity(self) -> object:
        """What a rerun of this command has in common with it."""
        filters = {name: value for name, value in self.wanted.given().items() if name != "jobs"}
        return [self.verb.name, self.verb.given(), filters, self.fallen_only]

    def require_consent(self, caller: Caller, plan: Sequence[str], count: int) -> None:
        forced = ", even with work that has not landed" * ("force" in self.verb.given())
        tasks = f"{count} task{'s' * (count != 1)}{forced}"
        agreed = caller.agrees(plan, f"Tear down {tasks}?")
        if agreed is None:
            message = f"this would tear down {tasks}, and there is no terminal to ask on"
            raise Refusal(
                "confirmation_needed", message, details=plan, next_step="run the same command with --yes"
            )
        if not agreed:
            raise ControlError("declined", "the teardown was not confirmed", next_step="fm-fleet status")


class AllReached(Result):
    """`result` and `task` are those of the first to get there."""

    result: str
    task: str
    results: Sequence[Done]


@dataclass(frozen=True)
class WaitForMany(HomeRequest[AllReached]):
    verb: Wait
    wanted: Filter
    each: bool = False

    @property
    def may_take_long(self) -> bool:
        return True

    def words(self) -> tuple[list[str], list[str], str]:
        filters, tasks, _ = self.wanted.words()
        return [*self.verb.words()[0], *filters, *["--each"] * self.each], tasks, ""

    def run(self, context: Context) -> Outcome:
        if not (tasks := select(context, self.wanted, None, fallen_only=False).chosen):
            raise ControlError("no_task", "no task was selected", next_step="fm-fleet status")
        reached = self.verb.on_all(context, tasks, each=self.each)
        results = [{"result": state, "task": task, "ok": True} for task, state in reached.items()]
        return Outcome(
            [f"{state} {task}" for task, state in reached.items()], {**results[0], "results": results}
        )


class _Batch:
    """A thread and a worker for each job. The first Ctrl+C lets them finish; the second interrupts them."""

    def __init__(self, context: Context, request: Bulk, selection: Selection) -> None:
        self.results: list[dict[str, Any]] = []
        self.interrupted = False
        self._context, self._verb, self._selection = context, request.verb, selection
        self._jobs = request.wanted.jobs or _DEFAULT_JOBS
        self._waiting = list(selection.chosen)
        self._running: dict[str, Worker | None] = {}
        self._turn = threading.Condition()
        self._launch_failures = 0
        self._launches_work = not self._verb.starts_agent or self._verb.dry_run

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
                for worker in filter(None, list(self._running.values())) if self.interrupted else ():
                    worker.interrupt()
                self.interrupted = True
                self._show()
        for task in self._waiting:
            self.add(_result(task, "not_started", reason=self._reason_to_stop))
        self._context.listener(Event("waiting", ""))

    def add(self, result: dict[str, Any]) -> None:
        error = result["error"] or {}
        if error.get("code") == STALE:
            result |= {"outcome": "skipped", "reason": error["message"].partition(": ")[2], "error": None}
        elif self._verb.starts_agent and error.get("stage") in _LAUNCH_STAGES:
            self._launch_failures, self._launches_work = self._launch_failures + 1, False
        elif result["outcome"] == "done" and self._launch_failures < _MOST_LAUNCH_FAILURES:
            self._launch_failures, self._launches_work = 0, True
        if "resume" in self._verb.given() and not self._verb.dry_run and result["data"]:
            result["fresh"] = result["data"].get("resumed") is False
        self.results.append(result)
        self._context.listener(Event("result", "\n".join(told(result)), result))

    def _serve(self) -> None:
        with contextlib.ExitStack() as workers:
            worker = None
            while task := self._next():
                messages: list[str] = []
                premise = self._selection.premises[task]
                context = Context(self._context.home, self._context.caller, _collector(messages))
                context.warnings = list(self._context.warnings)
                try:
                    worker = self._running[task] = worker or workers.enter_context(Worker(context.caller))
                    done = worker.run(context, self._verb, task, premise)
                    result = _result(task, "done", lines=list(done.lines), data=succeeded(done).data)
                except Exception as error:
                    result, worker = _result(task, "failed", error=as_control_error(error).describe()), None
                    workers.close()
                if self._verb.dry_run:  # for a host that shows this plan, and then asks for it
                    result["premise"] = premise.as_json()
                with self._turn:
                    del self._running[task]
                    self._turn.notify_all()
                    self.add({**result, "changes": context.changes, "messages": messages})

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
        ending = " (Ctrl+C again interrupts these)" * self.interrupted
        self._context.listener(Event("waiting", f"{self._verb.name} {count}{ending}: {', '.join(running)}"))


def _collector(messages: list[str]) -> Callable[[Event], None]:
    return lambda event: messages.extend(filter(None, [event.line]))


def succeeded(outcome: Outcome) -> Outcome:
    """Raise if a program that a plugin has left the verb to has failed."""
    if outcome.exit_code:
        code = "outcome_unknown" if outcome.exit_code == _CONNECTION_LOST else "delegate_failed"
        raise ControlError(code, f"the program that took over exited {outcome.exit_code}")
    return outcome


def _result(task: str, outcome: str, **facts: Any) -> dict[str, Any]:
    empty: dict[str, Any] = {"reason": None, "lines": [], "data": None, "changes": [], "messages": []}
    return {"task": task, "outcome": outcome, "error": None, **empty, **facts}


def summarised(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """`fresh` are the tasks that were to resume their conversation, and had none to resume."""
    counts = {outcome: sum(each.get("outcome") == outcome for each in results) for outcome in _OUTCOMES}
    return {
        "results": results,
        "summary": counts,
        "fresh": [name_of(each) for each in results if each.get("fresh")],
    }


def told(result: Mapping[str, Any]) -> list[str]:
    """One task's result, for a person."""
    name, error = name_of(result), result.get("error")
    if isinstance(error, dict):
        changes = "; ".join(map(str, result.get("changes") or ()))
        more = [*(error.get("details") or ()), changes and f"Done before it stopped: {changes}."]
        more.append(error.get("next") and f"Next: {error['next']}")
        return [f"failed {name}: {error.get('message')}", *(f"  {line}" for line in more if line)]
    if result.get("outcome") != "done":
        return [f"{str(result.get('outcome')).replace('_', ' ')} {name}: {result.get('reason')}"]
    host = f"{result['host']}: " if "host" in result else ""
    return [f"{host}{line}" for line in result.get("lines") or ()]
