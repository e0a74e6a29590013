"""The history, with the turns that hooks reported while nobody was following."""

from __future__ import annotations

import bisect
import contextlib
import heapq
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.store import history, signals
from controlplane.store.home import Home

WATCH = "watch"  #: The `verb` of an entry for a change of state.
WORDS = {
    "working": "its agent is working",
    "idle": "its agent is idle",
    "blocked": "its agent asks a question",
    "limited": "its agent has reached a usage limit",
    "failed": "its agent's turn ended in an error",
    "stalled": "its agent is silent on a screen that is not recognised",
    "stopped": "its agent has died",
}
_STATES = {
    "began": "working",
    "continued": "working",
    "asked": "blocked",
    "ended": "idle",
    "interrupted": "idle",
    "failed": "failed",
    "limited": "limited",
}
#: A follower sees a change within this long of its hook.
_SAME_CHANGE = 5


class _Turn(NamedTuple):
    task: str
    state: str
    at: float


def whole_history(home: Home, task: str | None = None) -> Iterator[dict[str, Any]]:
    """Oldest first. It is read twice, so that it need not be held."""
    followed: dict[tuple[str, str], list[float]] = {}
    for entry in history.read(home, task):
        if entry["verb"] == WATCH:
            bisect.insort(followed.setdefault((entry["task"], entry["event"]), []), entry["at"])

    def was_followed(turn: _Turn) -> bool:
        times = followed.get((turn.task, turn.state), [])
        return bisect.bisect(times, turn.at - _SAME_CHANGE) < bisect.bisect_left(
            times, turn.at + _SAME_CHANGE
        )

    # The home's history drops its oldest entries, and the turns of their time go with them.
    start = 0 if task else next((entry["at"] for entry in history.read(home)), 0)
    turns = (turn for path in signals.paths(home, task) for turn in _changes(path, start))
    unseen = (
        {"task": turn.task, "event": turn.state, "at": turn.at, "verb": WATCH, "message": WORDS[turn.state]}
        for turn in sorted(itertools.filterfalse(was_followed, turns), key=lambda turn: turn.at)
    )
    return heapq.merge(history.read(home, task), unseen, key=_time)


def _time(entry: dict[str, Any]) -> float:
    return float(entry["at"])


def _changes(path: Path, start: float) -> Iterator[_Turn]:
    with contextlib.suppress(OSError):
        if path.stat().st_mtime < start:
            return
    task, before = path.parent.parent.name, None
    for signal in signals.read(path):
        state = "working" if signal.background else _STATES.get(signal.kind)
        if state and state != before and signal.at >= start:
            yield _Turn(task, state, round(signal.at, 3))
        before = None if signal.kind == "launched" else state or before
