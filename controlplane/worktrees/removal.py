"""Removing a worktree whose work is safe, and finishing a removal that was cut short."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypedDict

from controlplane.errors import ControlError, Refusal
from controlplane.waiting import wait_for
from controlplane.worktrees import dirty, hidden, layout, nested, tree
from controlplane.worktrees.git import LOCAL_WAIT, Git, GitError
from controlplane.worktrees.holdings import Holdings

# Files are stamped from a clock that may lag ours by one tick.
_CLOCK_TICK = 20_000_000


class Begun(TypedDict):
    """The journal's note that a removal began, and of exactly what it was cleared to remove."""

    worktree: str
    at: int
    folders: list[int]  #: Inodes, the worktree's own first.
    git_dir: tuple[str, int] | None
    tips: list[str]
    index: int
    caches: list[str]
    lease: str | None  #: None unless it is a pool slot.


def begin(holdings: Holdings, looked_at: int, lease: str | None) -> Begun:
    found, git_dir = holdings.found, holdings.git_dir
    return Begun(
        worktree=str(holdings.root),
        at=looked_at - _CLOCK_TICK,
        folders=found.walk.inodes if found.walk else [],
        git_dir=(str(git_dir), git_dir.stat().st_ino) if git_dir else None,
        tips=list(holdings.tips),
        index=found.index,
        caches=found.caches,
        lease=lease,
    )


def wait_for_earlier_run(worktree: Path) -> None:
    """git and treehouse outlive a command that is killed. Let them end before looking."""
    from controlplane.processes.table import Process, ProcessTable

    def at_work(process: Process) -> bool:
        if process.name not in ("git", "treehouse") or not {"add", "remove", "return"} & set(process.argv):
            return False
        return any(word.startswith("/") and layout.physical(word) == worktree for word in process.argv[1:])

    busy = list(filter(at_work, ProcessTable()))
    if not wait_for(lambda: not any(process.again() for process in busy), LOCAL_WAIT / 10):
        raise ControlError(
            "worktree_busy",
            f"{busy[0]} is still working on {worktree}",
            next_step="let that finish, then run this command again",
        )


def is_same_folder(worktree: Path, begun: Begun) -> bool:
    """Whether this is what is left of the journalled worktree, and not a new folder with its inode."""
    if not worktree.is_dir() or [worktree.stat().st_ino] != begun["folders"][:1]:
        return False
    with contextlib.suppress(FileNotFoundError):
        status = (worktree / ".git").lstat()
        return not (worktree / ".git").is_dir() and status.st_mtime_ns <= begun["at"] + _CLOCK_TICK
    paths = [path for path in tree.leaves(worktree, [""]) if not path.endswith("/")]
    return not paths or any(
        (worktree / path).lstat().st_mtime_ns <= begun["at"] + _CLOCK_TICK for path in paths
    )


def without_excuses(begun: Begun) -> Begun:
    """The note as it stands once the rescue that it rested on has been pruned."""
    return {**begun, "at": 0, "index": 0}


def survey_git_dir(git_dir: Path | None, begun: Begun | None) -> dirty.Survey:
    """What git still holds of a worktree that is gone."""
    found = dirty.Survey()
    try:
        return dirty.survey_index(git_dir) if git_dir else found
    except GitError:
        if not (begun and git_dir) or layout.git_dir(Path(begun["worktree"])):
            raise
        found.head = Git.inside(git_dir).commit("HEAD")  # git was deleting the submodules' repositories
        return found


def survey_remains(
    worktree: Path, git_dir: Path | None, begun: Begun, now: dirty.Survey | None, rescued: Path | None
) -> dirty.Survey:
    """What a half-removed worktree holds that it did not hold when the removal began.

    `now` is git's view of it, if git still has one. That takes every removed file for a change.
    """
    found = survey_git_dir(git_dir, begun)
    if found.index == begun["index"]:
        found.staged, found.conflicts, found.operation = [], [], None
        found.unpushed_submodules = []
    found.walk, found.caches = tree.Walk(worktree), begun["caches"]
    found.walk.require_removable()
    for dot_git in found.walk.dot_gits:
        nested.require_self_contained(worktree, tree.parents(dot_git)[-1])
    new = [
        path
        for path in _written_since(worktree, begun)
        if not (rescued and tree.is_copied(worktree, rescued, path))
    ]
    # Should another rescue be needed, it holds these again: HEAD may have moved away from the first.
    if rescued:
        found.ignored = [
            path for path in tree.leaves(rescued, [""]) if tree.is_copied(worktree, rescued, path)
        ]
    if now is None:
        found.nested = new
        return found
    rules_gone = any(path.endswith(".gitignore") for path in now.deleted)
    found.edited = _among(new, now.edited)
    found.nested = _among(new, [*now.nested, *(now.untracked if rules_gone else ())])
    found.untracked = [] if rules_gone else _among(new, now.untracked)
    found.ignored += _among(new, [*now.ignored, *(now.submodules if now.keep_submodules else ())])
    return found


def _written_since(worktree: Path, begun: Begun) -> Iterator[str]:
    known, caches = set(begun["folders"]), {path.rstrip("/") for path in begun["caches"]}
    for path in tree.leaves(worktree, [""]):
        if path == ".git" or path.endswith("/"):
            continue
        status = (worktree / path).lstat()
        # Caches are often hard links, whose ctime moves whenever another link to them goes.
        stamp = status.st_mtime_ns if caches.intersection(tree.parents(path)) else status.st_ctime_ns
        if stamp > begun["at"] or (worktree / path).parent.stat().st_ino not in known:
            yield path


def _among(paths: list[str], places: list[str]) -> list[str]:
    wanted = {place.rstrip("/") for place in places}
    return [path for path in paths if wanted.intersection([path, *tree.parents(path)])]


def require_unlocked(worktree: Path, git_dir: Path) -> None:
    if os.path.lexists(git_dir / "locked"):
        import shlex

        reason = layout.small_text(git_dir / "locked")
        raise Refusal(
            "worktree_locked",
            f"worktree {worktree} is locked" + (f": {reason}" if reason else "."),
            next_step=shlex.join(
                ["git", "-C", str(git_dir.parent.parent), "worktree", "unlock", str(worktree)]
            ),
        )


def remove_worktree(project: Path, holdings: Holdings, *, resumed: bool) -> None:
    """Have git remove the worktree. Only the journalled remains of one are ever deleted without git."""
    worktree, git_dir = holdings.root, holdings.git_dir
    if resumed and holdings.found.walk and not (git_dir and (worktree / ".git").exists()):
        tree.delete(worktree)
    elif not holdings.found.walk and worktree.exists():
        worktree.rmdir()
    if git_dir:
        Git(project).run("worktree", "remove", "--force", worktree)
    _require_gone(worktree)


def remove_through(remover: Callable[[], None], project: Path, holdings: Holdings, *, resumed: bool) -> None:
    """Have the runtime remove its worktree. It must not take along a branch that is not the task's."""
    git, worktree, tip = Git(project), holdings.root, holdings.found.head
    if resumed and not (worktree / ".git").exists():
        remove_worktree(project, holdings, resumed=True)
    stays = holdings.checked_out != holdings.branch or holdings.branch_stays_because
    branch = f"refs/heads/{holdings.checked_out}" if holdings.checked_out and stays and tip else None
    if branch and tip:
        holdings.git.attempt("update-ref", "--no-deref", "HEAD", tip)
    try:
        remover()
    finally:
        if branch and tip:
            git.attempt("update-ref", branch, tip, "")  # only if it is gone
            holdings.git.attempt("symbolic-ref", "HEAD", branch)  # only if the worktree is not
    _require_gone(worktree)


def _require_gone(worktree: Path) -> None:
    if os.path.lexists(worktree):
        raise ControlError("worktree_stays", f"worktree {worktree} is still there after its removal")


def remove_broken_git_dir(begun: Begun) -> None:
    """Delete what a killed git left of the worktree's own git directory."""
    name, inode = begun["git_dir"] or ("", 0)
    if os.path.isdir(name) and os.lstat(name).st_ino == inode and not is_whole(Path(name)):
        tree.delete(Path(name))


def is_whole(git_dir: Path) -> bool:
    return all((git_dir / name).exists() for name in ("HEAD", "commondir", "gitdir"))


def wiring_in(holdings: Holdings) -> list[str]:
    """The files that were wired for the agent and are still there, less any that the project tracks."""
    root = holdings.root
    there = sorted(p for p in holdings.wired if os.path.lexists(root / p) and not (root / p).is_dir())
    tracked = holdings.git.fields("--literal-pathspecs", "ls-files", "-z", "--", *there) if there else ()
    return [path for path in there if path not in tracked]


def empty_slot(holdings: Holdings) -> None:
    """Take out of a pool slot what treehouse would hand on to the next task. All of it has been rescued."""
    found, root = holdings.found, holdings.root
    for path in (*found.ignored, *found.nested, *wiring_in(holdings)):
        if layout.physical((root / path).parent).is_relative_to(root):
            _delete(root / path)
    if holdings.git_dir:
        for name in dirty.OPERATIONS:
            _delete(holdings.git_dir / name)
    if found.concealed:
        hidden.clear_flags(holdings.git, found.concealed)
    for name, tip in holdings.own_refs.items():
        holdings.git.run("update-ref", "--no-deref", "-d", name, tip)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        tree.delete(path)
    else:
        path.unlink(missing_ok=True)


def delete_branch(git: Git, config: Collection[str], branch: str, tip: str) -> bool:
    """Delete `branch` if it is still at `tip`. False means that it has moved, and stays."""
    name = f"refs/heads/{branch}"
    done = git.attempt("update-ref", "--no-deref", "-d", name, tip)
    if done.status and (now := git.commit(name)):
        if now != tip:
            return False
        raise ControlError("git_failed", f"cannot delete branch {branch}: {done.complaint}")
    if any(key.startswith(f"branch.{branch}.") for key in config):
        git.attempt("config", "--local", "--remove-section", f"branch.{branch}")
    return True
