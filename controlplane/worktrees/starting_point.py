"""Which branch a new task works on, and where that starts."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from controlplane.errors import ControlError
from controlplane.worktrees import base, branches, commits, forge, landed, layout
from controlplane.worktrees.base import Tip
from controlplane.worktrees.git import Git

#: The record key of a branch that was there before the task, and so is never deleted.
EXISTING = "fm_existing_branch"


class Wanted(NamedTuple):
    base: str | None = None
    branch: str | None = None
    pr: int | None = None
    prefix: str = branches.PREFIX
    fetch: bool = True


class Start(NamedTuple):
    fields: dict[str, str]  #: For the record.
    summary: str


class Taken(ControlError):
    """The task's branch exists already."""


def choose(task: str, wanted: Wanted, checkout: Path, warn: Callable[[str], None]) -> Start:
    """`checkout` is where the user stands, which decides what a name such as HEAD means."""
    git, common = Git(checkout), layout.repository(checkout) or checkout
    refs, fields, fork = branches.Refs(git, common), {}, None
    named, branch = wanted.branch, wanted.branch or _usual_name(task, wanted.prefix, refs, warn)
    if named and (spelt_out := _named_branch(git, refs, named))[0]:
        named = branch = spelt_out[1] or named
    if wanted.pr:
        pull = forge.view(
            checkout, str(wanted.pr), "url", "baseRefName", "headRefName", "headRefOid", "isCrossRepository"
        )
        fields["pr"], wanted = pull["url"], wanted._replace(base=wanted.base or pull["baseRefName"])
        # A fork's branch may have any name, even that of one of ours.
        fork = Tip(f"pull request {wanted.pr}", pull["headRefOid"]) if pull["isCrossRepository"] else None
        named, branch = (None, branch) if fork else (pull["headRefName"],) * 2
    if not _is_branch_name(git, branch):
        raise ControlError("bad_branch", f"'{branch}' cannot be the name of a git branch")
    remote, target = _named_branch(git, refs, wanted.base)
    if wanted.fetch and git.remotes:
        pulled = [f"refs/pull/{wanted.pr}/head"] if fork else []
        base.fetch(git, [*filter(None, [target]), branch], warn, *pulled)
        refs = branches.Refs(git, common)
    tip = _base_tip(git, refs, wanted.base, remote, target, warn)
    if (
        target
        and target != branch
        and (refs.branch(target) or refs.remote(target, base.remote_of(git, target)))
    ):
        fields[base.KEY] = target
    if named and (existing := refs.branch(branch)):
        if user := branches.user_of(branch, common, but=None):
            step = f"start a new branch from it with --base {branch}, or switch that checkout to another"
            step += ", or adopt it with --worktree" * (layout.git_dir(user) != common)
            raise ControlError("branch_in_use", f"branch {branch} is checked out in {user}", next_step=step)
        if (newest := base.newest(git, refs, branch, warn)) and newest.commit != existing:
            warn(f"{branch} is behind {newest.name}, and was left where it is")
        return Start(
            fields | {EXISTING: branch, "fm_base": existing},
            f"works on the existing branch {branch} at {existing[:9]}",
        )
    require_free(refs, branch, checkout)
    pushed = base.newest(git, refs, branch, warn)
    if wanted.pr and not git.commit(fork.commit if fork else pushed.commit if pushed else "no branch"):
        raise ControlError("bad_branch", f"the commits of pull request {wanted.pr} could not be fetched")
    if pushed and not named and (wanted.base or _has_landed(git, pushed.commit, tip.commit)):
        warn(
            f"{pushed.name} exists, and this task does not start from it; to do that, give --branch {branch}"
        )
        pushed = None
    start = fork or pushed or tip
    fields |= {
        "fm_branch": branch,
        "fm_base": start.commit,
        **({"fm_upstream": start.name} if start == pushed else {}),
    }
    return Start(fields, f"branch {branch} starts from {start.name} at {start.commit[:9]}")


def require_free(refs: branches.Refs, branch: str, project: Path) -> None:
    if name := refs.clash(branch):
        clash = "" if name == branch else f", so git cannot make {branch}"
        carry_on = f"work on it with --branch {branch}, " * (name == branch)
        step = f"{carry_on}name another branch with --branch, or choose another task id"
        raise Taken("branch_exists", f"branch {name} already exists in {project}{clash}", next_step=step)


def _usual_name(task: str, prefix: str, refs: branches.Refs, warn: Callable[[str], None]) -> str:
    if prefix.endswith("/") and refs.branch(prefix[:-1]):
        warn(f"a branch is called {prefix[:-1]}, so git can make none under {prefix}; set branch_prefix")
        prefix = f"{prefix[:-1]}-"
    return branches.branch_for(task, prefix)


def _is_branch_name(git: Git, name: str) -> bool:
    if re.fullmatch(r"(fm/)[\w-]+", name, re.ASCII):
        return True
    return (
        name != "HEAD"
        and name[:1] != "-"
        and not git.attempt("check-ref-format", branches.HEADS + name).status
    )


def _named_branch(git: Git, refs: branches.Refs, name: str | None) -> tuple[str | None, str | None]:
    """The remote, if `name` spells one out, and the branch that it may stand for."""
    if name in ("HEAD", "@"):
        return None, branches.branch_at(layout.git_dir(git.directory) or refs.common)
    if name is None or refs.branch(name := name.removeprefix(branches.HEADS)):
        return None, name or refs.default
    remote, _, rest = name.removeprefix("refs/remotes/").partition("/")
    if remote in git.remotes and rest:
        return remote, refs.default if rest == "HEAD" else rest
    return None, name if _is_branch_name(git, name) else None


def _base_tip(
    git: Git,
    refs: branches.Refs,
    name: str | None,
    remote: str | None,
    branch: str | None,
    warn: Callable[[str], None],
) -> Tip:
    if branch and not remote and name not in ("HEAD", "@") and (tip := base.newest(git, refs, branch, warn)):
        return tip
    if commit := git.commit(name or "HEAD"):
        return Tip(name or "HEAD", commit)
    if name:
        raise ControlError("bad_base", f"'{name}' names no commit in {git.directory}")
    step = "make a first commit there, then run this command again"
    raise ControlError("no_commit", f"{git.directory} has no commit to start from", next_step=step)


def _has_landed(git: Git, tip: str, target: str) -> bool:
    return not commits.beyond(git, [tip], [target], "-1") or landed.holds_content(git, target, tip)
