"""Noticing, with one `stat` each, that files or folders have changed."""

from __future__ import annotations

import os
import time

#: The stamp that each path had when it was last read.
Stamps = dict[str, str]
MISSING, UNSETTLED = "missing", "unsettled"
#: File times are coarser than the clock.
COARSEST_TIME = 2


def stamp_of(path: str) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return MISSING
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def watch(stamps: Stamps, path: str) -> None:
    """Note a path's stamp before it is read.

    One that has just changed is noted as unsettled, since it could change again and keep its time.
    """
    stamp = stamp_of(path)
    recent = stamp != MISSING and abs(time.time() - int(stamp.rpartition(":")[2]) / 1e9) < COARSEST_TIME
    stamps[path] = UNSETTLED if recent else stamp


def has_changed(stamps: Stamps) -> bool:
    return any(stamp_of(path) != stamp for path, stamp in stamps.items())
