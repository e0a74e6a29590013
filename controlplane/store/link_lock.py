"""firstmate's lock: a symlink to a sibling folder whose `pid` file names the holder.

Callers hold the paired kernel lock, so at most one of our processes is in here per lock.
"""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from controlplane.processes.table import read_process
from controlplane.store import files
from controlplane.store.config import seconds

# firstmate's owner folders end in six random characters. Ours has a fixed name, which marks a lock
# found under the kernel lock as a dead command's, whoever has its pid now.
_OUR_OWNER = ".owner.kernel"
_OWNER_FILES = ("pid", "fm-home", "pid-identity", "role", "watcher-path")
_DEEPEST_STEAL = 4
_CLOCK_SLACK = 5


def take(path: Path, depth: int = 0) -> bool:
    """Take the lock if it is free or stale. A stale one is replaced only while holding `<lock>.steal`."""
    if _create(path, stealing=False):
        return True
    steal = _steal_path(path)
    if is_busy(path) or depth == _DEEPEST_STEAL or not take(steal, depth + 1):
        return False
    try:
        if is_busy(path):
            return False
        _remove(path)
        return _create(path, stealing=True)
    finally:
        release(steal)


def release(path: Path) -> None:
    with contextlib.suppress(OSError):
        if os.readlink(path) == str(_our_owner(path)):
            _remove(path)


def owner_pid(path: Path) -> int | None:
    try:
        text = files.read_bytes(path / "pid", limit=64).strip()
    except (OSError, files.BadFile):
        return None
    return int(text) if text.isdigit() else None


def has_live_owner(path: Path) -> bool:
    """Return whether the lock's owner still runs.

    A process that is younger than the lock has only reused the pid.
    """
    try:
        made = path.lstat().st_mtime
    except FileNotFoundError:
        return False
    pid = owner_pid(path)
    if pid is None:
        return abs(time.time() - made) < max(2, seconds("FM_LOCK_STALE_AFTER", 2))
    process = read_process(pid) if pid > 1 else None
    return process is not None and process.started_at <= made + _CLOCK_SLACK


def is_busy(path: Path) -> bool:
    """Whether one of firstmate's scripts holds it."""
    with contextlib.suppress(OSError):
        if os.readlink(path).endswith(_OUR_OWNER):
            return False
    return owner_pid(path) != os.getpid() and has_live_owner(path)


def _create(path: Path, *, stealing: bool) -> bool:
    if os.path.lexists(path):
        return False
    owner = _our_owner(path)
    try:
        files.private_folder(owner)
        files.write_private(owner / "pid", f"{os.getpid()}\n", durable=False)
        os.symlink(owner, path)
    except OSError as error:
        _discard(owner)
        if isinstance(error, FileExistsError):
            return False
        raise
    if not stealing and os.path.lexists(_steal_path(path)):
        release(path)
        return False
    return True


def _remove(path: Path) -> None:
    if path.is_symlink():
        owner = path.parent / os.readlink(path)
        path.unlink()
        # A link may point anywhere; only the lock's own sibling is emptied.
        beside = os.path.realpath(owner.parent) == os.path.realpath(path.parent)
        if beside and owner.name.startswith(f"{path.name}.owner.") and not owner.is_symlink():
            _discard(owner)
    elif path.is_dir():
        _discard(path)
        if path.exists():  # it holds files that are not a lock's, so they are kept
            path.rename(path.with_name(f"{path.name}.stale.{time.time_ns()}"))
    else:
        path.unlink(missing_ok=True)


def _discard(owner: Path) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(owner):
            # A script that loses the race drops its own link inside the winner's folder.
            if name in _OWNER_FILES or (owner / name).is_symlink():
                (owner / name).unlink()
        files.remove(owner / "pid")
        owner.rmdir()


def _our_owner(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name + _OUR_OWNER)


def _steal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.steal")
