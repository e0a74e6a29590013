"""Which task needs a person first, and since when it has been as it is."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from controlplane.processes.table import Process
from controlplane.store import looks
from controlplane.store.home import Home

#: Every state, the most urgent first. `busy` is while a verb stops or starts the agent.
ORDER = ("died", "blocked", "finished", "working", "busy", "unknown", "idle", "asleep", "stopped")
NEEDS_YOU = ORDER[:3]
# Linux stamps a terminal only this often, and a program redraws for a moment after a look or a key.
_STAMP_SECONDS = 8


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


def state_of(row: Mapping[str, Any], *, has_news: bool = True) -> str:
    """From the fields that every release's rows have."""
    if row.get("busy"):
        return "busy"
    if row.get("agent") == "stopped":
        return {"running": "died", "asleep": "asleep"}.get(str(row.get("intent")), "stopped")
    doing = str(row.get("activity")) if row.get("agent") == "alive" else "unknown"
    return "finished" if doing == "idle" and has_news else doing if doing in ORDER else "unknown"


def ranked(state: str, since: float | None = None) -> dict[str, Any]:
    """A row's fields for this state."""
    return {"state": state, "attention": ORDER.index(state), "since": since and round(since, 3)}


def by_urgency(row: Mapping[str, Any]) -> tuple[int, float]:
    """A key to sort rows by. Within a state, whoever has waited longest comes first."""
    return row["attention"], row["since"] or 0


def judge(
    home: Home, row: Mapping[str, Any], agent: Process | None, logged: Mapping[str, Any]
) -> dict[str, Any]:
    """`logged` is the task's last entry in the history that has changed its state."""
    traffic = Traffic.of(agent) if agent else None
    idle = agent and row["activity"] == "idle"
    state = state_of(row, has_news=bool(agent and idle and _has_news(home, row["task"], agent, traffic)))
    event = {"died": "stopped", "finished": "idle"}.get(state, state)
    evidence = [logged["at"]] if logged.get("event") == event else []
    if traffic and state not in ("busy", "unknown"):
        # A turn begins with input, and every other state with the last output.
        evidence.append(traffic.input if state == "working" else traffic.output)
    return ranked(state, max(evidence, default=None))


def _has_news(home: Home, task: str, agent: Process, traffic: Traffic | None) -> bool:
    """Whether an idle agent has ended a turn that nobody has looked at."""
    look = looks.last_look(home, task)
    # A start time is only right to the second.
    if look is None or look.at < agent.started_at - 1:
        with contextlib.suppress(OSError):
            if home.brief_path(task).stat().st_size > 1:
                return True
    elif not look.idle:
        return True
    return bool(traffic and traffic.output > max(look.at if look else 0, traffic.input) + _STAMP_SECONDS)
