"""`fm-fleet report`: the morning's page."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane.agents.turns import turns_of
from controlplane.context import Context
from controlplane.results import Fields, Report
from controlplane.store import accounts, queue
from controlplane.store.accounts import Account
from controlplane.survey import rows
from controlplane.survey.attention import NEEDS_YOU, by_urgency
from controlplane.survey.rows import TaskRow
from controlplane.survey.survey import Survey
from controlplane.text import parse_duration
from controlplane.verbs.request import HomeRequest, option

_USUAL_SPAN = 24 * 3600


class Line(Fields):
    """One task. `cost` is an estimate in US dollars. With `partial`, the true figures may be higher."""

    task: str
    title: str | None
    tokens: int | None
    cost: float | None
    partial: bool
    host: str | None = None


class Open(Line):
    state: str
    reason: str | None  #: Why the runner has left it, or has not started it.
    said: str | None
    waits_for: Sequence[str]


class LandedWork(Line):
    into: str | None
    commit: str | None
    added: int
    removed: int
    attempts: int
    at: float
    seconds: int | None  #: From its start to its landing.


class Morning(Report):
    """What needs you, runs or waits is as of now. What has landed or was `dropped` is as of `since`."""

    needs_you: Sequence[Open]
    landed: Sequence[LandedWork]
    dropped: Sequence[Line]  #: Torn down without a landing.
    running: Sequence[Open]
    waiting: Sequence[Open]

    merged: ClassVar[Sequence[str]] = ("needs_you", "landed", "dropped", "running", "waiting")

    @property
    def totals(self) -> Totals:
        """A task that has landed and goes on stands in two lists, and counts once."""
        still_there = (*self.needs_you, *self.running, *self.waiting)
        names = {(each.host, each.task, each.tokens) for each in still_there}
        lines = [
            *still_there,
            *self.dropped,
            *(each for each in self.landed if (each.host, each.task, each.tokens) not in names),
        ]
        costs = [each.cost for each in lines if each.cost is not None]
        return Totals(
            landed=len(self.landed),
            added=sum(each.added for each in self.landed),
            removed=sum(each.removed for each in self.landed),
            tokens=sum(each.tokens or 0 for each in lines),
            cost=sum(costs) if costs else None,
            partial=any(each.partial for each in lines),
        )

    def as_json(self) -> dict[str, object]:
        return {**super().as_json(), "totals": self.totals.as_json()}


class Totals(Fields):
    landed: int
    added: int
    removed: int
    tokens: int
    cost: float | None
    partial: bool


@dataclass(frozen=True, kw_only=True)
class MorningReport(HomeRequest[Morning]):
    """What needs you and why, what has landed, what still runs or waits, and the totals."""

    since: float | str | None = option(
        "how far back, such as 12h (default: 24h)", "AGE", convert=parse_duration
    )

    def run(self, context: Context) -> Morning:
        start = time.time() - float(_USUAL_SPAN if self.since is None else self.since)
        survey = Survey(context)
        status = rows.report(survey, with_queue=True)
        turns = {entry.task: turns_of(entry.view) for entry in survey.entries if entry.view}
        live = {row.instance: row for row in status.tasks}
        kept = {account.instance: account for account in accounts.every(context.home)}
        held = queue.held(context.home)
        groups: dict[str, list[Open]] = {"needs_you": [], "running": [], "waiting": []}
        for row in sorted(status.tasks, key=by_urgency):
            account = kept.get(row.instance or "")
            is_at_work = row.state in ("working", "busy")
            has_moved = account and row.task in turns and turns[row.task].has_moved_since(account.left_at)
            left = account if account and account.left_because and not (is_at_work or has_moved) else None
            landed_at = account.landed_at if account and row.state == "finished" and not left else None
            if landed_at and not turns[row.task].has_moved_since(landed_at):
                continue  # its landing is all that there is to tell
            group = "needs_you" if left or row.state in NEEDS_YOU else "running" if is_at_work else "waiting"
            is_ready_to_start = row.state == "queued" and not row.waits_for
            groups[group].append(
                _open(row, left, held.get(row.instance or "") if is_ready_to_start else None)
            )
        landed = [
            _landed(each, live.get(each.instance))
            for each in kept.values()
            if (each.landed_at or 0) >= start and each.landed_at
        ]
        dropped = [
            each for each in kept.values() if each.ended_at and each.ended_at >= start and not each.landed_at
        ]
        return Morning(
            complete=status.complete,
            diagnostics=status.diagnostics,
            needs_you=groups["needs_you"],
            landed=sorted(landed, key=lambda each: each.at),
            dropped=[
                Line(
                    task=each.task, title=each.title, tokens=each.tokens, cost=each.cost, partial=each.partial
                )
                for each in dropped
            ],
            running=groups["running"],
            waiting=groups["waiting"],
        )


def _open(row: TaskRow, left: Account | None, held_because: str | None) -> Open:
    """`left` is its account, if what the runner noted there as it left the task still holds."""
    return Open(
        task=row.task,
        title=row.title,
        tokens=row.tokens,
        cost=row.cost,
        partial=row.partial,
        state=row.state,
        reason=left.left_because if left else held_because,
        said=(left.question if left and row.state != "blocked" else None) or row.said,
        waits_for=row.waits_for,
    )


def _landed(account: Account, row: TaskRow | None) -> LandedWork:
    spent, at = row or account, account.landed_at or 0
    return LandedWork(
        task=account.task,
        title=account.title,
        tokens=spent.tokens,
        cost=spent.cost,
        partial=spent.partial,
        into=account.into,
        commit=None if account.by_others else account.commit,
        added=account.added,
        removed=account.removed,
        attempts=account.failed_landings + 1,
        at=at,
        seconds=round(at - account.started_at) if account.started_at else None,
    )
