"""Which branch a task lands in now, once it has followed a parent that has landed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from controlplane.errors import ControlError, Refusal
from controlplane.landing import bases, stacks
from controlplane.landing.bases import Base
from controlplane.landing.checkout import Checkout
from controlplane.store.home import Home
from controlplane.store.record import Record, readable_records
from controlplane.worktrees import base, commits
from controlplane.worktrees.branches import Refs
from controlplane.worktrees.git import Git


class Footing(NamedTuple):
    base: Base
    #: What the record has to be told before anything moves, and the record as it then is.
    changes: Mapping[str, str | None]
    record: Record


class Orphaned(Refusal):
    """The task's parent has gone without landing."""

    def __init__(self, task: str, gone: str, next_base: str) -> None:
        self.own_work_only = f"fm-control {task} update --onto {next_base}"
        super().__init__(
            "foreign_commits",
            f"task {task} is stacked on {gone}, which is gone, and whose work is not in {next_base}",
            next_step=f"{self.own_work_only} leaves that work behind; "
            f"fm-control {task} land --into {next_base} takes it along",
        )


def fetch_and_find(
    home: Home, record: Record, checkout: Checkout, named: str | None, warn: Callable[[str], None] | None
) -> Footing:
    """Fetch the base, or the branch that the user has `named` in its place. With no `warn`, do not fetch."""
    git, refs, records = checkout.git, checkout.refs(), list(readable_records(home))
    if git.remotes and warn:
        parent = stacks.parent_of(records, record, git, refs)
        names = (named, base.branch_of(record, refs), parent.base if parent else refs.default)
        bases.fetch(checkout, [name for name in names if name], warn)
        refs = checkout.refs()
    return find(records, record, git, refs, named, checkout.branch)


def find(
    records: Sequence[Record], record: Record, git: Git, refs: Refs, named: str | None, branch: str | None
) -> Footing:
    """As of the last fetch. `records` are the whole home's, and `branch` is the task's."""
    task, own_base = record.path.stem, base.branch_of(record, refs) or ""
    parent = stacks.parent_of(records, record, git, refs)
    changes: dict[str, str | None] = {}
    if parent and named in (None, parent.base) and stacks.has_landed(git, refs, parent):
        changes, own_base = stacks.following(record, parent.tip, parent.base), parent.base
    target = Base.read(git, refs, named or own_base)
    if parent and parent.ended and not (named or changes):
        # The branch may live on at a remote; or a later task may have taken its name.
        lives_on = target.tips and all(commits.is_ancestor(git, parent.tip, tip) for tip in target.tips)
        if not lives_on:
            raise Orphaned(task, own_base, parent.base)
    if target.name == branch or not target.tips:
        cause = "the task works on it" if target.tips else "there is no such branch"
        raise ControlError(
            "bad_base",
            f"'{target.name}' cannot be the base of task {task}: {cause}",
            next_step=f"name a base: fm-control {task} update --onto BRANCH, or land --into BRANCH",
        )
    return Footing(target, changes, record.changed(changes) if changes else record)
