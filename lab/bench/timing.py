"""Timing fresh processes, and keeping their samples."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane.testing import Sandbox

OURS, PEER, WORKMUX = "ours", "firstmate", "workmux"
#: The yardsticks that a command is timed beside.
FLOOR, BARE, GIT = "import floor", "bare interpreter", "git"
_FLOOR_PROGRAM = (
    "import pluggy, psutil, filelock, libtmux\n"
    "from importlib.metadata import entry_points\n"
    "entry_points(group='fm_controlplane.backends')"
)


class Failed(Exception):
    """A command did not do its job, so its time would mean nothing."""


class Sample(NamedTuple):
    seconds: float
    peak_bytes: int
    stdout: str


def timed(
    sandbox: Sandbox, *argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Sample:
    figures = sandbox.root / "stopwatch"
    stopwatch = Path(__file__).with_name("stopwatch.py")
    result = sandbox.run(sys.executable, "-IS", stopwatch, figures, *argv, cwd=cwd, env=env)
    said = f"{' '.join(map(str, argv))} exited {result.status}:\n{result.stdout}{result.stderr}"
    require(result.status == 0, said)
    seconds, peak = figures.read_text().split()
    return Sample(float(seconds), int(peak), result.stdout)


def floor(sandbox: Sandbox) -> Sample:
    return timed(sandbox, sys.executable, "-c", _FLOOR_PROGRAM)


def bare(sandbox: Sandbox) -> Sample:
    return timed(sandbox, sys.executable, "-c", "pass")


def require(fact: object, otherwise: str) -> None:
    if not fact:
        raise Failed(otherwise)


class Timings:
    """The samples of each row, by who ran."""

    def __init__(self) -> None:
        self.rows: defaultdict[str, dict[str, list[Sample]]] = defaultdict(dict)

    def take(self, row: str, runs: Mapping[str, Callable[[], Sample]]) -> None:
        """Run each once. Who goes first changes every time, so that nobody always finds a warm machine."""
        names = list(runs)
        first = len(self.rows[row].get(OURS, ())) % len(names)
        for name in (*names[first:], *names[:first]):
            self.rows[row].setdefault(name, []).append(runs[name]())

    def median(self, row: str, who: str = OURS) -> float | None:
        samples: Sequence[Sample] = self.rows[row].get(who, ())
        return statistics.median(each.seconds for each in samples) if samples else None

    def ours(self, row: str) -> float:
        return statistics.median(each.seconds for each in self.rows[row][OURS])
