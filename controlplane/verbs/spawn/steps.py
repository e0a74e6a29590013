"""A spawn makes a worktree, a brief, a pane, a record and an agent; or, on failure, none of them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from controlplane.agents import brief, leftovers
from controlplane.agents.placement import give_index, place_for_launch, require_launchable, wake_runtime
from controlplane.agents.plan import LaunchPlan, choice_fields, extra_fields, plan_launch, recorded_choice
from controlplane.agents.rerun import is_rerun, killed_launch, request_of
from controlplane.agents.start import launch
from controlplane.agents.stop import stop_processes
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND
from controlplane.errors import ControlError
from controlplane.hookspecs import Capability, Pane
from controlplane.outcome import Outcome, success_line
from controlplane.processes.table import Process
from controlplane.store import files
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, FORMAT, Record, read_record
from controlplane.verbs.accept import project_command
from controlplane.verbs.change import Plan
from controlplane.verbs.spawn import defaults
from controlplane.verbs.spawn.undo import undo, undo_after, undo_killed_spawn
from controlplane.verbs.spawn.worktree import make_worktree, require_available
from controlplane.worktrees import base, branches, layout, provision, starting_point
from controlplane.worktrees.branches import current_branch
from controlplane.worktrees.starting_point import EXISTING, Wanted


def open_task(task: Transaction) -> None:
    """Give the task a new record, unless a killed spawn has left one."""
    path = task.home.record_path(task.task)
    journal = Journal(task.home.journal_path(task.task), None)
    if not os.path.lexists(path):
        if journal.state["draft"] and not task.dry_run:
            task.context.say(f"undoing an unfinished spawn of {task.task}")
            undo_killed_spawn(task, journal)
        _draft(task)
    elif task.dry_run or journal.unfinished != task.verb:
        raise _exists(task)
    else:
        task.resolve()
        leftovers.retry(task, must_succeed=True)


def check(task: Transaction) -> Plan:
    task.reserve_worktree()
    files.require_real_folder(task.home.brief_path(task.task).parent)
    text = _brief_text(task)
    plan = _plan(task, text)
    _require_no_agent(task)
    setup = None if "worktree" in task.options else project_command(task, "setup")
    return Plan(lambda: _steps(task, plan, setup), lambda: _apply(task, text, plan, setup))


def _apply(task: Transaction, text: str, plan: LaunchPlan, setup: str | None) -> Outcome:
    try:
        with task.journalled(None, intent="running", request=request_of(task), draft=task.record.text):
            give_index(task)
            if make_worktree(task, setup):
                plan = _plan(task, text)
            _write_brief(task, text)
            _set_screen_aside(task.home.screen_path(task.task))
            place = place_for_launch(task, task.observe())
            agent = launch(task, plan, place)
    except ControlError as failure:
        if failure.code != "interrupted":
            undo_after(task, failure)
        raise
    return _report(task, place.pane, agent)


def _set_screen_aside(path: Path) -> None:
    """It is an earlier task's. peek would show it as this one's, but it may hold a person's draft."""
    with contextlib.suppress(FileNotFoundError):
        path.replace(path.with_name("earlier-screen.txt"))


def _exists(task: Transaction) -> ControlError:
    message = f"task {task.task} already exists: {task.home.record_path(task.task)}"
    step = f"fm-control {task.task} relaunch, or fm-teardown {task.task}, or choose another id"
    with contextlib.suppress(ControlError, KeyError):
        theirs = layout.physical(read_record(task.home, task.task)["project"])
        ours = provision.Project.find(
            task.home, task.options.get("project") or task.options.get("worktree")
        ).primary
        if ours != theirs:
            names = [f"{re.sub(r'[^A-Za-z0-9_-]', '', ours.name)[:20]}-{task.task}"[:60]]
            names += [f"{names[0]}-{number}" for number in range(2, 1000)]
            free = next(name for name in names if not os.path.lexists(task.home.record_path(name)))
            message, step = f"{message}, for another project: {theirs}", f"choose another id, such as {free}"
    return ControlError("task_exists", message, next_step=step)


def check_killed(task: Transaction, start_again: Callable[[], Outcome]) -> Plan:
    """Go on from where a spawn was killed after it had written its record. No dry run gets here."""

    def finish_undoing() -> Outcome:
        undo(task)
        return start_again()

    if task.journal.state["undoing"]:
        return Plan(list, finish_undoing)
    if not is_rerun(task):
        raise _exists(task)
    task.reserve_worktree()
    seen = task.observe()
    if pane := seen.where.pane:
        if finish := killed_launch(task, seen):
            return Plan(list, lambda: _report(task, pane, finish()))
        if seen.agents:
            return Plan(list, lambda: _leave_running(task, seen, pane))
    require_no_other_agent(task.view, seen._replace(others=[*seen.agents, *seen.others]))
    provision.require_usable(task)
    plan = _plan(task, brief.read_brief(task.home.brief_path(task.task), task.task))
    require_launchable(task, seen)

    def launch_again() -> Outcome:
        with task.journalled(seen):
            place = place_for_launch(task, stop_processes(task, wake_runtime(task, seen), may_kill=False))
            agent = launch(task, plan, place)
        return _report(task, place.pane, agent)

    return Plan(list, launch_again)


def _leave_running(task: Transaction, seen: Observation, pane: Pane) -> Outcome:
    with task.journalled(seen, typing=None):
        task.context.say(
            f"an interrupted spawn had already started {seen.agents[0]}, which was left as it is"
        )
    return _report(task, pane, seen.agents[0])


def _draft(task: Transaction) -> None:
    """Give the task a record that has no endpoint yet, and is not on disk."""
    context, home, adopted = task.context, task.home, task.options.get("worktree")
    project = provision.Project.find(home, task.options.get("project") or adopted)
    options = defaults.resolve(context, task.options, project.primary)
    backend = options["backend"]
    if adopted:
        where = provision.plan_adoption(home, task.task, project, adopted)
    else:
        wanted = Wanted(
            starting_point.resolve_base(home, options.get("base"), project.checkout),
            options.get("branch"),
            options.get("pr"),
            prefix=options.get("branch_prefix", branches.PREFIX),
            fetch=not (task.dry_run or "no_fetch" in options),
        )
        start = starting_point.choose(task.task, wanted, project.checkout, task.warn)
        where = provision.plan_new(home, task.config, task.task, project) | start.fields
        context.say(f"{task.task}: {start.summary}")
    scout, instance = options.get("scout"), os.urandom(6).hex()
    fields = {
        BINDING: task.task,
        "worktree": where["worktree"],
        "project": where["project"],
        "harness": options["harness"],
        "kind": "scout" if scout else "ship",
        **where,
        **({"mode": None} if scout else {"yolo": "off"}),
        "backend": None if backend.name == UNNAMED_BACKEND else backend.name,
        "fm_format": FORMAT,
        "fm_instance": instance,
        "fm_unattended": "yes" if options.get("unattended") and "attended" not in options else "no",
        "fm_trust": "yes" if options.get("trust") else None,
        **choice_fields(options.get("model"), options.get("effort")),
        **extra_fields(options["env"], options.get("agent_args", ())),
        **json.loads(options.get("revived", "{}")),
        ABANDONED: "none",
    }
    task.journal, task.published = Journal(task.home.journal_path(task.task), instance), False
    task.adopt(Record(task.home.record_path(task.task)).changed(fields))
    task.require(Capability.CREATE, Capability.SEND, Capability.CLOSE)
    require_available(task)


def _brief_text(task: Transaction) -> str:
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


def _is_an_earlier_tasks(task: Transaction, path: Path) -> bool:
    """Whether a file has not been written since a task with this id last ended or was stopped."""
    ends = filter(os.path.lexists, (task.home.ended_path(task.task), task.home.screen_path(task.task)))
    return os.path.lexists(path) and any(path.lstat().st_mtime_ns <= end.lstat().st_mtime_ns for end in ends)


def _plan(task: Transaction, text: str) -> LaunchPlan:
    choice = recorded_choice(task.record, task.home.brief_path(task.task))
    if "revived" in task.options:
        return plan_launch(task, choice, brief.with_notice(text), resume_with=brief.RELAUNCH_NOTICE)
    return plan_launch(task, choice, text)


def _require_no_agent(task: Transaction) -> None:
    seen = task.observe()
    # An agent whose record was lost still carries the tag, wherever it works.
    census = seen.census
    ours = [
        each
        for tag, found in census.tagged.items()
        if tag.names(task.home.state, task.task)
        for each in found
    ]
    orphans = census.topmost(filter(census.harness_of, ours))
    require_no_other_agent(task.view, seen._replace(others=[*seen.others, *orphans]))


def _write_brief(task: Transaction, text: str) -> None:
    path = task.home.brief_path(task.task)
    if _is_an_earlier_tasks(task, report := path.with_name("report.md")):
        # Or it would pass for this scout's.
        report.rename(report.with_stem(f"report.{task.journal.instance}"))
    if os.path.lexists(path) and "prompt" not in task.options and not _is_an_earlier_tasks(task, path):
        return
    earlier = path.with_stem(f"brief.{task.journal.instance}") if os.path.lexists(path) else None
    task.stage("brief", brief={"earlier": str(earlier) if earlier else None})
    if earlier:
        path.rename(earlier)
    brief.write_brief(path, text)


def _steps(task: Transaction, plan: LaunchPlan, setup: str | None) -> list[str]:
    record = task.record
    worktree = f"adopt the worktree {record['worktree']}"
    if Capability.WORKTREE in task.backend.capabilities:
        worktree = f"have {task.backend.name} make a worktree at {record['fm_base']}"
    elif "worktree" not in task.options:
        branch = record.get("fm_branch") or record[EXISTING]
        worktree = f"make the worktree {record['worktree']} on {branch} at {record['fm_base']}"
    return [
        worktree,
        *([f"run {setup}"] if setup else []),
        f"write {plan.choice.brief}",
        f"open a {task.backend.name} pane labelled {task.view.labels[0]}",
        f"write {record.path}",
        plan.describe(),
    ]


def _report(task: Transaction, pane: Pane, agent: Process) -> Outcome:
    record = task.record
    keys = ("harness", "kind", "mode", "yolo", "window", "worktree")
    command: Sequence[str] = ()
    if Capability.ATTACH in task.backend.capabilities:
        command = task.backend.attach_command(task.view.server, pane)
        task.context.say(f"attach with: fm-control {task.task} attach   (or: {shlex.join(command)})")
    facts = {key: record[key] for key in keys if key in record}
    more: dict[str, object] = {"backend": task.backend.name, "endpoint": task.view.target, "pid": agent.pid}
    more |= {
        "attach": shlex.join(command) or None,
        "branch": current_branch(record),
        "base": record.get(base.KEY),
    }
    outcome = success_line("spawned", task.task, facts, **more)
    return outcome._replace(then=command if "attach" in task.options else ())
