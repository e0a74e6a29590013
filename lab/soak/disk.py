"""A small file system for the home, its worktrees and the project, which can be made full."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from controlplane.testing import Sandbox
from lab.soak.gates import Gate
from lab.soak.spans import FULL_DISK, Spans

_SIZE = 256 << 20
_CLONE_NEWNS, _MS_REMOUNT, _MS_REC, _MS_PRIVATE, _MNT_DETACH = 0x20000, 32, 0x4000, 1 << 18, 2


def have_own_mounts() -> bool:
    """Move to a mount namespace that ends with the soak, if that is allowed. Call it before any fork."""
    return (
        sys.platform == "linux"
        and not ctypes.CDLL(None).unshare(_CLONE_NEWNS)
        and _mount("/", _MS_REC | _MS_PRIVATE)
    )


class Disk:
    """Making one moves the sandbox's home and project onto it."""

    def __init__(self, sandbox: Sandbox, spans: Spans, *, own_mounts: bool) -> None:
        self._folder, self._spans = sandbox.root / "disk", spans
        #: Shared by the soak's own writes, which are not what is being tried.
        self.room = Gate()
        self._folder.mkdir()
        self.can_fill = own_mounts and _mount(str(self._folder), 0, _SIZE)
        sandbox.home = Path(shutil.move(sandbox.home, self._folder / sandbox.home.name))
        sandbox.project = Path(shutil.move(sandbox.project, self._folder / sandbox.project.name))
        sandbox.env["FM_HOME"] = str(sandbox.home)

    @contextlib.contextmanager
    def full(self, but_for: int) -> Iterator[None]:
        """Inside the block the disk has only so many bytes more than are in use now."""
        with self.room.alone(), self._spans.during(FULL_DISK):
            # It cannot be made smaller than what it holds, and others are writing.
            while not _mount(str(self._folder), _MS_REMOUNT, shutil.disk_usage(self._folder).used + but_for):
                but_for += 4096
            try:
                yield
            finally:
                assert _mount(str(self._folder), _MS_REMOUNT, _SIZE)

    def close(self) -> None:
        if self.can_fill:
            ctypes.CDLL(None).umount2(os.fsencode(self._folder), _MNT_DETACH)


def _mount(place: str, flags: int, size: int | None = None) -> bool:
    options = size and f"size={size}".encode()
    return not ctypes.CDLL(None).mount(b"none", os.fsencode(place), b"tmpfs", ctypes.c_ulong(flags), options)
