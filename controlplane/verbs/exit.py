"""`fm-control <task> exit`: stop the agent, and keep its pane and its work."""

from __future__ import annotations

from dataclasses import dataclass

from controlplane.agents.daemon import require_no_daemon_turn
from controlplane.agents.stop import describe_stop, lingering_script, stop_processes
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.panes import require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import Refusal
from controlplane.outcome import Outcome, success_line
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import Done, option

FORCE = "kill an agent that ignores SIGTERM"


class Exited(Done):
    harness: str
    backend: str
    endpoint: str
    worktree: str


@dataclass(frozen=True, kw_only=True)
class Exit(Change[Exited]):
    """Stop the agent, and keep its pane and its work."""

    name, stops_agent, is_a_way_out = "exit", True, True
    force: bool = option(FORCE)

    def check(self, task: Transaction) -> Plan:
        task.recorded_harness()
        seen = task.observe()
        if not seen.agents:
            if seen.census.gaps or not seen.where.pinned:
                require_no_other_agent(task.view, seen)
            if task.journal.unfinished != self.name:
                require_known(task, seen)
        return Plan(lambda: describe_stop(task, seen), lambda: _stop(task, seen))


def _stop(task: Transaction, seen: Observation) -> Outcome:
    task.journal.may_go_unsaved = True  # this agent may be what fills the disk
    if describe_stop(task, seen) or task.journal.unfinished not in (None, "teardown"):
        with task.journalled(seen, intent="stopped"):
            after = stop_processes(task, seen, may_kill=task.force, outliving="warn")
            task.context.plugins.call_past_crashes("fm_stopped", call=task)
    else:
        after = seen
        task.journal.put(intent="stopped")
        task.context.plugins.call_past_crashes("fm_stopped", call=task)
    if task.journal.is_unsaved:
        task.warn(
            f"the disk is full, so task {task.task} will show as died until this is run again with room"
        )
    try:
        require_no_daemon_turn(task)
    except Refusal as turn:
        if not task.force:
            raise
        task.warn(f"{turn.message}; {turn.next_step}")
    if script := lingering_script(seen):
        task.warn(f"{script}, which had started the agent, still runs and may start it again")
    for other in after.others:
        task.warn(f"another agent, {other}, works in {other.cwd}; it is not this task's and was left alone")

    result = "stopped" if seen.agents else "already-stopped"
    if not seen.agents and seen.where.state in ("gone", "foreign"):
        result = "endpoint-gone"
    harness = task.recorded_harness()
    facts = {
        "harness": harness.name if harness else task.record.get("harness", ""),
        "backend": task.backend.name,
        "endpoint": task.view.target,
        "worktree": task.record["worktree"],
    }
    return success_line(result, task.task, facts)
