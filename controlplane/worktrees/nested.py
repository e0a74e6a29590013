"""Other repositories inside a checkout: submodules, clones and worktrees."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.worktrees import layout
from controlplane.worktrees.git import Git


def require_self_contained(root: Path, folder: str) -> None:
    """Refuse a checkout in `root` that is tied to one outside it. Moving either would break the other."""
    directory = layout.git_dir(root / folder)
    if directory is None:
        return
    common = layout.common_dir(directory)
    if common != directory:
        tied = [] if common.is_relative_to(root) else [common]
    else:
        tied = [place for place in layout.registrations(common) if not place.is_relative_to(root)]
    if outside := next(filter(os.path.exists, tied), None):
        raise Refusal(
            "worktree_holds_other",
            f"{root} holds a checkout that shares its repository with {outside}: {root / folder}",
            next_step="remove or move that worktree (git worktree remove), then run this command again",
        )


def module_repositories(git_dir: Path) -> dict[Path, str]:
    """The submodule repositories that go when `git_dir` does, checked out or not, with their names."""
    found = {}
    for folder, inner, _ in os.walk(git_dir / "modules"):
        if layout.is_git_dir(Path(folder)):
            found[Path(folder)] = os.path.relpath(folder, git_dir / "modules")
            inner[:] = [name for name in inner if name == "modules"]
    return found


def has_unpushed_commits(git_dir: Path) -> bool:
    return bool(Git.inside(git_dir).text("rev-list", "-1", "--all", "--not", "--remotes", "--tags"))


def was_worked_in(git_dir: Path) -> bool:
    """Whether it may hold a commit that fetching again would not bring back."""
    git = Git.inside(git_dir)
    if git.text("rev-list", "-1", "--reflog", "--not", "--remotes"):
        return True
    return "update by push" in git.lines("log", "--walk-reflogs", "--remotes", "--format=%gs")
