"""The targets, and the table that sets the medians beside them."""

from __future__ import annotations

from lab.bench.timing import BARE, FLOOR, GIT, OURS, PEER, WORKMUX, Timings
from lab.bench.tools import EXIT, EXIT_AGAIN, INTERRUPT, RELAUNCH, TEARDOWN

SEND, PATH, HELP, COMPLETION = "send", "path", "--help", "completing a task id"
LARGE_STATUS = "status of 5000 records, 200 running"
#: The most that each may take, as a multiple of its yardstick.
AT_MOST = {
    EXIT: 1.0,
    INTERRUPT: 1.0,
    EXIT_AGAIN: 1.0,
    RELAUNCH: 2.0,
    TEARDOWN: 1.5,
    SEND: 2.0,
    PATH: 5,
    HELP: 5,
    COMPLETION: 5,
    LARGE_STATUS: 6,
    "fm-spawn of 100000 files": 1.5,
    f"{TEARDOWN} of 100000 files": 1.5,
}
#: How many times as fast as firstmate each must be.
BESIDE_FIRSTMATE = {EXIT: 10, RELAUNCH: 10, TEARDOWN: 5, INTERRUPT: 1, EXIT_AGAIN: 1}
_MEMORY_LIMIT, _LARGE_STATUS_MEMORY_LIMIT = 80 * 10**6, 150 * 10**6
_HEADS = ("Command", "ms", "Yardstick", "Ratio", "Target", "firstmate, ms", "Times as fast", "Target", "MB")


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def table(timings: Timings) -> list[str]:
    return _markdown([_HEADS, *(_row(timings, name) for name in timings.rows)])


def beside_workmux(timings: Timings) -> list[str]:
    rows: list[tuple[str, ...]] = [("Command", "ms", "workmux, ms", "Ours / workmux")]
    for name in timings.rows:
        if peer := timings.median(name, WORKMUX):
            ours = timings.ours(name)
            rows.append((name, f"{ours * 1000:.0f}", f"{peer * 1000:.0f}", f"{ours / peer:.2f}"))
    return _markdown(rows)


def _markdown(rows: list[tuple[str, ...]]) -> list[str]:
    """Return the lines of a Markdown table, which can go into the docs as it is."""
    shown = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(3, *map(len, column)) for column in shown]
    heads, *body = zip(*shown, strict=True)
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (heads, rule, *body)]


def memory(timings: Timings) -> str:
    peaks = {row: _peak(timings, row) for row in timings.rows}
    large = peaks.pop(LARGE_STATUS, 0)
    peak, row = max((peak, row) for row, peak in peaks.items())
    judged = [(peak, row, _MEMORY_LIMIT)]
    if large:
        judged.append((large, LARGE_STATUS, _LARGE_STATUS_MEMORY_LIMIT))
    return "\n".join(
        f"Peak memory: {peak / 1e6:.0f} MB, in {row}; under {limit / 1e6:g} MB: {verdict(peak < limit)}."
        for peak, row, limit in judged
    )


def _row(timings: Timings, name: str) -> tuple[str, ...]:
    ours, over, beside = timings.ours(name), ["", "", ""], ["", "", ""]
    for yardstick in (FLOOR, BARE, GIT):
        if unit := timings.median(name, yardstick):
            most = AT_MOST.get(name)
            target = f"at most {most:g}: {verdict(ours / unit <= most)}" if most else ""
            over = [f"{yardstick}, {unit * 1000:.0f} ms", f"{ours / unit:.2f}", target]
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
