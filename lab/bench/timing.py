"""Timing fresh processes, and keeping their samples."""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from controlplane.testing import Sandbox

OURS, RELEASE, WORKMUX, FIRSTMATE, GIT = "ours", "release", "workmux", "firstmate", "git"
_ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"


class Failed(Exception):
    """A command did not do its job, so its time would mean nothing."""


class Sample(NamedTuple):
    """The CPU time and the peak cover the programs that the command ran."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str


def timed(
    sandbox: Sandbox,
    *argv: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_a_terminal: bool = False,
) -> Sample:
    figures = sandbox.root / "stopwatch"
    terminal = [sys.executable, "-ISc", _ON_A_TERMINAL] if on_a_terminal else []
    stopwatch = [sys.executable, "-IS", str(Path(__file__).with_name("stopwatch.py"))]
    result = sandbox.run(*terminal, *stopwatch, figures, *argv, cwd=cwd, env=env)
    said = f"{' '.join(map(str, argv))} exited {result.status}:\n{result.stdout[-2000:]}{result.stderr}"
    require(result.status == 0, said)
    seconds, cpu_seconds, peak = figures.read_text().split()
    return Sample(float(seconds), float(cpu_seconds), int(peak), result.stdout)


def printing(text: str, sandbox: Sandbox, *argv: str | Path) -> Sample:
    """As `timed`, for a command whose job is to print `text`."""
    sample = timed(sandbox, *argv)
    require(text in sample.stdout, f"{argv[0]} printed no '{text}': {sample.stdout[-2000:]}")
    return sample


def cpu_seconds_of(process: psutil.Process) -> float:
    """With the programs that it has run to their end."""
    return float(sum(process.cpu_times()[:4]))


def require(fact: object, otherwise: str) -> None:
    if not fact:
        raise Failed(otherwise)


class Timings:
    """The samples of each row, by who ran."""

    def __init__(self, *, cpu: bool = False) -> None:
        self.rows: defaultdict[str, dict[str, list[Sample]]] = defaultdict(dict)
        self._cpu = cpu

    def take(self, row: str, runs: Mapping[str, Callable[[], Sample]]) -> None:
        """Run each once. Who goes first changes every time, so that nobody always finds a warm machine."""
        names = list(runs)
        first = len(self.rows[row].get(names[0], ())) % len(names)
        for name in (*names[first:], *names[:first]):
            self.rows[row].setdefault(name, []).append(runs[name]()._replace(stdout=""))

    def repeat(self, row: str, runs: Mapping[str, Callable[[], Sample]], rounds: int) -> None:
        """`take` so many times, after one run of each that warms the caches."""
        for run in runs.values():
            run()
        for _ in range(rounds):
            self.take(row, runs)

    def median(self, row: str, who: str = OURS) -> float:
        samples = self.rows[row][who]
        return statistics.median(each.cpu_seconds if self._cpu else each.seconds for each in samples)

    def peak(self, row: str) -> int:
        return max(sample.peak_bytes for sample in self.rows[row][OURS])
