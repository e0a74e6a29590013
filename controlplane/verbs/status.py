"""`fm-fleet status`, and `fm-control <task> status`, which is one row of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from controlplane import next_steps
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.results import Report
from controlplane.store.record import named_task, read_record
from controlplane.survey.rows import FleetStatus, TaskRow, only_waiting, report
from controlplane.survey.survey import Survey, tasks_in
from controlplane.verbs.request import HomeRequest, Pathlike, TaskRequest, option


class TaskStatus(Report, TaskRow):
    @property
    def next_step(self) -> next_steps.Command | None:
        if self.busy or self.record == "remote":
            return None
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
        tasks = tasks_in(home, str(self.project)) if self.project else None
        if named := [named_task(home, each, context.caller.directory) for each in self.tasks]:
            for task in set(named).difference(home.tasks()):
                read_record(home, task)  # which words the error, and offers the nearest id
            tasks = [task for task in named if tasks is None or task in tasks]
        status = report(Survey(context, tasks), unlanded=self.unlanded)
        return only_waiting(status) if self.waiting else status


@dataclass(frozen=True, kw_only=True)
class Status(TaskRequest[TaskStatus]):
    """What is true of the task now."""

    name = "status"

    unlanded: bool = option("also count the work that has not landed")

    def run(self, context: Context, task: str) -> TaskStatus:
        status = report(Survey(context, [task]), unlanded=self.unlanded)
        if not status.tasks:
            read_record(context.home, task)  # which words the error, and offers the nearest id
            raise ControlError(
                "identity_changed", f"task {task} was made just now", next_step="run this again"
            )
        return TaskStatus(**vars(status.tasks[0]), complete=status.complete, diagnostics=status.diagnostics)
