"""The list of tasks. Its cursor is on a task, never on a line, so a change of order cannot move it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from controlplane.cli.wording.states import money, some_of, state_word, time_in_state
from controlplane.cli.wording.table import clipped
from controlplane.dashboard.feed import Feed
from controlplane.dashboard.prospects import Clash
from controlplane.survey.rows import TaskRow
from controlplane.text import printable, size

STATE_STYLES = {
    "died": "bold red",
    "blocked": "bold magenta",
    "failed": "bold red",
    "limited": "bold yellow",
    "stalled": "bold yellow",
    "finished": "bold yellow",
    "working": "green",
}
CHECK_STYLES = {"passed": "green", "failed": "red", "out-of-date": "dim"}
#: Each column, and the width that it has at first so that the others stay where they are. One with none is
#: left out until a task has something to show in it.
_COLUMNS = {
    "TASK": 4,
    "STATE": 8,
    "FOR": 3,
    "PROJECT": 7,
    "LINES": 8,
    "TO LAND": 7,
    "CHECK": 0,
    "NOTE": 0,
    "COST": 0,
    "PR": 0,
    "MEM": 0,
    "TITLE": 0,
}
#: The widths to which columns are cut, and then the order in which they go.
_SHORTEST = {"TITLE": 16, "PROJECT": 7, "NOTE": 12, "TASK": 12}
_FIRST_TO_GO = ("MEM", "TITLE", "PROJECT", "FOR", "PR", "LINES", "COST", "TO LAND")
_GAP = "  "


class Task(NamedTuple):
    feed: Feed
    row: TaskRow

    @property
    def id(self) -> str:
        return self.row.task

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def project(self) -> str:
        return os.path.basename(self.row.project or "-")

    @property
    def clashes(self) -> Sequence[Clash]:
        return self.feed.prospects.clashes.get(self.id, ())

    def cells(self) -> dict[str, tuple[str, str]]:
        """Each column's text and style."""
        row, work = self.row, self.feed.prospects.work.get(self.id)
        lines = to_land = "?" if work else ""
        if work and work.lines:
            lines = "+{} -{}".format(*work.lines) if any(work.lines) else "-"
        if work and work.unlanded:
            to_land = f"{work.unlanded.commits or ''}{'*' * bool(work.unlanded.uncommitted)}" or "-"
        number = re.search(r"\d+(?=/?$)", row.pr or "")
        notes = (
            self.clashes and f"✗ {some_of([clash.other for clash in self.clashes])}",
            row.stacked_on and f"on {row.stacked_on}",
            row.waits_for and f"after {some_of(row.waits_for)}",
        )
        cells = {
            "TASK": (self.name, ""),
            "STATE": (state_word(row.state), STATE_STYLES.get(row.state, "dim")),
            "FOR": (time_in_state(row) or "-", "dim"),
            "PROJECT": (self.project, ""),
            "LINES": (lines, ""),
            "TO LAND": (to_land, ""),
            "CHECK": ((row.check or "").replace("out-of-date", "old"), CHECK_STYLES.get(row.check or "", "")),
            "NOTE": ("; ".join(str(note) for note in notes if note), "red" if self.clashes else ""),
            "COST": (money(row.cost, row.partial), ""),
            "PR": (f"#{number[0]}" if number else "yes" if row.pr else "", "cyan"),
            "MEM": (size(row.memory) if row.memory else "", "dim"),
            "TITLE": ((row.title or "")[:200], ""),
        }
        return {column: (printable(text), style) for column, (text, style) in cells.items()}


class Listing(Widget):
    class Moved(Message):
        pass

    class Resized(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.tasks: Sequence[Task] = ()
        #: None until there is a task. If the task goes, no other takes its place unasked.
        self.cursor: str | None = None
        self._cells: list[dict[str, tuple[str, str]]] = []
        self._widths = dict(_COLUMNS)  # they only grow, so that scrolling moves no column
        self._at = self._top = 0

    @property
    def selected(self) -> Task | None:
        return next((task for task in self.tasks if task.name == self.cursor), None)

    @property
    def in_sight(self) -> Sequence[Task]:
        room = max(self.size.height - 1, 1)
        self._top = max(min(self._top, self._at, len(self.tasks) - room), self._at - room + 1, 0)
        return self.tasks[self._top : self._top + room]

    def show(self, tasks: Sequence[Task]) -> None:
        if len(tasks) != len(self.tasks):
            self.refresh(layout=True)
        self.tasks = tasks
        if self.cursor is None and tasks:
            self.cursor = tasks[0].name
            self.refresh()
        if selected := self.selected:
            self._at = [task.name for task in tasks].index(selected.name)
        if [task.cells() for task in self.in_sight] != self._cells:
            self.refresh()

    def move(self, step: int) -> None:
        self._select(self._at + step * bool(self.selected))

    def _select(self, at: int) -> None:
        if self.tasks:
            self._at = min(max(at, 0), len(self.tasks) - 1)
            self.cursor = self.tasks[self._at].name
            self.refresh()
            self.post_message(self.Moved())

    def on_resize(self) -> None:
        self.post_message(self.Resized())

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and 0 < offset.y <= len(self.tasks) - self._top:
            self._select(self._top + offset.y - 1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def get_content_height(self, *_: object, **__: object) -> int:
        return len(self.tasks) + 1

    def render(self) -> Text:
        tasks = self.in_sight
        self._cells = [task.cells() for task in tasks]
        for cells in self._cells:
            for column, (text, _) in cells.items():
                if text:
                    self._widths[column] = max(self._widths[column], len(column), cell_len(text))
        widths = _fitted(self._widths, self.size.width)

        def line(mark: str, cells: Mapping[str, tuple[str, str]]) -> Text:
            text = Text(mark)
            for column, width in widths.items():
                words, style = cells[column]
                cell = Text(clipped(words, width, at_end=column in ("NOTE", "TITLE")), style)
                if column == "LINES":
                    cell.highlight_regex(r"\+\d+", "green")
                    cell.highlight_regex(r"-\d+", "red")
                text.append(cell).append(" " * (width - cell.cell_len) + _GAP)
            text.truncate(self.size.width, pad=True)
            return text

        lines = [line("  ", {column: (column, "dim") for column in widths})]
        for task, cells in zip(tasks, self._cells, strict=True):
            here = task.name == self.cursor
            lines.append(line("▶ " if here else "  ", cells))
            lines[-1].stylize_before("bold on #264057" if here else "")
        return Text("\n").join(lines)


def _fitted(natural: Mapping[str, int], width: int) -> dict[str, int]:
    widths = {column: min(room, _SHORTEST.get(column, room)) for column, room in natural.items() if room}

    def spare() -> int:
        return width - sum(widths.values()) - len(_GAP) * len(widths)

    for column in _FIRST_TO_GO:
        if spare() < 0:
            widths.pop(column, None)
    for column in reversed(_SHORTEST):
        if column in widths:
            widths[column] = min(widths[column] + max(spare(), 0), natural[column])
    return widths
