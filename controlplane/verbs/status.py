"""`fm-fleet status`, and `fm-control <task> status`, which is one row of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from controlplane import next_steps
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.paths import canonical, inside
from controlplane.results import Report
from controlplane.store.home import Home
from controlplane.store.record import named_task, read_record
from controlplane.survey.rows import FleetStatus, TaskRow, only_waiting, queued_rows, report
from controlplane.survey.survey import Survey, tasks_in
from controlplane.verbs.request import HomeRequest, Pathlike, TaskRequest, option


class TaskStatus(Report, TaskRow):
    @property
    def next_step(self) -> next_steps.Command | None:
        if self.busy or self.record == "remote":
            return None
        if self.state == "queued":
            return next_steps.fleet("run")
        if self.diagnostic or self.unfinished or self.other_agents or self.record != "valid":
            return next_steps.fleet("doctor")
        if self.agent == "stopped" and self.intent != "asleep":
            return next_steps.control(self.task, "relaunch", "--resume")
        needs_a_visit = self.agent == "stopped" or self.state in ("blocked", "failed", "stalled")
        return next_steps.control(self.task, "attach") if needs_a_visit else None


@dataclass(frozen=True)
class Overview(HomeRequest[FleetStatus]):
    """What is true now of every task, or of those that are named."""

    tasks: Sequence[str] = option("only these tasks", "task", positional=True, many=True)
    _: KW_ONLY
    all: bool = option("every task (the default)", excludes=["tasks"])
    project: Pathlike | None = option(
        "only the tasks of this project: its name, or a path in it", "PROJECT", short="-p"
    )
    waiting: bool = option("only agents that are idle or need you")
    unlanded: bool = option("also count work that has not landed, as of the last fetch")

    def run(self, context: Context) -> FleetStatus:
        home = context.home
        queued = queued_rows(home) if self.project or self.tasks else []
        if self.project:
            queued = [row for row in queued if _is_in(row, str(self.project))]
        tasks = _started_in(home, str(self.project), may_be_none=bool(queued)) if self.project else None
        if named := [named_task(home, each, context.caller.directory) for each in self.tasks]:
            for task in set(named).difference(home.tasks(), (row.task for row in queued)):
                read_record(home, task)  # which words the error, and offers the nearest id
            tasks = [task for task in named if tasks is None or task in tasks]
            queued = [row for row in queued if row.task in named]
        status = report(Survey(context, tasks), unlanded=self.unlanded, with_queue=tasks is None)
        status = status.but(tasks=[*status.tasks, *queued])
        return only_waiting(status) if self.waiting else status


def _is_in(row: TaskRow, project: str) -> bool:
    """`project` is a name, or a path in it."""
    place = row.project or "/"
    return project == os.path.basename(place) or (
        inside(canonical(os.path.expanduser(project)), place) and os.path.exists(project)
    )


def _started_in(home: Home, project: str, *, may_be_none: bool) -> list[str]:
    try:
        return tasks_in(home, project)
    except ControlError:
        if may_be_none:
            return []
        raise


@dataclass(frozen=True, kw_only=True)
class Status(TaskRequest[TaskStatus]):
    """What is true of the task now."""

    name = "status"

    unlanded: bool = option("also count the work that has not landed")

    def run(self, context: Context, task: str) -> TaskStatus:
        status = report(Survey(context, [task]), unlanded=self.unlanded)
        if not status.tasks:
            status = status.but(tasks=[row for row in queued_rows(context.home) if row.task == task])
        if not status.tasks:
            read_record(context.home, task)  # which words the error, and offers the nearest id
            raise ControlError(
                "identity_changed", f"task {task} was made just now", next_step="run this again"
            )
        return TaskStatus(**vars(status.tasks[0]), complete=status.complete, diagnostics=status.diagnostics)
