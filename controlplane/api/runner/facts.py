"""Gathering what the runner's decision needs to know of each task."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from controlplane.agents import speech
from controlplane.agents.activity import Reading, was_cut_off
from controlplane.agents.command import find_program
from controlplane.agents.turns import Turns, turns_of
from controlplane.api.runner.deciding import SETTLING, Job
from controlplane.context import Context
from controlplane.endpoints.view import TaskView
from controlplane.landing import stacks
from controlplane.store import accounts, queue
from controlplane.store.accounts import Account
from controlplane.store.queue import FROM_QUEUE, TO_LAND, Queued
from controlplane.store.record import instance_of
from controlplane.survey.entries import Entry
from controlplane.survey.outlooks import outlooks
from controlplane.survey.survey import Survey
from controlplane.verbs.spawn.defaults import setting


class Moment(NamedTuple):
    """It changes whenever the task is launched, prompted, or begins a turn."""

    launch: str | None = None
    began_at: float | None = None
    prompted_at: float | None = None


class Known(NamedTuple):
    job: Job
    instance: str
    moment: Moment = Moment()
    view: TaskView | None = None
    entry: Queued | None = None
    can_be_told: bool = False  #: Its agent runs, or is asleep.
    #: The line that its agent asks, or died asking. It is empty if that could not be read.
    question: str | None = None


class Facts:
    """It remembers what is dear to find out, for as long as a task's `moment` lasts."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._first_seen: dict[str, tuple[object, float]] = {}
        self._after_turn: dict[str, tuple[object, bool, bool]] = {}
        self._fallbacks: dict[str, str | None] = {}

    def gather(self, survey: Survey, readings: Mapping[str, Reading]) -> dict[str, Known]:
        """Tasks that have started come first, and then the queue in its order."""
        home = self._context.home
        waiting = queue.read(home)
        known = {}
        for entry in survey.entries:
            is_cut_short = (
                entry.journal and entry.journal.unfinished == "spawn" and not survey.is_busy(entry.task)
            )
            if not (is_cut_short and entry.task in waiting):
                known[entry.task] = self._started(survey, entry, readings[entry.task])
        for task, awaited in queue.awaited(home, waiting).items():
            if task not in known:
                options = waiting[task].options
                job = Job(
                    task,
                    options["project"],
                    options["harness"],
                    "queued",
                    waiting[task].queued_at,
                    waits_for=awaited,
                )
                job = job._replace(
                    land="land" in options, fallback=self.fallback_for(job.project, job.harness)
                )
                known[task] = Known(job, waiting[task].instance, entry=waiting[task])
        for memory in (self._first_seen, self._after_turn):
            for task in memory.keys() - known.keys():
                del memory[task]
        return known

    def fallback_for(self, project: str, harness: str) -> str | None:
        if project not in self._fallbacks:
            name = setting(self._context, Path(project), "fallback", None)
            other = self._context.harnesses.named(name) if name else None
            if other and not find_program(other):
                self._context.warn(
                    f"the fallback {other.name} is not installed, so a usage limit is waited out"
                )
                other = None
            self._fallbacks[project] = other.name if other else None
        return self._fallbacks[project] if self._fallbacks[project] != harness else None

    def _started(self, survey: Survey, entry: Entry, reading: Reading) -> Known:
        record, view, task = entry.record, entry.view, entry.task
        managed = FROM_QUEUE in record or TO_LAND in record
        moment = Moment(record.launch, turns_of(view).began_at if view else None, reading.prompted_at)
        job = Job(
            task,
            record.get("project", ""),
            record.harness,
            reading.state,
            self._since(task, moment, reading),
            managed,
        )
        job = job._replace(
            ending=reading.ending,
            resets_at=reading.resets_at,
            background=reading.background and reading.state == "working",
        )
        if not (managed and view):
            return Known(
                job._replace(failure="its record cannot be used") if managed else job, instance_of(record)
            )
        account = accounts.of(view.home, task, instance_of(record))
        job = job._replace(
            land=TO_LAND in record,
            fallback=self.fallback_for(job.project, job.harness),
            has_landed=bool(account.landed_at),
            unfinished=view.journal.unfinished,
            hand_backs=account.hand_backs,
            resumes=account.resumes,
            limits=account.limits,
        )
        turns = turns_of(view)
        question = _question(reading, turns, account)
        job = job._replace(
            ending=self._ending(view, reading, turns),
            died_asking=question is not None and job.state != "blocked",
        )
        if job.state == "died" and job.ending == "limited":
            job = job._replace(state="limited")
        if job.ending == "ended" and job.state != "busy" and time.time() >= job.since + SETTLING:
            has_work, asks = self._outcome_of_turn(survey, entry, view, (moment, turns.last))
            parent = stacks.parent_task([each.record for each in survey.entries if each.view], record)
            job = job._replace(has_work=has_work, asks=asks, parent=parent.path.stem if parent else None)
        can_be_told = bool(survey.agents_of(entry)) or view.journal.state["intent"] == "asleep"
        return Known(job, account.instance, moment, view, None, can_be_told, question)

    def _ending(self, view: TaskView, reading: Reading, turns: Turns) -> str | None:
        """An agent that is at rest only because it was stopped has not done its work."""
        if reading.state == "died":
            has_lost_a_job = reading.ending == "ended" and turns.last and turns.last.background
            return (
                None
                if has_lost_a_job or (reading.ending and was_cut_off(self._context, view))
                else reading.ending
            )
        only_looks_ended = reading.ending == "ended" and reading.activity and not reading.since_is_exact
        return "interrupted" if only_looks_ended and turns.has_had_no_turn else reading.ending

    def _since(self, task: str, moment: object, reading: Reading) -> float:
        """A terminal's stamp moves with every redraw, so there our own first sight of the state counts."""
        sight = (
            moment,
            "idle" if reading.state == "finished" else reading.state,
            reading.ending,
            reading.background,
        )
        if task not in self._first_seen or self._first_seen[task][0] != sight:
            self._first_seen[task] = (sight, time.time())
        is_dated = reading.since_is_exact and reading.ending
        return reading.since if is_dated and reading.since else self._first_seen[task][1]

    def _outcome_of_turn(
        self, survey: Survey, entry: Entry, view: TaskView, moment: object
    ) -> tuple[bool, bool]:
        """Whether the task has work, and whether its reply ends in a question."""
        if entry.task not in self._after_turn or self._after_turn[entry.task][0] != moment:
            outlook = outlooks(self._context, [entry], pairs=False).get(entry.task)
            replies = speech.replies(self._context, view, survey.agents_of(entry))
            # Where nothing can be said, the landing itself names the cause.
            has_work = bool(outlook and (outlook.has_work or outlook.problem))
            self._after_turn[entry.task] = (
                moment,
                has_work,
                any(speech.ends_in_a_question(each.text) for each in replies),
            )
        return self._after_turn[entry.task][1:]


def _question(reading: Reading, turns: Turns, account: Account) -> str | None:
    """A question shows only on a screen, so once that has gone a hook or our own note has to tell."""
    noted = None if turns.has_moved_since(account.left_at) else account.question
    if reading.state == "blocked":
        return reading.question or noted or ""
    if reading.state != "died" and not turns.has_had_no_turn:
        return None
    if noted is not None:
        return noted
    return "" if turns.last and turns.last.kind == "asked" else None
