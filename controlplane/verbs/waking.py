"""The waking that `send` and `attach` do first."""

from __future__ import annotations

from dataclasses import replace

from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.results import (
    Done,
)
from controlplane.store.journal import Journal
from controlplane.verbs.premise import STALE, Premise, current_instance


def pinned(context: Context, task: str, premise: Premise | None) -> Premise:
    """A premise with an instance, so that each step of a command is on the same task."""
    premise = premise or Premise()
    return replace(premise, instance=premise.instance or current_instance(context.home, task))


def wake(context: Context, task: str, premise: Premise, *, dry: bool) -> Done | None:
    """Relaunch the task with its conversation and no prompt, if it is asleep."""
    if not _is_asleep(context, task, premise):
        return None
    from controlplane.verbs.relaunch import Wake

    context.say(f"waking task {task}")
    try:
        return Wake(dry_run=dry).run(context, task, replace(premise, intent="asleep", attempt=None))
    except ControlError as error:
        if error.code != STALE or _is_asleep(context, task, premise):
            raise
        return None  # somebody else has woken or stopped it


def _is_asleep(context: Context, task: str, premise: Premise) -> bool:
    try:
        return Journal(context.home.journal_path(task), premise.instance).state["intent"] == "asleep"
    except (ControlError, OSError):
        return False  # the verb reports it, under the lock
