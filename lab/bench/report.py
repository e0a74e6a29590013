"""The targets, and the table that sets the medians beside them."""

from __future__ import annotations

from lab.bench.timing import FLOOR, OURS, PEER, Timings
from lab.bench.tools import EXIT, EXIT_AGAIN, INTERRUPT, RELAUNCH, TEARDOWN

SEND, HELP, COMPLETION = "send", "--help", "completing a task id"
#: The most that each may take, in floors.
OVER_THE_FLOOR = {
    EXIT: 1.5,
    RELAUNCH: 2.5,
    TEARDOWN: 2.0,
    INTERRUPT: 1.3,
    EXIT_AGAIN: 1.3,
    SEND: 2.0,
    HELP: 0.4,
    COMPLETION: 0.4,
    "status of 500 records, 50 running": 3,
    "relaunch --all of 50 tasks": 40,
}
#: How many times as fast as firstmate each must be. 0.8 is 1.25 times its time.
BESIDE_FIRSTMATE = {EXIT: 10, RELAUNCH: 10, TEARDOWN: 5, INTERRUPT: 0.8, EXIT_AGAIN: 0.8}
MEMORY_LIMIT = 80 * 10**6
_HEADS = ("Command", "ms", "Floor, ms", "Floors", "Target", "firstmate, ms", "Times as fast", "Target", "MB")


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def table(timings: Timings) -> list[str]:
    """In Markdown, so that it can go into the docs as it is."""
    rows = [_HEADS, *(_row(timings, name) for name in timings.rows)]
    shown = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(3, *map(len, column)) for column in shown]
    heads, *body = zip(*shown, strict=True)
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (heads, rule, *body)]


def memory(timings: Timings) -> str:
    peak, row = max((_peak(timings, row), row) for row in timings.rows)
    limit = f"under {MEMORY_LIMIT / 1e6:g} MB: {verdict(peak < MEMORY_LIMIT)}"
    return f"Peak memory: {peak / 1e6:.0f} MB, in {row}; {limit}."


def _row(timings: Timings, name: str) -> tuple[str, ...]:
    ours, over, beside = timings.ours(name), ["", "", ""], ["", "", ""]
    if floor := timings.median(name, FLOOR):
        most = OVER_THE_FLOOR.get(name)
        target = f"at most {most:g}: {verdict(ours / floor <= most)}" if most else ""
        over = [f"{floor * 1000:.0f}", f"{ours / floor:.2f}", target]
    if peer := timings.median(name, PEER):
        least = BESIDE_FIRSTMATE[name]
        beside = [
            f"{peer * 1000:.0f}",
            f"{peer / ours:.2f}",
            f"at least {least:g}: {verdict(peer / ours >= least)}",
        ]
    return (name, f"{ours * 1000:.0f}", *over, *beside, f"{_peak(timings, name) / 1e6:.0f}")


def _peak(timings: Timings, row: str) -> int:
    return max(sample.peak_bytes for sample in timings.rows[row][OURS])
