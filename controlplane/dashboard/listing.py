"""The list of tasks. Its cursor is on a task, never on a line, so a change of order cannot move it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget

from controlplane.cli.wording.states import state_word, time_in_state
from controlplane.cli.wording.table import clipped
from controlplane.dashboard.feed import Feed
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
# Padded to their cells' usual width, so that the columns stay where they are.
_HEADINGS = ("TASK", "STATE   ", "FOR", "PROJECT", "LINES   ", "TO LAND", "PR", "MEM")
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

    def cells(self) -> tuple[str, ...]:
        row, work = self.row, self.feed.work.get(self.id)
        lines = to_land = "?" if work else ""
        if work and work.lines:
            lines = "+{} -{}".format(*work.lines) if any(work.lines) else "-"
        if work and work.unlanded:
            to_land = f"{work.unlanded.commits or ''}{'*' * bool(work.unlanded.uncommitted)}" or "-"
        number = re.search(r"\d+(?=/?$)", row.pr or "")
        pr = f"#{number[0]}" if number else "yes" if row.pr else "-"
        memory = size(row.memory) if row.memory else "-"
        state, since = state_word(row.state), time_in_state(row) or "-"
        return tuple(map(printable, (self.name, state, since, self.project, lines, to_land, pr, memory)))


class Listing(Widget):
    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.tasks: Sequence[Task] = ()
        #: None until there is a task. If the task goes, no other takes its place unasked.
        self.cursor: str | None = None
        self._cells: list[tuple[str, ...]] = []
        self._at = self._top = 0

    @property
    def selected(self) -> Task | None:
        return next((task for task in self.tasks if task.name == self.cursor), None)

    def show(self, tasks: Sequence[Task]) -> None:
        self.tasks, cells = tasks, [task.cells() for task in tasks]
        if self.cursor is None and tasks:
            self.cursor = tasks[0].name
            self.refresh()
        if self.selected:
            self._at = tasks.index(self.selected)
        if cells != self._cells:
            self._cells = cells
            self.refresh(layout=True)

    def move(self, step: int) -> None:
        self._select(self._at + step * bool(self.selected))

    def _select(self, at: int) -> None:
        if self.tasks:
            self._at = min(max(at, 0), len(self.tasks) - 1)
            self.cursor = self.tasks[self._at].name
            self.refresh()
            self.post_message(self.Moved())

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and 0 < offset.y <= len(self.tasks) - self._top:
            self._select(self._top + offset.y - 1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def get_content_height(self, *_: object, **__: object) -> int:
        return len(self.tasks) + 1

    def get_content_width(self, *_: object, **__: object) -> int:
        return sum(self._widths()) + len(_GAP) * (len(_HEADINGS) + 1)

    def _widths(self) -> list[int]:
        return [max(map(cell_len, column)) for column in zip(_HEADINGS, *self._cells, strict=False)]

    def render(self) -> Text:
        room = max(self.size.height - 1, 1)
        self._top = max(min(self._top, self._at, len(self.tasks) - room), self._at - room + 1, 0)
        widths = self._widths()
        for column, least in ((3, 7), (0, 8)):
            excess = sum(widths) + len(_GAP) * len(widths) - self.size.width
            widths[column] = min(widths[column], max(widths[column] - excess, least))

        def line(mark: str, cells: Sequence[str], styles: Sequence[str] = ("",) * len(widths)) -> Text:
            text = Text(mark)
            for cell, width, style in zip(cells, widths, styles, strict=True):
                text.append(shown := clipped(cell, width), style).append(
                    " " * (width - cell_len(shown)) + _GAP
                )
            text.highlight_regex(r"(?<= )\+\d+(?= -\d)", "green")
            text.highlight_regex(r"(?<=\d )-\d+", "red")
            text.truncate(self.size.width, pad=True)
            return text

        lines = [line("  ", _HEADINGS, ["dim"] * len(widths))]
        for task, cells in list(zip(self.tasks, self._cells, strict=True))[self._top : self._top + room]:
            here, state = task.name == self.cursor, STATE_STYLES.get(task.row.state, "dim")
            lines.append(line("▶ " if here else "  ", cells, ["", state, "dim", "", "", "", "cyan", "dim"]))
            lines[-1].stylize_before("bold on #264057" if here else "")
        return Text("\n").join(lines)
