"""One spelling for each folder, so that paths can be compared with processes' directories."""

from __future__ import annotations

import contextlib
import fcntl
import os


def canonical(path: str | os.PathLike[str]) -> str:
    """The path with links resolved, and spelt as the disk spells it."""
    resolved = os.path.realpath(path)
    # macOS disks take any case and any form of an accent, but report only their own.
    if (ask_for_path := getattr(fcntl, "F_GETPATH", None)) is not None:
        with contextlib.suppress(OSError):
            descriptor = os.open(resolved, os.O_RDONLY | os.O_DIRECTORY)
            try:
                return os.fsdecode(fcntl.fcntl(descriptor, ask_for_path, bytes(1024)).partition(b"\0")[0])
            finally:
                os.close(descriptor)
    return resolved


def inside(path: str | None, directory: str) -> bool:
    """Whether `path` is `directory` or lies below it. Both are canonical already."""
    return path is not None and (path == directory or path.startswith(directory.rstrip("/") + "/"))
