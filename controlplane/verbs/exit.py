"""`fm-control <task> exit`: stop the agent, and keep its pane and its work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane import next_steps
from controlplane.agents.daemon import require_no_daemon_turn
from controlplane.agents.stop import describe_stop, lingering_script, stop_processes
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.panes import require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import Refusal
from controlplane.results import (
    Done,
)
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import option

FORCE = "kill an agent that ignores SIGTERM"


class Exited(Done):
    harness: str
    backend: str
    endpoint: str
    worktree: str

    on_line: ClassVar[Sequence[str]] = ("harness", "backend", "endpoint", "worktree")

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.control(self.task, "relaunch", "--resume")


@dataclass(frozen=True, kw_only=True)
class Exit(Change[Exited]):
    """Stop the agent, and keep its pane and its work."""

    name, stops_agent, is_a_way_out = "exit", True, True
    force: bool = option(FORCE)

    def check(self, txn: Transaction) -> Plan[Exited]:
        txn.recorded_harness()
        seen = txn.observe()
        if not seen.agents:
            if seen.census.gaps or not seen.where.pinned:
                require_no_other_agent(txn.view, seen)
            if txn.journal.unfinished != self.name:
                require_known(txn, seen)
        return Plan(lambda: describe_stop(txn, seen), lambda: _stop(txn, seen))


def _stop(txn: Transaction, seen: Observation) -> Exited:
    txn.journal.may_go_unsaved = True  # this agent may be what fills the disk
    if describe_stop(txn, seen) or txn.journal.unfinished not in (None, "teardown"):
        with txn.journalled(seen, intent="stopped"):
            after = stop_processes(txn, seen, may_kill=txn.force, outliving="warn")
            txn.context.plugins.call_past_crashes("fm_stopped", call=txn.call)
    else:
        after = seen
        txn.journal.put(intent="stopped")
        txn.context.plugins.call_past_crashes("fm_stopped", call=txn.call)
    if txn.journal.is_unsaved:
        txn.warn(
            f"the disk is full, so task {txn.task_id} will show as died until this is run again with room"
        )
    try:
        require_no_daemon_turn(txn)
    except Refusal as turn:
        if not txn.force:
            raise
        txn.warn(f"{turn.message}; {turn.next_step}")
    if script := lingering_script(seen):
        txn.warn(f"{script}, which had started the agent, still runs and may start it again")
    for other in after.others:
        txn.warn(f"another agent, {other}, works in {other.cwd}; it is not this task's and was left alone")

    result = "stopped" if seen.agents else "already-stopped"
    if not seen.agents and seen.where.state in ("gone", "foreign"):
        result = "endpoint-gone"
    harness = txn.recorded_harness()
    return Exited(
        result=result,
        task=txn.task_id,
        harness=harness.name if harness else txn.record.harness,
        backend=txn.backend.name,
        endpoint=txn.view.target,
        worktree=txn.record.worktree,
    )
