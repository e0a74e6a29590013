"""Branches: the task's own, the project's default, and who has one checked out."""

from __future__ import annotations

import contextlib
import re
from functools import cached_property
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.store.record import Record
from controlplane.worktrees import layout
from controlplane.worktrees.git import Git

HEADS = "refs/heads/"
PREFIX = "fm/"
#: In a worktree's git directory, so that homes that know nothing of each other still see the claim.
MARK = "fm-owner"
_PER_WORKTREE = ("refs/worktree/", "refs/bisect/", "refs/rewritten/")


def ref_name(task: str) -> str:
    """The id as one part of a ref. No id holds a `%`, so no two ids get the same name."""
    return re.sub(r"(?<=\.)\.|\.$|\.(?=lock$)", "%2E", task)


def branch_for(task: str, prefix: str = PREFIX) -> str:
    return prefix + ref_name(task)


def own_branch(task: str, record: Record, git_dir: Path | None) -> str | None:
    """The branch that was made for the task, which is the only one that teardown may delete."""
    if recorded := record.own_branch:
        # A record alone cannot name a person's.
        is_ours = is_task_branch(recorded) or recorded == (git_dir and made_in(git_dir))
        return recorded if is_ours and not _made_again(recorded, record, git_dir) else None
    if "fm_unattended" in record or git_dir is None:
        return None
    # Under firstmate the agent makes the branch itself, so its worktree has to have been on it.
    named = branch_for(task)
    if branch_at(git_dir) == named:
        return named
    moves = Git.inside(git_dir).attempt("log", "--walk-reflogs", "--format=%gs", "HEAD", "--").text
    return named if f"checkout: moving from {named} to " in moves else None


def _made_again(branch: str, record: Record, git_dir: Path | None) -> bool:
    """Whether somebody has made a new branch of that name elsewhere. Ours start from a commit id."""
    if (git_dir and branch_at(git_dir) == branch) or not branch.startswith(PREFIX):
        return False
    if not (common := layout.repository(Path(record.project))):
        return False
    log = Git.inside(common).attempt("log", "--walk-reflogs", "--format=%gs", HEADS + branch, "--").text
    return bool(re.search(r"(?m)^branch: Created from (?![0-9a-f]{40,}$).*\s*\Z", log))


def made_in(git_dir: Path) -> str | None:
    """The branch that our mark in a worktree's git directory says we made for it."""
    lines = (layout.small_text(git_dir / MARK) or "").split("\n")
    return next((line.removeprefix("branch=").strip() for line in lines if line.startswith("branch=")), None)


def is_task_branch(name: str) -> bool:
    """Ours are `fm/<id>`; a runtime that makes its own names it after the label, as in `me/fm-<id>`."""
    return name.startswith(PREFIX) or name.rpartition("/")[2].startswith("fm-")


class Refs:
    """One reading of the branches, the remote-tracking refs and the worktree's own refs."""

    def __init__(self, git: Git, common: Path) -> None:
        self.common = common
        self.tips: dict[str, str] = {}
        self.symbolic: dict[str, str] = {}
        listing = ("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        for line in git.lines(*listing, HEADS, "refs/remotes/", *_PER_WORKTREE):
            name, self.tips[name], target = line.split(" ")
            if target:
                self.symbolic[name] = target

    def branch(self, name: str | None) -> str | None:
        return self.tips.get(f"{HEADS}{name}") if name else None

    def remote(self, name: str | None, remote: str | None = "origin") -> str | None:
        """Where a remote's branch was at the last fetch or push."""
        return self.tips.get(f"refs/remotes/{remote}/{name}") if name else None

    def clash(self, branch: str) -> str | None:
        """The branch that keeps git from making this one."""
        names = (ref.removeprefix(HEADS) for ref in self.tips if ref.startswith(HEADS))
        return next(
            (n for n in names if f"{branch}/".startswith(f"{n}/") or n.startswith(f"{branch}/")), None
        )

    def forget(self, branch: str | None) -> None:
        self.tips.pop(f"{HEADS}{branch}", None)

    @property
    def per_worktree(self) -> dict[str, str]:
        return {name: tip for name, tip in self.tips.items() if name.startswith(_PER_WORKTREE)}

    @cached_property
    def default(self) -> str | None:
        """What `origin/HEAD` names, else `main`, else `master`, else the primary checkout's branch."""
        if target := self.symbolic.get("refs/remotes/origin/HEAD"):
            return target.removeprefix("refs/remotes/origin/")
        names = ("main", "master", branch_at(self.common))
        return next((name for name in names if self.branch(name)), None)

    @property
    def cached_default(self) -> str | None:
        """Where origin's default branch was at the last fetch or push."""
        return self.tips.get(f"refs/remotes/origin/{self.default}")


def branch_at(git_dir: str | Path) -> str | None:
    """The branch that a git directory has checked out."""
    head = layout.small_text(f"{git_dir}/HEAD") or ""
    if head.endswith("/.invalid"):  # the refs are in a reftable
        head = "ref: " + Git.inside(Path(git_dir)).attempt("symbolic-ref", "--quiet", "HEAD").text.strip()
    return head.removeprefix(f"ref: {HEADS}") if head.startswith(f"ref: {HEADS}") else None


def users_of(branch: str, common: Path, project: Path | None = None) -> dict[Path, Path]:
    """The git directory of each checkout that is on `branch` or will return to it, by the checkout's place.

    git does not know where the checkout of a separate git directory is. Unless that is `project`, the
    directory stands for it.
    """
    found = {place: each for place, each in layout.registrations(common).items() if _uses(each, branch)}
    if not _uses(common, branch):
        return found
    repository = Git(common, {"GIT_DIR": str(common)})
    if repository.text("rev-parse", "--is-bare-repository") == "true":
        return found
    candidates = (project, common / repository.config.get("core.worktree", ".."))
    places = (layout.physical(each) for each in candidates if each)
    return {next((each for each in places if layout.git_dir(each) == common), common): common, **found}


def user_of(branch: str, common: Path, but: Path | None) -> Path | None:
    """A checkout, other than the one with git directory `but`, that is on `branch` or will return to it."""
    return next((place for place, each in users_of(branch, common).items() if each != but), None)


def _uses(git_dir: Path, branch: str) -> bool:
    paused = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
    names = [(layout.small_text(git_dir / name) or "").removeprefix(HEADS) for name in paused]
    moved_by_a_rebase = (layout.small_text(git_dir / "rebase-merge/update-refs") or "").split("\n")
    return branch in (branch_at(git_dir), *names) or HEADS + branch in moved_by_a_rebase


def current_branch(record: Record) -> str | None:
    """What a task's worktree has checked out now."""
    worktree = record.get("worktree", "")
    directory = layout.unresolved_git_dir(worktree) if worktree.startswith("/") else None
    with contextlib.suppress(ControlError):  # a reftable takes git to read, and a look needs none
        return branch_at(directory) if directory else record.own_branch
    return None
