"""Where git keeps a checkout's files, read from the links between them without running git."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.paths import canonical
from controlplane.store import files


def physical(path: str | Path) -> Path:
    return Path(canonical(os.fspath(path)))


def same_place(one: Path, other: Path) -> bool:
    """Whether two physical paths are one folder, also through a bind mount or in another letter case."""
    try:
        return one == other or one.samefile(other)
    except OSError:
        return False


def small_text(path: str | Path) -> str | None:
    """One of git's own one-line files, or None if it cannot be read."""
    try:
        return os.fsdecode(files.read_bytes(path, follow_link=True)).rstrip("\r\n")
    except (OSError, files.BadFile):
        return None


def is_git_dir(path: Path) -> bool:
    return os.path.isfile(path / "HEAD") and os.path.isdir(path / "objects") and os.path.isdir(path / "refs")


def git_dir(checkout: Path) -> Path | None:
    """The git directory of the checkout, or bare repository, whose top level is `checkout`."""
    return physical(found) if (found := unresolved_git_dir(str(checkout))) else None


def unresolved_git_dir(checkout: str) -> str | None:
    """As `git_dir`, without resolving links.

    That is enough for reading its files, and several times as quick.
    """
    if os.path.isdir(dot_git := f"{checkout}/.git"):
        return dot_git
    if target := _target(dot_git, "gitdir: "):
        return target if os.path.isdir(target) else None
    return checkout if is_git_dir(Path(checkout)) else None


def common_dir(directory: Path) -> Path:
    """The repository that a git directory belongs to. Only a linked worktree's differs from it."""
    return _pointer(directory / "commondir") or directory


def repository(checkout: Path) -> Path | None:
    directory = git_dir(checkout)
    return common_dir(directory) if directory else None


def registrations(common: Path) -> dict[Path, Path]:
    """The git directory of each linked worktree, by the place where the repository expects the worktree."""
    try:
        directories = [common / "worktrees" / name for name in os.listdir(common / "worktrees")]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {place: each for each in directories if (place := named_worktree(each))}


def linked_git_dir(worktree: Path, common: Path) -> Path | None:
    """The git directory of `worktree`, if that and the repository `common` each point at the other."""
    directory = git_dir(worktree)
    if directory is None or directory == common or not same_place(common_dir(directory), common):
        return None
    back = named_worktree(directory)
    return directory if back and same_place(back, worktree) else None


def named_git_dir(checkout: Path) -> Path | None:
    """What a checkout's `.git` file points at, whether or not that is there."""
    return _pointer(checkout / ".git", "gitdir: ")


def named_worktree(directory: Path) -> Path | None:
    """Where a linked worktree's git directory expects the worktree."""
    return back.parent if (back := _pointer(directory / "gitdir")) else None


def link(worktree: Path, directory: Path) -> None:
    """Point a worktree and its git directory at each other.

    `git worktree repair` would also rewrite other people's worktrees.
    """
    if named_worktree(directory) != worktree:
        files.write_private(directory / "gitdir", f"{worktree}/.git\n", durable=False)
    if named_git_dir(worktree) != directory:
        files.write_private(worktree / ".git", f"gitdir: {directory}\n", durable=False)


def share_keys(directory: Path, common: Path) -> None:
    """Link the repository's git-crypt keys into a worktree's git directory, where git-crypt looks."""
    if (common / "git-crypt").is_dir() and not os.path.lexists(directory / "git-crypt"):
        (directory / "git-crypt").symlink_to("../../git-crypt")


def ignore(checkout: Path, rule: str) -> None:
    """Add a line to the repository's `info/exclude`, which holds for all of its worktrees with no commit."""
    if common := repository(checkout):
        exclude = common / "info/exclude"
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("a+b") as file:
            file.seek(0)
            if rule.encode() not in (rules := file.read()).splitlines():
                line_break = b"\n" if rules and not rules.endswith(b"\n") else b""
                file.write(line_break + f"{rule}\n".encode())


def _pointer(path: Path, prefix: str = "") -> Path | None:
    return physical(target) if (target := _target(str(path), prefix)) else None


def _target(path: str, prefix: str) -> str | None:
    text = small_text(path)
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.join(os.path.dirname(path), text.removeprefix(prefix))
