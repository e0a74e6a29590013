"""`fm-fleet queue FILE`: a plan of many tasks, all of which are queued or none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from controlplane import next_steps
from controlplane.results import Fields, Result
from controlplane.verbs.request import HomeRequest, Pathlike, option

if TYPE_CHECKING:
    from controlplane.context import Context

#: Options that are meant for one harness, and that no other gets.
OF_THE_HARNESS = ("model", "effort", "agent_args")


class Planned(Fields):
    task: str
    title: str | None
    after: Sequence[str]
    land: bool
    #: 1 if it waits for no other task of the plan, and else one more than the last of those.
    step: int
    #: Why it was not queued again: it is `queued`, has `started`, or has `landed` already.
    already: str | None


class Plan(Result):
    """`result` is `queued`, or `dry-run`."""

    result: str
    tasks: Sequence[Planned]

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.fleet("run") if self.result == "queued" else None


@dataclass(frozen=True)
class Queue(HomeRequest[Plan]):
    """Queue the tasks of a TOML plan, all of them or none. Run twice, it queues nothing twice."""

    file: Pathlike = option("the plan", "FILE", positional=True, required=True)
    _: KW_ONLY
    dry_run: bool = option("draw the order and change nothing")

    @property
    def changes(self) -> bool:
        return True

    def run(self, context: Context) -> Plan:
        from controlplane.verbs.queue import adding, plan_file

        requests = plan_file.read(Path(self.file))
        planned = adding.add(context, requests, dry_run=self.dry_run, may_repeat=True)
        return Plan(result="dry-run" if self.dry_run else "queued", tasks=planned)
