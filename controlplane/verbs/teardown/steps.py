"""A teardown's steps: check, stop, check again, rescue, close, remove; the record goes last."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from controlplane.agents.activity import activity_now
from controlplane.agents.daemon import require_no_daemon_turn
from controlplane.agents.launcher import clear_folder
from controlplane.agents.moving import close_own_pane, require_no_guest
from controlplane.agents.placement import start_if_stopped
from controlplane.agents.reporting import remove_hooks
from controlplane.agents.stop import describe_stop, stop_processes
from controlplane.endpoints.membership import detached_jobs, pane_jobs, require_no_other_agent, strangers_in
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.panes import require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError, Refusal, RuntimeUnknown, as_control_error
from controlplane.hookspecs import Capability, Workspace
from controlplane.landing import stacks
from controlplane.outcome import Outcome
from controlplane.paths import canonical, inside
from controlplane.processes.table import Process
from controlplane.store import files, locks
from controlplane.verbs.accept import project_command, run_project_command
from controlplane.verbs.change import Plan

_NAMES_SHOWN = 3


def check(task: Transaction) -> Plan:
    # Of two records on one worktree, the second to go has to see that the first has gone.
    task.reserve_worktree("at work in", wait=task.context.limits.lock_wait)
    workspace = workspace_of(task)
    seen = task.observe()
    _check(task, workspace, seen)
    cleanup = _cleanup_command(task, workspace)
    return Plan(
        lambda: _steps(task, workspace, seen, cleanup), lambda: _apply(task, workspace, seen, cleanup)
    )


def _cleanup_command(task: Transaction, workspace: Workspace) -> str | None:
    # A task that works in the project's own folder had no set-up there either.
    in_worktree = os.path.isdir(task.view.worktree) and task.view.worktree != canonical(
        task.record["project"]
    )
    due = workspace.owned and in_worktree and not task.recall("project.cleaned")
    try:
        return project_command(task, "cleanup") if due else None
    except ControlError as error:
        if not task.force:
            raise
        task.warn(error.message)
        return None


def _clean_up(task: Transaction, command: str) -> None:
    task.stage("cleanup")
    try:
        run_project_command(task, "cleanup", command)
        task.changed("ran the project's cleanup command")
    except ControlError as error:
        if not task.force:
            error.next_step = f"put that right, or go on without it: fm-teardown {task.task} --force"
            raise
        task.warn(error.message)
    task.remember("project.cleaned", True)


def _apply(task: Transaction, workspace: Workspace, seen: Observation, cleanup: str | None) -> Outcome:
    mid_turn = activity_now(task.context, task.view, seen) == "working"
    with task.journalled(seen):
        task.context.plugins.call("fm_begin_teardown", call=task)
        children = stacks.note_end(task.home, task.record)
        facts = take_away(task, workspace, _with_restored_pane(task, seen), cleanup)
        if mid_turn:
            task.context.say(f"teardown: the agent of {task.task} was stopped in the middle of a turn")
        outcome = _report(task, {**facts, "mid_turn": mid_turn, "children": children})
        if (ended := task.home.ended_path(task.task)).parent.is_dir() and not ended.parent.is_symlink():
            files.write_private(ended, "", durable=False)
        remove_state(task, outcome=outcome)
    _say_what_was_kept(task, facts)
    try:
        extra = [line for lines in task.context.plugins.call("fm_torn_down", call=task) for line in lines]
    except (ControlError, OSError) as error:
        task.warn(as_control_error(error).message)
        extra = []
    return Outcome([*outcome.lines, *extra], {**outcome.data, "notes": extra})


def _say_what_was_kept(task: Transaction, facts: Mapping[str, Any]) -> None:
    # A task that goes with its home is restored from wherever that home is kept.
    if not (restore := facts.get("restore")) or task.options.get("descendant"):
        return
    set_aside = facts.get("set_aside", ())
    if facts.get("rescue") or not set_aside:
        task.context.say(f"teardown: work was rescued; to bring it back: {restore}")
    if set_aside:
        from controlplane.worktrees.rescue import SET_ASIDE_DAYS

        names = ", ".join(set_aside[:_NAMES_SHOWN])
        if len(set_aside) > _NAMES_SHOWN:
            names += f" and {len(set_aside) - _NAMES_SHOWN} more"
        task.context.say(
            f"teardown: set aside {names} for {SET_ASIDE_DAYS} days; to bring that back: {restore}"
        )


def workspace_of(task: Transaction) -> Workspace:
    plugins = task.context.plugins
    workspace: Workspace | None = plugins.call("fm_workspace", call=task)
    if workspace:
        return workspace
    if task.record.get("kind") == "secondmate":
        raise Refusal(
            "unsupported",
            f"task {task.task} is a secondmate, and no plugin that can retire one is on",
            next_step="fm-fleet plugins",
        )
    from controlplane.worktrees.workspace import GitWorkspace

    def wired() -> list[str]:
        return [path for paths in plugins.call("fm_wired_files", call=task) for path in paths]

    def remove() -> None:
        task.backend.remove_worktree(task.view.server, task.record)

    return GitWorkspace(task, wired, remove if _runtime_has_the_worktree(task) else None)


def take_away(
    task: Transaction, workspace: Workspace | None, seen: Observation, cleanup: str | None = None
) -> Mapping[str, Any]:
    """Stop the task's processes, rescue its work, close its pane and release its files."""
    if (command := seen.census.table.get(os.getpid())) and inside(command.cwd, task.view.worktree):
        task.context.caller.step_out()
    task.journal.put(intent="stopped")
    # They would end with the pane anyway. Stopped first, whatever they write is still checked.
    jobs, agents = pane_jobs(task.view, seen, task.context.caller).own, seen.census.family(seen.agents)
    detached = partial(_detached, task, workspace)
    if leaked := [str(job.pid) for job in (*jobs, *detached(seen)) if job not in agents]:
        task.context.say(f"teardown: reaping leaked worktree process(es) for {task.task}: {' '.join(leaked)}")
    after = stop_processes(
        task, seen, may_kill=True, also=jobs, find_more=detached, outliving="warn" if task.force else "refuse"
    )
    if not task.force:
        require_no_daemon_turn(task)
    if cleanup:
        _clean_up(task, cleanup)
    if workspace:
        if cleanup or after is not seen:
            task.stage("recheck")
            _check(task, workspace, after)
        task.stage("rescue")
        workspace.preserve()

    task.stage("close")
    seen = task.observe()
    require_known(task, seen)
    if seen.agents:
        raise ControlError("agent_alive", f"{seen.agents[0]} has been started in the task's pane meanwhile")
    if workspace and workspace.owned:
        require_no_other_agent(task.view, seen)
        for stranger in strangers_in(task.view.worktree, task.view, seen, task.context.caller):
            task.warn(f"{stranger} stands in the worktree, and was left running")
    close_own_pane(task, seen)

    if workspace is None:
        return {}
    task.stage("release", releasing=True)
    try:
        return workspace.release()
    except Refusal:
        task.journal.put(releasing=None)
        raise


def _detached(task: Transaction, workspace: Workspace | None, seen: Observation) -> list[Process]:
    """In a worktree that has passed on, they may be those of another home's task with the same id."""
    return detached_jobs(task.view, seen, task.context.caller) if workspace and workspace.owned else []


def remove_state(task: Transaction, outcome: Outcome | None = None) -> None:
    """With `outcome`, a rerun that finds the record gone but the journal left can still report it."""
    task.stage("state", outcome=outcome and {"lines": outcome.lines, "data": outcome.data})
    task.context.plugins.call("fm_clean_up", call=task)
    clear_folder(task.home.launch_folder(task.task))
    files.remove(task.home.guard_path(task.task))
    remove_hooks(task)
    if locks.is_stale(task.home.lock_path("spawn", task.task)):
        task.hold_spawn_lock()  # and so clear it
    if task.published:
        files.remove(task.record.path)
    task.journal.remove()


def _with_restored_pane(task: Transaction, seen: Observation) -> Observation:
    """Later the pane would come back, perhaps with its agent, and no worktree would be left to prove it."""
    if seen.server_running or not task.backend.restores_panes:
        return seen
    task.stage("runtime")
    try:
        start_if_stopped(task)
    except ControlError as error:
        task.warn(f"{task.backend.name} may bring the task's pane back; close it then: {error.message}")
    seen = task.observe()
    require_known(task, seen)
    return seen


def _check(task: Transaction, workspace: Workspace, seen: Observation) -> None:
    require_known(task, seen)
    if seen.where.pane or seen.where.dead_pane:
        task.require(Capability.CLOSE)
    workspace.check()
    if workspace.owned:
        require_no_other_agent(task.view, seen)
    require_no_guest(task, seen)


def _runtime_has_the_worktree(task: Transaction) -> bool:
    if Capability.WORKTREE not in task.backend.capabilities:
        return False
    try:
        found = task.backend.find_worktree(task.view.server, task.view.labels[0], task.record)
    except RuntimeUnknown as error:
        if _runtime_is_there(task.view):
            raise
        if not task.force:
            error.next_step = (
                f"start {task.backend.name}, or go on without it: fm-teardown {task.task} --force"
            )
            raise
        task.warn(f"{task.backend.name} is not there, so git removes the worktree: {error.message}")
        return False
    if found and canonical(found.path) != task.view.worktree:
        raise Refusal(
            "worktree_mismatch",
            f"{task.backend.name} has the worktree of task {task.task} at {found.path}, "
            f"not at the recorded {task.record['worktree']}; preserving task state.",
            next_step=f"correct {shlex.quote(str(task.record.path))}",
        )
    return found is not None


def _runtime_is_there(view: TaskView) -> bool:
    """False only if it is not installed, or is seen not to be running."""
    try:
        return view.backend.snapshot(view.server).running
    except RuntimeUnknown:
        return view.backend.runtime_version() is not None


def _steps(task: Transaction, workspace: Workspace, seen: Observation, cleanup: str | None) -> list[str]:
    pane = seen.where.pane or seen.where.dead_pane
    listed: list[Sequence[Path]] = task.context.plugins.call("fm_state_files", call=task)
    own = [task.home.launch_folder(task.task), task.journal.path, task.record.path]
    state = [*(path for paths in listed for path in paths), *filter(os.path.lexists, own)]
    jobs = [*pane_jobs(task.view, seen, task.context.caller).own, *_detached(task, workspace, seen)]
    return [
        *describe_stop(task, seen, jobs),
        *([f"run {cleanup}"] if cleanup else []),
        f"close pane {pane.id} ({task.view.target})" if pane else f"close no pane: {seen.where.why}",
        *workspace.preview(),
        *(f"remove {path}" for path in state),
    ]


def _report(task: Transaction, facts: Mapping[str, Any]) -> Outcome:
    worktree = task.record["worktree"]
    place = f"worktree left to task {facts['left_to']}" if facts.get("left_to") else f"worktree {worktree}"
    if task.options.get("legacy_record") and not task.record.get("spawn_gen"):
        place += ", legacy record accepted"
    data = {
        "result": "complete",
        "task": task.task,
        "backend": task.backend.name,
        "endpoint": task.view.target,
        "worktree": worktree,
    }
    return Outcome([f"teardown {task.task} complete (window {task.view.target}, {place})"], {**data, **facts})
