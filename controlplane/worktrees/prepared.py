"""What `copy`, `.worktreeinclude`, hooks and `setup` left in a new worktree. It is not the task's work."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.store import files
from controlplane.store.config import load_config
from controlplane.store.home import Home
from controlplane.worktrees import caches, layout, ownership, project_setup, tree
from controlplane.worktrees.git import Git, nul_joined

VERSION = 1
NOTE = "fm-prepared.json"
_ABSENT = "absent"
_STATUS = (
    "status",
    "--porcelain",
    "-z",
    "--no-renames",
    "-uall",
    "--ignored=matching",
    "--ignore-submodules",
)


class Prepared:
    """A worktree's note of how it was made ready. Paths are relative to the worktree."""

    def __init__(self, root: Path, git_dir: Path) -> None:
        self._root = root
        self._git_dir = git_dir
        self.head: str | None = None  #: The commit that was checked out.
        self.copied: set[str] = set()
        self.stamps: dict[str, str] = {}  #: Of each file that was left, ignored or not.
        self.digests: dict[str, str] = {}  #: Of each path that `git status` showed as a change.

    @classmethod
    def read(cls, root: Path, git_dir: Path) -> Prepared:
        note, path = cls(root, git_dir), git_dir / NOTE
        if not os.path.lexists(path):
            note._infer_copies()
            return note
        try:
            saved = json.loads(files.read_text(path, limit=1024 * files.MEBIBYTE))
            if saved["version"] > VERSION:
                message = f"{path} has format {saved['version']}, and this release reads {VERSION}"
                raise ControlError("newer_format", message, next_step="upgrade fm-controlplane")
            note.head, note.copied = saved["head"], set(saved["copied"])
            note.stamps, note.digests = dict(saved["stamps"]), dict(saved["digests"])
        except (ValueError, KeyError, TypeError):
            raise ControlError("bad_note", f"{path} is damaged", next_step="delete that file") from None
        return note

    def write(self) -> None:
        saved = {
            "head": self.head,
            "copied": sorted(self.copied),
            "stamps": self.stamps,
            "digests": self.digests,
        }
        files.write_private(self._git_dir / NOTE, json.dumps({"version": VERSION, **saved}))

    def add_written_since(self, moment: int) -> None:
        """Note all that differs from the commit, except older files, which a pool's slot may hold."""
        root = self._root
        is_cache = cache(lambda folder: caches.is_marked(root / folder))
        for entry in Git(root).fields(*_STATUS):
            is_ignored, path = entry.startswith("!"), entry[3:]
            if is_ignored and any(map(is_cache, tree.parents(path))):
                continue  # most of what a set-up writes, and teardown drops it anyway
            leaves = {leaf: os.lstat(f"{root}/{leaf}") for leaf in tree.leaves(root, [path])}
            new = {leaf: _stamp(status) for leaf, status in leaves.items() if status.st_ctime_ns >= moment}
            self.stamps |= new
            if not is_ignored and len(new) == len(leaves) and (digest := _digest(root, path)):
                self.digests[path.rstrip("/")] = digest

    def is_untouched(self, path: str) -> bool:
        """Return whether this file was left by the preparation, and is still as it was then."""
        try:
            if path in self.stamps and self.stamps[path] == _stamp(os.lstat(f"{self._root}/{path}")):
                return True
        except OSError:
            return False
        return path in self.digests and self.digests[path] == _digest(self._root, path)

    def not_work(self) -> set[str]:
        paths = {*self.copied, *filter(self.is_untouched, self.digests)}
        if not paths or not self.head:
            return paths
        # Once a file has been committed, it is the project's like any other.
        compare = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", self.head, "HEAD", "--")
        return paths - set(Git.inside(self._git_dir).attempt(*compare).text.split("\0"))

    def _infer_copies(self) -> None:
        """Infer from today's settings what was copied, since an earlier release left no note of it."""
        mark = ownership.read_mark(self._git_dir)
        if not mark.keys() >= {"home", "task", "branch"}:
            return
        home = Home.at(Path(mark["home"]))
        if not (project := ownership.project_of(home, mark["task"])):
            return
        try:
            matches = project_setup.copy_matches(home, load_config(home).settings, project)
        except ControlError:
            return  # the settings are faulty, and the commands that need them say so
        if there := [
            path for paths in matches.values() for path in paths if os.path.lexists(self._root / path)
        ]:
            committed = Git.inside(self._git_dir).attempt("ls-tree", "-r", "-z", "--name-only", "HEAD")
            self.copied = set(there) - set(committed.text.split("\0"))


def not_work(root: Path, git_dir: Path) -> set[str]:
    """Return the paths that are never to be committed, shown as a change, or counted as uncommitted work.

    They are each uncommitted file that `copy` put there, changed or not, and each that the set-up made,
    modified or deleted and nobody has changed since. A repository that the set-up made is named by its
    folder. Ignored files are left out.
    """
    paths = Prepared.read(root, git_dir).not_work()
    return paths - _ignored(root, paths)


def begin(root: Path, copies: Iterable[str]) -> Prepared:
    """Write a new worktree's note, before any file is copied."""
    git_dir = layout.git_dir(root) or root / ".git"
    note = Prepared(root, git_dir)
    note.head, note.copied = Git(root).commit("HEAD"), {path for path in copies if not path.endswith("/")}
    note.write()
    return note


def _ignored(root: Path, paths: set[str]) -> set[str]:
    if not paths:
        return set()
    asked = nul_joined(f"./{path}" for path in paths)
    answer = Git(root).attempt("check-ignore", "-z", "--stdin", stdin=asked).text
    return {path.removeprefix("./") for path in answer.split("\0")}


def _stamp(status: os.stat_result) -> str:
    """Return a text that any write to the file changes, even one that puts its date back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(root: Path, path: str) -> str | None:
    """A checksum of a file, link or folder, or None if it cannot be read."""
    if not os.path.lexists(root / path):
        return _ABSENT
    summed = hashlib.sha256()
    try:
        for leaf in sorted(tree.leaves(root, [path])):
            mode = os.lstat(place := f"{root}/{leaf}").st_mode
            summed.update(os.fsencode(f"{leaf}\0{stat.S_IFMT(mode)} {mode & stat.S_IXUSR}\0"))
            if stat.S_ISLNK(mode):
                summed.update(os.fsencode(os.readlink(place)))
            elif stat.S_ISREG(mode):
                with open(place, "rb") as file:
                    summed.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return summed.hexdigest()
