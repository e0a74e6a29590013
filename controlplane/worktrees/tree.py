"""A folder as the file system has it, whatever git shows of it."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.store.memo import digest

#: Files are stamped from a clock that may lag ours by this many nanoseconds.
CLOCK_TICK = 20_000_000
_COARSEST_STAMP = 2_100_000_000
_BARE_REPOSITORY = {"HEAD", "objects", "refs"}


class Walk:
    """One pass over every folder below `root`, caches included. Links and mounts are not followed.

    A folder that has not changed since an `earlier` pass is not listed again.
    """

    def __init__(self, root: Path, earlier: Walk | None = None) -> None:
        self.root = root
        self._began = time.time_ns()
        self._listings: dict[tuple[int, int], dict[str, bool]] = earlier._listings if earlier else {}
        self.inodes: list[int] = []  #: Of each folder.
        self.dot_gits: list[str] = []  #: Each `.git` below the top level.
        self.bare: list[str] = []  #: Each folder that is itself a repository.
        self.read_only: list[str] = []  #: The user's own folders that need a chmod before they can go.
        self.obstacles = [f"{path} is a mount point" for path in _mounts_in(root)]
        self._device = root.lstat().st_dev
        pending = [""]
        while pending:
            folder = pending.pop()
            try:
                pending += self._visit(folder)
            except FileNotFoundError:
                pass
            except OSError as error:
                self.obstacles.append(f"{root / folder} cannot be read: {error.strerror}")

    def _visit(self, folder: str) -> list[str]:
        path = f"{self.root}/{folder}"
        status = os.lstat(path)
        if status.st_dev != self._device:
            self.obstacles.append(f"{self.root / folder} is a mount point")
            return []
        self.inodes.append(status.st_ino)
        entries = self._entries(path, status)
        if status.st_uid == os.geteuid():
            if not status.st_mode & stat.S_IWUSR:
                self.read_only.append(folder)
        elif entries and not os.access(path, os.W_OK):
            self.obstacles.append(f"{self.root / folder} belongs to another user")
        if folder and ".git" in entries:
            self.dot_gits.append(f"{folder}.git")
        elif folder and entries.keys() >= _BARE_REPOSITORY and "/.git/" not in f"/{folder}":
            self.bare.append(folder[:-1])
        return [f"{folder}{name}/" for name, is_folder in entries.items() if is_folder]

    def _entries(self, path: str, status: os.stat_result) -> dict[str, bool]:
        """Each name in a folder, and whether it is a folder too."""
        key = status.st_ino, status.st_ctime_ns
        if key in self._listings:
            return self._listings[key]
        with os.scandir(path) as listing:
            entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        # A change so soon after the last may get the same stamp, and some file systems count in seconds.
        if status.st_ctime_ns < self._began - _COARSEST_STAMP:
            self._listings[key] = entries
        return entries

    def require_removable(self) -> None:
        if self.obstacles:
            raise Refusal(
                "worktree_obstructed",
                f"{self.root} holds something that can be neither kept nor removed.",
                details=list(dict.fromkeys(self.obstacles))[:10],
                next_step="unmount it, or correct its owner or permissions, then run this command again",
            )

    def make_writable(self) -> None:
        for folder in self.read_only:
            if (self.root / folder).is_dir():
                (self.root / folder).chmod(0o700)


def _mounts_in(root: Path) -> list[str]:
    # A bind mount has its parent's device number, so only Linux's table shows it.
    try:
        rows = Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]
    except OSError:
        return []
    escape = re.compile(rb"\\([0-7]{3})")
    points = (escape.sub(lambda code: bytes([int(code[1], 8)]), row.split(b" ")[4]) for row in rows)
    return [point for point in map(os.fsdecode, points) if f"{point}/".startswith(f"{root}/")]


def stamp(root: Path, as_of: int, but: Iterable[str] = ()) -> str | None:
    """A text that any change at or below `root` alters. `but` are relative paths to leave out.

    None if something has changed since `as_of`, or so shortly before that a second change might not show.
    """
    skipped = {f"{root}/{path.rstrip('/')}" for path in but}
    found, pending = {"": root.lstat()}, [str(root)]
    while pending:
        with os.scandir(pending.pop()) as listing:
            for entry in listing:
                if entry.path not in skipped:
                    found[entry.path] = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
    if max(each.st_ctime_ns for each in found.values()) >= as_of - _COARSEST_STAMP:
        return None
    return digest(
        [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found.values()]
    )


def leaves(root: Path, paths: Iterable[str], but: Container[str] = ()) -> Iterator[str]:
    """Each file and link at or below `paths`, and each empty folder with a slash after it.

    Sockets, FIFOs and devices hold no data, and are left out.
    """
    pending = [path.rstrip("/") for path in paths]
    while pending:
        path = pending.pop()
        if path in but:
            continue
        try:
            mode = os.lstat(root / path).st_mode
            names = os.listdir(root / path) if stat.S_ISDIR(mode) else None
        except (FileNotFoundError, NotADirectoryError):
            continue
        if names:
            pending += [f"{path}/{name}" if path else name for name in names]
        elif names is not None and path:
            yield f"{path}/"
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield path


def parents(path: str) -> list[str]:
    """The folders above a relative path, outermost first."""
    return [path[:at] for at, char in enumerate(path) if char == "/"]


def copy(source: Path, target: Path, paths: Iterable[str], *, durable: bool = False) -> None:
    """Copy leaves with their modes and times. Each file appears whole or not at all."""
    import shutil

    made: set[str] = set()
    written = []
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    scratch = target / ".fm-copying"
    for path in paths:
        for folder in parents(path):
            if folder not in made:
                made.add(folder)
                _make_folder(target / folder, (source / folder).stat().st_mode)
        if path.endswith("/"):
            continue
        old, new = source / path, target / path
        if new.is_dir() and not new.is_symlink():
            shutil.rmtree(new)
        scratch.unlink(missing_ok=True)
        if old.is_symlink() or os.access(old, os.R_OK):
            shutil.copy2(old, scratch, follow_symlinks=False)
        else:
            os.link(old, scratch)  # the only way to keep what cannot be read
        scratch.replace(new)
        written.append(new)
    if durable and written:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(16) as pool:  # a disk takes many at once in the time of one
            list(pool.map(sync, filter(is_readable_file, written)))


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def link(source: Path, target: Path, paths: Sequence[str]) -> None:
    """As `copy`, for files that are about to be deleted: on one file system it writes no data."""
    copy(source, target, dict.fromkeys(path[: path.rindex("/") + 1] for path in paths if "/" in path))
    unlinked = []
    for path in paths:
        if not path.endswith("/"):
            try:
                os.link(f"{source}/{path}", f"{target}/{path}", follow_symlinks=False)
            except (OSError, NotImplementedError):
                unlinked.append(path)
    copy(source, target, unlinked, durable=True)


def is_readable_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)


def _make_folder(path: Path, mode: int) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    path.mkdir(mode=stat.S_IMODE(mode) | 0o700, exist_ok=True)


def is_copied(source: Path, target: Path, path: str) -> bool:
    """Whether `copy` would change nothing at this leaf."""
    try:
        old, new = os.lstat(source / path), os.lstat(target / path)
        if stat.S_ISLNK(old.st_mode):
            return os.readlink(source / path) == os.readlink(target / path)
    except OSError:
        return False
    if stat.S_ISDIR(old.st_mode):
        return stat.S_ISDIR(new.st_mode)
    if os.path.samestat(old, new):
        return True
    return (old.st_mode, old.st_size) == (new.st_mode, new.st_size) and _same_bytes(
        source / path, target / path
    )


def _same_bytes(one: Path, other: Path) -> bool:
    with one.open("rb") as first, other.open("rb") as second:
        while (block := first.read(1 << 20)) == second.read(1 << 20):
            if not block:
                return True
    return False


def delete(folder: Path) -> None:
    """Delete a folder that the caller has proven to be its own."""
    import shutil

    walk = Walk(folder)
    walk.require_removable()
    walk.make_writable()
    shutil.rmtree(folder)


def delete_older(folder: Path, moment: int) -> bool:
    """Delete all in `folder` that was not written since `moment`. Return whether the folder went too."""
    pending, emptied = [str(folder)], []
    while pending:
        emptied.append(place := pending.pop())
        with contextlib.suppress(FileNotFoundError), os.scandir(place) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    # Making a hard link changes only ctime, and a date in the future shows only in mtime.
                    elif (
                        min((status := entry.stat(follow_symlinks=False)).st_mtime_ns, status.st_ctime_ns)
                        < moment
                    ):
                        os.unlink(entry)
    for place in reversed(emptied):
        with contextlib.suppress(OSError):
            os.rmdir(place)
    return not os.path.lexists(folder)
