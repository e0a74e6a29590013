"""Timing `send`, and how soon and how cheaply `wait` sees a change. The agent is the chat double."""

from __future__ import annotations

import statistics
import subprocess
import time
from functools import partial

import psutil

from controlplane.testing import Agent, Sandbox
from lab.bench.report import SEND, verdict
from lab.bench.timing import FLOOR, OURS, Sample, Timings, floor, require, timed
from lab.bench.tools import Ours
from lab.doubles.chat import install_chat, messages, release

_SOONEST, _CHEAPEST = 0.3, 0.02
_AT_REST = 2


def conversation(timings: Timings, rounds: int) -> list[str]:
    delays, shares = [], []
    with Ours() as tool:
        install_chat(sandbox := tool.sandbox)
        sandbox.ok("fm-spawn", "talk", sandbox.project, "--harness=chat", "--backend=tmux")
        agent = sandbox.agent("talk")
        for number in range(rounds):
            timings.take(SEND, {OURS: partial(_send, sandbox, agent), FLOOR: partial(floor, sandbox)})
            argv = ["fm-control", "talk", "wait"]
            with subprocess.Popen(argv, env=sandbox.env, stdout=subprocess.PIPE) as waiting:
                process = psutil.Process(waiting.pid)
                time.sleep(_AT_REST + number * 0.03)  # so that the turn ends anywhere between two looks
                before = sum(process.cpu_times()[:4])
                time.sleep(_AT_REST)
                shares.append((sum(process.cpu_times()[:4]) - before) / _AT_REST)
                release(sandbox, agent)
                require(waiting.communicate(timeout=60)[0] == b"idle talk\n", "wait did not see the turn end")
            delays.append(time.time() - agent.events("idle")[number]["time"])
            (sandbox.bin / f"agents/{agent.pid}.release").unlink()
    delay, share = statistics.median(delays), statistics.mean(shares)
    return [
        f"wait sees a turn end after {delay * 1000:.0f} ms, and {max(delays) * 1000:.0f} ms at worst; "
        f"within {_SOONEST:g} s: {verdict(max(delays) <= _SOONEST)}.",
        f"wait uses {share:.1%} of a core; under {_CHEAPEST:.0%}: {verdict(share < _CHEAPEST)}.",
    ]


def _send(sandbox: Sandbox, agent: Agent) -> Sample:
    before, text = messages(agent), "Two lines.\nhold"
    sample = timed(sandbox, "fm-control", "talk", "send", text)
    require(messages(agent) == [*before, text], "send did not deliver its message once")
    return sample
