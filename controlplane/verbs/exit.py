"""`fm-control <task> exit`: stop the agent, and keep its pane and its work."""

from __future__ import annotations

from controlplane.agents.daemon import require_no_daemon_turn
from controlplane.agents.membership import require_no_other_agent
from controlplane.agents.stop import describe_stop, lingering_script, stop_processes
from controlplane.endpoints.panes import require_known
from controlplane.errors import Refusal
from controlplane.outcome import Outcome, dry_run, success_line
from controlplane.task import Task
from controlplane.verbs.opening import open_task, opening_steps, recorded_harness


def run(task: Task) -> Outcome:
    open_task(task)
    harness = recorded_harness(task)
    seen = task.observe()
    was_stopping = task.journal.unfinished == "exit"
    if not seen.agents:
        if seen.census.gaps or not seen.where.pinned:
            require_no_other_agent(task.subject, seen)
        if not was_stopping:
            require_known(task, seen)
    if task.dry_run:
        return dry_run("exit", task.task, [*opening_steps(task), *describe_stop(task, seen)])

    if describe_stop(task, seen) or task.journal.unfinished in ("exit", "relaunch", "spawn"):
        with task.transaction(seen, intent="stopped"):
            after = stop_processes(task, seen, may_kill=task.force)
            task.context.plugins.call("fm_stopped", call=task)
    else:
        after = seen
        task.journal.put(intent="stopped")
        task.context.plugins.call("fm_stopped", call=task)
    try:
        require_no_daemon_turn(task)
    except Refusal as turn:
        task.warn(f"{turn.message}; {turn.next_step}")
    if script := lingering_script(seen):
        task.warn(f"{script}, which had started the agent, still runs and may start it again")
    for other in after.others:
        task.warn(f"another agent, {other}, works in {other.cwd}; it is not this task's and was left alone")

    result = "stopped" if seen.agents else "already-stopped"
    if not seen.agents and seen.where.state in ("gone", "foreign"):
        result = "endpoint-gone"
    facts = {
        "harness": harness.name if harness else task.record.get("harness", ""),
        "backend": task.backend.name,
        "endpoint": task.target,
        "worktree": task.record["worktree"],
    }
    return success_line(result, task.task, facts)
