"""`fm-control <task> check`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane import next_steps
from controlplane.endpoints.transaction import Transaction
from controlplane.events import Event
from controlplane.landing import checks
from controlplane.landing.obstacles import Mendable
from controlplane.results import (
    Done,
)
from controlplane.verbs.accept import require_check
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.land.work import checkout_for, scan
from controlplane.worktrees import merges


class Passed(Done):
    tree: str
    log: str

    on_line: ClassVar[Sequence[str]] = ("tree",)

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.control(self.task, "land")


@dataclass(frozen=True)
class Check(Change[Passed]):
    """Run the project's check on the task as it stands. `land` does not run it again on files that passed."""

    name = "check"

    def check(self, txn: Transaction) -> Plan[Passed]:
        checkout = checkout_for(txn)
        command = require_check(txn)

        def tree_now() -> str:
            with checkout.git.with_scratch_objects(checkout.common) as git:
                return checkout.tree_as_it_stands(git, scan(txn, checkout).concealed)

        def apply() -> Passed:
            tree, log = tree_now(), checks.log_path(txn.home, txn.task_id)
            try:
                run_check(txn, command, tree, lambda: tree_now() == tree, txn.context.say)
            except Mendable as failed:
                failed.details = [f"its output is in {log}"]
                commit = "" if tree == merges.tree_of(checkout.git, "HEAD") else " --commit"
                failed.next_step = f"fm-control {txn.task_id} land{commit} --hand-back tells the agent"
                raise
            return Passed(result="passed", task=txn.task_id, tree=tree, log=str(log))

        return Plan(lambda: [f"run {command}"], apply)


def run_check(
    txn: Transaction,
    command: str,
    tree: str,
    is_unchanged: Callable[[], bool],
    on_line: Callable[[str], None] = lambda _: None,
) -> None:
    """Raise `Mendable` if it fails. The result is kept only if the files were `tree` from start to end."""
    txn.context.listener(Event("waiting", f"{txn.task_id}: running the check: {command}"))
    try:
        checks.run(command, txn.home, txn.record, on_line)
    except Mendable:
        checks.remember(txn.home, txn.record, checks.Checked(tree, command, passed=False))
        raise
    finally:
        txn.context.listener(Event("waiting", ""))
    if is_unchanged():
        checks.remember(txn.home, txn.record, checks.Checked(tree, command, passed=True))
    else:
        txn.warn("files changed while the check ran, so its result holds for neither state of them")
