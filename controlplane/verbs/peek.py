"""`fm-control <task> peek`."""

from __future__ import annotations

import time
from dataclasses import dataclass

from controlplane import next_steps
from controlplane.agents.activity import mark_seen
from controlplane.context import Context
from controlplane.endpoints.resolve import look, read_view
from controlplane.errors import ControlError, misuse
from controlplane.hookspecs import Capability
from controlplane.programs import REPLY_LIMIT
from controlplane.results import (
    Result,
)
from controlplane.store import files
from controlplane.text import duration
from controlplane.verbs.request import TaskRequest, option


class Screen(Result):
    task: str
    source: str  #: `live` or `saved`.
    screen: str


@dataclass(frozen=True, kw_only=True)
class Peek(TaskRequest[Screen]):
    """The task's screen, or the one saved when its agent stopped."""

    name = "peek"

    lines: int | None = option("the last N lines, reaching into the scrollback", "N", convert=int)
    unseen: bool = option("do not count this as having looked at the task")
    colour: bool = option("in the JSON, keep its colours where the runtime has them")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lines is not None and self.lines < 1:
            raise misuse("--lines must be 1 or more")

    def has_remains(self, context: Context, task: str) -> bool:
        return context.home.screen_path(task).exists()

    def run(self, context: Context, task: str) -> Screen:
        path = context.home.screen_path(task)
        screen, why = None, "its screen cannot be read"
        try:
            view = read_view(context, task)
            where = (seen := look(context, view)).where
            screen, why = view.screen(where.pane), where.why or why
            if not self.unseen:
                mark_seen(context, view, seen, screen)
            count = self.lines or (self.colour and screen and screen.rstrip().count("\n") + 1)
            if count and where.pane and view.backend.can(Capability.HISTORY):
                screen = view.backend.history(view.server, where.pane, count, colour=self.colour)
        except ControlError as error:
            if not path.exists():
                raise
            why = error.message
        source = "live"
        if screen is None:
            if not path.exists():
                message = f"task {task} has no screen to show: {why}"
                raise ControlError("no_screen", message, next_step=next_steps.control(task, "status"))
            ago = duration(max(int(time.time() - path.stat().st_mtime), 0))
            context.say(f"showing {path}, saved {ago} ago when an agent stopped: {why}")
            screen, source = files.read_text(path, limit=REPLY_LIMIT), "saved"
        shown = screen.rstrip().split("\n")[-(self.lines or 0) :]
        return Screen(task=task, source=source, screen="\n".join(shown) if self.lines else screen)
