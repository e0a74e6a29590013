"""What a terminal's time stamps say of its agent."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

from controlplane.processes.table import Process

#: Linux stamps a terminal only once in each period of this length.
STAMP_SECONDS = 8


class Traffic(NamedTuple):
    """When an agent last read from its terminal, and wrote to it."""

    input: float
    output: float

    @classmethod
    def of(cls, agent: Process) -> Traffic | None:
        with contextlib.suppress(OSError):
            stamps = os.stat(agent.tty or "")
            return cls(max(stamps.st_atime, agent.started_at), max(stamps.st_mtime, agent.started_at))
        return None

    @property
    def quiet_for(self) -> float:
        return max(time.time() - max(self), 0)


def at_the_latest(stamp: float) -> float:
    """The end of the period in which a terminal got this stamp."""
    return (stamp // STAMP_SECONDS + 1) * STAMP_SECONDS
