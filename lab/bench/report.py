"""The rows of the report, each with its target, and the Markdown table of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lab.bench.timing import OURS, Timings

_HEADS = ("What", "Ours", "Beside", "Ratio", "Target", "Result")


class Row(NamedTuple):
    what: str
    ours: str
    beside: str = ""
    ratio: str = ""
    target: str = ""
    result: str = ""


def compared(timings: Timings, what: str, other: str, at_most: float | None = None) -> Row:
    """Our median beside that of `other`, which may not have run."""
    ours, target = timings.median(what, OURS), f"at most {at_most:g}" if at_most else ""
    if other not in timings.rows[what]:
        return Row(what, duration(ours), target=target, result="not compared")
    theirs = timings.median(what, other)
    result = _verdict(ours / theirs <= at_most) if at_most else ""
    return Row(what, duration(ours), f"{other}, {duration(theirs)}", f"{ours / theirs:.2f}", target, result)


def judged(what: str, figure: str, target: str, met: bool) -> Row:
    return Row(what, figure, target=target, result=_verdict(met))


def memory(what: str, peak_bytes: int, *, under_megabytes: int) -> Row:
    met = peak_bytes < under_megabytes * 1e6
    return judged(f"{what}: peak memory", f"{peak_bytes / 1e6:.0f} MB", f"under {under_megabytes} MB", met)


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def table(rows: Iterable[Row]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in (_HEADS, ["---"] * len(_HEADS), *rows)]


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"
