"""Keeping a task's account, for the report and for the tasks that wait for it."""

from __future__ import annotations

import contextlib
import time

from controlplane.agents import speech
from controlplane.agents.turns import turns_of
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.store import accounts, queue
from controlplane.store.accounts import Account
from controlplane.worktrees import layout
from controlplane.worktrees.git import Git


def note_landing(txn: Transaction, git: Git, into: str, commit: str, before: str | None) -> None:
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
            added=account.added + added,
            removed=account.removed + removed,
            left_because=None,
        )

    accounts.update_for(txn.home, txn.record, landed)


def note_merge_by_others(txn: Transaction) -> None:
    """Before a teardown. It asks the remotes, and so only if a queued task waits for the answer."""
    from controlplane.worktrees.landed import has_landed

    home, task = txn.home, txn.task_id
    with contextlib.suppress(ControlError):
        waiting = queue.read(home)
        is_awaited = any(task in entry.after for entry in waiting.values()) and not queue.landing_of(
            home, waiting, task
        )
        wired = (path for paths in txn.call_hook("fm_wired_files") for path in paths) if is_awaited else ()
        if is_awaited and has_landed(txn.record, list(wired)):
            git = Git(layout.physical(txn.record.worktree))
            note_landing(txn, git, txn.record.base_branch or "its base", git.text("rev-parse", "HEAD"), None)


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
