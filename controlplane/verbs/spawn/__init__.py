"""`fm-spawn <task>`: a worktree, a brief, a pane, a record and an agent; or, on failure, none of them."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from controlplane.agents import brief, leftovers
from controlplane.agents.membership import require_no_other_agent
from controlplane.agents.plan import Plan, plan_launch
from controlplane.agents.rerun import finish_killed_launch, is_rerun, request_of
from controlplane.agents.room import place_for_launch, require_room, wake_runtime
from controlplane.agents.start import launch
from controlplane.agents.stop import stop_processes
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND
from controlplane.errors import ControlError
from controlplane.hookspecs import Capability, Choice, Pane
from controlplane.outcome import Outcome, dry_run, success_line
from controlplane.processes.table import Process
from controlplane.store import files
from controlplane.store.home import default_home
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, FORMAT, Record
from controlplane.task import Task
from controlplane.verbs.spawn import defaults
from controlplane.verbs.spawn.undo import undo, undo_after, undo_killed_spawn
from controlplane.verbs.spawn.worktree import make_worktree, require_available
from controlplane.worktrees import provision


def run(task: Task) -> Outcome:
    home = task.home
    if not task.dry_run and (home.path == default_home() or home.path.is_dir() or home.path.parent.is_dir()):
        home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    elif not task.dry_run:
        home.require()
    task.take_control()
    if finished := _deal_with_earlier_spawn(task):
        return finished

    _draft(task)
    task.reserve_worktree()
    files.require_real_folder(home.brief_path(task.task).parent)
    task.context.plugins.call("fm_check", call=task)
    text = _brief_text(task)
    plan = _plan(task, text)
    _require_no_agent(task)
    if task.dry_run:
        return dry_run("spawn", task.task, _steps(task, plan))

    try:
        with task.transaction(None, intent="running", request=request_of(task), draft=task.record.text):
            if make_worktree(task):
                plan = _plan(task, text)
            _write_brief(task, text)
            place = place_for_launch(task, task.observe())
            agent = launch(task, plan, place)
    except ControlError as failure:
        if failure.code != "interrupted":
            undo_after(task, failure)
        raise
    files.remove(home.screen_path(task.task))  # an earlier task's, which peek would show as this one's
    return _report(task, place.pane, agent)


def _deal_with_earlier_spawn(task: Task) -> Outcome | None:
    path = task.home.record_path(task.task)
    journal = Journal(task.home.journal_path(task.task), None)
    if not os.path.lexists(path):
        if journal.get("draft") and not task.dry_run:
            task.context.say(f"undoing an unfinished spawn of {task.task}")
            undo_killed_spawn(task, journal)
        return None
    exists = ControlError(
        "task_exists",
        f"task {task.task} already exists: {path}",
        next_step=f"fm-control {task.task} relaunch, or fm-teardown {task.task}, or choose another id",
    )
    if task.dry_run or journal.unfinished != "spawn":
        raise exists
    task.resolve()
    leftovers.retry(task)
    if task.journal.get("undoing"):
        task.context.plugins.call("fm_check", call=task)
        undo(task)
        return None
    if not is_rerun(task):
        raise exists
    return _finish_killed_spawn(task)


def _finish_killed_spawn(task: Task) -> Outcome:
    task.reserve_worktree()
    task.context.plugins.call("fm_check", call=task)
    seen = task.observe()
    if (agent := finish_killed_launch(task, seen)) and seen.where.pane:
        return _report(task, seen.where.pane, agent)
    if seen.agents and seen.where.pane:
        with task.transaction(seen, typing=None):
            task.context.say(
                f"an interrupted spawn had already started {seen.agents[0]}, which was left as it is"
            )
        return _report(task, seen.where.pane, seen.agents[0])
    require_no_other_agent(task.subject, seen._replace(others=[*seen.agents, *seen.others]))
    provision.require_usable(task)
    plan = _plan(task, brief.read_brief(task.home.brief_path(task.task), task.task))
    require_room(task, seen)
    with task.transaction(seen):
        place = place_for_launch(task, stop_processes(task, wake_runtime(task, seen), may_kill=False))
        agent = launch(task, plan, place)
    return _report(task, place.pane, agent)


def _draft(task: Task) -> None:
    """Give the task a record that has no endpoint yet, and is not on disk."""
    context, options = task.context, task.options
    backend = defaults.backend(context, options.get("backend"))
    where = provision.plan(
        task.home,
        task.config,
        task.task,
        options.get("project"),
        options.get("base"),
        options.get("worktree"),
    )
    scout, instance = options.get("scout"), os.urandom(6).hex()
    fields = {
        BINDING: task.task,
        "worktree": where["worktree"],
        "project": where["project"],
        "harness": defaults.harness(context, options.get("harness")),
        "kind": "scout" if scout else "ship",
        **where,
        **({"mode": None} if scout else {"yolo": "off"}),
        "backend": None if backend.name == UNNAMED_BACKEND else backend.name,
        "fm_format": FORMAT,
        "fm_instance": instance,
        "fm_unattended": "yes" if options.get("unattended") else "no",
        ABANDONED: "none",
    }
    task.journal, task.published = Journal(task.home.journal_path(task.task), instance), False
    task.adopt(Record(task.home.record_path(task.task)).changed(fields))
    task.require(Capability.CREATE, Capability.SEND, Capability.CLOSE)
    require_available(task)


def _brief_text(task: Task) -> str:
    path = task.home.brief_path(task.task)
    if "prompt" in task.options:
        prompt, report = task.options["prompt"], path.with_name("report.md")
        if task.options.get("scout") and str(report) not in prompt:
            return f"{prompt}\n\nWrite your report to {report}.\n"
        return f"{prompt}\n"
    if not os.path.lexists(path):
        return ""
    if _is_an_earlier_tasks(task, path):
        task.warn(f"the agent gets no instructions: {path} is an earlier task's; give --prompt or --brief")
        return ""
    task.warn(f"no --prompt or --brief was given, so the agent gets the brief that is already at {path}")
    return brief.read_brief(path, task.task)


def _is_an_earlier_tasks(task: Task, path: Path) -> bool:
    """Whether a file has not been written since a task with this id last ended or was stopped."""
    ends = filter(os.path.lexists, (task.home.ended_path(task.task), task.home.screen_path(task.task)))
    return os.path.lexists(path) and any(path.lstat().st_mtime_ns <= end.lstat().st_mtime_ns for end in ends)


def _plan(task: Task, text: str) -> Plan:
    model, effort = (task.options.get(name, "default") for name in ("model", "effort"))
    choice = Choice(
        harness=task.record["harness"],
        model=None if model == "default" else model,
        effort=None if effort == "default" else effort,
        brief=task.home.brief_path(task.task),
    )
    return plan_launch(task, choice, text)


def _require_no_agent(task: Task) -> None:
    seen = task.observe()
    # An agent whose record was lost still carries the tag, wherever it works.
    census = seen.census
    ours = [each for tag, found in census.tagged.items() if tag.names(task.home, task.task) for each in found]
    orphans = census.topmost(filter(census.harness_of, ours))
    require_no_other_agent(task.subject, seen._replace(others=[*seen.others, *orphans]))


def _write_brief(task: Task, text: str) -> None:
    path = task.home.brief_path(task.task)
    if _is_an_earlier_tasks(task, report := path.with_name("report.md")):
        report.rename(
            report.with_stem(f"report.{task.journal.instance}")
        )  # or it would pass for this scout's
    if os.path.lexists(path) and "prompt" not in task.options and not _is_an_earlier_tasks(task, path):
        return
    earlier = path.with_stem(f"brief.{task.journal.instance}") if os.path.lexists(path) else None
    task.stage("brief", brief={"earlier": earlier and str(earlier)})
    if earlier:
        path.rename(earlier)
    brief.write_brief(path, text)


def _steps(task: Task, plan: Plan) -> list[str]:
    record = task.record
    worktree = f"adopt the worktree {record['worktree']}"
    if Capability.WORKTREE in task.backend.capabilities:
        worktree = f"have {task.backend.name} make a worktree at {record['fm_base']}"
    elif "fm_base" in record:
        worktree = f"make the worktree {record['worktree']} on {record['fm_branch']} at {record['fm_base']}"
    return [
        worktree,
        f"write {plan.choice.brief}",
        f"open a {task.backend.name} pane labelled {task.subject.labels[0]}",
        f"write {record.path}",
        plan.describe(),
    ]


def _report(task: Task, pane: Pane, agent: Process) -> Outcome:
    record = task.record
    keys = ("harness", "kind", "mode", "yolo", "window", "worktree")
    attach = None
    if Capability.ATTACH in task.backend.capabilities:
        attach = shlex.join(task.backend.attach_command(task.server, pane))
        task.context.say(f"attach with: fm-control {task.task} attach   (or: {attach})")
    facts = {key: record[key] for key in keys if key in record}
    more = {"backend": task.backend.name, "endpoint": task.target, "pid": agent.pid, "attach": attach}
    return success_line("spawned", task.task, facts, **more)
