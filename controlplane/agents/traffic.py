"""What a terminal's time stamps say of its agent."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

from controlplane.harnesses.harness import SET_BACK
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
            # Setting a stamp back is dated in its turn.
            is_ours = abs(stamps.st_ctime - stamps.st_atime - SET_BACK) < 1
            read_at = stamps.st_ctime if is_ours else stamps.st_atime
            return cls(max(read_at, agent.started_at), max(stamps.st_mtime, agent.started_at))
        return None

    @property
    def quiet_for(self) -> float:
        return max(time.time() - max(self), 0)


def disown_input(agent: Process) -> bool:
    """Set the stamp of the terminal's last input back, so that the next key, a person's, is sure to move it.

    Return whether that could be done.
    """
    with contextlib.suppress(OSError):
        os.utime(tty := agent.tty or "", (time.time() - SET_BACK, os.stat(tty).st_mtime))
        return True
    return False


def at_the_latest(stamp: float) -> float:
    """The end of the period in which a terminal got this stamp."""
    return (stamp // STAMP_SECONDS + 1) * STAMP_SECONDS
