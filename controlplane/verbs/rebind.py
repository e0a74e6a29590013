"""`fm-control <task> rebind`: heal a legacy record, or with `--abandon` free one that cannot be proven."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane import next_steps
from controlplane.agents import leftovers
from controlplane.effects import Effect
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND
from controlplane.endpoints.view import PANE_PINS
from controlplane.processes.table import find_pinned
from controlplane.results import (
    Done,
)
from controlplane.store.record import Record, read_record
from controlplane.verbs.change import Change, Plan, follow, require_stopped
from controlplane.verbs.request import option
from controlplane.worktrees import moves


class Bound(Done):
    backend: str
    endpoint: str

    on_line: ClassVar[Sequence[str]] = ("backend", "endpoint")

    @property
    def next_step(self) -> next_steps.Command | None:
        if self.result == "abandoned":
            return next_steps.control(self.task, "relaunch", "--resume")
        return next_steps.control(self.task)


@dataclass(frozen=True, kw_only=True)
class Rebind(Change[Bound]):
    """Bind a legacy record once its label is proven, and follow a folder that has moved."""

    name, is_a_way_out = "rebind", True
    abandon: bool = option("drop an endpoint that cannot be proven")

    def open(self, txn: Transaction) -> Plan[Bound] | None:
        if not self.abandon:
            return super().open(txn)
        txn.releases.enter_context(txn.meta_lock())
        txn.load()
        if find_pinned(txn.record.get("fm_pane")):
            txn.warn(
                f"the pane of task {txn.task_id} is still open; once abandoned, no command will close it"
            )
        # Whatever is still wrong without the endpoint refuses here, and no runtime is asked.
        txn.adopt(txn.record.changed(_without_endpoint(txn, txn.record)))
        return None

    def check(self, txn: Transaction) -> Plan[Bound]:
        if self.abandon:
            require_stopped(
                txn, f"fm-control {txn.task_id} exit; if that refuses, quit the agent in its own pane"
            )
            require_no_other_agent(txn.view, txn.observe())
            step = f"drop the endpoint {txn.record[ABANDONED]} from the record"
            return Plan(lambda: [step], lambda: _abandon(txn))
        move = moves.find(txn.home, txn.task_id, txn.record)

        def apply() -> Bound:
            if move:
                follow(txn, move)
            result = "bound" if txn.healed else "already-bound"
            return Bound(result=result, task=txn.task_id, backend=txn.backend.name, endpoint=txn.view.target)

        return Plan(lambda: [f"follow: {move}"] if move else [], apply)


def _abandon(txn: Transaction) -> Bound:
    txn.journal.put(creating=None, sighting=None)
    txn.rewrite(_without_endpoint(txn, read_record(txn.home, txn.task_id)))
    txn.changed(Effect.ENDPOINT_DROPPED)
    leftovers.retry(txn)
    txn.context.say(
        f"no pane was touched; next: fm-control {txn.task_id} relaunch, or fm-teardown {txn.task_id}"
    )
    return Bound(
        result="abandoned", task=txn.task_id, backend=txn.backend.name, endpoint=txn.record[ABANDONED]
    )


def _without_endpoint(txn: Transaction, record: Record) -> dict[str, str | None]:
    window = record.window or record.get(ABANDONED) or "none"
    name = record.exact("backend") if "backend" in record else UNNAMED_BACKEND
    known = name is not None and name in txn.context.plugins.backend_names
    keys = txn.context.backend(name).endpoint_keys if name and known else ("backend",)
    return {**dict.fromkeys(("window", *keys, *PANE_PINS)), ABANDONED: window}
