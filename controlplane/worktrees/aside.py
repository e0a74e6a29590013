"""Removing a worktree with no gap after the last look: one rename takes it out of reach, and then we look.

Until that look has cleared it, it is whole, and any verb puts it back.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NotRequired, TypedDict

from controlplane.hookspecs import Call
from controlplane.worktrees import layout, tree
from controlplane.worktrees.git import sole_writer

KEY = "worktree.aside"
PREFIX = ".fm-removing-"


class Note(TypedDict):
    """The journal's note of a worktree that was renamed out of reach."""

    worktree: str
    path: str
    git_dir: tuple[str, int] | None  #: With its inode.
    since: NotRequired[int]  #: When the last look began. It is set once that look has cleared the files.
    tips: NotRequired[list[str]]  #: The commits that it found landed, or rescued.


def noted(call: Call) -> Note | None:
    note: Note | None = call.recall(KEY)
    return note


def take(call: Call, worktree: Path, git_dir: Path | None) -> int:
    """Rename the worktree out of reach, if it is there, and return when, by the file system's own clock."""
    note = noted(call) or Note(
        worktree=str(worktree),
        path=str(worktree.with_name(PREFIX + os.urandom(4).hex())),
        git_dir=(str(git_dir), git_dir.stat().st_ino) if git_dir else None,
    )
    call.remember(KEY, note)
    path = Path(note["path"])
    if os.path.lexists(worktree) and not path.exists():
        worktree.rename(path)
    if not path.exists():
        return 0
    _tell_git(note, path)  # or a prune would take the index
    os.utime(path)
    return path.stat().st_mtime_ns


def put_back(call: Call) -> bool:
    """Return whether the worktree is where it was before."""
    note = noted(call)
    if note is None or "since" in note:
        return False
    if os.path.lexists(note["path"]):
        try:
            os.rename(note["path"], note["worktree"])
        except OSError as error:
            call.warn(f"the worktree stays at {note['path']}: {note['worktree']}: {error.strerror}")
            return False
    _tell_git(note, Path(note["worktree"]))
    call.remember(KEY, None)
    return True


def clear(call: Call, since: int, tips: Iterable[str]) -> None:
    """Journal that the files are safe to delete, so that a rerun deletes them and does not put them back."""
    call.remember(KEY, {**call.recall(KEY), "since": since, "tips": list(tips)})


def delete(call: Call) -> None:
    """Delete what was cleared. Whoever stands in it can still write there, and that is left."""
    note = noted(call)
    assert note
    name, inode = note["git_dir"] or ("", 0)
    if os.path.isdir(name) and os.lstat(name).st_ino == inode and not _is_anothers(note):
        with sole_writer(Path(name).parent.parent):
            Path(name, "gitdir").unlink(missing_ok=True)  # git passes over an entry that lacks it
            tree.delete(Path(name))
    path = Path(note["path"])
    if os.path.lexists(path):
        (path / ".git").unlink(missing_ok=True)
        if not tree.delete_older(path, note["since"]):
            call.warn(f"files were written in the worktree as it was being removed; they are in {path}")


def _is_anothers(note: Note) -> bool:
    """Return whether the noted git directory is now a later worktree's, which reused its name and inode."""
    place = layout.named_worktree(Path(note["git_dir"][0])) if note["git_dir"] else None
    return place is not None and str(place) != note["path"] and place.exists()


def _tell_git(note: Note, place: Path) -> None:
    if note["git_dir"] and layout.git_dir(place) == Path(note["git_dir"][0]):
        layout.link(place, Path(note["git_dir"][0]))
