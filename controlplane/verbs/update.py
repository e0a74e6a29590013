"""`fm-control <task> update`: the base's new commits into the task."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.landing import candidates, footing, moving, policy, stacks, unfinished
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import conflict
from controlplane.landing.proposal import propose
from controlplane.results import (
    Done,
    Instead,
)
from controlplane.store.record import readable_records
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.land.hand_back import HAND_BACK, handing_back
from controlplane.verbs.land.work import Work
from controlplane.verbs.premise import Premise, current_instance
from controlplane.verbs.request import option
from controlplane.worktrees import base, commits, layout


class Updated(Done):
    """`result` is `updated` or `up-to-date`."""

    base: str
    commit: str

    on_line: ClassVar[Sequence[str]] = ("base", "commit")


@dataclass(frozen=True, kw_only=True)
class Update(Change[Updated]):
    """Fetch the task's base, and merge it into the task. A conflict refuses, with nothing changed."""

    name = "update"

    onto: str | None = option("make this branch or task its base, and move its own commits there", "REF|TASK")
    hand_back: bool = option(HAND_BACK)

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Updated | Instead:
        premise = premise or Premise(instance=current_instance(context.home, task))
        with handing_back(context, self, task, premise):
            return super().run(context, task, premise)

    def check(self, txn: Transaction) -> Plan[Updated]:
        work = Work(txn, may_commit=False)
        checkout = work.checkout
        if not work.branch:
            raise ControlError(
                "bad_base", f"task {txn.task_id} cannot be updated: its worktree is on no branch"
            )
        named = _branch_named(txn, checkout, self.onto) if self.onto else None
        warn = None if txn.dry_run else txn.warn
        target, changes, record = footing.fetch_and_find(txn.home, txn.record, checkout, named, warn)
        if self.onto:
            _require_no_circle(txn, work.branch, target.name)
            for origin in filter(None, (checkout.fork_point(record), checkout.dropped_start(record))):
                changes = stacks.following(record, origin, target.name)
                record = record.changed(changes)
        with work.on_trial() as (git, tip):
            start = target.newest(git)
            proposal = propose(git, record, start.commit, tip)
            if proposal.tree is None:
                raise conflict(start.name, proposal.conflicts, rebasing=bool(self.onto))
            gets_replayed = bool(proposal.inherited and (self.onto or work.may_be_rewritten))
            has_it_all = not commits.beyond(git, target.tips, [tip], "-1")
            is_up_to_date = not gets_replayed and has_it_all
            if self.onto and proposal.inherited:
                candidates.rebased(checkout, proposal, proposal.tree, start.name, trial=git)
            needs_merge = not (is_up_to_date or gets_replayed or commits.is_ancestor(git, tip, start.commit))
            if needs_merge and policy.fast_forward(git, work.branch) == "only":
                raise policy.no_merge_commit(work.branch, f"run git rebase {target.name} in {checkout.root}")
            moving.require_clear_way(checkout.root, git, tip, proposal.tree)
            count = len(commits.beyond(git, [start.commit], [tip]))

        def apply() -> Updated:
            if changes:
                txn.rewrite(changes)
                txn.changed(Effect.BASE_CHANGED, target.name)
            if not is_up_to_date:
                real = target.newest(work.git, candidates.merger(checkout, target))
                joined = proposal._replace(start=real.commit)
                with unfinished.watched(txn.call, [checkout.root]):
                    work.join(joined, start.name, must_replay=bool(self.onto))
            result = "up-to-date" if is_up_to_date and not changes else "updated"
            return Updated(result=result, task=txn.task_id, base=start.name, commit=work.head)

        def steps() -> list[str]:
            found = [f"make {target.name} its base"] if changes else []
            if gets_replayed:
                found.append(f"move its own commits onto {start.name}")
            elif not is_up_to_date:
                found.append(f"merge {count} commit(s) of {start.name} into {work.branch}")
            return found

        return Plan(steps, apply)


def _branch_named(txn: Transaction, checkout: Checkout, name: str) -> str:
    """The branch that `name` stands for: itself, a remote's spelt out, or a task's."""
    refs = checkout.refs()
    if base.tips(checkout.git, refs, name):
        return name
    remote, _, rest = name.partition("/")
    if remote in checkout.git.remotes and rest:
        return rest
    for record in readable_records(txn.home):
        if record.path.stem == name and layout.repository(layout.physical(record.project)) == checkout.common:
            return Checkout.of(record).branch or name
    return name


def _require_no_circle(txn: Transaction, branch: str, onto: str) -> None:
    moved = txn.record.changed({base.KEY: onto, stacks.PARENT_ENDED: None})
    if branch in stacks.bases_below(list(readable_records(txn.home)), moved, onto):
        message = f"{onto} is itself stacked on task {txn.task_id}"
        raise ControlError("bad_base", message, next_step="move that task first, with update --onto")


def update_idle(context: Context, children: Iterable[str]) -> None:
    """Have the children of a task that has landed follow it. One that cannot does so at its next update."""
    for child in children:
        try:
            if isinstance(updated := Update().run(context, child), Updated):
                context.say(f"task {child} was stacked on it, and now stands on {updated.base}")
        except ControlError as error:
            context.say(f"task {child} was stacked on it, and follows at its next update: {error.message}")
