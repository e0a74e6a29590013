"""`fm-teardown <task>`. The request stands apart from its steps, so that `--help` starts quickly."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controlplane.effects import Effect
from controlplane.results import (
    Done,
    Instead,
)
from controlplane.store.journal import Journal
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import option

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.endpoints.transaction import Transaction
    from controlplane.store.queue import Queued
    from controlplane.verbs.premise import Premise


class TornDown(Done):
    backend: str | None = None
    endpoint: str | None = None  #: None if only an unfinished spawn was there.
    worktree: str | None = None
    deleted_branch: str | None = None
    left_to: str | None = None
    rescue: str | None = None
    restore: str | None = None
    set_aside: Sequence[str] = ()
    mid_turn: bool | None = None
    legacy_record: bool = False
    was_queued: bool = False
    children: Sequence[str] = ()  #: The tasks that were stacked on it.
    notes: Sequence[str] | None = None

    @property
    def lines(self) -> Sequence[str]:
        """firstmate's."""
        place = f"worktree left to task {self.left_to}" if self.left_to else f"worktree {self.worktree}"
        facts = f"window {self.endpoint}, {place}" if self.endpoint else "unfinished spawn"
        if self.was_queued:
            facts = "queued task"
        legacy = ", legacy record accepted" if self.legacy_record else ""
        return [f"teardown {self.task} complete ({facts}{legacy})", *(self.notes or ())]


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

    @property
    def goes_with_its_home(self) -> bool:
        """Whether the task's whole home is being removed, and is restored from wherever that is kept."""
        return False

    def run(self, context: Context, task: str, premise: Premise | None = None) -> TornDown | Instead:
        done = super().run(context, task, premise)
        if isinstance(done, TornDown) and done.children:
            from controlplane.verbs.update import update_idle

            update_idle(context, done.children)
        return done

    def open(self, txn: Transaction) -> Plan[TornDown] | None:
        if os.path.lexists(txn.home.record_path(txn.task_id)):
            return super().open(txn)
        from controlplane.store import queue

        journal = Journal(txn.home.journal_path(txn.task_id), None)
        outcome = journal.state["outcome"]

        def finish() -> TornDown:
            if outcome:
                journal.remove()
                txn.changed(Effect.TEARDOWN_FINISHED)
                return TornDown.from_json(outcome["data"])
            from controlplane.verbs.spawn.undo import undo_killed_spawn

            undo_killed_spawn(txn, journal)
            queue.remove(txn.home, txn.task_id)
            txn.changed(Effect.SPAWN_UNDONE)
            return TornDown(result="complete", task=txn.task_id)

        if not (outcome or journal.unwritten_record):
            if entry := queue.find(txn.home, txn.task_id):
                return Plan(lambda: ["take it out of the queue"], lambda: _dequeue(txn, entry))
            return super().open(txn)
        return Plan(lambda: [f"remove {journal.path}" if outcome else "undo its unfinished spawn"], finish)

    def check(self, txn: Transaction) -> Plan[TornDown]:
        from controlplane.verbs.teardown import steps

        return steps.check(txn, self)


def _dequeue(txn: Transaction, queued: Queued) -> TornDown:
    from controlplane.store import accounts, queue

    # Or those that wait for it would go by an earlier task with this id.
    facts = {"title": queued.title, "project": queued.options["project"], "ended_at": time.time()}
    accounts.update(txn.home, txn.task_id, queued.instance, lambda account: account.but(**facts))
    queue.remove(txn.home, txn.task_id)
    txn.changed(Effect.DEQUEUED)
    if held := [task for task, entry in queue.read(txn.home).items() if txn.task_id in entry.after]:
        txn.context.say(f"these still wait for a task called {txn.task_id}: {' '.join(held)}")
    return TornDown(result="complete", task=txn.task_id, was_queued=True)
