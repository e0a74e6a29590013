"""`fm-fleet recover`."""

from __future__ import annotations

from dataclasses import dataclass

from controlplane.api.bulk import Bulk
from controlplane.api.many import Results
from controlplane.api.selection import Filter, Selection, select
from controlplane.context import Context
from controlplane.store.attempts import Attempt
from controlplane.verbs.relaunch import Revive
from controlplane.verbs.request import DRY_RUN, HomeRequest, Pathlike, option


@dataclass(frozen=True, kw_only=True)
class Recover(HomeRequest[Results]):
    """After a reboot, relaunch the tasks that were running, each with its conversation."""

    has_own_workers = True

    project: Pathlike | None = option(
        "filter: tasks of this project, by its name or a path in it", "PROJECT", short="-p"
    )
    backend: str | None = option("filter: tasks on this backend", "B")
    harness: str | None = option("filter: tasks with this harness", "H")
    jobs: int | None = option("how many at a time (default: 4)", "N", convert=int)
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return True

    def run(self, context: Context) -> Results:
        filters = {name: value for name, value in self.given().items() if name != "dry_run"}
        verb = Revive(resume=True, dry_run=self.dry_run)
        return _OnlyTheFallen(verb, Filter(all=True, **filters)).run(context)


class _OnlyTheFallen(Bulk):
    def select(self, context: Context, attempt: Attempt | None) -> Selection:
        return select(context, self.wanted, self.verb, fallen_only=True, attempt=attempt)
