"""The history, with the turns that hooks reported while nobody was following."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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


def whole_history(home: Home, task: str | None = None) -> list[dict[str, Any]]:
    """Oldest first."""
    entries = list(history.read(home, task))
    followed: dict[tuple[str, str], list[float]] = {}
    for entry in entries:
        if entry["verb"] == WATCH:
            followed.setdefault((entry["task"], entry["event"]), []).append(entry["at"])
    # The home's history drops its oldest entries, and the turns of their time go with them.
    start = entries[0]["at"] if entries and task is None else 0
    turns = [
        turn
        for path in signals.paths(home, task)
        for turn in _changes(path, start)
        if not any(abs(at - turn["at"]) < _SAME_CHANGE for at in followed.get(_key(turn), ()))
    ]
    return list(heapq.merge(entries, sorted(turns, key=_time), key=_time))


def _key(entry: dict[str, Any]) -> tuple[str, str]:
    return entry["task"], entry["event"]


def _time(entry: dict[str, Any]) -> float:
    return float(entry["at"])


def _changes(path: Path, start: float) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(OSError):
        if path.stat().st_mtime < start:
            return
    task, before = path.parent.parent.name, None
    for signal in signals.read(path):
        state = "working" if signal.background else _STATES.get(signal.kind)
        if state and state != before and signal.at >= start:
            at = round(signal.at, 3)
            yield {"task": task, "event": state, "at": at, "verb": WATCH, "message": WORDS[state]}
        before = None if signal.kind == "launched" else state or before
