"""Timing `send`, and how soon and how cheaply `wait` sees a change. The agent is the chat double."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import time
from functools import partial

import psutil

from controlplane.testing import Sandbox
from lab.bench.report import Row, compared, duration, judged
from lab.bench.run import Run
from lab.bench.timing import RELEASE, Sample, cpu_seconds_of, require, timed
from lab.bench.tools import Product
from lab.doubles.chat import messages, release

_TASK = "talk"
_AT_REST = 2


def send(run: Run) -> list[Row]:
    """A message of two lines beside the release."""
    timings = run.timings()
    with contextlib.ExitStack() as stack:
        tools = [stack.enter_context(Product(*install)) for install in run.installs.items()]
        for tool in tools:
            _start(tool)
        timings.repeat("send", {tool.name: partial(_whole_turn, tool.sandbox) for tool in tools}, run.rounds)
    return [compared(timings, "send", RELEASE, 0.6)]


def wait(run: Run) -> list[Row]:
    """How soon wait sees a turn end, and what it costs until then."""
    delays, shares = [], []
    with run.product() as tool:
        sandbox = _start(tool)
        agent = sandbox.agent(_TASK)
        for number in range(run.slow_rounds):
            _send(sandbox, "hold")
            argv = ["fm-control", _TASK, "wait"]
            with subprocess.Popen(argv, env=sandbox.env, stdout=subprocess.PIPE) as waiting:
                process = psutil.Process(waiting.pid)
                time.sleep(_AT_REST + number * 0.06)  # so that the turn ends anywhere between two looks
                before = cpu_seconds_of(process)
                time.sleep(_AT_REST)
                shares.append((cpu_seconds_of(process) - before) / _AT_REST)
                release(sandbox, agent)
                require(waiting.communicate(timeout=60)[0] == b"idle talk\n", "wait did not see the turn end")
            delays.append(time.time() - agent.events("idle")[number]["time"])
            (sandbox.bin / f"agents/{agent.pid}.release").unlink()
    delay, share = max(delays), statistics.mean(shares)
    return [
        judged("wait sees a turn end, at worst", duration(delay), "within 300 ms", delay <= 0.3),
        judged("wait during a turn", f"{share:.1%} of a core", "under 2%", share < 0.02),
    ]


def _start(tool: Product) -> Sandbox:
    tool.install_chat()
    timed(tool.sandbox, "fm-spawn", _TASK, tool.sandbox.project, "--harness=chat", "--backend=tmux")
    return tool.sandbox


def _send(sandbox: Sandbox, text: str) -> Sample:
    agent = sandbox.agent(_TASK)
    before = messages(agent)
    sample = timed(sandbox, "fm-control", _TASK, "send", text)
    require(messages(agent) == [*before, text], "send did not deliver its message once")
    return sample


def _whole_turn(sandbox: Sandbox) -> Sample:
    """Only the command is timed. The next message is to find an idle agent too."""
    sample, agent = _send(sandbox, "Two lines.\nThe second."), sandbox.agent(_TASK)
    sandbox.eventually(lambda: len(agent.events("idle")) == len(messages(agent)))
    return sample
