"""Giving a worktree whose work is safe back to its pool or its runtime, and deleting its branch."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NotRequired, TypedDict

from controlplane.errors import ControlError, Refusal
from controlplane.worktrees import dirty, hidden, layout, nested, paused, prepared, tree
from controlplane.worktrees.git import Git, GitError, line_joined, sole_writer
from controlplane.worktrees.inventory import Inventory

_LEAVING = ".fm-leaving"
#: What a task may have left in a submodule's repository. git appends to a log, even through a hard link.
_OWN_STATE = (*paused.FILES, "index", "logs", "config.worktree", "info/sparse-checkout", "FETCH_HEAD")
#: The settings that a clone begins with, apart from its remote's.
_OF_A_CLONE = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|worktree|ignorecase|precomposeunicode"
    r"|symlinks)|extensions\.(?!worktreeconfig).*|submodule\..*"
)


class Begun(TypedDict):
    """The journal's note that a pool or a runtime was asked to remove the worktree where it stands."""

    worktree: str
    at: int
    folders: list[int]  #: The worktree's inode comes first.
    git_dir: tuple[str, int] | None
    tips: list[str]
    lease: str | None  #: None unless it is a pool slot.
    submodules: NotRequired[list[str]]  #: Those that are to be taken out of a slot.


def begin(inventory: Inventory, lease: str | None) -> Begun:
    root, git_dir = inventory.root, inventory.git_dir
    return Begun(
        worktree=str(root),
        at=time.time_ns(),
        folders=[root.stat().st_ino] if root.exists() else [],
        git_dir=(str(git_dir), git_dir.stat().st_ino) if git_dir else None,
        tips=list(inventory.tips),
        lease=lease,
        submodules=worked_in_submodules(inventory),
    )


def is_same_folder(worktree: Path, begun: Begun) -> bool:
    """Whether this is what is left of the journalled worktree, and not a new folder with its inode."""
    if not worktree.is_dir() or [worktree.stat().st_ino] != begun["folders"][:1]:
        return False
    with contextlib.suppress(FileNotFoundError):
        status = (worktree / ".git").lstat()
        return not (worktree / ".git").is_dir() and status.st_mtime_ns <= begun["at"] + tree.CLOCK_TICK
    paths = [path for path in tree.leaves(worktree, [""]) if not path.endswith("/")]
    return not paths or any(
        (worktree / path).lstat().st_mtime_ns <= begun["at"] + tree.CLOCK_TICK for path in paths
    )


def scan_git_dir(git_dir: Path | None, begun: Begun | None) -> dirty.Changes:
    """What git still holds of a worktree that is gone."""
    found = dirty.Changes()
    try:
        return dirty.scan_index(git_dir) if git_dir else found
    except GitError:
        if not (begun and git_dir) or layout.git_dir(Path(begun["worktree"])):
            raise
        found.head = Git.inside(git_dir).commit("HEAD")  # git was deleting the submodules' repositories
        return found


def require_unlocked(worktree: Path, git_dir: Path) -> None:
    if os.path.lexists(git_dir / "locked"):
        import shlex

        reason = layout.small_text(git_dir / "locked")
        raise Refusal(
            "worktree_locked",
            f"worktree {worktree} is locked" + (f": {reason}" if reason else "."),
            next_step=shlex.join(
                ["git", f"--git-dir={git_dir.parent.parent}", "worktree", "unlock", str(worktree)]
            ),
        )


def remove_through(remover: Callable[[], None], project: Path, inventory: Inventory) -> None:
    """Have the runtime remove its worktree. It must not take along a branch that is not the task's."""
    git, worktree, tip = Git(project), inventory.root, inventory.found.head
    stays = inventory.checked_out != inventory.branch or inventory.branch_stays_because
    branch = f"refs/heads/{inventory.checked_out}" if inventory.checked_out and stays and tip else None
    if branch and tip:
        inventory.git.attempt("update-ref", "--no-deref", "HEAD", tip)
    with sole_writer(project):
        try:
            remover()
        finally:
            if branch and tip:
                git.attempt("update-ref", branch, tip, "")  # succeeds only if the branch is gone
                inventory.git.attempt("symbolic-ref", "HEAD", branch)  # fails if the worktree has gone
    if os.path.lexists(worktree):
        raise ControlError("worktree_stays", f"worktree {worktree} is still there after its removal")


def remove_broken_git_dir(begun: Begun) -> None:
    """Delete what a killed git left of the worktree's own git directory."""
    name, inode = begun["git_dir"] or ("", 0)
    if os.path.isdir(name) and os.lstat(name).st_ino == inode and not is_whole(Path(name)):
        tree.delete(Path(name))


def is_whole(git_dir: Path) -> bool:
    return all((git_dir / name).exists() for name in ("HEAD", "commondir", "gitdir"))


def wiring_in(inventory: Inventory) -> list[str]:
    """The files that were wired for the agent and are still there, less any that the project tracks."""
    root = inventory.root
    there = sorted(p for p in inventory.wired if os.path.lexists(root / p) and not (root / p).is_dir())
    tracked = inventory.git.fields("--literal-pathspecs", "ls-files", "-z", "--", *there) if there else ()
    return [path for path in there if path not in tracked]


def worked_in_submodules(inventory: Inventory) -> list[str]:
    """A pool resets no submodule, so work in any of them takes all out. A new slot has none either."""
    return list(inventory.found.submodules) if inventory.found.work_in_submodules else []


def empty_slot(inventory: Inventory) -> None:
    """Take out of a pool slot what treehouse would hand on to the next task. All of it has been rescued."""
    found, root = inventory.found, inventory.root
    _take_out_submodules(inventory)
    ignored = (*found.ignored, *found.ignored_in_submodules, *found.likely_caches)
    for path in (*ignored, *found.nested, *found.prepared, *wiring_in(inventory)):
        if layout.physical((root / path).parent).is_relative_to(root):
            _delete(root / path)
    if inventory.git_dir:
        for name in (*paused.FILES, prepared.NOTE):
            _delete(inventory.git_dir / name)
    if found.concealed:
        hidden.clear_flags(inventory.git, found.concealed)
    for name, tip in {**inventory.own_refs, **found.paused.refs}.items():
        inventory.git.run("update-ref", "--no-deref", "-d", name, tip)


def _take_out_submodules(inventory: Inventory) -> None:
    """Each checkout goes by one rename, since a rerun would take half of one for new work."""
    root, git_dir = inventory.root, inventory.git_dir
    _delete(leaving := root.parent / _LEAVING)
    for path in worked_in_submodules(inventory):
        if (root / path).is_dir() and layout.physical(root / path) == root / path:
            os.rename(root / path, leaving)
            (root / path).mkdir()
            _delete(leaving)
    if git_dir:
        _renew_repositories(git_dir, inventory.found.work_in_submodules)


def _renew_repositories(git_dir: Path, were_worked_in: bool) -> None:
    """Swap the submodules' repositories for copies with only what was fetched.

    With none, git fails under `submodule.recurse`. Changed in place, a rerun would rescue them half done.
    """
    modules, scratch = git_dir / "modules", git_dir / _LEAVING
    if were_worked_in and modules.is_dir() and not modules.is_symlink():
        _delete(scratch)
        repositories = [each.relative_to(git_dir) for each in nested.module_repositories(git_dir)]
        state = {f"{each}/{name}" for each in repositories for name in _OWN_STATE}
        kept = [path for path in tree.leaves(git_dir, ["modules"], but=state) if not path.endswith(".lock")]
        tree.link(git_dir, scratch, kept)
        for each in repositories:
            git = Git.inside(scratch / each)
            _forget_own_refs(git, _forget_own_settings(git))
        modules.rename(scratch / "old")
    if (scratch / "modules").is_dir() and not os.path.lexists(modules):
        (scratch / "modules").rename(modules)
    _delete(scratch)


def _forget_own_settings(git: Git) -> str:
    """Return the remote that it was cloned from, which is the first in its settings."""
    keys = list(
        dict.fromkeys(git.fields("config", "--local", "--no-includes", "-z", "--name-only", "--list"))
    )
    remote = next((found[1] for key in keys if (found := re.fullmatch(r"remote\.(.+)\.url", key))), "origin")
    for key in keys:
        if not (re.fullmatch(_OF_A_CLONE, key) or key.rpartition(".")[0] == f"remote.{remote}"):
            git.run("config", "--local", "--unset-all", key)
    return remote


def _forget_own_refs(git: Git, remote: str) -> None:
    git.run("symbolic-ref", "HEAD", "refs/heads/unborn")
    unfetched = set(git.lines("rev-list", "--tags", "--not", f"--remotes={remote}"))
    refs = map(str.split, git.lines("for-each-ref", "--format=%(refname) %(objectname) %(*objectname)"))
    own = (
        name
        for name, *objects in refs
        if not name.startswith((f"refs/remotes/{remote}/", "refs/tags/")) or unfetched.intersection(objects)
    )
    git.run("update-ref", "--no-deref", "--stdin", stdin=line_joined(f"delete {name}" for name in own))
    git.run("reflog", "expire", "--expire=all", "--all")  # a reftable has its logs inside


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        tree.delete(path)
    else:
        path.unlink(missing_ok=True)


def delete_branch(git: Git, config: Collection[str], branch: str, tip: str) -> bool:
    """Delete `branch` if it is still at `tip`. False means that it has moved, and stays."""
    name = f"refs/heads/{branch}"
    with sole_writer(git.directory):
        done = git.attempt("update-ref", "--no-deref", "-d", name, tip)
        if done.status and (now := git.commit(name)):
            if now != tip:
                return False
            raise ControlError("git_failed", f"cannot delete branch {branch}: {done.complaint}")
        if any(key.startswith(f"branch.{branch}.") for key in config):
            git.attempt("config", "--local", "--remove-section", f"branch.{branch}")
    return True
