"""Which tasks a bulk verb acts on, and why it leaves each of the others that were asked for."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING, NamedTuple

from controlplane.endpoints.resolve import read_record
from controlplane.errors import ControlError
from controlplane.fleet.entries import Diagnostic, Entry
from controlplane.fleet.rows import intent_of
from controlplane.fleet.survey import Survey
from controlplane.handoff import caller_belongs_to
from controlplane.task import Task

if TYPE_CHECKING:
    from controlplane.context import Context


class Selection(NamedTuple):
    chosen: list[str]
    skipped: dict[str, str]
    #: The chosen tasks whose stop may end this very command. They go last, one at a time.
    callers: set[str]
    #: A line about each chosen task, for a person who is asked to agree.
    plan: list[str]
    diagnostics: list[Diagnostic]


def select(context: Context, arguments: argparse.Namespace) -> Selection:
    named: list[str] = getattr(arguments, "tasks", [])
    _require_known(context, arguments, named)
    survey = Survey(context, named or None)
    chosen, skipped = [], {}
    for entry in survey.entries:
        if mismatch := _mismatch(survey, entry, arguments):
            if named:
                skipped[entry.task] = mismatch
        elif not named and (reason := _reason_to_leave(survey, entry, arguments.command)):
            skipped[entry.task] = reason
        else:
            chosen.append(entry)
    plan = [_described(survey, entry) for entry in chosen]
    # A teardown that was killed at its very end has a journal and no record, and is finished by name.
    unlisted = [task for task in named if task not in {entry.task for entry in survey.entries}]
    tasks = [*(entry.task for entry in chosen), *unlisted]
    callers = {entry.task for entry in chosen if _is_callers(context, arguments.command, entry.task)}
    unseen = [each for each in survey.diagnostics if each.task not in tasks]
    return Selection(sorted(tasks, key=callers.__contains__), skipped, callers, [*plan, *unlisted], unseen)


def _described(survey: Survey, entry: Entry) -> str:
    """After a reboot every task is stopped, so the plan says which of them nobody stopped."""
    agent = survey.agent_state(entry)
    if agent == "stopped" and intent_of(entry) == "running":
        agent += " but meant to be running"
    return f"{entry.task}: agent {agent}, worktree {entry.record.get('worktree', 'unknown')}"


def _require_known(context: Context, arguments: argparse.Namespace, named: list[str]) -> None:
    """A slip in one name stops the command before it has touched any task."""
    home = context.home
    home.require()
    for task in named:
        if not os.path.lexists(home.record_path(task)) and not os.path.lexists(home.journal_path(task)):
            read_record(home, task, "select")
    if arguments.backend and arguments.backend not in context.plugins.backend_names:
        context.backend(arguments.backend)
    if arguments.harness and not context.harnesses.family(arguments.harness):
        context.harnesses.named(arguments.harness)


def _mismatch(survey: Survey, entry: Entry, arguments: argparse.Namespace) -> str | None:
    recorded, agent = entry.record.get("harness", ""), survey.agent_state(entry)
    family = survey.context.harnesses.family(recorded)
    if arguments.backend not in (None, entry.backend_name):
        return f"it is not on {arguments.backend}"
    if arguments.harness not in (None, recorded, family and family.name):
        return f"its harness is not {arguments.harness}"
    if wants_stopped(arguments) and arguments.command != "recover" and agent != "stopped":
        return f"its agent is {agent}"
    if getattr(arguments, "gone", False) and survey.seen[entry.task].endpoint not in ("gone", "foreign"):
        return "its pane is still there"
    return None


def wants_stopped(arguments: argparse.Namespace) -> bool:
    """Whether the user asked for stopped tasks only."""
    return arguments.command == "recover" or bool(arguments.stopped or arguments.gone)


def _reason_to_leave(survey: Survey, entry: Entry, command: str) -> str | None:
    """Why a task that was not named is none of this command's business."""
    agent = survey.agent_state(entry)
    if entry.state == "remote":
        return f"it runs on {entry.record['remote_host']}"
    if command == "teardown" and agent != "stopped":
        return f"its agent is {agent}; name the task to tear it down all the same"
    if command != "recover":
        return None
    if agent == "alive":
        return "its agent is running"
    if entry.journal and entry.journal.unfinished == "teardown":
        return f"it was being torn down; fm-teardown {entry.task} finishes that"
    return "it was stopped on purpose" if intent_of(entry) == "stopped" else None


def _is_callers(context: Context, verb: str, task: str) -> bool:
    call = Task(context, verb, task, dry_run=True)
    try:
        call.load()
        return caller_belongs_to(call)
    except (ControlError, OSError):
        return False  # its verb will refuse, and so stop nothing
