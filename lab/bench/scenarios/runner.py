"""The runner with a long queue: what it costs while every slot is taken, and how soon it fills one."""

from __future__ import annotations

import subprocess
import time

import psutil

from controlplane.testing import Sandbox
from controlplane.waiting import wait_for
from lab.bench.report import Row, duration, judged
from lab.bench.run import Run
from lab.bench.timing import cpu_seconds_of, require, timed
from lab.doubles.chat import release

_SLOTS = 4
_SETTLE = 5
_FLAT = 1_000_000


def runner(run: Run) -> list[Row]:
    """fm-fleet run --keep-going with 1,000 queued tasks, and every slot at work."""
    queued, rest = run.size(1000, 2 * _SLOTS), run.size(45)
    with run.product() as tool:
        tool.install_chat(hooks=True, transcript=True)
        sandbox, plan = tool.sandbox, tool.sandbox.project.with_name("plan.toml")
        defaults = '[defaults]\nproject = "app"\nharness = "chat"\nbackend = "tmux"\nprompt = "hold"\n'
        plan.write_text(defaults + "".join(f"[tasks.task-{number}]\n" for number in range(queued)))
        timed(sandbox, "fm-fleet", "queue", plan)
        argv = ["fm-fleet", "run", "--keep-going", f"--jobs={_SLOTS}"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(argv, env=sandbox.env, stdin=quiet, stdout=quiet, stderr=quiet) as running:
            try:
                _await_agents(sandbox, _SLOTS)
                time.sleep(_SETTLE)
                process = psutil.Process(running.pid)
                used, held = cpu_seconds_of(process), process.memory_info().rss
                time.sleep(rest)
                share, grown = (cpu_seconds_of(process) - used) / rest, process.memory_info().rss - held
                delay = max(_refill(sandbox, number) for number in range(run.slow_rounds))
            finally:
                running.kill()
    memory = f"{held / 1e6:.0f} MB, then {grown / 1e6:+.1f} MB"
    return [
        judged(f"run at rest, {queued:,} queued", f"{share:.1%} of a core", "under 2%", share < 0.02),
        judged(f"run: its memory over those {rest} s", memory, "flat: under +1 MB", grown < _FLAT),
        judged(
            "run: from a turn's end to the next agent, at worst", duration(delay), "within 2 s", delay <= 2
        ),
    ]


def _await_agents(sandbox: Sandbox, count: int) -> None:
    wait_for(lambda: len(sandbox.agents()) >= count, 120, longest_pause=0.2)
    require(len(sandbox.agents()) == count, f"the runner started {len(sandbox.agents())} agents, not {count}")


def _refill(sandbox: Sandbox, number: int) -> float:
    """End one agent's turn, and return the seconds until the next agent's process has started."""
    ending = sandbox.agents()[number]
    release(sandbox, ending)
    _await_agents(sandbox, _SLOTS + number + 1)
    delay: float = sandbox.agents()[-1].start["time"] - ending.events("idle")[0]["time"]
    time.sleep(1)  # for that spawn to end
    return delay
