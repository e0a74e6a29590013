"""Status in words: the fleet's table with its notes, and one task's facts."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from controlplane.cli import terminal
from controlplane.cli.wording import View
from controlplane.cli.wording.states import (
    incomplete_lines,
    landing_note,
    some_of,
    spent,
    state_word,
    time_in_state,
    to_land,
    trouble,
)
from controlplane.cli.wording.table import table
from controlplane.survey.attention import NEEDS_YOU, by_urgency
from controlplane.survey.past import WORDS
from controlplane.text import duration, size

if TYPE_CHECKING:
    from controlplane.survey.rows import FleetStatus, TaskRow
    from controlplane.verbs.status import TaskStatus

Facts = Iterator[tuple[str, str]]


def fleet_status(result: FleetStatus, view: View) -> list[str]:
    rows = sorted(result.tasks, key=by_urgency)
    if view.short:
        parts = [
            f"{count} {state_word(state)}" for state, count in Counter(row.state for row in rows).items()
        ]
        return [", ".join(parts if result.complete else [*parts, "not all seen"])]
    screen = terminal.size_of(sys.stdout)
    lines = table(rows, screen.columns - 1 if screen else None) if rows else [_no_rows(result, view)]
    lines += [f"{row.name}: {note}" for row in rows if (note := _note(row) or trouble(row))]
    if fallen := [row.name for row in rows if row.state == "died" and not row.unfinished]:
        lines.append(f"meant to be running: {some_of(fallen)}; see fm-fleet recover")
    lines += incomplete_lines(result.diagnostics)
    if view.for_a_person and any(row.state in NEEDS_YOU and row.endpoint == "present" for row in rows):
        lines.append("Next: fm-fleet next")
    return lines


def _no_rows(result: FleetStatus, view: View) -> str:
    if "waiting" in view.request.given():
        return "no task is waiting" if result.complete else "no task that could be seen is waiting"
    if not result.complete:
        return "no task could be seen"
    place = ", ".join(each.host for each in result.hosts) if result.hosts else view.home.path
    return f"no tasks in {place}; start one with fm-spawn <task>"


def _note(row: TaskRow) -> str | None:
    if row.unfinished:
        return (
            f"{row.unfinished} is running now"
            if row.busy
            else f"{row.unfinished} did not finish; see fm-fleet doctor"
        )
    if row.other_agents:
        return "an agent that is not proven to be its own runs there; see fm-fleet doctor"
    return None


def task_status(result: TaskStatus, view: View) -> list[str]:
    facts = [("task", result.task), *_agent(result, view.for_a_person), *_work(result), *_unfinished(result)]
    facts += [("incomplete", f"{each.code}: {each.message}") for each in result.diagnostics]
    if result.next_step:
        facts.append(("next", str(result.next_step)))
    return [f"{name:<11}{text}" for name, text in facts]


def _agent(row: TaskRow, for_a_person: bool) -> Facts:
    """A person is told the state, and is spared whatever is as it should be."""
    if row.state == "queued":
        yield "state", "queued"
        return
    if for_a_person:
        since = time_in_state(row)
        yield "state", f"{state_word(row.state)}, for {since}" if since else state_word(row.state)
    if not for_a_person or row.record != "valid":
        yield "record", row.record
    if not for_a_person or row.endpoint != "present":
        place = f" ({row.backend} {row.target})" if row.target else ""
        yield "endpoint", row.endpoint + place + (f": {row.reason}" if row.reason else "")
    if row.agent == "alive":
        yield "agent", f"alive (pid {row.pid}, up {duration(row.age or 0)}, {size(row.memory or 0)})"
    elif row.agent == "stopped":
        meant = {"stopped": "stopped on purpose", "asleep": "stopped: asleep"}
        yield "agent", meant.get(row.intent or "", "stopped, and not by fm-control exit")
    else:
        yield "agent", row.agent
    if row.agent == "alive" and (row.background or not for_a_person):
        yield "activity", row.activity + (" (a job runs in the background)" if row.background else "")
    if row.state in ("failed", "limited", "stalled"):
        resets = time.strftime(" until %a %H:%M", time.localtime(row.resets_at)) if row.resets_at else ""
        yield row.state, WORDS[row.state] + resets
    for pid in row.other_agents:
        yield "other", f"pid {pid} is an agent that is not proven to be this task's"


def _work(row: TaskRow) -> Facts:
    for name in ("title", "said", "harness", "project", "branch", "base", "worktree"):
        if value := getattr(row, name):
            yield name, value
    if row.unlanded:
        yield "unlanded", to_land(row.unlanded)
    if note := landing_note(row):
        yield "waits" if row.waits_for else "landing", note
    if row.tokens is not None:
        yield "spent", spent(row.tokens, row.cost, row.partial)


def _unfinished(row: TaskRow) -> Facts:
    if row.unfinished:
        yield "unfinished", f"{row.unfinished} {'is running now' if row.busy else 'did not finish'}"
    if failure := row.failure:
        yield "failure", f"{failure.code} at stage '{failure.stage}': {failure.message}"
    for thing in row.leftovers:
        yield "left over", thing
    if worker := row.worker:
        ago = duration(max(int(time.time()) - worker.at, 0))
        yield (
            "worker",
            f"a detached {worker.verb} {'succeeded' if worker.ok else 'failed'} {ago} ago: {worker.message}",
        )
