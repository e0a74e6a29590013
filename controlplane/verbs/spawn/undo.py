"""Taking back a spawn that failed or was killed. It is a forced teardown of what the journal lists."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.agents import leftovers, reporting
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, as_control_error
from controlplane.store import files
from controlplane.store.journal import Journal
from controlplane.store.record import Record
from controlplane.verbs.change import put_worktree_back
from controlplane.verbs.spawn.worktree import record_what_was_made


def undo_killed_spawn(task: Transaction, journal: Journal) -> None:
    """Take away what a spawn made before it could write its record."""
    task.journal, task.published = journal, False
    task.adopt(Record(task.home.record_path(task.task), journal.state["draft"] or ""))
    leftovers.retry(task, must_succeed=True)
    undo(task)


def undo_after(task: Transaction, failure: ControlError) -> None:
    try:
        if task.journal.unfinished:
            leftovers.retry(task, must_succeed=True)
            undo(task)
    except (ControlError, OSError) as second:
        failure.details.append(f"undoing the spawn failed too: {as_control_error(second).message}")
        failure.next_step = f"run the same command again, or fm-teardown {task.task}"
    else:
        task.context.changes[:] = [each for each in task.context.changes if each.startswith("rescued")]
        failure.next_step = "remove the cause, then run the same command again"


def undo(task: Transaction) -> None:
    from controlplane.verbs.teardown import steps as teardown

    task.journal.put(undoing=True)
    put_worktree_back(task)
    record_what_was_made(task)
    forced, task.force = task.force, True  # what a set-up command or the agent wrote is rescued
    try:
        # An adopted worktree is the user's, and one that was only planned may be anybody's by now.
        workspace = teardown.workspace_of(task) if task.journal.state["worktree"] else None
        if workspace:
            workspace.check()
        facts = teardown.take_away(task, workspace, task.observe())
    finally:
        task.force = forced
    if facts.get("restore"):
        task.warn(f"files in the new worktree were rescued; to bring them back: {facts['restore']}")
    files.remove(task.home.screen_path(task.task))
    reporting.forget(task)
    _undo_brief(task)
    teardown.remove_state(task)


def _undo_brief(task: Transaction) -> None:
    if (written := task.journal.state["brief"]) is None:
        return
    path = task.home.brief_path(task.task)
    if not written["earlier"]:
        files.remove(path)
        if path.parent.is_dir() and not any(path.parent.iterdir()):
            path.parent.rmdir()
    elif os.path.lexists(written["earlier"]):
        Path(written["earlier"]).replace(path)
