"""Which task needs a person first, and since when it has been as it is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args

from controlplane.agents.activity import Reading, State
from controlplane.agents.traffic import Traffic
from controlplane.processes.table import Process

if TYPE_CHECKING:
    from controlplane.survey.rows import TaskRow

#: Every state, the most urgent first.
ORDER: tuple[str, ...] = get_args(State)
NEEDS_YOU = ORDER[: ORDER.index("working")]


def by_urgency(row: TaskRow) -> tuple[int, float]:
    """A key to sort rows by. Within a state, whoever has waited longest comes first."""
    return ORDER.index(row.state), row.since or 0


def since_when(reading: Reading, agent: Process | None, logged: Mapping[str, Any]) -> float | None:
    """`logged` is the task's last entry in the history that has changed its state.

    It is steadier than a terminal's stamp, and holds unless keys have been pressed since.
    """
    event = {"died": "stopped", "finished": "idle"}.get(reading.state, reading.state)
    traffic = Traffic.of(agent) if agent else None
    if reading.since_is_exact or logged.get("event") != event or (traffic and traffic.input > logged["at"]):
        return reading.since
    return float(logged["at"])
