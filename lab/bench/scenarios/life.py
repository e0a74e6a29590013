"""The commands of one task's life."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from functools import partial

from controlplane.testing import Sandbox
from lab.bench.report import Row, compared, memory
from lab.bench.run import Run
from lab.bench.timing import FIRSTMATE, OURS, RELEASE, Sample, Timings, printing, timed
from lab.bench.tools import EXIT, EXIT_AGAIN, INTERRUPT, RELAUNCH, TEARDOWN, Firstmate, Product, Tool

_SPAWN, _STATUS = "spawn", "status of one task"
_OF_THE_RELEASE = {_STATUS: 0.6, INTERRUPT: 0.6, EXIT: 0.65, TEARDOWN: 0.7, RELAUNCH: 0.75, _SPAWN: 0.75}
_OF_FIRSTMATE = {EXIT: 0.1, RELAUNCH: 0.1, TEARDOWN: 0.2, INTERRUPT: 1, EXIT_AGAIN: 1}
_PRESS_TAB = """
. "$1"
COMP_WORDS=(fm-control "$2") COMP_CWORD=1 COMP_LINE="fm-control $2" COMP_POINT=$((11 + ${#2}))
complete -p fm-control >"$1.spec"
read -r spec <"$1.spec"
function=${spec#*-F }
"${function%% *}" fm-control "$2" fm-control
printf '%s\\n' "${COMPREPLY[@]}"
"""


def life(run: Run) -> list[Row]:
    """Status, interrupt, exit, teardown, relaunch and spawn beside the release."""
    with contextlib.ExitStack() as stack:
        tools = [stack.enter_context(Product(*install)) for install in run.installs.items()]
        timings = _lives(run, tools, run.rounds)
    rows = [compared(timings, step, RELEASE, most) for step, most in _OF_THE_RELEASE.items()]
    return [*rows, memory("a task's life", max(map(timings.peak, timings.rows)), under_megabytes=80)]


def firstmate(run: Run) -> list[Row]:
    """The same life beside firstmate's scripts."""
    assert run.firstmate
    with run.product() as ours, Firstmate(run.firstmate) as theirs:
        timings = _lives(run, [ours, theirs], run.slow_rounds)
    return [compared(timings, step, FIRSTMATE, most) for step, most in _OF_FIRSTMATE.items()]


def crowd(run: Run) -> list[Row]:
    """exit among 5,000 other processes, beside exit without them."""
    size, timings, quiet = run.size(5000), run.timings(), "without them"
    row = f"exit among {size:,} processes"
    with run.product() as tool:
        tool.spawn("task")

        def exits(who: str) -> None:
            for _ in range(2):
                timings.take(row, {who: partial(tool.do, EXIT, "task")})
                tool.do(RELAUNCH, "task")

        for _ in range(run.slow_rounds):
            exits(quiet)
            with _idle_processes(tool.sandbox, size):
                exits(OURS)
    return [compared(timings, row, quiet, 2)]


def start_up(run: Run) -> list[Row]:
    """--help, path and completion beside a Python that does nothing."""
    timings, bare = run.timings(), "bare Python"
    with run.product() as tool:
        tool.spawn("task")
        sandbox, script = tool.sandbox, tool.sandbox.root / "completion.bash"
        script.write_text(timed(sandbox, "fm-fleet", "completion", "bash").stdout)
        commands = {
            "--help": ("usage:", "fm-control", "--help"),
            "path": (str(sandbox.worktree("task")), "fm-control", "task", "path"),
            "completing a task id": ("task", "bash", "-c", _PRESS_TAB, "-", str(script), "ta"),
        }
        nothing = partial(timed, sandbox, "python", "-c", "pass")
        for row, (text, *argv) in commands.items():
            timings.repeat(row, {OURS: partial(printing, text, sandbox, *argv), bare: nothing}, run.rounds)
    return [compared(timings, row, bare, 5) for row in timings.rows]


def _lives(run: Run, tools: Sequence[Tool], rounds: int) -> Timings:
    """Each tool takes a new task through its life in every round, after one life that warms the caches."""
    timings = run.timings()
    for number in range(rounds + 1):
        task = f"bench-{os.urandom(4).hex()}"  # firstmate makes /tmp/fm-<id>
        take = (timings if number else Timings()).take
        take(_SPAWN, {tool.name: partial(tool.spawn, task) for tool in tools})
        take(_STATUS, {tool.name: partial(tool.status, task) for tool in tools if isinstance(tool, Product)})
        for step in (INTERRUPT, RELAUNCH, EXIT, EXIT_AGAIN, TEARDOWN):
            take(step, {tool.name: partial(_step, tool, step, task) for tool in tools})
    return timings


def _step(tool: Tool, step: str, task: str) -> Sample:
    if step == TEARDOWN:
        tool.do(RELAUNCH, task)  # so that there is an agent to stop
    return tool.do(step, task)


@contextlib.contextmanager
def _idle_processes(sandbox: Sandbox, count: int) -> Iterator[None]:
    pids = []
    try:
        for _ in range(count):
            pids.append(os.posix_spawnp("sleep", ["sleep", "3600"], sandbox.env))
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)
