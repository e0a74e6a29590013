"""`fm-fleet land`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from controlplane.api.bulk import Asking
from controlplane.api.many import Each
from controlplane.api.selection import Selection, select
from controlplane.context import Context
from controlplane.landing import stacks
from controlplane.store.attempts import Attempt
from controlplane.store.record import Record, readable_records
from controlplane.survey.activity import readings
from controlplane.survey.outlooks import outlooks
from controlplane.survey.survey import Survey
from controlplane.verbs.land import Land
from controlplane.verbs.request import option

_AT_REST = ("finished", "idle", "asleep", "stopped")


@dataclass(frozen=True)
class LandMany(Asking):
    """Land tasks in turn, each joined with the result of the one before. A failure stops no other."""

    doing = "land"

    verb: Land
    ready: bool = option("filter: tasks that are idle, and have work")

    @property
    def picks_tasks(self) -> bool:
        return self.ready or super().picks_tasks

    @property
    def jobs(self) -> int:
        return 1

    def select(self, context: Context, attempt: Attempt | None) -> Selection:
        found = select(context, self.wanted, self.verb, fallen_only=False, attempt=attempt)
        chosen, skipped = found.chosen, dict(found.skipped)
        if self.ready:
            skipped |= _not_ready(context, chosen, attempt)
            chosen = [task for task in chosen if task not in skipped]
        records = {record.path.stem: record for record in readable_records(context.home)}
        given = [task for task in dict.fromkeys(self.wanted.tasks) if task in chosen]
        order = _parents_first([*given, *(task for task in chosen if task not in given)], records)
        premises, plan, targets, everyone = {}, [], dict[str, str | None](), list(records.values())
        for number, task in enumerate(order, 1):
            base = records[task].base_branch if task in records else None
            parent = stacks.parent_task(everyone, records[task]) if base and not self.verb.pr else None
            follows = parent.path.stem if parent and parent.path.stem in targets else None
            targets[task] = into = self.verb.into or (targets[follows] if follows else base)
            off_base = base if follows else None
            premises[task] = replace(found.premises[task], no_turn=self.ready, off_base=off_base)
            words = [f"{number}. land {task}", into and f" in {into}", follows and f", if {follows} lands"]
            plan.append("".join(filter(None, words)))
        return found._replace(chosen=order, skipped=skipped, plan=plan, premises=premises)

    def in_order(self, results: Sequence[Each]) -> Sequence[Each]:
        return results


def _not_ready(context: Context, tasks: Sequence[str], attempt: Attempt | None) -> dict[str, str]:
    """Why each task is left out. One that this command had begun before it was cut short is finished."""
    survey = Survey(context, tasks)
    states, work = readings(survey, thorough=True), outlooks(context, survey.entries, pairs=False)
    reasons = {}
    for entry in survey.entries:
        if attempt and attempt.had_begun(entry.journal):
            continue
        outlook = work.get(entry.task)
        if (state := states[entry.task].state) not in _AT_REST:
            reasons[entry.task] = f"its state is {state}"
        elif outlook is None or not (outlook.has_work or outlook.problem):
            reasons[entry.task] = "it has no work to land"
    return reasons


def _parents_first(tasks: Sequence[str], records: dict[str, Record]) -> list[str]:
    order: dict[str, None] = {}
    everyone = list(records.values())
    for task in tasks:
        line = [task]
        while line[-1] in records and (parent := stacks.parent_task(everyone, records[line[-1]])):
            if parent.path.stem in line:
                break
            line.append(parent.path.stem)
        order |= dict.fromkeys(each for each in reversed(line) if each in tasks)
    return list(order)
