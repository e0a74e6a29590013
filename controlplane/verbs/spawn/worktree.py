"""A new task's worktree, whether git, a plugin or the runtime makes it."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from controlplane.agents.placement import start_if_stopped
from controlplane.effects import Effect
from controlplane.endpoints.panes import recover_created_pane
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, RuntimeUnknown
from controlplane.hookspecs import Capability, OwnedWorktree
from controlplane.verbs.accept import run_project_command
from controlplane.verbs.spawn import Spawn
from controlplane.worktrees import prepared, project_setup, provision, tree
from controlplane.worktrees.git import Git, sole_writer
from controlplane.worktrees.layout import physical
from controlplane.worktrees.starting_point import Taken


def require_available(txn: Transaction, request: Spawn) -> None:
    """Refuse if the runtime makes the worktree and cannot make this one."""
    backend = txn.backend
    if not backend.can(Capability.WORKTREE):
        return
    if request.worktree:
        raise ControlError("unsupported", f"{backend.name} makes its own worktrees, so it cannot adopt one")
    if request.branch or request.pr:
        raise ControlError(
            "unsupported", f"{backend.name} names its own branches", next_step="use --base instead"
        )
    if txn.dry_run and not backend.snapshot(txn.view.server).running:
        return
    start_if_stopped(txn)
    if taken := _runtimes_worktree(txn):
        raise ControlError("worktree_exists", f"{backend.name} already has the worktree {taken.path}")


def make_worktree(txn: Transaction, request: Spawn, setup: str | None) -> bool:
    """Return whether it ended up elsewhere than planned."""
    if request.worktree:
        return False
    planned, began = txn.record.worktree, time.time_ns() - tree.CLOCK_TICK
    txn.stage("worktree", worktree="asked for")
    if txn.backend.can(Capability.WORKTREE):
        label, base = txn.view.labels[0], txn.record["fm_base"]
        try:
            with sole_writer(Path(txn.record.project)):
                made = txn.backend.create_worktree(txn.view.server, label, base, txn.record)
        except ControlError as error:
            if not isinstance(error, RuntimeUnknown):
                txn.journal.put(worktree=None)  # it said no, so a worktree of this name is another's
            raise
        txn.changed(Effect.WORKTREE_MADE, made.path)
        _record_runtimes_worktree(txn, made)
    else:
        _record_provided_worktree(txn)
        try:
            provision.create(txn.call)
        except Taken:
            # Another command got there first, so what has these names is not this task's to undo.
            txn.rewrite({"fm_branch": None})
            txn.journal.put(worktree="made" if txn.record.worktree != planned else None)
            raise
    txn.stage("setup", worktree="made")
    _prepare(txn, setup, began)
    return txn.record.worktree != planned


def _prepare(txn: Transaction, setup: str | None, began: int) -> None:
    """Make the worktree ready to work in, and note what that has left there."""
    project, worktree = physical(txn.record.project), physical(txn.record.worktree)
    project_setup.check_out_submodules(txn.call, project, worktree)
    copies = project_setup.files_to_copy(txn.call)
    note = prepared.begin(worktree, copies)
    try:
        project_setup.copy(copies, project, worktree)
        if setup:
            run_project_command(txn, "setup", setup)
            txn.changed(Effect.SETUP_RUN)
    finally:
        # With a shorter note, more counts as work. That is no reason to fail, or to hide the set-up's error.
        with contextlib.suppress(OSError, ControlError):
            note.add_written_since(began)
            note.write()


def _record_provided_worktree(txn: Transaction) -> None:
    if provided := txn.call_hook("fm_provide_worktree"):
        txn.rewrite({"worktree": str(provided)})


def _runtimes_worktree(txn: Transaction) -> OwnedWorktree | None:
    return txn.backend.find_worktree(txn.view.server, txn.view.labels[0], txn.record)


def _record_runtimes_worktree(txn: Transaction, made: OwnedWorktree) -> None:
    txn.rewrite({"worktree": str(made.path), "fm_branch": None, **made.fields})
    branch = Git(made.path).attempt("symbolic-ref", "--short", "-q", "HEAD")
    txn.rewrite({"fm_branch": branch.text.strip() or None})


def record_what_was_made(txn: Transaction) -> None:
    """Put into the record whatever an unfinished `make_worktree` brought about, so that it can be undone."""
    by_runtime = txn.backend.can(Capability.WORKTREE)
    if txn.journal.state["worktree"] == "asked for":
        if not by_runtime:
            with contextlib.suppress(ControlError):  # a provider that fails again has handed nothing out
                _record_provided_worktree(txn)
        elif made := _runtimes_worktree(txn):
            _record_runtimes_worktree(txn, made)
        txn.journal.put(worktree="made")
    if by_runtime and txn.journal.state["worktree"] and txn.view.address is None:
        # A runtime may open a terminal of its own accord in a worktree that it makes.
        txn.journal.put(creating={"server": txn.view.server, "label": txn.view.labels[0], "before": []})
        recover_created_pane(txn)
