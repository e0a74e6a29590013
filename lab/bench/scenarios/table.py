"""The table that a person sees, with each task's work to land."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lab.bench.fleets import BusyFleet
from lab.bench.report import Row, compared
from lab.bench.run import Run
from lab.bench.timing import RELEASE, Sample, require, timed

_CHANGED = 5


def table(run: Run) -> list[Row]:
    """The table on a terminal for 500 records, 100 running, beside the release."""
    timings, fleet = run.timings(), run.busy_fleet
    row, in_turn = f"the table on a terminal: {fleet.name}", itertools.cycle(fleet.tasks)
    runs = {who: partial(_table, fleet, commands, in_turn) for who, commands in run.installs.items()}
    timings.repeat(row, runs, run.slow_rounds)
    return [compared(timings, row, RELEASE, 0.2)]


def _table(fleet: BusyFleet, commands: Path, in_turn: Iterator[str]) -> Sample:
    for task in itertools.islice(in_turn, _CHANGED):
        with (fleet.sandbox.worktree(task) / f"{task}.txt").open("a") as file:
            file.write("more\n")
    sample = timed(fleet.sandbox, commands / "fm-fleet", "status", env={"NO_COLOR": "1"}, on_a_terminal=True)
    with_work = re.findall(r"(?m)^\W*((?:running|stopped)-\d+) .*\b1 commit", sample.stdout)
    require(sorted(with_work) == sorted(fleet.tasks), f"the table lacks some work: {sample.stdout[:2000]}")
    return sample
