"""A task's base: the branch that it starts from and lands in, which a remote may be ahead of."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from controlplane.programs import ProgramError
from controlplane.store.config import seconds
from controlplane.worktrees import commits
from controlplane.worktrees.branches import HEADS, Refs
from controlplane.worktrees.git import Git, sole_writer

KEY = "fm_base_branch"
#: It writes only the refs that it is given. The remote's own refspecs may name local branches.
FETCH = (
    *("fetch", "--quiet", "--refmap=", "--no-tags", "--no-write-fetch-head"),
    *("--no-auto-gc", "--no-recurse-submodules"),
)


class Tip(NamedTuple):
    """Where a branch is. `name` is the local one, or the remote's if that is ahead."""

    name: str
    commit: str


def branch_of(record: Mapping[str, str], refs: Refs) -> str | None:
    return record.get(KEY) or refs.default


def remote_of(git: Git, branch: str | None) -> str | None:
    upstream = git.config.get(f"branch.{branch}.remote")
    return upstream if upstream in git.remotes else next(iter(git.remotes), None)


def name_on_remote(git: Git, branch: str) -> str:
    """Its upstream's name, unless it only branched off there, as when either name exists at both ends."""
    remote, upstream = (git.config.get(f"branch.{branch}.{key}", "") for key in ("remote", "merge"))
    name = upstream.removeprefix(HEADS)
    if name in (branch, upstream) or remote not in git.remotes:
        return branch
    is_taken = git.commit(HEADS + name) and remote_of(git, name) == remote
    return branch if is_taken or git.commit(f"refs/remotes/{remote}/{branch}") else name


def pushed_tip(git: Git, refs: Refs, branch: str) -> Tip | None:
    """The branch on its remote, as last fetched."""
    remote, name = remote_of(git, branch), name_on_remote(git, branch)
    return Tip(f"{remote}/{name}", commit) if (commit := refs.remote(name, remote)) else None


def tips(git: Git, refs: Refs, branch: str | None) -> list[str]:
    """The branch here, and on its remote as last fetched."""
    there = pushed_tip(git, refs, branch) if branch else None
    return list(filter(None, (refs.branch(branch), there and there.commit)))


def newest(git: Git, refs: Refs, branch: str, warn: Callable[[str], None]) -> Tip | None:
    """The local branch, unless its remote has all of that and more."""
    here, there = refs.branch(branch), pushed_tip(git, refs, branch)
    if there and there.commit != here:
        if not here or not commits.beyond(git, [here], [there.commit], "-1"):
            return there
        if behind := commits.beyond(git, [there.commit], [here]):
            warn(f"{branch} and {there.name} have diverged; using {branch}, {len(behind)} behind")
    return Tip(branch, here) if here else None


def for_remote(git: Git, remote: str, project: str | Path | None) -> Git:
    """git for talking to `remote`. A URL such as `../app.git` holds only in the project's own checkout."""
    url = git.config.get(f"remote.{remote}.url", "")
    if project and url and ":" not in url and not url.startswith(("/", "~")):
        return git.using({f"url.{os.path.join(project, url)}.insteadOf": url})
    return git


def fetch(git: Git, names: list[str], warn: Callable[[str], None], *more: str) -> None:
    """Bring these branches' remote-tracking refs up to date, as far as the remote has them."""
    if not (remote := remote_of(git, names[0])):
        return
    # As patterns, since a plain name that the remote lacks would fail the whole fetch.
    there = dict.fromkeys(name_on_remote(git, name) for name in names)
    wanted = [f"+{HEADS}{name}*:refs/remotes/{remote}/{name}*" for name in there]
    try:
        with sole_writer(git.directory):
            limit = seconds("FM_CONTROL_FETCH_WAIT", 10)
            done = git.attempt(*FETCH, "--prune", "--", remote, *wanted, *more, timeout=limit)
        trouble = done.status and done.complaint
    except ProgramError as error:
        trouble = error.message
    if trouble:
        warn(f"could not fetch from {remote}, so {names[0]} may be out of date: {trouble}")
