"""What is timed. A scenario adds rows to the timings, and returns the lines that go under the table."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from controlplane.testing import Sandbox
from lab.bench import passes
from lab.bench.report import COMPLETION, HELP, verdict
from lab.bench.timing import FLOOR, GIT, OURS, Sample, Timings, floor, require, timed
from lab.bench.tools import EXIT, EXIT_AGAIN, INTERRUPT, RELAUNCH, TEARDOWN, Ours, Tool

_LIFE = (INTERRUPT, RELAUNCH, EXIT, EXIT_AGAIN, TEARDOWN)
_SLOW_ROUNDS = 3
_FEW = 5
_PRESS_TAB = """
. "$1"
COMP_WORDS=(fm-control "$2") COMP_CWORD=1 COMP_LINE="fm-control $2" COMP_POINT=$((11 + ${#2}))
complete -p fm-control >"$1.spec"
read -r spec <"$1.spec"
function=${spec#*-F }
"${function%% *}" fm-control "$2" fm-control
printf '%s\\n' "${COMPREPLY[@]}"
"""
_PSUTIL_PASS = """
import psutil, time
started = time.perf_counter()
list(psutil.process_iter(["ppid", "name", "status", "uids", "cwd", "exe", "cmdline", "environ"]))
print(time.perf_counter() - started)
"""


def lifecycle(timings: Timings, tools: Sequence[Tool], rounds: int, suffix: str = "") -> None:
    """Each tool takes a new task through its life in every round, after one life that warms the caches."""
    sandbox = tools[0].sandbox
    for number in range(rounds + 1):
        _say(f"a task's life{suffix}: {f'round {number} of {rounds}' if number else 'warming up'}")
        for task, step in _life(tools):
            runs = {tool.name: partial(tool.do, step, task) for tool in tools}
            (timings if number else Timings()).take(step + suffix, {**runs, FLOOR: partial(floor, sandbox)})


def fleet(timings: Timings, running: int, rounds: int) -> list[str]:
    few, records = min(_FEW, running), running * 10
    with Ours() as small, Ours() as large:
        _say(f"spawning {running} tasks")
        for tool, count in ((small, few), (large, running)):
            for number in range(count):
                tool.spawn(f"task-{number}")
        sandbox = large.sandbox

        def take(row: str, run: Callable[[], Sample]) -> None:
            timings.take(row, {OURS: run, FLOOR: partial(floor, sandbox)})

        for _ in range(min(rounds, _SLOW_ROUNDS)):
            take(f"relaunch --all of {running} tasks", partial(_relaunch_all, sandbox, running))
        _say(f"adding {records - running} stopped tasks")
        _add_stopped_tasks(large, records - running)
        script = sandbox.root / "completion.bash"
        script.write_text(timed(sandbox, "fm-fleet", "completion", "bash").stdout)
        many_row, few_row = f"status of {records} records, {running} running", f"status of {few} running"
        for _ in range(rounds):
            take(many_row, partial(_status, sandbox, records, running))
            take(few_row, partial(_status, small.sandbox, few, few))
            take(HELP, partial(_prints, "usage:", sandbox, "fm-control", "--help"))
            take(
                COMPLETION,
                partial(_prints, "task-0", sandbox, "bash", "-c", _PRESS_TAB, "-", script, "task-"),
            )
    ratio = timings.ours(many_row) / timings.ours(few_row)
    return [f"The status of {records} records takes {ratio:.2f} times as long as that of {few}."]


def crowd(timings: Timings, size: int, rounds: int) -> list[str]:
    suffix, notes = f", among {size} processes", []
    with Ours() as tool, _idle_processes(tool.sandbox, size):
        sandbox, marks = tool.sandbox, tool.sandbox.root / "marks"
        lifecycle(timings, [tool], min(rounds, _SLOW_ROUNDS), suffix)
        one_pass = statistics.median(
            float(timed(sandbox, sys.executable, "-c", _PSUTIL_PASS).stdout) for _ in range(_SLOW_ROUNDS)
        )
        for task, step in _life([tool]):
            tool.do(step, task, [sys.executable, "-P", passes.__file__, marks])
            looks, listings = map(marks.read_text().count, (passes.OBSERVATION, passes.PASS))
            require(looks and listings, f"the observations of {step} could not be counted")
            extra = (timings.ours(step + suffix) - timings.ours(step)) * 1000
            notes.append(
                f"- {step}: {extra:.0f} ms more; observations {looks}, passes {listings}; "
                f"at most one pass each: {verdict(listings <= looks)}"
            )
    return [f"Among {size} idle processes, where one pass of psutil takes {one_pass * 1000:.0f} ms:", *notes]


def large_repository(timings: Timings, files: int, rounds: int) -> list[str]:
    row = f"{TEARDOWN} of {files} files"
    with Ours() as tool:
        sandbox, twin = tool.sandbox, tool.sandbox.root / "twin"
        _say(f"making a repository of {files} files")
        for number in range(files):
            path = sandbox.project / f"folder-{number // 100}" / f"file-{number}"
            path.parent.mkdir(exist_ok=True)
            path.write_text(f"{number}\n")
        for step in (
            ["config", "gc.auto", "0"],
            ["add", "."],
            ["commit", "-qm", "Grow"],
            ["push", "-q", "origin", "main"],
        ):
            sandbox.git(sandbox.project, *step)
        by_hand = 'git -C "$2" status --porcelain && git -C "$1" worktree remove "$2"'
        for number in range(min(rounds, _SLOW_ROUNDS)):
            task = f"large-{number}"
            tool.spawn(task)
            sandbox.git(sandbox.project, "worktree", "add", "--quiet", "--detach", str(twin))
            for worktree in (sandbox.worktree(task), twin):
                sandbox.git(worktree, "status")  # a new index has git read the newest files again
            os.sync()  # files that have not reached the disk are far quicker to remove, and the twin is newer
            git = partial(timed, sandbox, "sh", "-c", by_hand, "-", sandbox.project, twin)
            timings.take(row, {OURS: partial(tool.do, TEARDOWN, task), GIT: git})
    gits = timings.median(row, GIT)
    assert gits
    ratio = timings.ours(row) / gits
    return [f"{row} takes {ratio:.2f} times as long as git's own status and removal, {gits * 1000:.0f} ms."]


def _life(tools: Sequence[Tool]) -> Iterator[tuple[str, str]]:
    """Spawn a task, and give each step once the task is ready for it."""
    task = f"bench-{os.urandom(4).hex()}"  # firstmate makes /tmp/fm-<id>
    for tool in tools:
        tool.spawn(task)
    for step in _LIFE:
        for tool in tools if step == TEARDOWN else ():
            tool.do(RELAUNCH, task)  # so that there is an agent to stop
        yield task, step


def _relaunch_all(sandbox: Sandbox, running: int) -> Sample:
    before = {agent.pid for agent in sandbox.agents() if agent.alive}
    sample = timed(sandbox, "fm-fleet", "relaunch", "--all")
    after = {agent.pid for agent in sandbox.agents() if agent.alive}
    require(len(after) == running and not after & before, "relaunch --all did not replace every agent")
    return sample


def _status(sandbox: Sandbox, records: int, running: int) -> Sample:
    sample = timed(sandbox, "fm-fleet", "status", "--json")
    states = [(row["record"], row["agent"]) for row in json.loads(sample.stdout)["tasks"]]
    wanted = [("valid", "alive")] * running + [("valid", "stopped")] * (records - running)
    require(sorted(states) == wanted, f"status does not show {records} valid records with {running} agents")
    return sample


def _prints(word: str, sandbox: Sandbox, *argv: str | Path) -> Sample:
    sample = timed(sandbox, *argv)
    require(word in sample.stdout.split(), f"{argv[0]} printed no '{word}': {sample.stdout}")
    return sample


def _add_stopped_tasks(tool: Ours, count: int) -> None:
    """Copies of a real task whose pane has closed, each with a worktree of its own."""
    sandbox, model = tool.sandbox, "stopped-0"
    tool.spawn(model)
    record, agent = sandbox.record(model), sandbox.agent(model)
    tool.tmux.close(record)
    sandbox.eventually(lambda: not agent.alive)
    for number in range(1, count):
        task = f"stopped-{number}"
        sandbox.git(
            sandbox.project, "worktree", "add", "-qb", f"fm/{task}", record["worktree"].replace(model, task)
        )
        record.path.with_stem(task).write_text(record.text.replace(model, task))


@contextlib.contextmanager
def _idle_processes(sandbox: Sandbox, count: int) -> Iterator[None]:
    _say(f"starting {count} idle processes")
    pids = []
    try:
        for _ in range(count):
            pids.append(os.posix_spawnp("sleep", ["sleep", "3600"], sandbox.env))
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
