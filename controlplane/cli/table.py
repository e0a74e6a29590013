"""The status report as a table that fits the terminal."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from controlplane.cli.sentences import state_word, time_in_state
from controlplane.cli.terminal import paint
from controlplane.text import duration, printable, size

_COLUMNS = ("task", "backend", "harness", "record", "endpoint", "agent", "activity", "age", "memory")
_PLAIN_COLUMNS = ("task", "state", "for", "project", "branch", "unlanded", "harness", "memory")
_FIRST_TO_GO = (
    *("memory", "age", "backend", "harness", "record", "endpoint"),
    *("branch", "project", "unlanded", "activity", "for"),
)
#: Columns whose text is somebody else's, and the width to which each may be cut before any column goes.
_SHORTEST = {"host": 10, "task": 20, "backend": 8, "harness": 8, "project": 12, "branch": 14}
_GAP = "  "
_COLOURS = {
    **dict.fromkeys(("alive", "working"), "green"),
    **dict.fromkeys(("idle", "finished", "limited", "stalled", "unbound", "gone", "unknown"), "yellow"),
    **dict.fromkeys(("died", "asking", "blocked", "failed", "invalid", "unreadable", "foreign"), "red"),
    **dict.fromkeys(("asleep", "stopped", "remote"), "dim"),
}
_STATE_COLUMNS = ("state", "record", "endpoint", "agent", "activity")


def table(rows: Sequence[Mapping[str, Any]], width: int | None, *, plain: bool = False) -> list[str]:
    wanted = ["host", *(_PLAIN_COLUMNS if plain else [*_COLUMNS, "unlanded"])]
    columns = [each for each in wanted if each in rows[0] or each not in ("host", "unlanded")]
    cells = [{column: printable(cell(row, column)) for column in columns} for row in rows]
    heading = {column: "TO LAND" if plain and column == "unlanded" else column.upper() for column in columns}
    widths = {column: max(_width(each[column]) for each in (heading, *cells)) for column in columns}
    if width is not None:
        widths = _fitted(widths, width)

    def line(texts: Mapping[str, str], colours: Mapping[str, str | None]) -> str:
        pieces: list[tuple[str, str | None]] = []
        for column, room in widths.items():
            text = clipped(texts[column], room)
            pieces += [(text, colours.get(column)), (" " * (room - _width(text)) + _GAP, None)]
        return paint(pieces[:-1])

    def colour(texts: Mapping[str, str], column: str) -> str | None:
        return None if texts.get("state") == "idle" else _COLOURS.get(texts.get(column, ""))

    body = [line(each, {column: colour(each, column) for column in _STATE_COLUMNS}) for each in cells]
    return [line(heading, dict.fromkeys(columns, "bold")), *body]


def cell(row: Mapping[str, Any], column: str) -> str:
    value = time_in_state(row) or None if column == "for" else row.get(column)
    if value is None or (column == "activity" and row.get("agent") != "alive"):
        return "?" if column == "unlanded" else "-"
    if column in ("state", "project"):
        return state_word(value) if column == "state" else os.path.basename(str(value))
    if column == "age" and isinstance(value, int):
        return duration(value)
    if column == "memory" and isinstance(value, int):
        return size(value)
    if column == "unlanded" and isinstance(value, dict):
        from controlplane.worktrees.landed import Risk

        risk = Risk(value.get("uncommitted", 0), value.get("commits", 0))
        return str(risk) if any(risk) else "none"
    return str(value)


def clipped(text: str, room: int) -> str:
    """Cut out the middle, since ids that differ often do so at the end."""
    kept = min(len(text), room)
    shown = text
    while _width(shown) > room and kept > 1:
        kept -= 1
        shown = f"{text[: kept - kept // 2]}~{text[len(text) - kept // 2 :]}"
    return shown


def _fitted(natural: Mapping[str, int], width: int) -> dict[str, int]:
    widths = {column: min(room, _SHORTEST.get(column, room)) for column, room in natural.items()}

    def spare() -> int:
        return width - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    for column in _FIRST_TO_GO:
        if spare() < 0:
            widths.pop(column, None)
    for column in ("task", "host", "project", "branch", "harness", "backend"):
        if column in widths:
            widths[column] = max(min(widths[column] + spare(), natural[column]), 2)
    return widths


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
