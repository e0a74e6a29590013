"""A new task's worktree, whether git, a plugin or the runtime makes it."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from controlplane.agents.placement import start_if_stopped
from controlplane.endpoints.panes import recover_created_pane
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, RuntimeUnknown
from controlplane.hookspecs import Capability, OwnedWorktree
from controlplane.verbs.accept import run_project_command
from controlplane.worktrees import prepared, project_setup, provision, tree
from controlplane.worktrees.git import Git, sole_writer
from controlplane.worktrees.layout import physical
from controlplane.worktrees.starting_point import Taken


def require_available(task: Transaction) -> None:
    """Refuse if the runtime makes the worktree and cannot make this one."""
    backend = task.backend
    if Capability.WORKTREE not in backend.capabilities:
        return
    if "worktree" in task.options:
        raise ControlError("unsupported", f"{backend.name} makes its own worktrees, so it cannot adopt one")
    if task.options.keys() & {"branch", "pr"}:
        raise ControlError(
            "unsupported", f"{backend.name} names its own branches", next_step="use --base instead"
        )
    if task.dry_run and not backend.snapshot(task.view.server).running:
        return
    start_if_stopped(task)
    if taken := _runtimes_worktree(task):
        raise ControlError("worktree_exists", f"{backend.name} already has the worktree {taken.path}")


def make_worktree(task: Transaction, setup: str | None) -> bool:
    """Return whether it ended up elsewhere than planned."""
    if "worktree" in task.options:
        return False
    planned, began = task.record["worktree"], time.time_ns() - tree.CLOCK_TICK
    task.stage("worktree", worktree="asked for")
    if Capability.WORKTREE in task.backend.capabilities:
        label, base = task.view.labels[0], task.record["fm_base"]
        try:
            with sole_writer(Path(task.record["project"])):
                made = task.backend.create_worktree(task.view.server, label, base, task.record)
        except ControlError as error:
            if not isinstance(error, RuntimeUnknown):
                task.journal.put(worktree=None)  # it said no, so a worktree of this name is another's
            raise
        task.changed(f"made the worktree {made.path}")
        _record_runtimes_worktree(task, made)
    else:
        _record_provided_worktree(task)
        try:
            provision.create(task)
        except Taken:
            # Another command got there first, so what has these names is not this task's to undo.
            task.rewrite({"fm_branch": None})
            task.journal.put(worktree="made" if task.record["worktree"] != planned else None)
            raise
    task.stage("setup", worktree="made")
    _prepare(task, setup, began)
    return task.record["worktree"] != planned


def _prepare(task: Transaction, setup: str | None, began: int) -> None:
    """Make the worktree ready to work in, and note what that has left there."""
    project, worktree = physical(task.record["project"]), physical(task.record["worktree"])
    project_setup.check_out_submodules(task, project, worktree)
    copies = project_setup.files_to_copy(task)
    note = prepared.begin(worktree, copies)
    try:
        project_setup.copy(copies, project, worktree)
        if setup:
            run_project_command(task, "setup", setup)
            task.changed("ran the project's set-up command")
    finally:
        # With a shorter note, more counts as work. That is no reason to fail, or to hide the set-up's error.
        with contextlib.suppress(OSError, ControlError):
            note.add_written_since(began)
            note.write()


def _record_provided_worktree(task: Transaction) -> None:
    if provided := task.context.plugins.call("fm_provide_worktree", call=task):
        task.rewrite({"worktree": str(provided)})


def _runtimes_worktree(task: Transaction) -> OwnedWorktree | None:
    return task.backend.find_worktree(task.view.server, task.view.labels[0], task.record)


def _record_runtimes_worktree(task: Transaction, made: OwnedWorktree) -> None:
    task.rewrite({"worktree": str(made.path), "fm_branch": None, **made.fields})
    branch = Git(made.path).attempt("symbolic-ref", "--short", "-q", "HEAD")
    task.rewrite({"fm_branch": branch.text.strip() or None})


def record_what_was_made(task: Transaction) -> None:
    """Put into the record whatever an unfinished `make_worktree` brought about, so that it can be undone."""
    by_runtime = Capability.WORKTREE in task.backend.capabilities
    if task.journal.state["worktree"] == "asked for":
        if not by_runtime:
            with contextlib.suppress(ControlError):  # a provider that fails again has handed nothing out
                _record_provided_worktree(task)
        elif made := _runtimes_worktree(task):
            _record_runtimes_worktree(task, made)
        task.journal.put(worktree="made")
    if by_runtime and task.journal.state["worktree"] and task.view.address is None:
        # A runtime may open a terminal of its own accord in a worktree that it makes.
        task.journal.put(creating={"server": task.view.server, "label": task.view.labels[0], "before": []})
        recover_created_pane(task)
