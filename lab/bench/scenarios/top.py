"""Measuring `fm-fleet top` in a tmux pane of 140x40."""

from __future__ import annotations

import re
import time

import psutil

from lab.bench.report import Row, duration, judged
from lab.bench.run import Run
from lab.bench.timing import cpu_seconds_of, require

_TASK_ROW = re.compile(r"(?m)^[▶ ] (?:running|stopped)-\d+ .*")
_COUNTED = re.compile(r" \+\d+ -\d+ ")
_PATIENCE = 120


def top(run: Run) -> list[Row]:
    """The dashboard's first minute on that same fleet."""
    fleet, minute = run.busy_fleet, run.size(60)
    tmux, began = fleet.tool.tmux, time.monotonic()
    window = ("-d", "-P", "-F", "#{pane_id}", "-x", "140", "-y", "40")
    pane = tmux.tmux("new-session", "-s", "top", *window, str(run.ours / "fm-fleet"), "top")
    process = psutil.Process(int(tmux.show(pane, "pane_pid")))

    def seconds_until_rows(*, counted: bool) -> float:
        while time.monotonic() < began + _PATIENCE:
            rows = _TASK_ROW.findall(tmux.screen(pane))
            if rows and (not counted or all(map(_COUNTED.search, rows))):
                return time.monotonic() - began
            time.sleep(0.1)
        require(False, f"the dashboard did not fill its screen:\n{tmux.screen(pane)}")
        return _PATIENCE

    shown, counted = seconds_until_rows(counted=False), seconds_until_rows(counted=True)
    time.sleep(max(began + minute - time.monotonic(), 0))
    share = cpu_seconds_of(process) / (time.monotonic() - began)
    held = process.memory_info().rss
    tmux.tmux("kill-pane", "-t", pane)
    return [
        Row(f"top on {fleet.name}: its first screen", duration(shown)),
        Row("top: the work of every row on the screen", duration(counted)),
        judged(f"top: its first {minute} s", f"{share:.0%} of a core", "under a full core", share < 1),
        Row("top: its memory then", f"{held / 1e6:.0f} MB"),
    ]
