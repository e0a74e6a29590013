"""Sizes beyond most fleets and projects. Each takes minutes."""

from __future__ import annotations

import json
import os
from functools import partial

from controlplane.testing import Sandbox
from lab.bench.fleets import add_stopped_tasks, grow_project
from lab.bench.report import Row, compared, memory
from lab.bench.run import Run
from lab.bench.timing import GIT, OURS, RELEASE, Sample, require, timed
from lab.bench.tools import RELAUNCH, TEARDOWN, Product

_SINGLY = "one command for each"


def fleet(run: Run) -> list[Row]:
    """relaunch --all of 100 tasks, and the status of 5,000 records."""
    timings, tasks = run.timings(), [f"task-{number}" for number in range(run.size(100))]
    records = 50 * len(tasks)
    bulk, status = f"relaunch --all of {len(tasks)} tasks", f"status of {records:,} records"
    with run.product() as tool:
        for task in tasks:
            tool.spawn(task)
        at_once = partial(_relaunch_all, tool.sandbox, len(tasks))
        timings.take(bulk, {OURS: at_once, _SINGLY: partial(_relaunch_each, tool, tasks)})
        add_stopped_tasks(tool, records - len(tasks))
        look = partial(_status, tool.sandbox, records, len(tasks))
        runs = {who: partial(look, str(commands / "fm-fleet")) for who, commands in run.installs.items()}
        timings.repeat(status, runs, run.slow_rounds)
    return [
        compared(timings, bulk, _SINGLY, 0.33),
        compared(timings, status, RELEASE),
        memory(status, timings.peak(status), under_megabytes=150),
    ]


def repository(run: Run) -> list[Row]:
    """A spawn and a teardown of 100,000 files beside git's own worktree add and remove."""
    timings, files = run.timings(), run.size(100_000)
    with run.product() as tool:
        sandbox, twin = tool.sandbox, tool.sandbox.root / "twin"
        grow_project(sandbox, files)
        git = partial(timed, sandbox, "git", "-C", sandbox.project, "worktree")
        for number in range(run.slow_rounds):
            task = f"large-{number}"
            spawns = {OURS: partial(tool.spawn, task), GIT: partial(git, "add", "--quiet", "--detach", twin)}
            timings.take(f"spawn of {files:,} files", spawns)
            for worktree in (sandbox.worktree(task), twin):
                sandbox.git(worktree, "status")  # a new index has git read the newest files again
            os.sync()  # files that have not reached the disk are far quicker to remove
            removals = {OURS: partial(tool.do, TEARDOWN, task), GIT: partial(git, "remove", twin)}
            timings.take(f"teardown of {files:,} files", removals)
    return [compared(timings, row, GIT, 1.5) for row in timings.rows]


def _relaunch_all(sandbox: Sandbox, running: int) -> Sample:
    before = {agent.pid for agent in sandbox.agents() if agent.alive}
    sample = timed(sandbox, "fm-fleet", "relaunch", "--all")
    after = {agent.pid for agent in sandbox.agents() if agent.alive}
    require(len(after) == running and not after & before, "relaunch --all did not replace every agent")
    return sample


def _relaunch_each(tool: Product, tasks: list[str]) -> Sample:
    seconds, cpu_seconds, peaks, _ = zip(*(tool.do(RELAUNCH, task) for task in tasks), strict=True)
    return Sample(sum(seconds), sum(cpu_seconds), max(peaks), "")


def _status(sandbox: Sandbox, records: int, running: int, program: str) -> Sample:
    sample = timed(sandbox, program, "status", "--json")
    states = [(row["record"], row["agent"]) for row in json.loads(sample.stdout)["tasks"]]
    wanted = [("valid", "alive")] * running + [("valid", "stopped")] * (records - running)
    require(sorted(states) == wanted, f"status does not show {records} valid records with {running} agents")
    return sample
