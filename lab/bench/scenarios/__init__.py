"""The scenarios. Each returns its rows of the report, and its docstring is its line in `--help`."""

from __future__ import annotations

from collections.abc import Callable

from lab.bench.report import Row
from lab.bench.run import Run
from lab.bench.scenarios import conflicts, landing, large, life, output, runner, table, talk, top, transcripts
from lab.bench.scenarios.workmux import workmux

Scenario = Callable[[Run], list[Row]]

#: What a run that names none takes, in this order.
USUAL: dict[str, Scenario] = {
    "life": life.life,
    "send": talk.send,
    "workmux": workmux,
    "firstmate": life.firstmate,
    "start-up": life.start_up,
    "wait": talk.wait,
    "crowd": life.crowd,
    "streams": output.streams,
    "untracked": output.untracked,
    "land": landing.land,
    "runner": runner.runner,
    "transcripts": transcripts.transcripts,
    "conflicts": conflicts.conflicts,
    "table": table.table,
    "top": top.top,
}
SCENARIOS: dict[str, Scenario] = {**USUAL, "large-fleet": large.fleet, "large-repo": large.repository}
