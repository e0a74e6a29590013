"""`fm-fleet status`, and `fm-control <task> status`, which is one row of it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from controlplane.agents.activity import State
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.outcome import Outcome
from controlplane.store.record import read_record
from controlplane.survey.past import WORDS
from controlplane.survey.rows import Row, only_waiting, report
from controlplane.survey.survey import Survey, tasks_in
from controlplane.text import duration, size
from controlplane.verbs.request import Fields, HomeRequest, Pathlike, Result, TaskRequest, option

_TROUBLES = ("failed", "limited", "stalled")


class TaskRow(Fields):
    task: str
    instance: str | None  #: What tells it from an earlier or later task with the same id.
    backend: str | None
    harness: str | None
    record: Literal["valid", "unbound", "invalid", "unreadable", "remote"]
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
    failure: Any
    leftovers: Sequence[str]
    worker: Any
    diagnostic: Any
    unlanded: Any
    host: str | None


class Unseen(Fields):
    code: str
    task: str | None
    message: str
    path: str | None
    errno: int | None


class Report(Result):
    """`diagnostics` say what could not be seen."""

    complete: bool
    diagnostics: Sequence[Unseen]


class TaskStatus(Report, TaskRow):
    pass


class FleetStatus(Report):
    tasks: Sequence[TaskRow]


@dataclass(frozen=True, kw_only=True)
class Overview(HomeRequest[FleetStatus]):
    """What is true of every task now."""

    project: Pathlike | None = option(
        "only the tasks of this project: its name, or a path in it", "PROJECT", short="-p"
    )
    waiting: bool = option("only agents that are idle or need you")
    unlanded: bool = option("add a column for work that has not landed, as of the last fetch")

    def run(self, context: Context) -> Outcome:
        tasks = tasks_in(context.home, str(self.project)) if self.project else None
        data = report(Survey(context, tasks), unlanded=self.unlanded)
        return Outcome([], only_waiting(data) if self.waiting else data)


@dataclass(frozen=True, kw_only=True)
class Status(TaskRequest[TaskStatus]):
    """What is true of the task now."""

    unlanded: bool = option("also count the work that has not landed")

    def run(self, context: Context, task: str) -> Outcome:
        data = report(Survey(context, [task]), unlanded=self.unlanded)
        if not (rows := data.pop("tasks")):
            read_record(context.home, task)  # which words the error, and offers the nearest id
            raise ControlError(
                "identity_changed", f"task {task} was made just now", next_step="run this again"
            )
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
        agent += f" (pid {row['pid']}, up {duration(row['age'] or 0)}, {size(row['memory'] or 0)})"
    elif agent == "stopped":
        agent += {"stopped": " on purpose", "asleep": ": asleep"}.get(
            row["intent"], ", and not by fm-control exit"
        )
    yield "agent", agent
    if row["agent"] == "alive":
        yield "activity", row["activity"] + (" (a job runs in the background)" if row["background"] else "")
    if row["state"] in _TROUBLES:
        resets = (
            time.strftime(" until %a %H:%M", time.localtime(row["resets_at"])) if row["resets_at"] else ""
        )
        yield row["state"], WORDS[row["state"]] + resets
    for pid in row["other_agents"]:
        yield "other", f"pid {pid} is an agent that is not proven to be this task's"
    for name in ("harness", "project", "branch", "base", "worktree"):
        if row[name]:
            yield name, row[name]
    if row.get("unlanded"):
        from controlplane.worktrees.landed import Risk

        yield "unlanded", str(Risk(**row["unlanded"]))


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
        return f"fm-control {row['task']} {'attach' if row['intent'] == 'asleep' else 'relaunch --resume'}"
    return f"fm-control {row['task']} attach" if row["state"] in ("blocked", "failed", "stalled") else None
