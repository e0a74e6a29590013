"""`fm-fleet exit`, `relaunch`, `teardown` and `recover`: one verb on many tasks, a few at a time."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from controlplane.cli import terminal
from controlplane.errors import ControlError, Refusal
from controlplane.fleet.selection import Selection, select, wants_stopped
from controlplane.fleet.status import incomplete_lines, name_of
from controlplane.fleet.workers import Pool, Result, result_of
from controlplane.outcome import Outcome

if TYPE_CHECKING:
    from controlplane.context import Context

_DEFAULT_JOBS = 4
#: This many launches that fail in a row point to a cause that would cost every other task its agent too.
_MOST_LAUNCH_FAILURES = 3
_LAUNCH_STAGES = ("runtime", "endpoint", "launch", "confirm")
_OUTCOMES = ("done", "failed", "skipped", "not_started")
_PASSED_ON = ("dry_run", "force", "legacy_record", "model", "effort", "note", "resume")


def run(context: Context, arguments: argparse.Namespace) -> Outcome:
    verb = "relaunch" if arguments.command == "recover" else arguments.command
    if verb != "exit":
        context.require_sound()
    context.plugins.call("fm_admit", verb=verb)
    selection = select(context, arguments)
    skipped = [result_of(task, "skipped", reason=reason) for task, reason in selection.skipped.items()]
    diagnostics = [diagnostic._asdict() for diagnostic in selection.diagnostics]
    if verb == "teardown" and selection.chosen and not (arguments.yes or arguments.dry_run):
        plan = [*(f"tear down {line}" for line in selection.plan), *(told(each)[0] for each in skipped)]
        require_consent([*plan, *incomplete_lines(diagnostics)], len(selection.chosen), arguments)

    batch = _Batch(context, verb, arguments)
    for result in skipped:
        batch.add(result)
    batch.work_through(selection)
    results = sorted(batch.results, key=lambda result: result["task"])
    data = {
        "complete": not selection.diagnostics,
        "results": results,
        "summary": (counts := summary(results)),
        "fresh": started_fresh(results),
        "diagnostics": diagnostics,
    }
    status = 130 if batch.interrupted else int(bool(counts["failed"] or counts["not_started"]))
    return Outcome(lines(data, arguments), data, status)


class _Batch:
    def __init__(self, context: Context, verb: str, arguments: argparse.Namespace) -> None:
        self.results: list[Result] = []
        self.interrupted = False
        self._context, self._verb, self._arguments = context, verb, arguments
        self._options = {name: getattr(arguments, name) for name in _PASSED_ON if name in arguments}
        if arguments.command == "recover":
            self._options["resume"] = True
        # The survey may be old by the time a task's turn comes, so the verb checks again under its lock.
        if wants_stopped(arguments) or (verb == "teardown" and not arguments.tasks):
            self._options["if_stopped"] = True
        self._launch_failures = 0
        self._launches_work = verb != "relaunch" or arguments.dry_run

    def work_through(self, selection: Selection) -> None:
        waiting, total = list(selection.chosen), len(selection.chosen)
        with Pool(self._context, self._verb) as pool:
            while pool.running or (waiting and not self._reason_to_stop(pool)):
                while waiting and len(pool.running) < self._room(pool, waiting[0] in selection.callers):
                    self._start(pool, waiting.pop(0))
                names = ", ".join(worker.task for worker in pool.running)
                ending = " (Ctrl+C again interrupts these)" if pool.interrupted else ""
                ended = total - len(waiting) - len(pool.running)
                terminal.show_progress(f"{self._arguments.command} {ended}/{total}{ending}: {names}")
                for result in pool.finished(wait=0.25 if pool.running else 0):
                    self.add(result)
            for task in waiting:
                self.add(result_of(task, "not_started", reason=self._reason_to_stop(pool)))
            self.interrupted = pool.interrupted
        terminal.show_progress("")

    def add(self, result: Result) -> None:
        error = result["error"] or {}
        if error.get("code") == "agent_alive" and "if_stopped" in self._options and not result["changes"]:
            result = result_of(result["task"], "skipped", reason="its agent has been started meanwhile")
        elif self._verb == "relaunch" and error.get("stage") in _LAUNCH_STAGES:
            self._launch_failures, self._launches_work = self._launch_failures + 1, False
        elif result["outcome"] == "done" and self._launch_failures < _MOST_LAUNCH_FAILURES:
            self._launch_failures, self._launches_work = 0, True
        if self._options.get("resume") and not self._arguments.dry_run and result["data"]:
            result["fresh"] = result["data"].get("resumed") is False
        self.results.append(result)
        if "json" not in self._arguments:
            terminal.show_progress("")
            announce(result)

    def _start(self, pool: Pool, task: str) -> None:
        try:
            pool.start(task, self._options)
        except OSError as error:
            cause = ControlError("io_error", f"cannot start a worker: {error.strerror}")
            self.add(result_of(task, "failed", error=cause))

    def _room(self, pool: Pool, alone: bool) -> int:
        """Until a launch has worked, no more agents are put at risk than may fail."""
        if self._reason_to_stop(pool):
            return 0
        jobs: int = 1 if alone else self._arguments.jobs or _DEFAULT_JOBS
        return jobs if self._launches_work else min(jobs, _MOST_LAUNCH_FAILURES - self._launch_failures)

    def _reason_to_stop(self, pool: Pool) -> str | None:
        if pool.interrupted:
            return "the command was interrupted"
        gave_up = self._launch_failures >= _MOST_LAUNCH_FAILURES
        return f"{_MOST_LAUNCH_FAILURES} launches in a row had failed" if gave_up else None


def require_consent(plan: Sequence[str], count: int, arguments: argparse.Namespace) -> None:
    tasks = f"{count} task{'s' * (count != 1)}{', even with work that has not landed' * arguments.force}"
    agreed = terminal.confirm(plan, f"Tear down {tasks}?")
    if agreed is None:
        raise Refusal(
            "confirmation_needed",
            f"this would tear down {tasks}, and there is no terminal to ask on",
            details=plan,
            next_step="run the same command with --yes",
        )
    if not agreed:
        raise ControlError("declined", "the teardown was not confirmed", next_step="fm-fleet status")


def announce(result: Mapping[str, Any]) -> None:
    terminal.write_lines(sys.stderr if result.get("error") else sys.stdout, told(result))
    terminal.write_lines(sys.stderr, [f"{name_of(result)}: {line}" for line in result.get("messages") or ()])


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


def summary(results: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    return {outcome: sum(result.get("outcome") == outcome for result in results) for outcome in _OUTCOMES}


def started_fresh(results: Sequence[Mapping[str, Any]]) -> list[str]:
    """The tasks that were to resume their conversation, and had none to resume."""
    return [name_of(result) for result in results if result.get("fresh")]


def lines(data: Mapping[str, Any], arguments: argparse.Namespace) -> list[str]:
    """What follows the results."""
    counts = [f"{count} {outcome.replace('_', ' ')}" for outcome, count in data["summary"].items() if count]
    failed = [name_of(result) for result in data["results"] if result.get("outcome") == "failed"]
    title = f"{arguments.command}{' (dry run)' if arguments.dry_run else ''}"
    nothing = "no task was selected" if data["complete"] else "no task is known to have been selected"
    return [
        *incomplete_lines(data["diagnostics"]),
        *(
            [f"started fresh, with no conversation to resume: {' '.join(data['fresh'])}"]
            * bool(data["fresh"])
        ),
        f"{title}: {', '.join(counts) or nothing}" + (f"; failed: {' '.join(failed)}" if failed else ""),
    ]
