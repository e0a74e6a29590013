"""The status report as a table that fits the terminal."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from controlplane.cli.terminal import paint
from controlplane.cli.wording.states import landing_note, money, state_word, time_in_state, to_land
from controlplane.text import printable, size

if TYPE_CHECKING:
    from controlplane.survey.rows import TaskRow

#: Each column's cell. One that is None in every row is left out.
_CELLS: Mapping[str, Callable[[TaskRow], str | None]] = {
    "host": lambda row: row.host,
    "task": lambda row: row.task,
    "state": lambda row: state_word(row.state),
    "for": time_in_state,
    "project": lambda row: os.path.basename(row.project or ""),
    "branch": lambda row: row.branch or "",
    "to land": lambda row: to_land(row.unlanded) if row.unlanded else None,
    "note": landing_note,
    "cost": lambda row: money(row.cost, row.partial) or None,
    "harness": lambda row: row.harness or "",
    "memory": lambda row: size(row.memory) if row.memory else "",
    "title": lambda row: row.title,
    "said": lambda row: row.said and row.said[:100],
}
_FIRST_TO_GO = ("memory", "branch", "harness", "title", "project", "cost", "said", "note", "to land", "for")
#: Columns whose text is somebody else's, and the width to which each may be cut before any column goes.
_SHORTEST = {
    "host": 10,
    "task": 20,
    "harness": 8,
    "project": 12,
    "branch": 14,
    "note": 24,
    "title": 16,
    "said": 20,
}
_PROSE = ("note", "title", "said")
_GAP = "  "
_COLOURS = {
    "working": "green",
    **dict.fromkeys(("finished", "limited", "stalled", "unknown"), "yellow"),
    **dict.fromkeys(("died", "blocked", "failed"), "red"),
    **dict.fromkeys(("asleep", "stopped"), "dim"),
}


def table(rows: Sequence[TaskRow], width: int | None) -> list[str]:
    columns = {name: [cell(row) for row in rows] for name, cell in _CELLS.items()}
    texts = {
        name: [name.upper(), *(printable(each or "-") for each in cells)]
        for name, cells in columns.items()
        if any(each is not None for each in cells)
    }
    widths = {name: max(map(_width, cells)) for name, cells in texts.items()}
    if width is not None:
        widths = _fitted(widths, width)

    def line(at: int, colours: Mapping[str, str | None]) -> str:
        pieces: list[tuple[str, str | None]] = []
        for name, room in widths.items():
            text = clipped(texts[name][at], room, at_end=name in _PROSE)
            pieces += [(text, colours.get(name)), (" " * (room - _width(text)) + _GAP, None)]
        return paint(pieces[:-1])

    body = [line(at, {"state": _COLOURS.get(row.state)}) for at, row in enumerate(rows, start=1)]
    return [line(0, dict.fromkeys(texts, "bold")), *body]


def clipped(text: str, room: int, *, at_end: bool = False) -> str:
    """Unless `at_end`, the middle is cut out, since ids that differ often do so at the end."""
    kept = min(len(text), room)
    shown = text
    while _width(shown) > room and kept > 1:
        kept -= 1
        tail = 0 if at_end else kept // 2
        shown = f"{text[: kept - tail]}~{text[len(text) - tail :]}"
    return shown


def _fitted(natural: Mapping[str, int], width: int) -> dict[str, int]:
    widths = {column: min(room, _SHORTEST.get(column, room)) for column, room in natural.items()}

    def spare() -> int:
        return width - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    for column in _FIRST_TO_GO:
        if spare() < 0:
            widths.pop(column, None)
    for column in ("task", "host", "note", "said", "title", "project", "branch", "harness"):
        if column in widths:
            widths[column] = max(min(widths[column] + spare(), natural[column]), 2)
    return widths


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
