"""Finding work in a branch by its content, after a squash or a rebase has given it other commits."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from controlplane.worktrees import commits, merges
from controlplane.worktrees.git import Git, GitError

_MOST_MERGES_TRIED = 40


class Absorbed(NamedTuple):
    """An earlier commit of a task whose work has reached a branch."""

    commit: str
    holder: str  #: The commit of that branch which has it.


def is_inside(git: Git, target: str, tip: str) -> bool:
    """Whether `target` has the work of `tip`, or had it before later commits changed it again."""
    if not _holder(git, target, tip):
        return False
    # Work that only takes back an earlier landing looks like no work at all to a plain merge.
    if (earlier := absorbed(git, target, tip)) is None:
        return True
    return any(
        commits.is_ancestor(git, earlier.holder, candidate)
        and _changes_nothing(git, merges.knowing(git, candidate, [earlier.commit]), tip)
        for candidate in _candidates(git, target, tip, since=earlier.commit)
    )


def holds(git: Git, target: str, tip: str) -> bool:
    """Whether `target` has the work of `tip` as it stands now."""
    return _changes_nothing(git, target, tip) and is_inside(git, target, tip)


def absorbed(git: Git, target: str, tip: str) -> Absorbed | None:
    """The newest commit below `tip` that has reached `target`, and whose files later ones change again."""
    own = commits.files_by_commit(git, f"{target}..{tip}")
    if len(own) < 2:
        return None
    theirs = set().union(*commits.files_by_commit(git, f"{tip}..{target}").values())
    ids, tried = list(own), 0
    for at in range(1, len(ids)):
        later, earlier = (set().union(*(own[each] for each in part)) for part in (ids[:at], ids[at:]))
        if not later & earlier & theirs:
            continue
        fork = git.attempt("merge-base", target, ids[at]).text.strip()
        files = merges.changed_files(git, fork, ids[at]) if fork else []
        if files and theirs.issuperset(files):
            if holder := _holder(git, target, ids[at]):
                # If the task has merged the branch since, a plain merge knows of that commit.
                is_joined = _holder(git, git.text("merge-base", target, tip), ids[at])
                return None if is_joined else Absorbed(ids[at], holder)
            if (tried := tried + 1) == _MOST_MERGES_TRIED:
                break
    return None


def _holder(git: Git, target: str, tip: str) -> str | None:
    return next((each for each in _candidates(git, target, tip) if _changes_nothing(git, each, tip)), None)


def _candidates(git: Git, target: str, tip: str, since: str | None = None) -> Iterator[str]:
    """`target`, and then those of its commits that touch the files which `tip` has changed."""
    yield target
    if not (start := since or git.attempt("merge-base", target, tip).text.strip()):
        return
    paths = merges.changed_files(git, start, tip)
    written = int(git.text("log", "-1", "--format=%at", tip, "--"))
    touching = ("rev-list", "--reverse", "--timestamp", target, f"^{tip}", "--", *paths[:1000])
    rows = [row.split() for row in git.using(GIT_LITERAL_PATHSPECS="1").lines(*touching)]
    rows.sort(key=lambda row: int(row[0]) < written)  # work lands after it is written
    yield from (commit for _, commit in rows[:_MOST_MERGES_TRIED] if commit != target)


def _changes_nothing(git: Git, target: str, tip: str) -> bool:
    try:
        return merges.merge(git, target, tip).tree == merges.tree_of(git, target)
    except GitError:
        return False  # the two have no history in common
