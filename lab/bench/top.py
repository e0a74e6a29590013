"""Measuring `fm-fleet top` on a terminal of 140x40, with idle chat doubles as the agents."""

from __future__ import annotations

import os
import select
import statistics
import subprocess
import termios
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import psutil

from lab.bench.report import verdict
from lab.bench.timing import require
from lab.bench.tools import Ours
from lab.doubles.chat import install_chat

_SETTLE, _AT_REST = 45, 60


def dashboard(count: int, rounds: int) -> list[str]:
    with Ours() as tool:
        install_chat(sandbox := tool.sandbox)
        for number in range(count):
            options = ("--harness=chat", "--backend=tmux", "--prompt=!seq 9 > new")
            sandbox.ok("fm-spawn", f"task-{number:02}", sandbox.project, *options)
        return measure(sandbox.env, rounds)


def measure(env: Mapping[str, str], rounds: int) -> list[str]:
    starts = []
    for _ in range(rounds):
        began = time.monotonic()
        with _running(env) as (process, watch):
            require(watch(60, b"task-0"), "the dashboard showed no task")
            starts.append((time.monotonic() - began, sum(process.cpu_times()[:4])))
    with _running(env) as (process, watch):
        samples = []
        for seconds in (_SETTLE, _AT_REST, _AT_REST):
            watch(seconds, None)
            samples.append((sum(process.cpu_times()[:4]), process.memory_info().rss / 2**20))
    wall, cpu = map(statistics.median, zip(*starts, strict=True))
    share = (samples[2][0] - samples[0][0]) / (2 * _AT_REST)
    return [
        f"top shows its tasks after {wall:.2f} s ({cpu:.2f} s of CPU); within 1 s: {verdict(wall <= 1)}.",
        f"top uses {share:.1%} of a core at rest; under 5%: {verdict(share < 0.05)}.",
        f"top holds {', '.join(f'{memory:.1f}' for _, memory in samples)} MiB, {_AT_REST} s apart.",
    ]


@contextmanager
def _running(
    env: Mapping[str, str],
) -> Iterator[tuple[psutil.Process, Callable[[float, bytes | None], bool]]]:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 140))

    def watch(seconds: float, wanted: bytes | None) -> bool:
        end, seen = time.monotonic() + seconds, b""
        while (left := end - time.monotonic()) > 0 and not (wanted and wanted in seen):
            if select.select([ours], [], [], left)[0]:
                seen = seen[-20:] + os.read(ours, 1 << 16)
        return left > 0

    with subprocess.Popen(["fm-fleet", "top"], env=env, stdin=theirs, stdout=theirs, stderr=theirs) as top:
        try:
            yield psutil.Process(top.pid), watch
        finally:
            top.kill()
            os.close(ours)
            os.close(theirs)
