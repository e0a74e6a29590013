"""`fm-teardown <task>`. The request stands apart from its steps, so that `--help` starts quickly."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controlplane.outcome import Outcome
from controlplane.store.journal import Journal
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import Done, option

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.endpoints.transaction import Transaction
    from controlplane.verbs.premise import Premise


class TornDown(Done):
    backend: str
    endpoint: str
    worktree: str
    deleted_branch: str | None
    left_to: str | None
    rescue: str | None
    restore: str | None
    set_aside: Sequence[str] | None
    mid_turn: bool
    notes: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Teardown(Change[TornDown]):
    """Stop a task's agent, close its pane, and remove its worktree and its record.

    Work that has not landed refuses; whatever exists only in the worktree is rescued first.
    """

    name, stops_agent, removes_task = "teardown", True, True
    when_busy = f"{Change.when_busy}; nothing was changed"
    when_missing = "no meta for task {task} at {path}"
    force: bool = option("go on although work has not landed; it is rescued")
    legacy_record: bool = option("accept a firstmate record with no spawn_gen")

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Outcome:
        done = super().run(context, task, premise)
        if children := done.data.get("children"):
            from controlplane.verbs.update import update_idle

            update_idle(context, children)
        return done

    def open(self, task: Transaction) -> Plan | None:
        if os.path.lexists(task.home.record_path(task.task)):
            return super().open(task)
        journal = Journal(task.home.journal_path(task.task), None)
        outcome = journal.state["outcome"]

        def finish() -> Outcome:
            if outcome:
                journal.remove()
                task.changed("finished an earlier teardown")
                return Outcome(**outcome)
            from controlplane.verbs.spawn.undo import undo_killed_spawn

            undo_killed_spawn(task, journal)
            task.changed("undid an unfinished spawn")
            line = f"teardown {task.task} complete (unfinished spawn)"
            return Outcome([line], {"result": "complete", "task": task.task})

        if not (outcome or journal.state["draft"]):
            return super().open(task)
        return Plan(lambda: [f"remove {journal.path}" if outcome else "undo its unfinished spawn"], finish)

    def check(self, task: Transaction) -> Plan:
        from controlplane.verbs.teardown import steps

        return steps.check(task)
