"""A plan, the end of a run and the morning's report, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from controlplane.cli.terminal import paint
from controlplane.cli.wording.states import counted, incomplete_lines, money, spent, state_word
from controlplane.results import name_of
from controlplane.survey.past import WORDS
from controlplane.text import duration

if TYPE_CHECKING:
    from controlplane.api.runner import Night
    from controlplane.verbs.queue import Plan
    from controlplane.verbs.report import LandedWork, Line, Morning, Open

_WHY = {**WORDS, "died": WORDS["stopped"], "finished": "its agent has finished, and nobody has looked"}


def plan_lines(plan: Plan) -> Iterator[str]:
    """Each task stands further in than those that it waits for."""
    for each in plan.tasks:
        notes = [f"after {', '.join(each.after)}"] if each.after else []
        if each.land:
            notes.append("to be landed")
        if each.already:
            notes.append(f"{each.already} already")
        about = f" ({'; '.join(notes)})" if notes else ""
        indent = "  " * min(each.step - 1, 10)
        yield f"{indent}{each.step}. {each.task}{about}: {each.title or ''}".removesuffix(": ")
    new = counted(sum(not each.already for each in plan.tasks), "task")
    yield f"dry run: would queue {new}" if plan.result == "dry-run" else f"queued {new}"


def night_lines(night: Night) -> Iterator[str]:
    yield from (f"{each.task} needs you: {each.reason}" for each in night.left)
    held: dict[str, list[str]] = {}
    for each in night.waiting:
        held.setdefault(each.reason, []).append(each.task)
    yield from (f"still waiting ({reason}): {' '.join(tasks)}" for reason, tasks in held.items())
    counts = {
        "landed": night.landed,
        "finished": night.finished,
        "for you": night.left,
        "waiting": night.waiting,
    }
    parts = [f"{len(tasks)} {word}" for word, tasks in counts.items() if tasks] or ["nothing to do"]
    if night.cost is not None:
        parts.append(f"estimated cost {money(night.cost)}")
    yield f"run{', interrupted' if night.interrupted else ''}: {', '.join(parts)}"


def morning_lines(morning: Morning) -> Iterator[str]:
    yield from _section("Needs you", [line for each in morning.needs_you for line in _needing(each)])
    yield from _section("Landed", [line for each in morning.landed for line in _landed(each)])
    yield from _section("Torn down without a landing", [_heading(each) for each in morning.dropped])
    yield from _section("Running", [_heading(each) for each in morning.running])
    yield from _section("Waiting", [f"{_heading(each)} ({_awaited(each)})" for each in morning.waiting])
    yield from incomplete_lines(morning.diagnostics)
    totals = morning.totals
    parts = [
        f"{totals.landed} landed (+{totals.added} -{totals.removed})",
        f"{len(morning.needs_you)} for you",
    ]
    parts += [f"{len(morning.running)} running", f"{len(morning.waiting)} waiting"]
    if totals.tokens:
        parts.append(spent(totals.tokens, totals.cost, totals.partial))
    yield f"Total: {', '.join(parts)}"


def _section(title: str, lines: Sequence[str]) -> Sequence[str]:
    return [paint([(title, "bold")]), *(f"  {line}" for line in lines), ""] if lines else []


def _heading(line: Line) -> str:
    return f"{name_of(line.task, line.host)}: {line.title}" if line.title else name_of(line.task, line.host)


def _needing(task: Open) -> list[str]:
    why = task.reason or _WHY.get(task.state, state_word(task.state))
    return [_heading(task), f"    {why}: {task.said}" if task.said else f"    {why}"]


def _landed(work: LandedWork) -> list[str]:
    facts = [f"{work.commit[:9]} in {work.into}" if work.commit else f"merged into {work.into} without land"]
    if work.added or work.removed:  # neither is known of a merge by somebody else
        facts.append(f"+{work.added} -{work.removed}")
    facts.append(counted(work.attempts, "attempt"))
    if work.seconds is not None:
        facts.append(duration(work.seconds))
    if work.cost is not None:
        facts.append(money(work.cost, work.partial))
    return [_heading(work), f"    {', '.join(facts)}"]


def _awaited(task: Open) -> str:
    if task.reason:
        return f"not started: {task.reason}"
    return f"after {', '.join(task.waits_for)}" if task.waits_for else state_word(task.state)
