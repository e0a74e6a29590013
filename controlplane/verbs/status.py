"""`fm-control <task> status`: one row of the fleet's survey. It takes no lock and writes nothing."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from controlplane.endpoints.resolve import read_record
from controlplane.errors import ControlError
from controlplane.fleet.rows import Row, report
from controlplane.fleet.survey import Survey
from controlplane.fleet.table import cell, duration
from controlplane.outcome import Outcome

if TYPE_CHECKING:
    from controlplane.context import Context


def run(context: Context, task: str) -> Outcome:
    data = report(Survey(context, [task]))
    if not (rows := data.pop("tasks")):
        read_record(context.home, task, "status")  # which words the error, and offers the nearest id
        raise ControlError("identity_changed", f"task {task} was made just now", next_step="run this again")
    facts = [*_state(rows[0]), *_history(rows[0])]
    facts += [("incomplete", f"{each['code']}: {each['message']}") for each in data["diagnostics"]]
    if next_step := _next_step(rows[0]):
        facts.append(("next", next_step))
    return Outcome([f"{name:<11}{text}" for name, text in facts], {**rows[0], **data})


def _state(row: Row) -> Iterator[tuple[str, str]]:
    yield "task", row["task"]
    yield "record", row["record"]
    place = f" ({row['backend']} {row['target']})" if row["target"] else ""
    yield "endpoint", row["endpoint"] + place + (f": {row['reason']}" if row["reason"] else "")
    agent = row["agent"]
    if agent == "alive":
        agent += f" (pid {row['pid']}, up {cell(row, 'age')}, {cell(row, 'memory')})"
    elif agent == "stopped":
        agent += " on purpose" if row["intent"] == "stopped" else ", and not by fm-control exit"
    yield "agent", agent
    if row["agent"] == "alive":
        yield "activity", row["activity"]
    for pid in row["other_agents"]:
        yield "other", f"pid {pid} is an agent that is not proven to be this task's"
    for name in ("harness", "worktree"):
        if row[name]:
            yield name, row[name]


def _history(row: Row) -> Iterator[tuple[str, str]]:
    if row["unfinished"]:
        yield "unfinished", f"{row['unfinished']} {'is running now' if row['busy'] else 'did not finish'}"
    if failure := row["failure"]:
        yield "failure", f"{failure['code']} at stage '{failure['stage']}': {failure['message']}"
    for thing in row["leftovers"]:
        yield "left over", thing
    if worker := row["worker"]:
        ago = duration(max(int(time.time()) - worker["at"], 0))
        ending = "succeeded" if worker["ok"] else "failed"
        yield "worker", f"a detached {worker['verb']} {ending} {ago} ago: {worker['message']}"


def _next_step(row: Row) -> str | None:
    if row["busy"] or row["record"] == "remote":
        return None
    if row["diagnostic"] or row["unfinished"] or row["other_agents"] or row["record"] != "valid":
        return "fm-fleet doctor"
    if row["agent"] == "stopped":
        return f"fm-control {row['task']} relaunch --resume"
    return f"fm-control {row['task']} attach" if row["activity"] == "blocked" else None
