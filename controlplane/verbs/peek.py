"""`fm-control <task> peek`: the task's screen, or the one saved when its agent stopped."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from controlplane.errors import ControlError
from controlplane.fleet.table import duration
from controlplane.outcome import Outcome
from controlplane.programs import REPLY_LIMIT
from controlplane.store import files
from controlplane.task import Task

if TYPE_CHECKING:
    from controlplane.context import Context


def run(context: Context, task: str) -> Outcome:
    context.home.require()
    path = context.home.screen_path(task)
    screen, why = None, "its screen cannot be read"
    try:
        with Task(context, "peek", task, dry_run=True) as looker:
            looker.resolve()
            where = looker.observe().where
            screen, why = looker.screen(where.pane), where.why or why
    except ControlError as error:
        if not path.exists():
            raise
        why = error.message
    source = "live"
    if screen is None:
        if not path.exists():
            message = f"task {task} has no screen to show: {why}"
            raise ControlError("no_screen", message, next_step=f"fm-control {task} status")
        ago = duration(max(int(time.time() - path.stat().st_mtime), 0))
        context.say(f"showing {path}, saved {ago} ago when an agent stopped: {why}")
        screen, source = files.read_text(path, limit=REPLY_LIMIT), "saved"
    return Outcome(screen.rstrip().split("\n"), {"task": task, "source": source, "screen": screen})
