"""`fm-control <task> update`: the base's new commits into the task."""

from __future__ import annotations

from dataclasses import dataclass

from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.outcome import Outcome, success_line
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.land.work import Work, conflicts_refuse
from controlplane.verbs.request import Done
from controlplane.worktrees import base, commits, landing


class Updated(Done):
    """`result` is `updated` or `up-to-date`."""

    base: str
    commit: str


@dataclass(frozen=True)
class Update(Change[Updated]):
    """Fetch the task's base, and merge it into the task. A conflict refuses, with nothing changed."""

    name = "update"

    def check(self, task: Transaction) -> Plan:
        work = Work(task, may_commit=False)
        checkout, name = work.checkout, base.branch_of(task.record, work.checkout.refs()) or ""
        if not task.dry_run:
            base.fetch(work.git, [name], task.warn)
        if not (branch := work.branch) or not (
            source := base.newest(work.git, checkout.refs(), name, task.warn)
        ):
            cause = f"there is no branch '{name}'" if branch else "its worktree is on no branch"
            raise ControlError("bad_base", f"task {task.task} cannot be updated: {cause}")
        if not (new := commits.beyond(work.git, [source.commit], [work.head])):
            return Plan(
                list,
                lambda: success_line("up-to-date", task.task, {"base": source.name, "commit": work.head}),
            )
        with work.as_it_would_be() as (git, tip), conflicts_refuse(task, source.name):
            changing = landing.foresee(git, tip, source.commit, task.warn)
            landing.require_clear_way(branch, checkout.common, changing or ())

        def apply() -> Outcome:
            message = f"Merge {source.name} into {branch}"
            with conflicts_refuse(task, source.name):
                result = landing.join(
                    task, checkout, work.head, source.commit, "merge", message, may_forward=True
                )
            if not landing.move(branch, work.head, result, checkout, task.warn):
                raise ControlError(
                    "target_moved", f"{branch} has moved meanwhile", next_step="run this command again"
                )
            task.changed(f"moved {branch} to {result[:9]}")
            return success_line("updated", task.task, {"base": source.name, "commit": result})

        return Plan(lambda: [f"merge {len(new)} commit(s) of {source.name} into {branch}"], apply)
