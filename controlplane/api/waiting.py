"""`fm-fleet wait`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.api.many import ForMany
from controlplane.api.selection import select
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.next_steps import fleet
from controlplane.results import Result
from controlplane.verbs.request import option
from controlplane.verbs.wait import Reached, Wait


class AllReached(Result):
    """`result` and `task` are those of the first to get there."""

    result: str
    task: str
    results: Sequence[Reached]


@dataclass(frozen=True)
class WaitForMany(ForMany[AllReached]):
    verb: Wait
    each: bool = option("wait for all of them, not for the first")

    @property
    def may_take_long(self) -> bool:
        return True

    def run(self, context: Context) -> AllReached:
        if not (tasks := select(context, self.wanted, None, fallen_only=False).chosen):
            raise ControlError("no_task", "no task was selected", next_step=fleet("status"))
        states = self.verb.on_all(context, tasks, each=self.each)
        reached = [Reached(ok=True, result=state, task=task) for task, state in states.items()]
        return AllReached(result=reached[0].result, task=reached[0].task, results=reached)
