"""`fm-control <task> log`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.context import Context
from controlplane.outcome import Outcome
from controlplane.store.record import read_record
from controlplane.survey.past import whole_history
from controlplane.verbs.request import Fields, Result, TaskRequest


class Happening(Fields):
    """`event` is a verb's result word, a new state, `failed`, or `effect` for a step on the way."""

    task: str
    event: str
    at: float
    verb: str
    message: str
    host: str | None


class History(Result):
    task: str
    events: Sequence[Happening]


@dataclass(frozen=True)
class Log(TaskRequest[History]):
    """What has been done to the task, and its turns, oldest first. It is kept after a teardown."""

    def run(self, context: Context, task: str) -> Outcome:
        context.home.require()
        if not (events := whole_history(context.home, task)):
            read_record(context.home, task)
            context.say(f"nothing has been logged for task {task}")
        lines = [
            f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(each['at']))}  {each['verb']:<9}  "
            f"{'  ' * (each['event'] == 'effect')}{each['message']}"
            for each in events
        ]
        return Outcome(lines, {"task": task, "events": events})
