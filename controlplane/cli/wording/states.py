"""The words for a task's state, which the table, a task's own status and the dashboard share."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.results import Unseen, name_of
from controlplane.text import duration

if TYPE_CHECKING:
    from controlplane.survey.rows import TaskRow, Unlanded

_STATES = {"blocked": "asking", "busy": "changing"}
_LOST = {"gone": "its pane has gone", "foreign": "its pane is no longer its own"}
_NAMES_SHOWN = 3


def state_word(state: str) -> str:
    return _STATES.get(state, state)


def time_in_state(row: TaskRow) -> str:
    """Empty where nothing shows it."""
    return duration(max(int(time.time() - row.since), 0)) if row.since else ""


def trouble(row: TaskRow) -> str | None:
    """What is wrong with a task's record or pane, if anything is."""
    if row.record not in ("valid", "remote", "queued"):
        return f"its record is {row.record}; see fm-fleet doctor"
    return _LOST.get(row.endpoint) if row.state not in ("asleep", "stopped", "queued") else None


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def money(cost: float | None, partial: bool = False) -> str:
    """An estimate, with `+` if the true figure may be higher. Empty where there is none."""
    if cost is None:
        return ""
    return f"~${cost:.{2 if cost >= 0.01 else 4}f}{'+' if partial else ''}"


def spent(tokens: int, cost: float | None, partial: bool) -> str:
    return f"{tokens:,} tokens, estimated cost {money(cost, partial) or 'unknown'}"


def landing_note(row: TaskRow) -> str | None:
    """What stands between a task and its start, or its landing."""
    notes = [f"after {some_of(row.waits_for)}"] if row.waits_for else []
    if row.stacked_on:
        notes.append(f"on {row.stacked_on}")
    if row.conflicts:
        notes.append(f"conflicts with {some_of(row.conflicts)}")
    if row.check:
        notes.append(f"check {row.check.replace('-', ' ')}")
    return "; ".join(notes) or None


def to_land(work: Unlanded) -> str:
    parts = [counted(work.commits, "commit")] if work.commits else []
    if work.uncommitted:
        parts.append(f"{work.uncommitted} uncommitted")
    return ", ".join(parts) or "none"


def incomplete_lines(diagnostics: Sequence[Unseen]) -> list[str]:
    """One line for each cause, however many tasks it hides."""
    causes: dict[str, list[str]] = {}
    for each in diagnostics:
        causes.setdefault(f"{each.code}: {each.message}", []).append(name_of(each.task, each.host))
    return [
        f"incomplete{f' ({some_of(names)})' if any(names) else ''}: {cause}"
        for cause, names in causes.items()
    ]


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
