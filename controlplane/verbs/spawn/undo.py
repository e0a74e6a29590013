"""Taking back a spawn that failed or was killed. It is a forced teardown of what the journal lists."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.agents import leftovers, reporting
from controlplane.effects import Effect
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, as_control_error
from controlplane.store import files
from controlplane.store.journal import Journal
from controlplane.store.record import Record
from controlplane.verbs.change import put_worktree_back
from controlplane.verbs.spawn.worktree import record_what_was_made


def undo_killed_spawn(txn: Transaction, journal: Journal) -> None:
    """Take away what a spawn made before it could write its record."""
    txn.journal, txn.published = journal, False
    txn.adopt(Record(txn.home.record_path(txn.task_id), journal.unwritten_record or ""))
    leftovers.retry(txn, must_succeed=True)
    undo(txn)


def undo_after(txn: Transaction, failure: ControlError) -> None:
    try:
        if txn.journal.unfinished:
            leftovers.retry(txn, must_succeed=True)
            undo(txn)
    except (ControlError, OSError) as second:
        if txn.journal.state["worktree"] and not txn.context.effects:
            txn.changed(Effect.STEP_BEGUN)
        failure.details.append(f"undoing the spawn failed too: {as_control_error(second).message}")
        failure.next_step = f"run the same command again, or fm-teardown {txn.task_id}"
    else:
        txn.context.effects.keep_only(Effect.WORK_RESCUED, Effect.SPAWN_UNDONE)
        failure.next_step = "mend what failed, then run the same command again"


def undo(txn: Transaction) -> None:
    from controlplane.verbs.teardown import steps as teardown

    txn.journal.put(undoing=True)
    put_worktree_back(txn)
    record_what_was_made(txn)
    forced, txn.force = txn.force, True  # what a set-up command or the agent wrote is rescued
    try:
        # An adopted worktree is the user's, and one that was only planned may be anybody's by now.
        workspace = teardown.workspace_of(txn) if txn.journal.state["worktree"] else None
        if workspace:
            workspace.check()
        facts = teardown.take_away(txn, workspace, txn.observe())
    finally:
        txn.force = forced
    if facts.get("restore"):
        txn.warn(f"files in the new worktree were rescued; to bring them back: {facts['restore']}")
    files.remove(txn.home.screen_path(txn.task_id))
    reporting.forget(txn)
    _undo_brief(txn)
    teardown.remove_state(txn)


def _undo_brief(txn: Transaction) -> None:
    if (written := txn.journal.state["brief"]) is None:
        return
    path = txn.home.brief_path(txn.task_id)
    if not written["earlier"]:
        files.remove(path)
        if path.parent.is_dir() and not any(path.parent.iterdir()):
            path.parent.rmdir()
    elif os.path.lexists(written["earlier"]):
        Path(written["earlier"]).replace(path)
