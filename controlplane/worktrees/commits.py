"""The commits that removing a worktree and its branch would leave with no name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane.worktrees import branches, layout
from controlplane.worktrees.git import Git, line_joined

# Reflog entries that move to a commit which was there before.
_VISIT = re.compile(r"$|(branch|checkout|reset): |.*: Fast-forward$")


class History(NamedTuple):
    """Where a worktree's HEAD and branch have been."""

    commits: list[str]
    authored: bool  #: False only if the reflogs show that no commit was made here.


def history(git: Git, refs: Sequence[str]) -> History:
    lines = git.lines("log", "--walk-reflogs", "--format=%H %gs", *refs, "--") if refs else []
    entries = [line.partition(" ") for line in lines]
    authored = not entries or not all(_VISIT.match(subject) for _, _, subject in entries)
    return History([commit for commit, _, _ in entries], authored)


def beyond(git: Git, tips: Iterable[str], holders: Iterable[str], *options: str) -> list[str]:
    """`git rev-list` of what `tips` reach and `holders` do not. Objects that are not here are passed over."""
    revisions = line_joined([*tips, *(f"^{holder}" for holder in holders)])
    return git.lines("rev-list", "--ignore-missing", "--stdin", *options, stdin=revisions)


def is_ancestor(git: Git, commit: str, of: str) -> bool:
    """Whether `of` is `commit` or comes after it. False if either is not here."""
    return commit == of or not git.attempt("merge-base", "--is-ancestor", commit, of).status


def files_by_commit(git: Git, *revisions: str) -> dict[str, set[str]]:
    """The files that each commit other than a merge changes, newest first."""
    listed = git.run("rev-list", "--topo-order", "--no-merges", *revisions, "--").stdout
    showing = ("--stdin", "--always", "--root", "-r", "-z", "--raw", "--ignore-submodules=none")
    fields = iter(git.fields("diff-tree", *showing, stdin=listed) if listed else ())
    found: dict[str, set[str]] = {}
    for field in fields:
        if field.startswith(":"):
            found[next(reversed(found))].add(next(fields))
        else:
            found[field] = set()
    return found


def lone(git: Git, tips: Iterable[str], holders: Sequence[str]) -> list[str]:
    """The fewest commits that reach everything in `tips` which neither `holders` nor a tag reaches."""
    wanted = [tip for tip in dict.fromkeys(tips) if tip not in holders]
    rows = (
        [row.split() for row in beyond(git, wanted, holders, "--parents", "--not", "--tags")]
        if wanted
        else []
    )
    parents = {parent for row in rows for parent in row[1:]}
    return [row[0] for row in rows if row[0] not in parents]


def lasting_branches(refs: branches.Refs, doomed: Sequence[str | None]) -> list[str]:
    """The tips of the branches that stay. Another task's branch may be deleted at this very moment."""
    doomed = [*doomed, *map(branches.made_in, layout.registrations(refs.common).values())]
    return [
        tip
        for name, tip in refs.tips.items()
        if name.startswith(branches.HEADS)
        and not branches.is_task_branch(name.removeprefix(branches.HEADS))
        and name not in refs.symbolic
        and name.removeprefix(branches.HEADS) not in doomed
    ]


def stashes(git: Git, common: Path, branch: str | None) -> list[str]:
    """The stashes made on `branch`. They belong to the repository, and outlive the worktree."""
    if not branch or not any(os.path.exists(common / name) for name in ("logs/refs/stash", "reftable")):
        return []
    listing = git.attempt("log", "--walk-reflogs", "--format=%gd: %gs", "refs/stash", "--").text
    names = "|".join(map(re.escape, (branch, branch.rpartition("/")[2])))  # old gits give only the last part
    return [line for line in listing.split("\n") if re.search(f": (WIP on|On) ({names}): ", line)]
