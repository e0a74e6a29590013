"""What is timed. A scenario adds rows to the timings, and returns the lines that go under the table."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from controlplane.testing import Sandbox
from lab.bench import passes
from lab.bench.report import COMPLETION, HELP, PATH, verdict
from lab.bench.timing import BARE, FLOOR, GIT, OURS, Sample, Timings, bare, floor, require, timed
from lab.bench.tools import EXIT, EXIT_AGAIN, INTERRUPT, RELAUNCH, TEARDOWN, Ours, Tool

_LIFE = (INTERRUPT, RELAUNCH, EXIT, EXIT_AGAIN, TEARDOWN)
_SLOW_ROUNDS = 3
_RECORDS_A_RUNNING_TASK = 25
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
    bulk, records = (running + 1) // 2, running * _RECORDS_A_RUNNING_TASK
    bulk_row = f"relaunch --all of {bulk} tasks"
    with Ours() as tool:
        sandbox = tool.sandbox

        def take(row: str, run: Callable[[], Sample], yardstick: str = FLOOR) -> None:
            timings.take(row, {OURS: run, yardstick: partial(bare if yardstick == BARE else floor, sandbox)})

        _say(f"spawning {running} tasks")
        for number in range(bulk):
            tool.spawn(f"task-{number}")
        singly = sum(tool.do(RELAUNCH, f"task-{number}").seconds for number in range(bulk))
        for _ in range(min(rounds, _SLOW_ROUNDS)):
            take(bulk_row, partial(_relaunch_all, sandbox, bulk))
        for number in range(bulk, running):
            tool.spawn(f"task-{number}")
        _say(f"adding {records - running} stopped tasks")
        _add_stopped_tasks(tool, records - running)
        script, worktree = sandbox.root / "completion.bash", str(sandbox.worktree("task-0"))
        script.write_text(timed(sandbox, "fm-fleet", "completion", "bash").stdout)
        for _ in range(rounds):
            take(
                f"status of {records} records, {running} running", partial(_status, sandbox, records, running)
            )
            take(PATH, partial(_prints, worktree, sandbox, "fm-control", "task-0", "path"), BARE)
            take(HELP, partial(_prints, "usage:", sandbox, "fm-control", "--help"), BARE)
            tab = partial(_prints, "task-0", sandbox, "bash", "-c", _PRESS_TAB, "-", script, "task-")
            take(COMPLETION, tab, BARE)
    share = timings.ours(bulk_row) / singly
    return [
        f"{bulk_row} takes {share:.2f} of the time of single commands; a third: {verdict(share <= 1 / 3)}."
    ]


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
    ratio = timings.ours(EXIT + suffix) / timings.ours(EXIT)
    return [
        f"Among {size} idle processes, where one pass of psutil takes {one_pass * 1000:.0f} ms:",
        *notes,
        f"- {EXIT} takes {ratio:.2f} times as long as without them; at most twice: {verdict(ratio <= 2)}",
    ]


def large_repository(timings: Timings, files: int, rounds: int) -> None:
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
        git = partial(timed, sandbox, "git", "-C", sandbox.project, "worktree")
        for number in range(min(rounds, _SLOW_ROUNDS)):
            task = f"large-{number}"
            spawn = partial(
                timed, sandbox, "fm-spawn", task, sandbox.project, "--backend=tmux", "--harness=claude"
            )
            add = partial(git, "add", "--quiet", "--detach", twin)
            timings.take(f"fm-spawn of {files} files", {OURS: spawn, GIT: add})
            tool.await_agent(task)
            for worktree in (sandbox.worktree(task), twin):
                sandbox.git(worktree, "status")  # a new index has git read the newest files again
            os.sync()  # files that have not reached the disk are far quicker to remove
            removals = {OURS: partial(tool.do, TEARDOWN, task), GIT: partial(git, "remove", twin)}
            timings.take(f"{TEARDOWN} of {files} files", removals)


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
    # Copied by hand, since each `git worktree add` reads all the worktrees before it.
    common = sandbox.project / ".git"
    branches = "".join(f"create refs/heads/fm/stopped-{number} HEAD\n" for number in range(1, count))
    subprocess.run(
        ["git", "-C", common, "update-ref", "--stdin"], input=branches.encode(), env=sandbox.env, check=True
    )
    for number in range(1, count):
        task = f"stopped-{number}"
        for folder in (Path(record["worktree"]), common / "worktrees" / model):
            copy = shutil.copytree(folder, folder.with_name(task))
            for path in (copy / name for name in (".git", "gitdir", "HEAD", "fm-owner")):
                if path.exists():
                    path.write_text(path.read_text().replace(model, task))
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
