"""`fm-control <task> path`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from controlplane import next_steps
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.results import (
    Result,
)
from controlplane.store.record import read_record
from controlplane.verbs.request import TaskRequest


class Located(Result):
    task: str
    path: str


@dataclass(frozen=True)
class Path(TaskRequest[Located]):
    """The folder of the task's worktree. It asks no runtime."""

    name = "path"

    def run(self, context: Context, task: str) -> Located:
        context.home.require()
        record = read_record(context.home, task)
        if host := record.remote_host:
            raise ControlError("remote_task", f"task {task} is on {host}", next_step="run this on that host")
        if not os.path.isdir(record.get("worktree", "")):
            from controlplane.worktrees import moves

            record = moves.as_moved(context.home, task, record)
        if not os.path.isabs(path := record.exact("worktree") or "") or not os.path.isdir(path):
            message = f"the worktree of task {task} is missing: {path or 'its record names no single one'}"
            raise ControlError("worktree_missing", message, next_step=next_steps.fleet("doctor"))
        return Located(task=task, path=path)
