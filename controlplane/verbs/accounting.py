"""Keeping a task's account, for the report and for the tasks that wait for it."""

from __future__ import annotations

import contextlib
import time

from controlplane.agents import speech
from controlplane.agents.turns import turns_of
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.store import accounts
from controlplane.store.accounts import Account
from controlplane.store.record import instance_of
from controlplane.worktrees import base, branches, layout
from controlplane.worktrees.git import Git


def note_landing(
    txn: Transaction, git: Git, into: str, commit: str, before: str | None, *, by_others: bool = False
) -> None:
    """`before` is the base without the task's work, where that is known."""
    counts = (
        [row.split("\t")[:2] for row in git.lines("diff-tree", "-r", "-M", "--numstat", before, commit)]
        if before
        else []
    )
    added, removed = (sum(int(each[side]) for each in counts if each[side].isdecimal()) for side in (0, 1))

    def landed(account: Account) -> Account:
        if account.landed_at and not before:
            return account
        return account.but(
            started_at=turns_of(txn.view).first_at,
            landed_at=time.time(),
            into=into,
            commit=commit,
            by_others=by_others,
            added=account.added + added,
            removed=account.removed + removed,
            left_because=None,
        )

    accounts.update_for(txn.home, txn.record, landed)


def note_merge_by_others(txn: Transaction) -> None:
    """Before a teardown. One that is forced does not wait for a remote."""
    from controlplane.worktrees.landed import has_landed

    if accounts.of(txn.home, txn.task_id, instance_of(txn.record)).landed_at:
        return
    with contextlib.suppress(ControlError):
        if has_landed(txn.record, txn.call.wired_files(), online=not txn.force):
            git = Git(worktree := layout.physical(txn.record.worktree))
            into = base.branch_of(txn.record, branches.Refs(git, layout.repository(worktree) or worktree))
            note_landing(txn, git, into or "its base", git.text("rev-parse", "HEAD"), None, by_others=True)


def note_end(txn: Transaction) -> None:
    """The agent has stopped, so its transcript has its last tokens."""
    usage = speech.summary(txn.context, txn.view).usage
    spent = {"tokens": usage.tokens.total, "cost": usage.cost, "partial": usage.partial} if usage else {}
    started_at = turns_of(txn.view).first_at
    accounts.update_for(
        txn.home,
        txn.record,
        lambda account: account.but(started_at=started_at, ended_at=time.time(), **spent),
    )
