"""One verb on many tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane.api.batch import Batch
from controlplane.api.many import Each, ForMany, Results
from controlplane.api.selection import Selection, select
from controlplane.context import Context
from controlplane.errors import ControlError, Refusal, misuse
from controlplane.next_steps import fleet
from controlplane.processes.caller import Caller
from controlplane.store.attempts import Attempt
from controlplane.store.home import check_task_id
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import option

_USUAL_JOBS = 4


@dataclass(frozen=True)
class Bulk(ForMany[Results]):
    """Pick the tasks, ask if the verb calls for that, and do it to a few at a time."""

    has_own_workers = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.verb.interactive:
            raise misuse("a terminal can go to one task only, so name just that one")

    @property
    def changes(self) -> bool:
        return self.verb.changes

    @property
    def needs_consent(self) -> bool:
        return False

    @property
    def jobs(self) -> int:
        """What only looks is done in order, since its output is read in order."""
        return self.wanted.jobs or (_USUAL_JOBS if self.changes else 1)

    def select(self, context: Context, attempt: Attempt | None) -> Selection:
        return select(context, self.wanted, self.verb, fallen_only=False, attempt=attempt)

    def require_consent(self, caller: Caller, plan: Sequence[str], count: int) -> None:
        raise NotImplementedError

    def run(self, context: Context) -> Results:
        self.verb.admit(context)
        attempt = context.attempt(self._identity()) if self.changes and not self.is_dry else None
        selection = self.select(context, attempt)
        skipped = [Each.of(task, "skipped", reason) for task, reason in selection.skipped.items()]
        if self.needs_consent and selection.chosen:
            unseen = (each.as_unseen().line for each in selection.diagnostics)
            plan = [*selection.plan, *(each.told[0] for each in skipped), *unseen]
            self.require_consent(context.caller, plan, len(selection.chosen))
        context.release()
        batch = Batch(context, self.verb, selection, self.jobs)
        for each in skipped:
            batch.add(each)
        batch.work_through()
        if attempt:
            attempt.is_unfinished = batch.interrupted
        unseen_things = [each.as_unseen() for each in selection.diagnostics]
        return Results.of(self.in_order(batch.results), unseen_things).but(interrupted=batch.interrupted)

    def in_order(self, results: Sequence[Each]) -> Sequence[Each]:
        return sorted(results, key=lambda each: each.task)

    def _identity(self) -> object:
        """What a rerun of this command has in common with it."""
        filters = {name: value for name, value in self.wanted.given().items() if name != "jobs"}
        return [type(self).__name__, type(self.verb).__name__, self.verb.given(), filters]


@dataclass(frozen=True)
class Asking(Bulk):
    """It shows its plan, and asks first."""

    #: What is asked about, as in "this would tear down 3 tasks".
    doing: ClassVar[str]

    yes: bool = option("do not ask first")

    @property
    def needs_consent(self) -> bool:
        return not (self.yes or self.is_dry)

    def require_consent(self, caller: Caller, plan: Sequence[str], count: int) -> None:
        tasks = "1 task" if count == 1 else f"{count} tasks"
        if "force" in self.verb.given():
            tasks += ", even with work that has not landed"
        agreed = caller.agrees(plan, f"{self.doing.capitalize()} {tasks}?")
        if agreed is None:
            message = f"this would {self.doing} {tasks}, and there is no terminal to ask on"
            raise Refusal(
                "confirmation_needed", message, details=plan, next_step="run the same command with --yes"
            )
        if not agreed:
            raise ControlError(
                "declined", f"the {self.verb.name} was not confirmed", next_step=fleet("status")
            )


@dataclass(frozen=True)
class TearDownMany(Asking):
    doing = "tear down"

    def select(self, context: Context, attempt: Attempt | None) -> Selection:
        found = select(
            context, self.wanted, self.verb, fallen_only=False, to_show=not self.yes, attempt=attempt
        )
        return found._replace(plan=[f"tear down {line}" for line in found.plan])


@dataclass(frozen=True)
class SpawnMany(Bulk):
    takes_filters = False

    def select(self, context: Context, attempt: Attempt | None) -> Selection:
        if not (tasks := list(dict.fromkeys(self.wanted.tasks))):
            raise misuse("name the new tasks")
        for task in tasks:
            check_task_id(task, new=True)
        return Selection(tasks, {}, set(), tasks, [], dict.fromkeys(tasks, Premise()))
