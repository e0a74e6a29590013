"""A spawn makes a worktree, a brief, a pane, a record and an agent; or, on failure, none of them."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from controlplane import next_steps
from controlplane.agents import brief, leftovers
from controlplane.agents.placement import give_index, place_for_launch, require_launchable, wake_runtime
from controlplane.agents.plan import LaunchPlan, choice_fields, extra_fields, plan_launch, recorded_choice
from controlplane.agents.rerun import is_rerun, killed_launch, request_of
from controlplane.agents.start import launch
from controlplane.agents.stop import stop_processes
from controlplane.effects import Effect
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND
from controlplane.errors import ControlError
from controlplane.hookspecs import Capability, Pane
from controlplane.processes.table import Process
from controlplane.store import files, queue
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, FORMAT, Record, read_record
from controlplane.verbs.accept import project_command, require_check
from controlplane.verbs.change import Plan
from controlplane.verbs.spawn import Spawn, Spawned, defaults
from controlplane.verbs.spawn.undo import undo, undo_after, undo_killed_spawn
from controlplane.verbs.spawn.worktree import make_worktree, require_available
from controlplane.worktrees import branches, layout, provision, starting_point
from controlplane.worktrees.branches import current_branch
from controlplane.worktrees.starting_point import EXISTING, Wanted

if TYPE_CHECKING:
    from controlplane.transcripts.adopting import Adoptable


def open_task(txn: Transaction, request: Spawn) -> None:
    """Give the task a new record, unless a killed spawn has left one."""
    path = txn.home.record_path(txn.task_id)
    journal = Journal(txn.home.journal_path(txn.task_id), None)
    if not os.path.lexists(path):
        if not request.queued_as and queue.find(txn.home, txn.task_id):
            step = f"fm-fleet run starts it; or {next_steps.teardown(txn.task_id)}, or choose another id"
            raise ControlError("task_exists", f"task {txn.task_id} is queued already", next_step=step)
        if journal.unwritten_record and not txn.dry_run:
            txn.context.say(f"undoing an unfinished spawn of {txn.task_id}")
            undo_killed_spawn(txn, journal)
            txn.changed(Effect.SPAWN_UNDONE)
        _new_record(txn, request)
    elif txn.dry_run or journal.unfinished != txn.verb:
        raise _exists(txn, request)
    else:
        txn.resolve()
        leftovers.retry(txn, must_succeed=True)


def check(txn: Transaction, request: Spawn) -> Plan[Spawned]:
    txn.reserve_worktree()
    files.require_real_folder(txn.home.brief_path(txn.task_id).parent)
    text = _brief_text(txn, request)
    if len(text.encode(errors="replace")) > brief.BRIEF_LIMIT:  # or no relaunch could read it
        limit = f"{brief.BRIEF_LIMIT // files.MEBIBYTE} MiB"
        raise ControlError("bad_file", f"the brief would be larger than {limit}", next_step="shorten it")
    plan = _plan(txn, request, text)
    _require_no_agent(txn)
    if request.land:
        require_check(txn, txn.record.base_branch)
    setup = None if request.worktree else project_command(txn, "setup")
    return Plan(lambda: _steps(txn, request, plan, setup), lambda: _apply(txn, request, text, plan, setup))


def _apply(txn: Transaction, request: Spawn, text: str, plan: LaunchPlan, setup: str | None) -> Spawned:
    try:
        with txn.journalled(None, intent="running", request=request_of(txn), draft=txn.record.text):
            give_index(txn)
            if make_worktree(txn, request, setup):
                plan = _plan(txn, request, text)
            _write_brief(txn, request, text)
            _set_screen_aside(txn.home.screen_path(txn.task_id))
            place = place_for_launch(txn, txn.observe())
            agent = launch(txn, plan, place)
    except ControlError as failure:
        if failure.code != "interrupted":
            undo_after(txn, failure)
        raise
    return _report(txn, request, place.pane, agent)


def _set_screen_aside(path: Path) -> None:
    """It is an earlier task's. peek would show it as this one's, but it may hold a person's draft."""
    with contextlib.suppress(FileNotFoundError):
        path.replace(path.with_name("earlier-screen.txt"))


def _exists(txn: Transaction, request: Spawn) -> ControlError:
    message = f"task {txn.task_id} already exists: {txn.home.record_path(txn.task_id)}"
    step = f"fm-control {txn.task_id} relaunch, or fm-teardown {txn.task_id}, or choose another id"
    with contextlib.suppress(ControlError, KeyError):
        theirs = layout.physical(read_record(txn.home, txn.task_id)["project"])
        ours = provision.Project.find(txn.home, request.place).primary
        if ours != theirs:
            names = [f"{re.sub(r'[^A-Za-z0-9_-]', '', ours.name)[:20]}-{txn.task_id}"[:60]]
            names += [f"{names[0]}-{number}" for number in range(2, 1000)]
            free = next(name for name in names if not os.path.lexists(txn.home.record_path(name)))
            message, step = f"{message}, for another project: {theirs}", f"choose another id, such as {free}"
    return ControlError("task_exists", message, next_step=step)


def check_killed(txn: Transaction, request: Spawn) -> Plan[Spawned]:
    """Go on from where a spawn was killed after it had written its record. No dry run gets here."""

    def finish_undoing() -> Spawned:
        undo(txn)
        txn.changed(Effect.SPAWN_UNDONE)
        again = request.proceed(txn)
        assert isinstance(again, Spawned)
        return again

    if txn.journal.state["undoing"]:
        return Plan(list, finish_undoing)
    if not is_rerun(txn):
        raise _exists(txn, request)
    txn.reserve_worktree()
    seen = txn.observe()
    if pane := seen.where.pane:
        if finish := killed_launch(txn, seen):
            return Plan(list, lambda: _report(txn, request, pane, finish()))
        if seen.agents:
            return Plan(list, lambda: _leave_running(txn, request, seen, pane))
    require_no_other_agent(txn.view, seen._replace(others=[*seen.agents, *seen.others]))
    provision.require_usable(txn.call)
    plan = _plan(txn, request, brief.read_brief(txn.home.brief_path(txn.task_id), txn.task_id))
    require_launchable(txn, seen)

    def launch_again() -> Spawned:
        with txn.journalled(seen):
            place = place_for_launch(txn, stop_processes(txn, wake_runtime(txn, seen), may_kill=False))
            agent = launch(txn, plan, place)
        return _report(txn, request, place.pane, agent)

    return Plan(list, launch_again)


def _leave_running(txn: Transaction, request: Spawn, seen: Observation, pane: Pane) -> Spawned:
    with txn.journalled(seen, typing=None):
        txn.context.say(f"an interrupted spawn had already started {seen.agents[0]}, which was left as it is")
    return _report(txn, request, pane, seen.agents[0])


def _new_record(txn: Transaction, request: Spawn) -> None:
    """Give the task a record that has no endpoint yet, and is not on disk."""
    context, home, adopted = txn.context, txn.home, request.worktree
    project = provision.Project.find(home, request.place)
    given, conversation = request.given(), {}
    if request.resume:
        found = _begun_by_hand(txn, request)
        given["harness"], conversation = found.harness.name, found.fields
    options = defaults.resolve(context, given, project.primary)
    backend = options["backend"]
    if adopted:
        where = provision.plan_adoption(home, txn.task_id, project, str(adopted))
    else:
        wanted = Wanted(
            starting_point.resolve_base(home, options.get("base"), project.checkout),
            options.get("branch"),
            options.get("pr"),
            prefix=options.get("branch_prefix", branches.PREFIX),
            fetch=not (txn.dry_run or "no_fetch" in options),
        )
        start = starting_point.choose(txn.task_id, wanted, project.checkout, txn.warn)
        where = provision.plan_new(home, txn.config, txn.task_id, project) | start.fields
        context.say(f"{txn.task_id}: {start.summary}")
    scout, instance = request.scout, request.queued_as.instance if request.queued_as else os.urandom(6).hex()
    fields = {
        BINDING: txn.task_id,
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
        "fm_trust": "yes" if options.get("trust") and "no_trust" not in options else None,
        **choice_fields(options.get("model"), options.get("effort")),
        **extra_fields(options["env"], options.get("agent_args", ())),
        queue.FROM_QUEUE: "yes" if request.queued_as else None,
        queue.TO_LAND: "yes" if request.land else None,
        **conversation,
        **(request.revived or {}),
        ABANDONED: "none",
    }
    txn.journal, txn.published = Journal(txn.home.journal_path(txn.task_id), instance), False
    txn.adopt(Record(txn.home.record_path(txn.task_id)).changed(fields))
    txn.require(Capability.CREATE, Capability.SEND, Capability.CLOSE)
    require_available(txn, request)


def _begun_by_hand(txn: Transaction, request: Spawn) -> Adoptable:
    from controlplane.transcripts.adopting import begun_by_hand

    catalog = txn.context.harnesses
    harnesses = [catalog.named(request.harness)] if request.harness else catalog
    conversation = request.resume if isinstance(request.resume, str) else None
    return begun_by_hand(os.path.expanduser(str(request.worktree)), harnesses, conversation)


def prompt_with_issue(home: Home, request: Spawn) -> str | None:
    if not request.issue:
        return request.prompt
    from controlplane.worktrees import forge

    issue = forge.issue(provision.Project.find(home, request.place).checkout, request.issue)
    parts = (
        f"# {issue.title}",
        issue.body.replace("\r\n", "\n").strip(),
        f"This is {issue.url}",
        request.prompt,
    )
    return "\n\n".join(part for part in parts if part)


def _brief_text(txn: Transaction, request: Spawn) -> str:
    path = txn.home.brief_path(txn.task_id)
    if (prompt := prompt_with_issue(txn.home, request)) is not None:
        report = path.with_name("report.md")
        if request.scout and str(report) not in prompt:
            return f"{prompt}\n\nWrite your report to {report}.\n"
        return f"{prompt}\n"
    if request.resume or not os.path.lexists(path):
        return ""
    if _is_an_earlier_tasks(txn, path):
        txn.warn(f"the agent gets no instructions: {path} is an earlier task's; give --prompt or --brief")
        return ""
    txn.warn(f"no --prompt or --brief was given, so the agent gets the brief that is already at {path}")
    return brief.read_brief(path, txn.task_id)


def _is_an_earlier_tasks(txn: Transaction, path: Path) -> bool:
    """Whether a file has not been written since a task with this id last ended or was stopped."""
    ends = filter(os.path.lexists, (txn.home.ended_path(txn.task_id), txn.home.screen_path(txn.task_id)))
    return os.path.lexists(path) and any(path.lstat().st_mtime_ns <= end.lstat().st_mtime_ns for end in ends)


def _plan(txn: Transaction, request: Spawn, text: str) -> LaunchPlan:
    choice = recorded_choice(txn.record, txn.home.brief_path(txn.task_id))
    if request.revived is not None:
        return plan_launch(txn, choice, brief.with_notice(text), resume_with=brief.RELAUNCH_NOTICE)
    return plan_launch(txn, choice, text, resume_with=text.strip() if request.resume else None)


def _require_no_agent(txn: Transaction) -> None:
    seen = txn.observe()
    # An agent whose record was lost still carries the tag, wherever it works.
    census = seen.census
    ours = [
        each
        for tag, found in census.tagged.items()
        if tag.names(txn.home.state, txn.task_id)
        for each in found
    ]
    orphans = census.topmost(filter(census.harness_of, ours))
    require_no_other_agent(txn.view, seen._replace(others=[*seen.others, *orphans]))


def _write_brief(txn: Transaction, request: Spawn, text: str) -> None:
    path = txn.home.brief_path(txn.task_id)
    if _is_an_earlier_tasks(txn, report := path.with_name("report.md")):
        # Or it would pass for this scout's.
        report.rename(report.with_stem(f"report.{txn.journal.instance}"))
    if (
        os.path.lexists(path)
        and request.prompt is None
        and not request.issue
        and not _is_an_earlier_tasks(txn, path)
    ):
        return
    earlier = path.with_stem(f"brief.{txn.journal.instance}") if os.path.lexists(path) else None
    txn.stage("brief", brief={"earlier": str(earlier) if earlier else None})
    if earlier:
        path.rename(earlier)
    brief.write_brief(path, text)


def _steps(txn: Transaction, request: Spawn, plan: LaunchPlan, setup: str | None) -> list[str]:
    record = txn.record
    worktree = f"adopt the worktree {record.worktree}"
    if txn.backend.can(Capability.WORKTREE):
        worktree = f"have {txn.backend.name} make a worktree at {record['fm_base']}"
    elif not request.worktree:
        branch = record.own_branch or record[EXISTING]
        worktree = f"make the worktree {record.worktree} on {branch} at {record['fm_base']}"
    return [
        worktree,
        *([f"run {setup}"] if setup else []),
        f"write {plan.choice.brief}",
        f"open a {txn.backend.name} pane labelled {txn.view.labels[0]}",
        f"write {record.path}",
        plan.describe(),
    ]


def _report(txn: Transaction, request: Spawn, pane: Pane, agent: Process) -> Spawned:
    record = txn.record
    attach = None
    if txn.backend.can(Capability.ATTACH):
        attach = shlex.join(txn.backend.attach_command(txn.view.server, pane))
        txn.context.say(f"attach with: fm-control {txn.task_id} attach   (or: {attach})")
    return Spawned(
        result="spawned",
        task=txn.task_id,
        harness=record.harness,
        kind=record["kind"],
        mode=record.mode,
        yolo=record.get("yolo"),
        window=record["window"],
        worktree=record.worktree,
        backend=txn.backend.name,
        endpoint=txn.view.target,
        pid=agent.pid,
        attach=attach,
        branch=current_branch(record),
        base=record.base_branch,
        attaches=request.attach,
    )
