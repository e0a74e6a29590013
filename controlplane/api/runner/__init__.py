"""`fm-fleet run`: work through the queue. It decides nothing for a person."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controlplane import next_steps
from controlplane.errors import misuse
from controlplane.results import DryRun, Fields, Result
from controlplane.verbs.request import HomeRequest, option

if TYPE_CHECKING:
    from controlplane.context import Context


class Undone(Fields):
    task: str
    reason: str


class Night(Result):
    """`finished` are tasks that have ended their turn, and were not marked to be landed."""

    landed: Sequence[str]
    finished: Sequence[str]
    left: Sequence[Undone]  #: For a person.
    waiting: Sequence[Undone]
    cost: float | None  #: An estimate, in US dollars.
    interrupted: bool = False

    @property
    def exit_code(self) -> int:
        return 130 if self.interrupted else int(bool(self.left or self.waiting))

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.fleet("run" if self.interrupted else "report")


@dataclass(frozen=True, kw_only=True)
class Run(HomeRequest[Night]):
    """Start queued tasks as slots come free, and land those that are marked, until only a person can go on.

    Ctrl+C stops it and leaves the agents. Running it again goes on from where it was.
    """

    has_own_workers = runs_on = True

    jobs: int | None = option("how many agents work at a time (default: 4)", "N", convert=int)
    budget: float | None = option(
        "start nothing and hand nothing back once this is spent", "USD", convert=float
    )
    keep_going: bool = option("when nothing can move, wait for more")
    dry_run: bool = option("list what it would do first, and change nothing")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.jobs is not None and self.jobs < 1:
            raise misuse("--jobs must be 1 or more")
        if self.budget is not None and not 0 < self.budget < float("inf"):
            raise misuse("--budget must be an amount above 0")

    @property
    def changes(self) -> bool:
        return True

    def run(self, context: Context) -> Night | DryRun:
        from controlplane.api.runner.loop import Runner

        return Runner(context, self).run()
