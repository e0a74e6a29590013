"""Forecasting conflicts, beside the least that it takes to see whether anything has changed."""

from __future__ import annotations

import json
import time
from functools import partial

from controlplane.testing import Sandbox
from lab.bench.fleets import give_work, grow_project
from lab.bench.report import Row, compared
from lab.bench.run import Run
from lab.bench.timing import OURS, Sample, require, timed

_EACH = "git status in each"
_STATUS_IN_EACH = 'for worktree; do git -C "$worktree" status --porcelain || exit; done'


def conflicts(run: Run) -> list[Row]:
    """A second fm-fleet conflicts on 50 tasks of 10,000 files, beside git status in each."""
    timings, files = run.timings(), run.size(10_000)
    tasks = [f"task-{number}" for number in range(run.size(50))]
    row = f"conflicts again, {len(tasks)} tasks of {files:,} files"
    with run.product() as tool:
        sandbox = tool.sandbox
        grow_project(sandbox, files)
        tool.install_chat()
        tool.spawn_chats(tasks, "Hello.")
        time.sleep(1)  # git reads the files again for as long as they are as new as its index
        for task in tasks[:2]:
            (sandbox.worktree(task) / "README").write_text(f"{task}\n")
        give_work(sandbox, tasks)
        by_hand = partial(timed, sandbox, "sh", "-c", _STATUS_IN_EACH, "-", *map(sandbox.worktree, tasks))
        timings.repeat(row, {OURS: partial(_forecast, sandbox), _EACH: by_hand}, run.slow_rounds)
    return [compared(timings, row, _EACH, 1.5)]


def _forecast(sandbox: Sandbox) -> Sample:
    sample = timed(sandbox, "fm-fleet", "conflicts", "--json")
    found = json.loads(sample.stdout)
    pairs = [(each["task"], each["other"]) for each in found["conflicts"]]
    require(found["complete"] and pairs == [("task-0", "task-1")], f"conflicts found {found}")
    return sample
