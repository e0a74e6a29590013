"""`fm-control <task> log`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.context import Context
from controlplane.results import (
    Fields,
    Result,
)
from controlplane.store.record import read_record
from controlplane.survey.past import whole_history
from controlplane.verbs.request import TaskRequest


class Happening(Fields):
    """`event` is a verb's result word, a new state, `failed`, or `effect` for a step on the way."""

    task: str
    event: str
    at: float
    verb: str
    message: str
    host: str | None = None


class History(Result):
    task: str
    events: Sequence[Happening]


@dataclass(frozen=True)
class Log(TaskRequest[History]):
    """What has been done to the task, and its turns, oldest first. It is kept after a teardown."""

    name = "log"

    def has_remains(self, context: Context, task: str) -> bool:
        return any(whole_history(context.home, task))

    def run(self, context: Context, task: str) -> History:
        context.home.require()
        if not (events := list(whole_history(context.home, task))):
            read_record(context.home, task)
            context.say(f"nothing has been logged for task {task}")
        return History(task=task, events=[Happening.from_json(each) for each in events])
