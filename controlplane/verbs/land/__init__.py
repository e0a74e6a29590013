"""`fm-control <task> land`. The request stands apart from its steps, so that `--help` starts quickly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from controlplane import next_steps
from controlplane.results import (
    Done,
    DryRun,
    Instead,
)
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.land.hand_back import HAND_BACK, handing_back
from controlplane.verbs.premise import Premise, current_instance
from controlplane.verbs.request import option
from controlplane.verbs.teardown import Teardown, TornDown

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.endpoints.transaction import Transaction


class Landed(Done):
    """`result` is `landed`, `already-landed` or `pull-request`."""

    into: str
    method: str | None = None
    commit: str | None = None
    pushed: bool | None = None
    pr: str | None = None
    children: Sequence[str] = ()  #: The tasks that were stacked on it.
    teardown: TornDown | None = None

    on_line: ClassVar[Sequence[str]] = ("into", "method", "commit", "pr")

    @property
    def next_step(self) -> next_steps.Command | None:
        return None if self.teardown or self.pr else next_steps.teardown(self.task)

    @property
    def lines(self) -> Sequence[str]:
        return [*super().lines, *(self.teardown.lines if self.teardown else ())]


@dataclass(frozen=True, kw_only=True)
class Land(Change[Landed]):
    """Join the task with its base, run the project's check on the result, and move the base to it."""

    name = "land"
    #: Whether a project with no check refuses, as it does where nobody is watching.
    needs_check: ClassVar[bool] = False

    merge: bool = option("merge, or fast-forward if that is enough (the default)")
    squash: bool = option("land it as one commit", excludes=["merge"])
    rebase: bool = option("put copies of its commits on top of the base", excludes=["merge", "squash"])
    pr: bool = option(
        "push it, and open a pull request through gh unless one is open",
        excludes=["merge", "squash", "rebase"],
    )
    into: str | None = option("land in this branch instead of its base", "BRANCH")
    message: str | None = option(
        "the commit's message, or the pull request's title and body; with it a merge never fast-forwards",
        "TEXT",
        in_bulk=False,
    )
    commit: bool = option("first commit whatever is uncommitted, under the task's title")
    push: bool = option("push the base too, as the project's `push` setting does", excludes=["pr"])
    no_push: bool = option("do not push the base, whatever that setting says", excludes=["push"])
    hand_back: bool = option(HAND_BACK)
    teardown: bool = option("tear the task down afterwards")

    @property
    def method(self) -> Literal["merge", "squash", "rebase"]:
        return "squash" if self.squash else "rebase" if self.rebase else "merge"

    @property
    def may_remove_task(self) -> bool:
        return self.teardown

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Landed | Instead:
        from controlplane.verbs.update import update_idle

        if self.teardown:
            Teardown().admit(context)
        premise = premise or Premise(instance=current_instance(context.home, task))
        same_task = Premise(instance=premise.instance, no_turn=True, attempt=premise.attempt)
        if self.teardown and not self.dry_run and _is_half_torn_down(context, task, premise):
            gone = Teardown().run(context, task, same_task)
            if not isinstance(gone, TornDown):
                return gone
            return Landed(result="already-landed", task=task, into=self.into or "its base", teardown=gone)
        with handing_back(context, self, task, premise):
            done = super().run(context, task, premise)
        if isinstance(done, DryRun) and self.teardown:
            return done.but(steps=[*(done.steps or ()), "tear it down"])
        if not isinstance(done, Landed):
            return done
        update_idle(context, done.children)
        if not self.teardown:
            return done
        gone = Teardown().run(context, task, same_task)
        return done.but(teardown=gone) if isinstance(gone, TornDown) else gone

    def check(self, txn: Transaction) -> Plan[Landed]:
        from controlplane.verbs.land import steps

        return steps.check(txn, self)


def _is_half_torn_down(context: Context, task: str, premise: Premise) -> bool:
    """Whether the task has landed, and a kill has cut its teardown short."""
    from controlplane.store import accounts
    from controlplane.store.journal import Journal

    if premise.instance is None:
        return False
    was_begun = Journal(context.home.journal_path(task), premise.instance).unfinished == "teardown"
    return was_begun and bool(accounts.of(context.home, task, premise.instance).landed_at)
