"""Which task needs a person first, and since when it has been as it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

from controlplane.agents.activity import Reading, State
from controlplane.agents.traffic import Traffic
from controlplane.processes.table import Process

#: Every state, the most urgent first.
ORDER: tuple[str, ...] = get_args(State)
NEEDS_YOU = ORDER[: ORDER.index("working")]


def state_of(row: Mapping[str, Any]) -> str:
    """From the fields that every release's rows have."""
    if row.get("busy"):
        return "busy"
    if row.get("agent") == "stopped":
        return {"running": "died", "asleep": "asleep"}.get(str(row.get("intent")), "stopped")
    doing = str(row.get("activity")) if row.get("agent") == "alive" else "unknown"
    return "finished" if doing == "idle" else doing if doing in ORDER else "unknown"


def ranked(state: str, since: float | None = None) -> dict[str, Any]:
    """A row's fields for this state."""
    return {"state": state, "attention": ORDER.index(state), "since": since and round(since, 3)}


def by_urgency(row: Mapping[str, Any]) -> tuple[int, float]:
    """A key to sort rows by. Within a state, whoever has waited longest comes first."""
    return ORDER.index(row["state"]), row["since"] or 0


def since_when(reading: Reading, agent: Process | None, logged: Mapping[str, Any]) -> float | None:
    """`logged` is the task's last entry in the history that has changed its state.

    It is steadier than a terminal's stamp, and holds unless keys have been pressed since.
    """
    event = {"died": "stopped", "finished": "idle"}.get(reading.state, reading.state)
    traffic = Traffic.of(agent) if agent else None
    if reading.since_is_exact or logged.get("event") != event or (traffic and traffic.input > logged["at"]):
        return reading.since
    return float(logged["at"])
