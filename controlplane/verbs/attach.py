"""`fm-control <task> attach`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.agents.activity import mark_seen
from controlplane.context import Context
from controlplane.endpoints.resolve import look, read_view
from controlplane.errors import ControlError
from controlplane.hookspecs import Capability
from controlplane.results import (
    Result,
)
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import TaskRequest, option
from controlplane.verbs.waking import pinned, wake


class Attachment(Result):
    task: str
    command: Sequence[str]
    dry_run: bool = False

    @property
    def hands_over_to(self) -> Sequence[str]:
        return () if self.dry_run else self.command


@dataclass(frozen=True, kw_only=True)
class Attach(TaskRequest[Attachment]):
    """Take a person to the task's pane. With no terminal to hand over, give the command that does."""

    name, interactive = "attach", True
    dry_run: bool = option("print the command and do not run it")

    @property
    def changes(self) -> bool:
        return not self.dry_run  # it may wake the agent

    def run(self, context: Context, task: str) -> Attachment:
        return self.run_as_picked(context, task, pinned(context, task, None))

    def run_as_picked(self, context: Context, task: str, premise: Premise) -> Attachment:
        if not self.dry_run:
            wake(context, task, premise, dry=False)
        view = read_view(context, task)
        premise.require_same_task(context.home, task)
        view.require("attach", Capability.ATTACH)
        seen = look(context, view)
        if seen.where.pane is None:
            message = f"the endpoint of task {task} is {seen.endpoint}: {seen.where.why}"
            step = "status" if seen.endpoint == "unknown" else "relaunch --resume"
            raise ControlError("no_endpoint", message, next_step=f"fm-control {task} {step}", stage="observe")
        command = list(view.backend.attach_command(view.server, seen.where.pane))
        if not self.dry_run:
            mark_seen(context, view, seen, view.screen(seen.where.pane))
        return Attachment(task=task, command=command, dry_run=self.dry_run)
