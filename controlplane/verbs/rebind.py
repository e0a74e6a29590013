"""`fm-control <task> rebind`: heal a legacy record, or with `--abandon` free one that cannot be proven."""

from __future__ import annotations

from controlplane.agents import leftovers
from controlplane.agents.membership import require_no_other_agent
from controlplane.endpoints.subject import PANE_PINS
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND
from controlplane.errors import Refusal
from controlplane.outcome import Outcome, dry_run, success_line
from controlplane.processes.table import find_pinned
from controlplane.task import Task
from controlplane.verbs.opening import open_task, opening_steps
from controlplane.worktrees import moves


def run(task: Task) -> Outcome:
    if task.options.get("abandon"):
        return _abandon(task)
    open_task(task)
    if task.dry_run:
        move = moves.find(task.home, task.task, task.record)
        return dry_run("rebind", task.task, [*opening_steps(task), *([f"follow: {move}"] if move else [])])
    facts = {"backend": task.backend.name, "endpoint": task.target}
    return success_line("bound" if task.healed else "already-bound", task.task, facts)


def _abandon(task: Task) -> Outcome:
    task.take_control()
    with task.meta_lock():
        task.load()
        window = task.record.get("window") or task.record.get(ABANDONED) or "none"
        if find_pinned(task.record.get("fm_pane")):
            task.warn(f"the pane of task {task.task} is still open; once abandoned, no command will close it")
        changes = _without_endpoint(task, window)
        # Whatever is still wrong without the endpoint refuses here, and no runtime is asked.
        task.adopt(task.record.changed(changes))
        _require_no_agent(task)
        task.context.plugins.call("fm_check", call=task)
        if task.dry_run:
            return dry_run("rebind", task.task, [f"drop the endpoint {window} from the record"])
        task.journal.put(creating=None, sighting=None)
        task.rewrite(changes)
        task.changed("dropped the endpoint")
        leftovers.retry(task)
    task.context.say(
        f"no pane was touched; next: fm-control {task.task} relaunch, or fm-teardown {task.task}"
    )
    return success_line("abandoned", task.task, {"backend": task.backend.name, "endpoint": window})


def _without_endpoint(task: Task, window: str) -> dict[str, str | None]:
    name = task.record.exact("backend") if "backend" in task.record else UNNAMED_BACKEND
    known = name is not None and name in task.context.plugins.backend_names
    keys = task.context.backend(name).endpoint_keys if name and known else ("backend",)
    return {**dict.fromkeys(("window", *keys, *PANE_PINS)), ABANDONED: window}


def _require_no_agent(task: Task) -> None:
    seen = task.observe()
    if seen.agents:
        raise Refusal(
            "agent_alive",
            f"the agent of task {task.task} is still running: {seen.agents[0]}",
            next_step=f"fm-control {task.task} exit; if that refuses, quit the agent in its own pane",
            stage="observe",
        )
    require_no_other_agent(task.subject, seen)
