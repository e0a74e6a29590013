"""How every verb on an existing task begins."""

from __future__ import annotations

from controlplane.agents import leftovers
from controlplane.endpoints.observe import Observation
from controlplane.errors import ControlError, Refusal
from controlplane.harnesses.harness import Harness
from controlplane.task import Task


def open_task(task: Task) -> None:
    """Lock, resolve, finish an earlier command's cleanup, and pass the plugins' gates."""
    task.take_control()
    task.resolve()
    leftovers.retry(task)
    if not task.dry_run:
        _settle_worktree(task)
    task.context.plugins.call("fm_check", call=task)


def _settle_worktree(task: Task) -> None:
    if task.recall("worktree.aside"):
        from controlplane.worktrees import aside

        if aside.put_back(task):
            task.journal.put(releasing=None)
    if task.verb == "rebind" or (task.subject.tag and not task.subject.tag.names(task.home, task.task)):
        from controlplane.worktrees import moves

        move = moves.find(task.home, task.task, task.record)
        # What went with the record is followed unasked. A project found elsewhere may be a backup.
        if move and (move.what == "home" or task.verb == "rebind"):
            move.repair(task.home, task.task)
            task.rewrite(move.fields)
            task.changed(f"followed its {move.what} to {move.new}")
            task.context.say(f"task {task.task}: {move}; its record and git's links now say so")


def first_look(task: Task) -> Observation:
    seen = task.observe()
    if task.if_stopped and seen.agents:
        raise Refusal(
            "agent_alive",
            f"the agent of task {task.task} is running: {seen.agents[0]}",
            next_step="name the task, if you mean to stop that agent",
            stage="observe",
        )
    return seen


def opening_steps(task: Task) -> list[str]:
    """What `open_task` would have changed, for a dry run."""
    binding = [f"bind the record to {task.target}, whose label is proven"] if task.healed else []
    return [*binding, *(f"clean up {thing}" for thing in leftovers.describe(task.journal))]


def recorded_harness(task: Task) -> Harness | None:
    """The record's harness. An unknown one is an error, unless we launched it and so know its process."""
    recorded = task.record.get("harness", "")
    harness = task.context.harnesses.family(recorded)
    if harness is None and not task.subject.pin("fm_agent"):
        raise ControlError(
            "unknown_harness",
            f"task {task.task} has harness '{recorded}', which has no verified control mechanics",
            next_step="declare that harness in config/controlplane.toml",
        )
    return harness
