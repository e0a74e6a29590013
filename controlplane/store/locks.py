"""Locks come in pairs: a kernel lock that dies with its holder, then firstmate's symlink lock."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.store import files, link_lock
from controlplane.waiting import wait_for

_TRY_LATER = "let that finish, then run this command again"


@contextlib.contextmanager
def held(path: Path, busy_message: str, *, wait: float = 0, needs_room: bool = True) -> Iterator[None]:
    """Hold the lock that firstmate knows as `path`, or raise `lock_busy` after `wait` seconds.

    Unless it `needs_room`, it goes without a half that nobody holds and that a full disk has no room for.
    """
    with contextlib.ExitStack() as stack:
        if not wait_for(lambda: _take_both(path, stack, needs_room), wait):
            raise ControlError(
                "lock_busy",
                busy_message,
                details=[f"{path} is held by {_holder(path)}"],
                next_step=_TRY_LATER,
                stage="lock",
            )
        yield


@contextlib.contextmanager
def folder_held(folder: str | Path, busy_message: str, *, wait: float = 0) -> Iterator[None]:
    """Hold a kernel lock on a folder itself, which needs no file and is seen from every home."""

    def taken(descriptor: int) -> bool:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # it is not there yet, or its file system cannot lock a folder
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            if not wait_for(lambda: taken(descriptor), wait):
                raise ControlError("lock_busy", busy_message, next_step=_TRY_LATER, stage="lock")
        yield


def is_stale(path: Path) -> bool:
    """Whether a lock is there with nobody behind it. Takes nothing and writes nothing."""
    return os.path.lexists(path) and not link_lock.has_live_owner(path)


def _take_both(path: Path, stack: contextlib.ExitStack, needs_room: bool) -> bool:
    with contextlib.ExitStack() as attempt:
        try:
            if not _take_kernel_lock(path.with_suffix(".flock"), attempt) or not link_lock.take(path):
                return False
            attempt.callback(link_lock.release, path)
        except OSError as error:
            if needs_room or not files.is_disk_full(error):
                raise
            if link_lock.is_busy(path):
                return False
        stack.push(attempt.pop_all())
        return True


def _take_kernel_lock(path: Path, stack: contextlib.ExitStack) -> bool:
    import filelock

    # A holder removes the file as it leaves, so a lock counts only if its file is still the one at
    # `path`. Keeping the file open meanwhile stops its inode number from being used again.
    while True:
        witness = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            lock = filelock.FileLock(path, mode=0o600)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                return False
            if os.fstat(witness).st_nlink:
                stack.callback(lock.release)
                stack.callback(_unlink_quietly, path)
                return True
            lock.release()
        finally:
            os.close(witness)


def _unlink_quietly(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _holder(path: Path) -> str:
    from controlplane.processes.table import read_process

    # The winner of a race takes a moment to write its pid.
    pid = wait_for(lambda: link_lock.owner_pid(path), 0.2)
    process = read_process(pid) if pid else None
    if process is None:
        return "a command that is just starting or ending"
    return f"pid {process.pid} ({' '.join(process.argv)[-120:] or process.name})"
