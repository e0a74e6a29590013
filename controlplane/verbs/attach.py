"""`fm-control <task> attach`: take a person to the task's pane."""

from __future__ import annotations

import os
import shlex
import sys
from typing import TYPE_CHECKING

from controlplane.errors import ControlError
from controlplane.hookspecs import Capability
from controlplane.outcome import Outcome
from controlplane.task import Task

if TYPE_CHECKING:
    from controlplane.context import Context


def run(context: Context, task: str, *, dry_run: bool) -> Outcome:
    context.home.require()
    with Task(context, "attach", task, dry_run=True) as looker:
        looker.resolve()
        looker.require(Capability.ATTACH)
        seen = looker.observe()
        if seen.where.pane is None:
            message = f"the endpoint of task {task} is {seen.endpoint}: {seen.where.why}"
            step = "status" if seen.endpoint == "unknown" else "relaunch --resume"
            raise ControlError("no_endpoint", message, next_step=f"fm-control {task} {step}", stage="observe")
        command = list(looker.backend.attach_command(looker.server, seen.where.pane))
    return hand_over(context, task, command, dry_run=dry_run)


def hand_over(context: Context, task: str, command: list[str], *, dry_run: bool) -> Outcome:
    """Give the terminal to `command`. With no terminal to give, print the command instead."""
    if not dry_run and os.isatty(0) and os.isatty(1):
        context.release()
        sys.stdout.flush()
        try:
            os.execvp(command[0], command)
        except OSError as error:
            raise ControlError("program_missing", f"cannot run {command[0]}: {error.strerror}") from None
    return Outcome([shlex.join(command)], {"task": task, "command": command})
