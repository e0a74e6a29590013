"""A survey as data: the JSON of `fm-fleet status`, of which `fm-control <task> status` is one row."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from controlplane.agents import activity, speech
from controlplane.agents.activity import State
from controlplane.errors import ControlError
from controlplane.processes.table import Process, read_process
from controlplane.results import (
    Fields,
    Report,
    Unseen,
    name_of,
)
from controlplane.store import history, queue
from controlplane.store.home import Home
from controlplane.store.record import instance_of, readable_records
from controlplane.store.titles import title_of
from controlplane.survey.activity import readings
from controlplane.survey.attention import NEEDS_YOU, ORDER, since_when
from controlplane.survey.entries import Diagnostic, Entry
from controlplane.survey.survey import Survey
from controlplane.worktrees.branches import current_branch

if TYPE_CHECKING:
    from controlplane.landing.forecast import Recall


class LastFailure(Fields):
    code: str
    stage: str
    message: str


class WorkerEnd(Fields):
    """How the last verb that ran in a detached worker ended."""

    verb: str
    ok: bool
    message: str
    at: int


class Unlanded(Fields):
    uncommitted: int
    commits: int


class TaskRow(Fields):
    task: str
    instance: str | None  #: What tells it from an earlier or later task with the same id.
    backend: str | None
    harness: str | None
    record: Literal["valid", "unbound", "invalid", "unreadable", "remote", "queued"]
    endpoint: Literal["present", "gone", "foreign", "unknown"]
    agent: Literal["alive", "stopped", "unknown"]
    activity: Literal["working", "idle", "blocked", "unknown"]
    state: State
    attention: int  #: The state's place in that order.
    since: float | None  #: When the state began, if anything shows that.
    resets_at: float | None  #: When a usage limit ends, if that is known.
    background: bool  #: Whether its turn is over, and a job that it began still runs.
    intent: str | None
    pid: int | None
    age: int | None
    memory: int | None
    target: str | None
    worktree: str | None
    project: str | None
    branch: str | None
    base: str | None
    pr: str | None
    reason: str | None
    other_agents: Sequence[int]
    busy: bool
    unfinished: str | None
    failure: LastFailure | None
    leftovers: Sequence[str]
    worker: WorkerEnd | None
    diagnostic: Unseen | None
    title: str | None  #: The first line of its brief.
    said: str | None  #: The first line of its question, or else of its last reply.
    tokens: int | None
    cost: float | None  #: An estimate in US dollars. None where no price is known.
    partial: bool  #: Whether the true tokens or cost may be higher.
    stacked_on: str | None  #: The task whose branch is its base.
    waits_for: Sequence[str]  #: For a queued task, those that have yet to land.
    check: Literal["passed", "failed", "out-of-date"] | None
    unlanded: Unlanded | None = None
    #: With `unlanded`: its base and the tasks that it will conflict with.
    conflicts: Sequence[str] | None = None
    host: str | None = None

    shown_if_given = ("unlanded",)

    @property
    def name(self) -> str:
        return name_of(self.task, self.host)


class FleetStatus(Report):
    tasks: Sequence[TaskRow]

    merged: ClassVar[Sequence[str]] = ("tasks",)


def report(survey: Survey, *, unlanded: bool = False, with_queue: bool = False) -> FleetStatus:
    states, diagnostics = readings(survey), survey.diagnostics
    logged = history.latest_states(survey.context.home)
    rows = [
        _row(survey, entry, states[entry.task], logged.get(entry.task, {}), diagnostics)
        for entry in survey.entries
    ]
    if unlanded:
        rows = _with_unlanded_work(survey, rows)
        diagnostics += [
            Diagnostic("unlanded_unknown", entry.task, "git cannot tell what work has not landed")
            for entry, row in zip(survey.entries, rows, strict=True)
            if entry.view and row.unlanded is None
        ]
    else:
        rows = _with_landing_facts(survey, rows, conflicts=False)
    if with_queue:
        try:
            rows += queued_rows(survey.context.home)
        except ControlError as error:
            diagnostics.append(Diagnostic(error.code, None, error.message))
    unseen = [each.as_unseen() for each in diagnostics]
    # One that has started since the survey is neither in that nor in the queue.
    if with_queue and (late := set(survey.context.home.tasks()) - {row.task for row in rows}):
        more = report(Survey(survey.context, sorted(late)), unlanded=unlanded)
        rows += more.tasks
        unseen += [each for each in more.diagnostics if each not in unseen]
    return FleetStatus(complete=not unseen, tasks=rows, diagnostics=unseen)


def queued_rows(home: Home) -> list[TaskRow]:
    waiting = queue.read(home)
    blank = TaskRow.from_json(
        {"other_agents": [], "leftovers": [], "busy": False, "background": False, "partial": False}
    )
    blank = blank.but(
        record="queued",
        endpoint="gone",
        agent="stopped",
        activity="unknown",
        state="queued",
        attention=ORDER.index("queued"),
    )
    rows = []
    for task, awaited in queue.awaited(home, waiting).items():
        entry = waiting[task]
        if not os.path.lexists(home.record_path(task)):
            options = {name: entry.options.get(name) for name in ("backend", "harness", "project", "base")}
            facts = {"instance": entry.instance, "title": entry.title, "since": round(entry.queued_at, 3)}
            rows.append(blank.but(task=task, waits_for=awaited, **facts, **options))
    return rows


def _with_unlanded_work(survey: Survey, rows: Sequence[TaskRow]) -> list[TaskRow]:
    from controlplane.survey.unlanded import UnlandedWork

    work = UnlandedWork(survey.context, survey.entries)
    counts = {
        task: Unlanded(uncommitted=risk.uncommitted, commits=risk.commits)
        for task, risk in work.risks().items()
        if risk
    }
    rows = _with_landing_facts(survey, rows, conflicts=True, recall=work.recall)
    work.save()
    return [row.but(unlanded=counts.get(row.task)) for row in rows]


def _with_landing_facts(
    survey: Survey, rows: Sequence[TaskRow], *, conflicts: bool, recall: Recall | None = None
) -> list[TaskRow]:
    """git is asked only about a task that has been checked, unless the `conflicts` of all are wanted."""
    context, entries = survey.context, {entry.task: entry for entry in survey.entries if entry.view}
    found = {row.task: row for row in rows}
    if stacked := [
        each for each in entries.values() if each.record.base_branch not in (None, "main", "master")
    ]:
        from controlplane.landing.stacks import parent_task

        owners = {record.own_branch: record for record in readable_records(context.home)}
        for entry in stacked:
            owner = owners.get(entry.record.base_branch)
            if owner and parent_task([owner], entry.record):
                found[entry.task] = found[entry.task].but(stacked_on=owner.path.stem)
    if asked := [
        each
        for task, each in entries.items()
        if conflicts or (context.home.data / task / "check.json").exists()
    ]:
        from controlplane.survey.outlooks import check_verdict, outlooks

        for task, outlook in outlooks(context, asked, pairs=conflicts, recall=recall).items():
            names = [*([str(outlook.base)] if outlook.with_base else []), *sorted(outlook.with_tasks)]
            found[task] = found[task].but(
                check=check_verdict(context, entries[task], outlook), conflicts=names if conflicts else None
            )
    return list(found.values())


def only_waiting(status: FleetStatus) -> FleetStatus:
    """An agent whose activity is unknown may be waiting too, so the list is then not complete."""
    unknown = [
        Diagnostic("activity_unknown", row.task, "nothing shows whether the agent is waiting").as_unseen()
        for row in status.tasks
        if row.activity == "unknown" and row.state != "stalled" and (row.agent == "alive" or row.other_agents)
    ]
    rows = [row for row in status.tasks if row.activity in ("idle", "blocked") or row.state in NEEDS_YOU]
    diagnostics = [*status.diagnostics, *unknown]
    return FleetStatus(complete=not diagnostics, tasks=rows, diagnostics=diagnostics)


def intent_of(entry: Entry) -> str:
    """Whether the task is meant to be `running`, or was `stopped` on purpose."""
    if entry.view:
        return activity.intent_of(entry.view)
    return str((entry.journal and entry.journal.state["intent"]) or "running")


def _row(
    survey: Survey,
    entry: Entry,
    reading: activity.Reading,
    logged: Mapping[str, Any],
    diagnostics: list[Diagnostic],
) -> TaskRow:
    """An agent that ends while it is being read adds to `diagnostics`."""
    seen, journal, record = survey.seen.get(entry.task), entry.journal, entry.record
    diagnostic, agent_state = survey.diagnostic_of(entry), survey.agent_state(entry)
    agents = survey.agents_of(entry)
    agent, memory = next(iter(agents), None), _memory(survey, agents) if agents else None
    began = agent.started_at if agent else entry.listed_as and entry.listed_as.st_mtime
    if agent and (lost := _lost(entry.task, agent)):
        diagnostics.append(lost)
        diagnostic, agent_state, agent, memory = diagnostic or lost, "unknown", None, None
        reading = activity.Reading("busy" if reading.state == "busy" else "unknown")
    address, since = entry.view.address if entry.view else None, since_when(reading, agent, logged)
    failure, worker = (journal.state["failure"], journal.state["worker"]) if journal else (None, None)
    usage, headline = speech.summary(survey.context, entry.view, agents) if entry.view else (None, None)
    return TaskRow(
        task=entry.task,
        instance=instance_of(record) if entry.view else None,
        backend=entry.backend_name,
        harness=record.get("harness"),
        record=entry.state,
        endpoint=seen.endpoint if seen else "unknown",
        agent=agent_state,
        activity=(reading.activity if agent else None) or "unknown",
        state=reading.state,
        attention=ORDER.index(reading.state),
        since=round(since, 3) if since else None,
        resets_at=reading.resets_at,
        background=reading.background,
        intent=intent_of(entry) if journal else None,
        pid=agent.pid if agent else None,
        age=_seconds_since(began) if began else None,
        memory=memory,
        target=address.target if address else None,
        worktree=record.get("worktree"),
        project=record.get("project"),
        branch=None if entry.state == "remote" else current_branch(record),
        base=record.base_branch,
        pr=record.pr,
        reason=(seen.where.why or None) if seen else _placement(entry),
        other_agents=[process.pid for process in seen.others] if seen else [],
        busy=bool(journal and journal.unfinished and survey.is_busy(entry.task)),
        unfinished=journal.unfinished if journal else None,
        failure=LastFailure.from_json(failure) if failure else None,
        leftovers=journal.leftovers() if journal else [],
        worker=WorkerEnd.from_json(worker) if worker else None,
        diagnostic=diagnostic.as_unseen() if diagnostic else None,
        title=title_of(survey.context.home, entry.task),
        said=reading.question or (headline.text if headline else None),
        tokens=usage.tokens.total if usage else None,
        cost=usage.cost if usage else None,
        partial=bool(usage and usage.partial),
        stacked_on=None,
        waits_for=(),
        check=None,
    )


def _placement(entry: Entry) -> str | None:
    return f"it runs on {entry.record['remote_host']}" if entry.state == "remote" else None


def _memory(survey: Survey, agents: Sequence[Process]) -> int | None:
    sizes = [process.detail("memory_info") for process in survey.census.family(agents)]
    return sum(size.rss for size in sizes if size) or None


def _seconds_since(moment: float) -> int:
    return max(int(time.time() - moment), 0)


def _lost(task: str, agent: Process) -> Diagnostic | None:
    """Whether what was just read of this agent may be nobody's, or another process's."""
    if agent.again():
        return None
    path = f"/proc/{agent.pid}" if os.path.isdir("/proc/self") else None
    if successor := read_process(agent.pid):
        return Diagnostic("identity_changed", task, f"{agent} became {successor} during the scan", path)
    return Diagnostic("process_vanished", task, f"{agent} ended during the scan", path, errno.ESRCH)
