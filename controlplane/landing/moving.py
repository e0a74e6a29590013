"""Moving a branch, with the files of the checkout that is on it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.landing import unfinished
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import LINES_SHOWN
from controlplane.worktrees import branches, commits, hidden, layout, merges, paused, tree
from controlplane.worktrees.git import Git, failure, sole_writer

#: The settings that would turn a merge into something else, or have it touch more than the branch.
PLAIN_MERGE = ("--quiet", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")


def checkout_of(branch: str, task: Checkout) -> Path | None:
    """Where the branch is checked out. Refuse if that checkout cannot follow the branch."""
    users = branches.users_of(branch, task.common, task.project)
    if not users:
        return None
    (place, git_dir), *others = users.items()
    if others:
        raise _busy(f"{branch} is checked out both in {place} and in {others[0][0]}", "switch one of them")
    if place == git_dir or layout.git_dir(place) != git_dir:
        step = (
            "spawn tasks from that checkout, or switch it" if place == git_dir else "run git worktree prune"
        )
        raise _busy(f"{branch} is checked out in a place that cannot be found: {place}", step)
    operation = paused.read(git_dir).operation
    if operation or branches.branch_at(git_dir) != branch:
        cause = f"{operation or 'a bisection'} is in progress in {place}, where {branch} is checked out"
        raise _busy(cause, "finish or abort it")
    if not task.git.commit(branches.HEADS + branch):
        raise _busy(f"{branch} is checked out in {place}, and has no commit there yet", "run git pull there")
    return place


def settle(branch: str, task: Checkout) -> None:
    """Undo what a killed landing, of any task, has left half done in the branch's checkout."""
    for place in branches.users_of(branch, task.common, task.project):
        unfinished.settle(place)
    for place, git_dir in layout.registrations(task.common).items():
        if unfinished.lent_branch(git_dir) == branch:
            unfinished.settle(place)


def _busy(cause: str, step: str) -> Refusal:
    return Refusal("target_busy", cause, next_step=f"{step}, then run this command again")


def require_clear_way(place: Path, git: Git, old: str, new: str) -> None:
    """Refuse if the checkout has edits, or files that git does not track, where `old` and `new` differ."""
    if not (changing := merges.changed_files(git, old, new)):
        return
    _require_no_submodule_replaced(place, git, changing, new)
    edited = _edited(place, changing)
    folders_with_edits = {above for path in edited for above in tree.parents(path)}

    def is_edited(path: str) -> bool:
        in_edited_folder = any(f"{above}/" in edited for above in tree.parents(path))
        return path in edited or (in_edited_folder and os.path.lexists(place / path))

    def is_in_the_way(path: str) -> bool:
        """git would replace an ignored file with a folder, and a folder of ignored files with a file."""
        if is_edited(path) or path in folders_with_edits:
            return True
        return any(
            is_edited(above) and not unfinished.is_folder(place / above) for above in tree.parents(path)
        )

    if touched := [path for path in changing if is_in_the_way(path)]:
        raise Refusal(
            "edits_in_the_way",
            f"{place} has edits to files that would change",
            details=touched[:LINES_SHOWN],
            next_step="commit or stash those edits, then run this command again",
        )


def _require_no_submodule_replaced(place: Path, git: Git, changing: Sequence[str], new: str) -> None:
    """git would delete or overwrite what is in one, ignored files and all."""
    if not (checked_out := [path for path in changing if os.path.lexists(place / path / ".git")]):
        return
    rows = git.using(GIT_LITERAL_PATHSPECS="1").fields("ls-tree", "-z", new, "--", *checked_out)
    if replaced := [row.partition("\t")[2] for row in rows if not row.startswith("160000")]:
        raise Refusal(
            "edits_in_the_way",
            f"{place} has a submodule checked out whose place other files would take",
            details=replaced[:LINES_SHOWN],
            next_step="keep what you need of it, run git submodule deinit on it, then run this command again",
        )


def _edited(place: Path, changing: Sequence[str]) -> set[str]:
    """All that `git status` lists, and those of `changing` whose edits git is told to overlook."""
    git, wanted = Git(place), set(changing)
    showing = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
    flagged = (entry[2:] for entry in git.fields("ls-files", "-z", "-v") if entry[0] in "hSs")
    with contextlib.ExitStack() as stack:
        if concealed := [path for path in flagged if path in wanted and os.path.lexists(place / path)]:
            git = stack.enter_context(hidden.scratch_index(git, layout.git_dir(place)))
            hidden.clear_flags(git, concealed)
        return {entry[3:] for entry in git.fields("status", *showing, "--ignore-submodules=dirty")}


def move(branch: str, old: str | None, new: str, task: Checkout, warn: Callable[[str], None]) -> bool:
    """Move a branch forward. If it has left `old`, change nothing and return False."""
    with sole_writer(task.root):
        place = checkout_of(branch, task)
        if task.git.commit(branches.HEADS + branch) != old:
            return False
        if place and old:
            fast_forward(Git.with_hooks(place), old, new)
        else:
            moving = ("update-ref", "-m", "land", branches.HEADS + branch, new, old or "")
            done = Git.with_hooks(task.root).perform(*moving)
            if done.status and task.git.commit(branches.HEADS + branch) == old:
                raise failure(f"git would not move {branch}", done)
    if place and old:
        move_submodules(place, old, new, warn)
    return commits.is_ancestor(task.git, new, branches.HEADS + branch)


def fast_forward(git: Git, old: str, new: str) -> None:
    """Take a checkout and whatever it is on from `old` to `new`, or leave both as they were."""
    place = git.directory
    require_clear_way(place, git, old, new)
    branch = branches.branch_at(layout.git_dir(place) or place)
    with unfinished.files_changing(place, old, new) as mark:
        done = git.using({f"branch.{branch}.mergeOptions": "", **mark}).perform(
            "merge", "--ff-only", *PLAIN_MERGE, new
        )
    if done.status and git.commit("HEAD") == old:
        raise failure(f"git would not move {branch or 'HEAD'} in {place}", done)


def move_submodules(place: Path, old: str, new: str, warn: Callable[[str], None]) -> None:
    """One that stayed behind would look edited, and the next commit would take it back."""
    if not (place / ".gitmodules").is_file():
        return
    changes = Git(place).fields("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
    paths = [
        path
        for modes, path in zip(changes[::2], changes[1::2], strict=True)
        if modes.split()[1] == "160000" and (layout.git_dir(place / path) or not modes.startswith(":160000"))
    ]
    git = Git.with_hooks(place).using(GIT_LITERAL_PATHSPECS="1")
    if paths and (done := git.perform("submodule", "update", "--init", "--recursive", "--", *paths)).status:
        warn(f"run git submodule update in {place}, whose submodules did not follow: {done.complaint}")
