"""`fm-fleet conflicts`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from controlplane.context import Context
from controlplane.landing.forecast import OUT_OF_TIME
from controlplane.results import Fields, Report
from controlplane.store.record import named_task, read_record
from controlplane.survey.entries import Diagnostic, list_entries, read_entry
from controlplane.survey.outlooks import outlooks
from controlplane.survey.survey import tasks_in
from controlplane.text import parse_duration
from controlplane.verbs.request import HomeRequest, Pathlike, option

#: The code of the diagnostic for a task that `--timeout` has left untried.
UNFINISHED = "forecast_unfinished"


class Conflict(Fields):
    """Of a task with its `base`, or else with an `other` task. Two tasks are listed once."""

    task: str
    base: str | None
    other: str | None
    files: Sequence[str]
    host: str | None = None


class Forecast(Report):
    conflicts: Sequence[Conflict]

    merged: ClassVar[Sequence[str]] = ("conflicts",)


@dataclass(frozen=True)
class Conflicts(HomeRequest[Forecast]):
    """Which tasks will conflict with their base or with each other, uncommitted work included.

    It goes by the last fetch, and writes nothing to any repository.
    """

    tasks: Sequence[str] = option("only those of these tasks", "task", positional=True, many=True)
    _: KW_ONLY
    among: bool = option("try the named tasks against each other, and against no other task")
    project: Pathlike | None = option("only the tasks of this project", "PROJECT", short="-p")
    timeout: float | str | None = option(
        "begin no new trial once trials have taken this long; the next run goes on from there",
        "S",
        convert=parse_duration,
    )

    def run(self, context: Context) -> Forecast:
        home = context.home
        home.require()
        tasks = tasks_in(home, str(self.project)) if self.project else home.tasks()
        if named := {named_task(home, each, context.caller.directory) for each in self.tasks}:
            for task in named.difference(home.tasks()):
                read_record(home, task)  # which words the error, and offers the nearest id
            tasks = [task for task in tasks if task in named or not self.among]
        entries = list_entries(context, tasks)
        for entry in entries:
            read_entry(context, entry)
        conflicts, unseen = [], [each.problem for each in entries if each.problem and each.state != "remote"]
        seconds = None if self.timeout is None else float(self.timeout)
        for task, outlook in outlooks(context, entries, seconds=seconds).items():
            if outlook.with_base:
                conflicts.append(Conflict(task=task, base=outlook.base, other=None, files=outlook.with_base))
            later = sorted(other for other in outlook.with_tasks if other > task)
            conflicts += [
                Conflict(task=task, base=None, other=other, files=outlook.with_tasks[other])
                for other in later
            ]
            if outlook.problem:
                code = UNFINISHED if outlook.problem == OUT_OF_TIME else "forecast_unknown"
                unseen.append(Diagnostic(code, task, outlook.problem))
        if named:
            conflicts = [each for each in conflicts if named & {each.task, each.other}]
        return Forecast(
            complete=not unseen, conflicts=conflicts, diagnostics=[each.as_unseen() for each in unseen]
        )
