"""Other repositories inside a checkout: submodules, clones and worktrees."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.worktrees import layout, tree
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


def reconnect(checkout: Path, repository: Path) -> None:
    """Have a submodule and its repository name each other, after either has moved."""
    back = os.path.relpath(checkout, repository)
    git, apart = Git(Path("/")), repository / "config.worktree"
    # A sparse checkout moves the setting to a file of its own, which then wins.
    has_moved = apart.exists() and not git.attempt("config", "--file", apart, "core.worktree").status
    git.run("config", "--file", apart if has_moved else repository / "config", "core.worktree", back)
    (checkout / ".git").write_bytes(os.fsencode(f"gitdir: {os.path.relpath(repository, checkout)}\n"))


def reconnect_all(worktree: Path, git_dir: Path) -> None:
    """Reconnect each submodule that is checked out in a linked worktree, at any depth."""
    repositories = module_repositories(git_dir)
    for dot_git in tree.Walk(worktree).dot_gits if repositories else ():
        link = layout.small_text(worktree / dot_git) or ""
        _, found, name = link.partition(f"/{git_dir.name}/modules/")
        if found and (repository := git_dir / "modules" / name) in repositories:
            checkout = (worktree / dot_git).parent
            if layout.git_dir(checkout) in (None, repository):
                reconnect(checkout, repository)


def has_unpushed_commits(git_dir: Path) -> bool:
    return bool(Git.inside(git_dir).text("rev-list", "-1", "--all", "--not", "--remotes", "--tags"))


def was_worked_in(git_dir: Path) -> bool:
    """Whether it may hold a commit that fetching again would not bring back."""
    git = Git.inside(git_dir)
    if git.text("rev-list", "-1", "--reflog", "--not", "--remotes"):
        return True
    return "update by push" in git.lines("log", "--walk-reflogs", "--remotes", "--format=%gs")
