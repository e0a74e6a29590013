"""When a person last looked at a task, in `data/<id>/.seen`, and what there was to see."""

from __future__ import annotations

import contextlib
import time
from typing import NamedTuple

from controlplane.errors import ControlError
from controlplane.store import files
from controlplane.store.home import Home


class Look(NamedTuple):
    at: float
    idle: bool  #: Whether its agent was at rest, so that nothing was left to hear of.
    screen: int | None = None  #: A digest.


def mark(home: Home, task: str, *, idle: bool, screen: int | None = None) -> None:
    """Note that a person has just looked at the task. In a home that cannot be written, do nothing."""
    facts = {"version": 1, "idle": "yes" if idle else None, "at": time.time(), "screen": screen}
    with contextlib.suppress(ControlError, OSError):
        files.private_folder(home.data / task)
        text = "".join(f"{key}={value}\n" for key, value in facts.items() if value is not None)
        files.write_private(home.data / task / ".seen", text, durable=False)


def last_look(home: Home, task: str) -> Look | None:
    with contextlib.suppress(ControlError, OSError, ValueError):
        path = home.data / task / ".seen"
        facts = dict(line.partition("=")[::2] for line in files.read_text(path).splitlines())
        screen = int(facts["screen"]) if "screen" in facts else None
        return Look(float(facts.get("at") or path.lstat().st_mtime), facts.get("idle") == "yes", screen)
    return None
