"""A survey as data: the JSON of `fm-fleet status`, of which `fm-control <task> status` is one row."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from controlplane.agents import activity, leftovers
from controlplane.processes.table import Process, read_process
from controlplane.store import history
from controlplane.store.record import instance_of
from controlplane.survey.activity import readings
from controlplane.survey.attention import NEEDS_YOU, ranked, since_when
from controlplane.survey.entries import Diagnostic, Entry, out_of_reach
from controlplane.survey.survey import Survey, in_parallel
from controlplane.worktrees.branches import current_branch

Row = dict[str, Any]
_GIT_AT_ONCE = 4


def report(survey: Survey, *, unlanded: bool = False) -> dict[str, Any]:
    states, diagnostics, rows = readings(survey), survey.diagnostics, []
    logged = history.latest_states(survey.context.home)
    for entry in survey.entries:
        row, agents = _row(survey, entry), survey.agents_of(entry)
        reading = states[entry.task]
        if agents:
            row |= {"activity": reading.activity or "unknown", **_vitals(survey, agents)}
            if lost := _lost(entry.task, agents[0]):
                diagnostics.append(lost)
                row |= {"agent": "unknown", "activity": "unknown", "pid": None, "memory": None}
                row["diagnostic"] = row["diagnostic"] or lost._asdict()
                reading = activity.Reading("busy" if reading.state == "busy" else "unknown")
        since = since_when(reading, next(iter(agents), None), logged.get(entry.task, {}))
        row |= ranked(reading.state, since)
        rows.append(row | {"resets_at": reading.resets_at, "background": reading.background})
    if unlanded:
        risks = in_parallel(lambda entry: _unlanded(survey, entry), survey.entries, most=_GIT_AT_ONCE)
        rows = [{**row, "unlanded": risk} for row, risk in zip(rows, risks.values(), strict=True)]
        diagnostics += [
            Diagnostic("unlanded_unknown", entry.task, "git cannot tell what work has not landed")
            for entry, risk in risks.items()
            if entry.view and risk is None
        ]
    return {
        "complete": not diagnostics,
        "tasks": rows,
        "diagnostics": [diagnostic._asdict() for diagnostic in diagnostics],
    }


def only_waiting(data: Mapping[str, Any]) -> dict[str, Any]:
    """An agent whose activity is unknown may be waiting too, so the list is then not complete."""
    diagnostics = data["diagnostics"] + [
        Diagnostic("activity_unknown", row["task"], "nothing shows whether the agent is waiting")._asdict()
        for row in data["tasks"]
        if row["activity"] == "unknown"
        and row["state"] != "stalled"
        and (row["agent"] == "alive" or row["other_agents"])
    ]
    rows = [
        row for row in data["tasks"] if row["activity"] in ("idle", "blocked") or row["state"] in NEEDS_YOU
    ]
    return {"complete": not diagnostics, "tasks": rows, "diagnostics": diagnostics}


def has_died(row: Mapping[str, Any]) -> bool:
    return (row.get("agent"), row.get("intent")) == ("stopped", "running") and not row.get("busy")


def intent_of(entry: Entry) -> str:
    """Whether the task is meant to be `running`, or was `stopped` on purpose."""
    if entry.view:
        return activity.intent_of(entry.view)
    return str((entry.journal and entry.journal.state["intent"]) or "running")


def _row(survey: Survey, entry: Entry) -> Row:
    seen, journal = survey.seen.get(entry.task), entry.journal
    diagnostic = survey.diagnostic_of(entry)
    address = entry.view.address if entry.view else None
    return {
        "task": entry.task,
        "instance": instance_of(entry.record) if entry.view else None,
        "backend": entry.backend_name,
        "harness": entry.record.get("harness"),
        "record": entry.state,
        "endpoint": seen.endpoint if seen else "unknown",
        "agent": survey.agent_state(entry),
        "pid": None,
        "activity": "unknown",
        "age": _seconds_since(entry.listed_as.st_mtime) if entry.listed_as else None,
        "memory": None,
        "intent": intent_of(entry) if journal else None,
        "target": address.target if address else None,
        "worktree": entry.record.get("worktree"),
        "project": entry.record.get("project"),
        "branch": None if entry.state == "remote" else current_branch(entry.record),
        "base": entry.record.get("fm_base_branch"),
        "pr": entry.record.get("pr"),
        "reason": (seen.where.why or None) if seen else _placement(entry),
        "other_agents": [process.pid for process in seen.others] if seen else [],
        "busy": bool(journal and journal.unfinished and survey.is_busy(entry.task)),
        "unfinished": journal.unfinished if journal else None,
        "failure": journal.state["failure"] if journal else None,
        "leftovers": leftovers.describe(journal) if journal else [],
        "worker": journal.state["worker"] if journal else None,
        "diagnostic": diagnostic._asdict() if diagnostic else None,
    }


def _placement(entry: Entry) -> str | None:
    return f"it runs on {entry.record['remote_host']}" if entry.state == "remote" else None


def _vitals(survey: Survey, agents: Sequence[Process]) -> Row:
    sizes = [process.detail("memory_info") for process in survey.census.family(agents)]
    started = agents[0].started_at
    return {
        "pid": agents[0].pid,
        "age": _seconds_since(started) if started else None,
        "memory": sum(size.rss for size in sizes if size) or None,
    }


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


def _unlanded(survey: Survey, entry: Entry) -> dict[str, int] | None:
    from controlplane.survey.call import ReadingCall
    from controlplane.worktrees import layout, moves
    from controlplane.worktrees.landed import at_risk

    if entry.view is None:
        return None
    worktree = Path(entry.view.worktree)
    if out_of_reach(worktree) or (os.path.isdir(worktree) and layout.git_dir(worktree) is None):
        return None  # there may be files, and git cannot say which of them are saved
    if not os.path.isdir(worktree) and moves.find(survey.context.home, entry.task, entry.record):
        return None
    risk = at_risk(entry.record, ReadingCall(survey.context, entry.view).wired_files())
    return None if risk is None else risk._asdict()
