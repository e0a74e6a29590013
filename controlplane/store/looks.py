"""When a person last looked at a task: the time of `data/<id>/.seen`, which says if its agent was idle."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from controlplane.errors import ControlError
from controlplane.store import files
from controlplane.store.home import Home

_IDLE = b"version=1\nidle=yes\n"


class Look(NamedTuple):
    at: float
    idle: bool


def mark(home: Home, task: str, *, idle: bool) -> None:
    """A home that cannot be written to can still be looked at."""
    with contextlib.suppress(ControlError, OSError):
        files.private_folder(home.data / task)
        text = _IDLE.decode() if idle else "version=1\n"
        files.write_private(home.data / task / ".seen", text, durable=False)


def last_look(home: Home, task: str) -> Look | None:
    with contextlib.suppress(ControlError, OSError):
        path = home.data / task / ".seen"
        return Look(path.lstat().st_mtime, files.read_bytes(path) == _IDLE)
    return None
