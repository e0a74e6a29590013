"""The benchmark: whole commands on real tmux with the stand-in agent, each timed beside the floor."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import shutil
import sys
from pathlib import Path

from lab.bench import report, scenarios, talk, top, workmux
from lab.bench.timing import Failed, Timings
from lab.bench.tools import Firstmate, Ours, Tool, why_firstmate_may_not_run


def main(argv: list[str]) -> int:
    """Return 0 if every command did its job. A missed target is reported, and is no failure."""
    options = _parse(argv)
    print(
        f"bench: medians of {options.rounds} on {platform.system()} {platform.machine()}, {os.cpu_count()} "
        f"cores, Python {platform.python_version()}, load {os.getloadavg()[0]:.2f}",
        flush=True,
    )
    timings, notes = Timings(), []
    try:
        # First, so that a wrong program is found out before the long runs.
        beside = workmux.compare(options.workmux, options.rounds) if options.workmux else []
        with contextlib.ExitStack() as stack:
            tools: list[Tool] = [stack.enter_context(Ours())]
            tools += [stack.enter_context(Firstmate(options.peer))] if options.peer else []
            scenarios.lifecycle(timings, tools, options.rounds)
        notes += talk.conversation(timings, options.rounds)
        if options.fleet:
            notes += scenarios.fleet(timings, options.fleet, options.rounds)
        if options.top:
            notes += top.dashboard(options.top, options.rounds)
        if options.crowd:
            notes += scenarios.crowd(timings, options.crowd, options.rounds)
        if options.large_repo:
            scenarios.large_repository(timings, options.large_repo, options.rounds)
    except Failed as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    print("", *report.table(timings), "", report.memory(timings), *notes, *beside, sep="\n")
    return 0


def _program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(found).absolute()


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("fm-lab bench", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=11, help="samples of each command (default: 11)")
    add("--peer", type=Path, metavar="CHECKOUT", help="time this checkout of firstmate too")
    add("--workmux", type=_program, metavar="BINARY", help="compare with this workmux, a path or a name")
    add(
        "--fleet", type=int, default=200, metavar="N", help="running tasks, among 25 N records (default: 200)"
    )
    slow = {
        "--top": (50, "the dashboard on N tasks, which takes three minutes"),
        "--crowd": (5000, "among N idle processes"),
        "--large-repo": (100_000, "a spawn and a teardown of N files"),
    }
    for flag, (size, what) in slow.items():
        add(flag, type=int, nargs="?", const=size, default=0, metavar="N", help=f"also time {what} ({size})")
    options = parser.parse_args(argv)
    if options.rounds < 1 or min(options.fleet, options.top, options.crowd, options.large_repo) < 0:
        parser.error("--rounds must be at least 1, and no size may be negative")
    if not shutil.which("tmux"):
        parser.error("tmux must be on PATH")
    if options.crowd and sys.platform != "linux":
        parser.error("--crowd counts listings of /proc, so it needs Linux")
    if options.peer and (reason := why_firstmate_may_not_run(options.peer)):
        parser.error(f"--peer: {reason}")
    return options
