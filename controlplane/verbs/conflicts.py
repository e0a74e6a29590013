"""`fm-fleet conflicts`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane.context import Context
from controlplane.results import Fields, Report
from controlplane.survey.entries import Diagnostic, list_entries, read_entry
from controlplane.survey.outlooks import outlooks
from controlplane.survey.survey import tasks_in
from controlplane.verbs.request import HomeRequest, Pathlike, option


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


@dataclass(frozen=True, kw_only=True)
class Conflicts(HomeRequest[Forecast]):
    """Which tasks will conflict with their base or with each other, uncommitted work included.

    It goes by the last fetch, and writes nothing to any repository.
    """

    project: Pathlike | None = option("only the tasks of this project", "PROJECT", short="-p")

    def run(self, context: Context) -> Forecast:
        home = context.home
        home.require()
        entries = list_entries(context, tasks_in(home, str(self.project)) if self.project else home.tasks())
        for entry in entries:
            read_entry(context, entry)
        conflicts, unseen = [], [each.problem for each in entries if each.problem and each.state != "remote"]
        for task, outlook in outlooks(context, entries).items():
            if outlook.with_base:
                conflicts.append(Conflict(task=task, base=outlook.base, other=None, files=outlook.with_base))
            later = sorted(other for other in outlook.with_tasks if other > task)
            conflicts += [
                Conflict(task=task, base=None, other=other, files=outlook.with_tasks[other])
                for other in later
            ]
            if outlook.problem:
                unseen.append(Diagnostic("forecast_unknown", task, outlook.problem))
        return Forecast(
            complete=not unseen, conflicts=conflicts, diagnostics=[each.as_unseen() for each in unseen]
        )
