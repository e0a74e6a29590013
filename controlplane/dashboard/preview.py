"""The selected task's screen, or its diff."""

from __future__ import annotations

from rich.text import Text
from textual.widget import Widget

from controlplane.cli.wording.states import trouble
from controlplane.dashboard.feed import Sight, Subject
from controlplane.dashboard.listing import Task
from controlplane.dashboard.text import diff_lines, plain, screen_lines

_KINDS = {"live": "screen", "saved": "last saved screen", "diff": "diff"}


class Preview(Widget):
    def __init__(self) -> None:
        super().__init__()
        self._shown: tuple[str, Sight | None] | None = None
        self._lines: list[Text] = []
        self._from_end = True
        self._scrolled = 0

    def show(self, task: Task | None, *, diff: bool, otherwise: str) -> None:
        sight = task.feed.sight if task else None
        if task and sight and sight.subject != Subject(task.id, diff):
            sight = None  # it is still another task's
        title = [task.name, sight and _KINDS.get(sight.kind)] if task else []
        facts = [trouble(task.row), task.row.branch, task.row.harness] if task else []
        for border, parts in (("border_title", title), ("border_subtitle", facts)):
            setattr(self, border, plain([" · ".join(filter(None, parts))]))
        shown = (task.name if task else otherwise, sight)
        if shown == self._shown:
            return
        if not self._shown or self._shown[0] != shown[0] or self._from_end == diff:
            self._scrolled = 0
        self._shown, self._from_end = shown, not diff
        if not sight:
            self._lines = [Text("Looking…" if task else otherwise, "dim")]
        elif sight.kind == "error":
            self._lines = list(plain(sight.text.split("\n")).wrap(self.app.console, self.size.width or 76))
        else:
            self._lines = diff_lines(sight.text) if diff else screen_lines(sight.text)
        self.refresh()

    def scroll_by(self, lines: int) -> None:
        wanted = self._scrolled + (-lines if self._from_end else lines)
        self._scrolled = max(min(wanted, len(self._lines) - self.size.height), 0)
        self.refresh()

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by(3)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by(-3)

    def render(self) -> Text:
        spare = max(len(self._lines) - self.size.height, 0)
        top = max(spare - self._scrolled, 0) if self._from_end else min(self._scrolled, spare)
        return Text("\n").join(self._lines[top : top + self.size.height])
