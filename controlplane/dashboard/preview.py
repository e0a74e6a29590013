"""The selected task: what is known of it, above its screen, its last reply or its diff."""

from __future__ import annotations

from rich.text import Text
from textual.widget import Widget

from controlplane.dashboard.facts import facts
from controlplane.dashboard.feed import Sight, Subject, View
from controlplane.dashboard.listing import Task
from controlplane.dashboard.text import diff_lines, plain, screen_lines, wrapped

_KINDS = {"live": "screen", "saved": "last saved screen", "reply": "last reply", "diff": "diff"}
_SCREENS = ("live", "saved")
_QUEUED = "It is queued, and fm-fleet run starts it. x takes it off the queue."


class Preview(Widget):
    def __init__(self) -> None:
        super().__init__()
        self._shown: tuple[str, View, Sight | None] | None = None
        self._facts: list[Text] = []
        self._lines: list[Text] = []
        self._rows: tuple[int, list[Text]] | None = None  # a width, and the lines as it wraps them
        self._from_end = True
        self._scrolled = 0

    def show(self, task: Task | None, view: View, *, otherwise: str) -> None:
        sight = task.feed.sight if task else None
        if task and task.row.state == "queued":
            sight = Sight(Subject(task.id, view), _QUEUED, "note")
        elif task and sight and sight.subject != Subject(task.id, view):
            sight = None  # it is still another task's
        title = [task.name, sight and _KINDS.get(sight.kind)] if task else []
        below = [task.row.branch, task.row.harness] if task else []
        for border, parts in (("border_title", title), ("border_subtitle", below)):
            setattr(self, border, plain([" · ".join(filter(None, parts))]))
        if (known := facts(task) if task else []) != self._facts:
            self._facts = known
            self.refresh()
        shown = (task.name if task else otherwise, view, sight)
        if shown == self._shown:
            return
        if not self._shown or self._shown[:2] != shown[:2]:
            self._scrolled = 0
        self._shown, self._rows, self._from_end = shown, None, bool(sight and sight.kind in _SCREENS)
        if not sight:
            self._lines = [Text("Looking…" if task else otherwise, "dim")]
        elif sight.kind in _SCREENS:
            self._lines = screen_lines(sight.text.rstrip())
        elif sight.kind == "diff":
            self._lines = diff_lines(sight.text)
        else:
            self._lines = [plain([line]) for line in sight.text.replace("\r\n", "\n").split("\n")]
        self.refresh()

    def scroll_by(self, rows: int) -> None:
        wanted = self._scrolled + (-rows if self._from_end else rows)
        self._scrolled = max(min(wanted, len(self._body()) - self._room), 0)
        self.refresh()

    def turn_page(self, step: int) -> None:
        self.scroll_by(step * max(self._room - 1, 1))

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by(3)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by(-3)

    def render(self) -> Text:
        body, room = self._body(), self._room
        spare = max(len(body) - room, 0)
        top = max(spare - self._scrolled, 0) if self._from_end else min(self._scrolled, spare)
        rows = body[top : top + room]
        return Text("\n").join([*self._head(), *rows])

    @property
    def _room(self) -> int:
        return max(self.size.height - len(self._head()), 1)

    def _head(self) -> list[Text]:
        """It takes a third of the height at most, and ends in a rule that says what is out of sight."""
        most = self.size.height // 3
        rows = wrapped(self._facts[: most + 1], self.app.console, self.size.width)
        notes = ["f shows more facts"] if len(rows) > most else []
        if len(self._body()) > self.size.height - min(len(rows), most) - bool(rows):
            notes.append("page up and page down scroll")
        rule = "".join(f"── {note} " for note in notes).ljust(self.size.width, "─")
        return [*rows[:most], Text(rule, "dim")] if rows else []

    def _body(self) -> list[Text]:
        if not self._rows or self._rows[0] != self.size.width:
            self._rows = (self.size.width, wrapped(self._lines, self.app.console, self.size.width))
        return self._rows[1]
