"""Which branch a new task works on, and where that starts."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from controlplane.errors import ControlError
from controlplane.store.home import Home
from controlplane.store.record import read_record
from controlplane.worktrees import base, branches, commits, content, forge, layout, remotes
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


def resolve_base(home: Home, name: str | None, checkout: Path) -> str | None:
    """The branch of the project's task `name`, if there is one and no ref is so called; else `name`."""
    if not name or name not in home.tasks():
        return name
    git, common = Git(checkout), layout.repository(checkout) or checkout
    is_ref = git.attempt("rev-parse", "--quiet", "--verify", "--symbolic-full-name", name).text.strip()
    if is_ref or branches.Refs(git, common).remote(name, base.remote_of(git, name)):
        return name
    record = read_record(home, name)
    if "project" not in record or layout.repository(layout.physical(record.project)) != common:
        return name
    if branch := record.own_branch or record.get(EXISTING) or branches.current_branch(record):
        return branch
    raise ControlError("bad_base", f"task {name} is on no branch", next_step="name a commit with --base")


def choose(task: str, wanted: Wanted, checkout: Path, warn: Callable[[str], None]) -> Start:
    """Decide the task's branch and base.

    `checkout` is where the user stands, which decides what a name such as HEAD means.
    """
    git, common = Git(checkout), layout.repository(checkout) or checkout
    refs = branches.Refs(git, common)
    if wanted.pr:
        return _from_pull_request(task, wanted, git, refs, warn)
    branch, branch_remote = wanted.branch or usual_name(task, wanted.prefix, refs, warn), None
    if wanted.branch and (spelt_out := _named_branch(git, refs, branch))[0]:
        branch_remote, branch = spelt_out[0], spelt_out[1] or branch
    _require_branch_name(git, branch)
    remote, target = _named_branch(git, refs, wanted.base)
    for_base, for_branch = remotes.tracking(git, target, remote), remotes.tracking(git, branch, branch_remote)
    if wanted.fetch and git.remotes:
        if target and base.remote_of(for_base, target) == base.remote_of(for_branch, branch):
            base.fetch(for_base, [target, branch], warn)
        else:
            if target:
                base.fetch(for_base, [target], warn)
            base.fetch(for_branch, [branch], warn)
        refs = branches.Refs(git, common)
    tip = _base_tip(git, refs, wanted.base, remote, target, warn)
    fields = {}
    if target and target != branch and base.tips(git, refs, target):
        fields[base.KEY] = target
    if wanted.branch and (existing := refs.branch(branch)):
        start = _on_existing(branch, existing, refs, fields)
        if (newest := base.newest(for_branch, refs, branch, warn)) and newest.commit != existing:
            if branch_remote:
                raise _lacks_commits(branch, newest)
            warn(f"{branch} is behind {newest.name}, and was left where it is")
        return start
    require_free(refs, branch, checkout)
    pushed = base.newest(for_branch, refs, branch, warn)
    if branch_remote and not pushed:
        raise ControlError("bad_branch", f"no branch {branch} was found on {branch_remote}")
    if pushed and not wanted.branch and (wanted.base or _has_landed(git, pushed.commit, tip.commit)):
        warn(
            f"{pushed.name} exists, and this task does not start from it; to do that, give --branch {branch}"
        )
        pushed = None
    if pushed:
        fields["fm_upstream"] = pushed.name
    return _on_new(branch, pushed or tip, fields)


def _from_pull_request(
    task: str, wanted: Wanted, git: Git, refs: branches.Refs, warn: Callable[[str], None]
) -> Start:
    """Work on the pull request's branch if it is ours to push to, and else on a copy of it."""
    pull = forge.pull_request(git.directory, str(wanted.pr))
    head, remote = Tip(f"pull request {wanted.pr}", pull.head), forge.remote_for(git, pull.repository)
    holder = remote if pull.source == pull.repository else _own_fork(git, pull)
    branch = pull.branch if holder else usual_name(task, wanted.prefix, refs, warn)
    _require_branch_name(git, branch)
    if wanted.fetch:
        base.fetch(remotes.tracking(git, pull.base, remote), [pull.base], warn, pull.ref)
        if holder:
            base.fetch(remotes.tracking(git, branch, holder), [branch], warn)
        refs = branches.Refs(git, refs.common)
    if not git.commit(head.commit):
        message = f"the commits of {head.name} have not been fetched"
        raise ControlError("bad_branch", message, next_step=f"git fetch {remote} {pull.ref}")
    fields = {"pr": pull.url, base.KEY: pull.base}
    if wanted.base:
        base_remote, target = _named_branch(git, refs, wanted.base)
        if not target or not base.tips(remotes.tracking(git, target, base_remote), refs, target):
            raise ControlError("bad_base", f"'{wanted.base}' names no branch in {git.directory}")
        fields[base.KEY] = target
    if holder and (existing := refs.branch(branch)):
        if commits.beyond(git, [head.commit], [existing], "-1"):
            raise _lacks_commits(branch, head)
        return _on_existing(branch, existing, refs, fields)
    require_free(refs, branch, git.directory)
    if holder and refs.remote(branch, holder):
        fields["fm_upstream"] = f"{holder}/{branch}"
    return _on_new(branch, head, fields)


def _own_fork(git: Git, pull: forge.Pull) -> str | None:
    """The remote that we push to, if the pull request comes from a branch of its own there."""
    pushed = remotes.destination(git, pull.branch, pull.base)
    if not pushed or not pull.source or pull.branch == pull.base:
        return None
    return pushed.remote if remotes.on_host(git, pull.source.host).get(pushed.remote) == pull.source else None


def _on_new(branch: str, start: Tip, fields: dict[str, str]) -> Start:
    summary = f"branch {branch} starts from {start.name} at {start.commit[:9]}"
    return Start(fields | {"fm_branch": branch, "fm_base": start.commit}, summary)


def _on_existing(branch: str, tip: str, refs: branches.Refs, fields: dict[str, str]) -> Start:
    if user := branches.user_of(branch, refs.common, but=None):
        step = f"start a new branch from it with --base {branch}, or switch that checkout to another"
        if layout.git_dir(user) != refs.common:
            step += ", or adopt it with --worktree"
        raise ControlError("branch_in_use", f"branch {branch} is checked out in {user}", next_step=step)
    summary = f"works on the existing branch {branch} at {tip[:9]}"
    return Start(fields | {EXISTING: branch, "fm_base": tip}, summary)


def _lacks_commits(branch: str, wanted: Tip) -> ControlError:
    step = f"bring it up to date with git fetch . {wanted.commit}:{branch}, or rename it"
    return ControlError(
        "branch_behind", f"your branch {branch} lacks commits of {wanted.name}", next_step=step
    )


def require_free(refs: branches.Refs, branch: str, project: Path) -> None:
    if name := refs.clash(branch):
        clash = "" if name == branch else f", so git cannot make {branch}"
        carry_on = f"work on it with --branch {branch}, " if name == branch else ""
        step = f"{carry_on}name another branch with --branch, or choose another task id"
        raise Taken("branch_exists", f"branch {name} already exists in {project}{clash}", next_step=step)


def usual_name(task: str, prefix: str, refs: branches.Refs, warn: Callable[[str], None]) -> str:
    if prefix.endswith("/") and refs.branch(prefix[:-1]):
        cause = f"a branch is called {prefix[:-1]}, so git can make none under {prefix}"
        if prefix != branches.PREFIX:
            raise ControlError("bad_branch", cause, next_step="rename it, or set another branch_prefix")
        warn(f"{cause}; set branch_prefix")
        prefix = f"{prefix[:-1]}-"
    return branches.branch_for(task, prefix)


def _require_branch_name(git: Git, name: str) -> None:
    if not _is_branch_name(git, name):
        raise ControlError("bad_branch", f"'{name}' cannot be the name of a git branch")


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
    return not commits.beyond(git, [tip], [target], "-1") or content.holds(git, target, tip)
