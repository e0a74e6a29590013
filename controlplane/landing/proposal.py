"""What joining a task with a commit would give, worked out with no checkout touched."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from controlplane.landing.stacks import INHERITED
from controlplane.store.record import Record
from controlplane.worktrees import commits, content, landed, merges
from controlplane.worktrees.git import Git


class Proposal(NamedTuple):
    start: str  #: The base's commit.
    tip: str  #: The task's.
    #: Commits below `tip` that are not to land: `start` has their work in other commits, or it is unwanted.
    inherited: Sequence[str]
    tree: str | None  #: None if there is a conflict.
    conflicts: Sequence[str] = ()
    #: Files in which the base has an earlier state of the task's work, and nothing says how it got there.
    doubtful: Sequence[str] = ()

    @property
    def own_revisions(self) -> list[str]:
        """For `git rev-list`: the task's own commits."""
        return [self.tip, *(f"^{commit}" for commit in (self.start, *self.inherited))]


def propose(git: Git, record: Record, start: str, tip: str) -> Proposal:
    inherited = inherited_commits(git, record, start, tip)
    if not inherited and commits.is_ancestor(git, start, tip):
        return Proposal(start, tip, (), merges.tree_of(git, tip))
    known = merges.knowing(git, start, _not_yet_joined(git, inherited, start, tip))
    plain = Proposal(start, tip, inherited, *merges.merge(git, known, tip))
    earlier = content.absorbed(git, known, tip)
    if earlier is None or any(commits.is_ancestor(git, earlier.commit, each) for each in inherited):
        return plain
    # Somebody has squashed a part of the task into the base, or else has made the very same change.
    merged = merges.merge(git, merges.knowing(git, known, [earlier.commit]), tip)
    aware = Proposal(start, tip, [*inherited, earlier.commit], *merged)
    if "pr" in record:
        return aware
    if plain.tree is None:
        return plain
    if aware.tree is None:
        return plain._replace(doubtful=aware.conflicts)
    return plain._replace(doubtful=merges.changed_files(git, plain.tree, aware.tree))


def _not_yet_joined(git: Git, inherited: Sequence[str], start: str, tip: str) -> list[str]:
    """Once the task has merged a base that holds such a commit's work, git needs no more telling."""
    fork = git.attempt("merge-base", start, tip).text.strip() if inherited else ""
    return [commit for commit in inherited if not (fork and content.is_inside(git, fork, commit))]


def inherited_commits(git: Git, record: Record, start: str, tip: str) -> list[str]:
    """From what the record says of the task's earlier landings, and of its parent's."""
    noted = record.get(INHERITED, "").split()
    if (landing := landed.last_landing(record)) and commits.is_ancestor(git, landing.commit, start):
        noted.append(landing.tip)
    shared = {
        fork
        for commit in noted
        if re.fullmatch("[0-9a-f]+", commit)
        for fork in git.attempt("merge-base", "--all", tip, commit).text.split()
    }
    return sorted(commit for commit in shared if not commits.is_ancestor(git, commit, start))
