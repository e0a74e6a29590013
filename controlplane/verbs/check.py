"""`fm-control <task> check`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane import next_steps
from controlplane.endpoints.transaction import Transaction
from controlplane.events import Event
from controlplane.landing import checks
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import Mendable
from controlplane.results import Done
from controlplane.verbs.accept import require_check
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.land import strays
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
        command = require_check(txn, txn.record.base_branch)

        def state_now() -> tuple[str, Sequence[str]]:
            """The tree, and the work that no tree can hold, such as edits in a submodule."""
            found = scan(txn, checkout)
            beside = [*found.nested, *(path for path in found.edited if path in found.submodules)]
            with checkout.git.with_scratch_objects(checkout.common) as git:
                return checkout.tree_as_it_stands(git, found.concealed), beside

        def apply() -> Passed:
            (tree, beside), log = state_now(), checks.log_path(txn.home, txn.task_id)

            def doubt() -> str | None:
                if beside:
                    return f"uncommitted work in {', '.join(beside)} is no part of the task's tree"
                return None if state_now() == (tree, beside) else "files changed while the check ran"

            try:
                run_check(txn, checkout, command, tree, doubt, txn.context.say)
            except Mendable as failed:
                failed.details = [f"its output is in {log}"]
                commit = "" if tree == merges.tree_of(checkout.git, "HEAD") else " --commit"
                failed.next_step = f"fm-control {txn.task_id} land{commit} --hand-back tells the agent"
                raise
            return Passed(result="passed", task=txn.task_id, tree=tree, log=str(log))

        return Plan(lambda: [f"run {command}"], apply)


def run_check(
    txn: Transaction,
    checkout: Checkout,
    command: str,
    tree: str,
    doubt: Callable[[], str | None],
    on_line: Callable[[str], None] = lambda _: None,
) -> None:
    """Raise `Mendable` if it fails. A pass is kept unless `doubt` says why it may not hold for `tree`."""
    txn.context.listener(Event("waiting", f"{txn.task_id}: running the check: {command}"))
    try:
        with strays.noting_new_files(txn, checkout):
            checks.run(command, txn.home, txn.record, on_line)
    except Mendable:
        checks.remember(txn.home, txn.record, checks.Checked(tree, command, passed=False))
        raise
    finally:
        txn.context.listener(Event("waiting", ""))
    if cause := doubt():
        txn.warn(f"{cause}, so a landing will run the check again")
    else:
        checks.remember(txn.home, txn.record, checks.Checked(tree, command, passed=True))
