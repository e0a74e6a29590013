"""A teardown's steps: check, stop, check again, rescue, close, remove; the record goes last."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from controlplane import next_steps
from controlplane.agents.activity import activity_now
from controlplane.agents.daemon import require_no_daemon_turn
from controlplane.agents.launcher import clear_folder
from controlplane.agents.moving import close_own_pane, require_no_guest
from controlplane.agents.placement import start_if_stopped
from controlplane.agents.reporting import remove_hooks
from controlplane.agents.stop import describe_stop, stop_processes
from controlplane.agents.turns import turns_of
from controlplane.effects import Effect
from controlplane.endpoints.membership import detached_jobs, pane_jobs, require_no_other_agent, strangers_in
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.panes import require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError, Refusal, RuntimeUnknown, as_control_error
from controlplane.harnesses import conversation
from controlplane.hookspecs import Capability, Workspace
from controlplane.landing import stacks
from controlplane.paths import canonical, inside
from controlplane.processes.table import Process
from controlplane.store import files, locks, queue
from controlplane.verbs import accounting
from controlplane.verbs.accept import project_command, run_project_command
from controlplane.verbs.change import Plan
from controlplane.verbs.teardown import Teardown, TornDown

_NAMES_SHOWN = 3


def check(txn: Transaction, request: Teardown) -> Plan[TornDown]:
    # Of two records on one worktree, the second to go has to see that the first has gone.
    txn.reserve_worktree("at work in", wait=txn.context.limits.lock_wait)
    workspace = workspace_of(txn)
    seen = txn.observe()
    _check(txn, workspace, seen)
    cleanup = _cleanup_command(txn, workspace)
    return Plan(
        lambda: _steps(txn, workspace, seen, cleanup), lambda: _apply(txn, request, workspace, seen, cleanup)
    )


def _cleanup_command(txn: Transaction, workspace: Workspace) -> str | None:
    # A task that works in the project's own folder had no set-up there either.
    in_worktree = os.path.isdir(txn.view.worktree) and txn.view.worktree != canonical(txn.record.project)
    due = workspace.owned and in_worktree and not txn.call.recall("project.cleaned")
    try:
        return project_command(txn, "cleanup") if due else None
    except ControlError as error:
        if not txn.force:
            raise
        txn.warn(error.message)
        return None


def _clean_up(txn: Transaction, command: str) -> None:
    txn.stage("cleanup")
    try:
        run_project_command(txn, "cleanup", command)
        txn.changed(Effect.CLEANUP_RUN)
    except ControlError as error:
        if not txn.force:
            error.next_step = f"put that right, or go on without it: fm-teardown {txn.task_id} --force"
            raise
        txn.warn(error.message)
    txn.call.remember("project.cleaned", True)


def _apply(
    txn: Transaction, request: Teardown, workspace: Workspace, seen: Observation, cleanup: str | None
) -> TornDown:
    mid_turn = activity_now(txn.context, txn.view, seen) == "working"
    with txn.journalled(seen):
        txn.call_hook("fm_begin_teardown")
        accounting.note_merge_by_others(txn)
        _note_conversation(txn)
        children = stacks.note_end(txn.home, txn.record)
        facts = take_away(txn, workspace, _with_restored_pane(txn, seen), cleanup)
        if mid_turn:
            txn.context.say(f"teardown: the agent of {txn.task_id} was stopped in the middle of a turn")
        outcome = _report(txn, request, facts).but(mid_turn=mid_turn, children=children)
        if (ended := txn.home.ended_path(txn.task_id)).parent.is_dir() and not ended.parent.is_symlink():
            files.write_private(ended, "", durable=False)
        accounting.note_end(txn)
        queue.remove(txn.home, txn.task_id)
        remove_state(txn, outcome=outcome)
    if not request.goes_with_its_home:
        _say_what_was_kept(txn, outcome)
    try:
        extra = [line for lines in txn.call_hook("fm_torn_down") for line in lines]
    except (ControlError, OSError) as error:
        txn.warn(as_control_error(error).message)
        extra = []
    return outcome.but(notes=extra)


def _note_conversation(txn: Transaction) -> None:
    """A rescue takes it from the record, which has not heard of a `/clear`."""
    turns = turns_of(txn.view)
    if turns.is_of(txn.view) and turns.conversation not in (None, txn.record.get(conversation.ID)):
        txn.rewrite({conversation.ID: turns.conversation})


def _say_what_was_kept(txn: Transaction, done: TornDown) -> None:
    if not (restore := done.restore):
        return
    set_aside = done.set_aside
    if done.rescue or not set_aside:
        txn.context.say(f"teardown: work was rescued; to bring it back: {restore}")
    if set_aside:
        from controlplane.worktrees.rescue import SET_ASIDE_DAYS

        names = ", ".join(set_aside[:_NAMES_SHOWN])
        if len(set_aside) > _NAMES_SHOWN:
            names += f" and {len(set_aside) - _NAMES_SHOWN} more"
        txn.context.say(
            f"teardown: set aside {names} for {SET_ASIDE_DAYS} days; to bring that back: {restore}"
        )


def workspace_of(txn: Transaction) -> Workspace:
    plugins = txn.context.plugins
    workspace: Workspace | None = plugins.call("fm_workspace", call=txn.call)
    if workspace:
        return workspace
    if txn.record.kind == "secondmate":
        raise Refusal(
            "unsupported",
            f"task {txn.task_id} is a secondmate, and no plugin that can retire one is on",
            next_step=next_steps.fleet("plugins"),
        )
    from controlplane.worktrees.workspace import GitWorkspace

    def remove() -> None:
        txn.backend.remove_worktree(txn.view.server, txn.record)

    def slot_notice(worktree: Path) -> None:
        plugins.call("fm_returning_slot", call=txn.call, worktree=worktree)

    remover = remove if _runtime_has_the_worktree(txn) else None
    return GitWorkspace(txn.call, txn.call.wired_files, remover, slot_notice)


def take_away(
    txn: Transaction, workspace: Workspace | None, seen: Observation, cleanup: str | None = None
) -> Mapping[str, Any]:
    """Stop the task's processes, rescue its work, close its pane and release its files."""
    if (command := seen.census.table.get(os.getpid())) and inside(command.cwd, txn.view.worktree):
        txn.context.caller.step_out()
    txn.journal.put(intent="stopped")
    # They would end with the pane anyway. Stopped first, whatever they write is still checked.
    jobs, agents = pane_jobs(txn.view, seen, txn.context.caller).own, seen.census.family(seen.agents)
    detached = partial(_detached, txn, workspace)
    if leaked := [str(job.pid) for job in (*jobs, *detached(seen)) if job not in agents]:
        txn.context.say(
            f"teardown: reaping leaked worktree process(es) for {txn.task_id}: {' '.join(leaked)}"
        )
    after = stop_processes(
        txn, seen, may_kill=True, also=jobs, find_more=detached, outliving="warn" if txn.force else "refuse"
    )
    if not txn.force:
        require_no_daemon_turn(txn)
    if cleanup:
        _clean_up(txn, cleanup)
    if workspace:
        if cleanup or after is not seen:
            txn.stage("recheck")
            _check(txn, workspace, after)
        txn.stage("rescue")
        workspace.preserve()

    txn.stage("close")
    seen = txn.observe()
    require_known(txn, seen)
    if seen.agents:
        raise ControlError("agent_alive", f"{seen.agents[0]} has been started in the task's pane meanwhile")
    if workspace and workspace.owned:
        require_no_other_agent(txn.view, seen)
        for stranger in strangers_in(txn.view.worktree, txn.view, seen, txn.context):
            txn.warn(f"{stranger} stands in the worktree, and was left running")
    close_own_pane(txn, seen)

    if workspace is None:
        return {}
    txn.stage("release", releasing=True)
    try:
        return workspace.release()
    except Refusal:
        txn.journal.put(releasing=None)
        raise


def _detached(txn: Transaction, workspace: Workspace | None, seen: Observation) -> list[Process]:
    """In a worktree that has passed on, they may be those of another home's task with the same id."""
    return detached_jobs(txn.view, seen, txn.context) if workspace and workspace.owned else []


def remove_state(txn: Transaction, outcome: TornDown | None = None) -> None:
    """With `outcome`, a rerun that finds the record gone but the journal left can still report it."""
    txn.stage("state", outcome={"data": outcome.as_json()} if outcome else None)
    txn.call_hook("fm_clean_up")
    clear_folder(txn.home.launch_folder(txn.task_id))
    files.remove(txn.home.guard_path(txn.task_id))
    remove_hooks(txn)
    if locks.is_stale(txn.home.lock_path("spawn", txn.task_id)):
        txn.hold_spawn_lock()  # and so clear it
    if txn.published:
        files.remove(txn.record.path)
    txn.journal.remove()


def _with_restored_pane(txn: Transaction, seen: Observation) -> Observation:
    """Later the pane would come back, perhaps with its agent, and no worktree would be left to prove it."""
    if seen.server_running or not txn.backend.restores_panes:
        return seen
    txn.stage("runtime")
    try:
        start_if_stopped(txn)
    except ControlError as error:
        txn.warn(f"{txn.backend.name} may bring the task's pane back; close it then: {error.message}")
    seen = txn.observe()
    require_known(txn, seen)
    return seen


def _check(txn: Transaction, workspace: Workspace, seen: Observation) -> None:
    require_known(txn, seen)
    if seen.where.pane or seen.where.dead_pane:
        txn.require(Capability.CLOSE)
    workspace.check()
    if workspace.owned:
        require_no_other_agent(txn.view, seen)
    require_no_guest(txn, seen)


def _runtime_has_the_worktree(txn: Transaction) -> bool:
    if not txn.backend.can(Capability.WORKTREE):
        return False
    try:
        found = txn.backend.find_worktree(txn.view.server, txn.view.labels[0], txn.record)
    except RuntimeUnknown as error:
        if _runtime_is_there(txn.view):
            raise
        if not txn.force:
            error.next_step = (
                f"start {txn.backend.name}, or go on without it: fm-teardown {txn.task_id} --force"
            )
            raise
        txn.warn(f"{txn.backend.name} is not there, so git removes the worktree: {error.message}")
        return False
    if found and canonical(found.path) != txn.view.worktree:
        raise Refusal(
            "worktree_mismatch",
            f"{txn.backend.name} has the worktree of task {txn.task_id} at {found.path}, "
            f"not at the recorded {txn.record.worktree}; preserving task state.",
            next_step=f"correct {shlex.quote(str(txn.record.path))}",
        )
    return found is not None


def _runtime_is_there(view: TaskView) -> bool:
    """False only if it is not installed, or is seen not to be running."""
    try:
        return view.backend.snapshot(view.server).running
    except RuntimeUnknown:
        return view.backend.runtime_version() is not None


def _steps(txn: Transaction, workspace: Workspace, seen: Observation, cleanup: str | None) -> list[str]:
    pane = seen.where.pane or seen.where.dead_pane
    listed: list[Sequence[Path]] = txn.call_hook("fm_state_files")
    own = [txn.home.launch_folder(txn.task_id), txn.journal.path, txn.record.path]
    state = [*(path for paths in listed for path in paths), *filter(os.path.lexists, own)]
    jobs = [*pane_jobs(txn.view, seen, txn.context.caller).own, *_detached(txn, workspace, seen)]
    return [
        *describe_stop(txn, seen, jobs),
        *([f"run {cleanup}"] if cleanup else []),
        f"close pane {pane.id} ({txn.view.target})" if pane else f"close no pane: {seen.where.why}",
        *workspace.preview(),
        *(f"remove {path}" for path in state),
    ]


def _report(txn: Transaction, request: Teardown, facts: Mapping[str, Any]) -> TornDown:
    """`facts` are the workspace's, which may be a plugin's with keys of its own."""
    done = TornDown(
        result="complete",
        task=txn.task_id,
        backend=txn.backend.name,
        endpoint=txn.view.target,
        worktree=txn.record.worktree,
        legacy_record=request.legacy_record and not txn.record.launch,
    )
    return TornDown.from_json({**done.as_json(), **facts})
