"""The benchmark: whole commands on real tmux, each timed turn about with whatever it is compared to."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import time
from pathlib import Path

from lab.bench import installs, report
from lab.bench.run import Run, say
from lab.bench.scenarios import SCENARIOS, USUAL
from lab.bench.timing import Failed
from lab.bench.tools import why_firstmate_may_not_run
from lab.setup import CHECKOUT


def main(argv: list[str]) -> int:
    """Return 0 if every command did its job. A missed target is reported, and is no failure."""
    options = _parse(argv)
    load, rows, failed = os.getloadavg()[0], [], False
    try:
        ours = installs.commands_of(options.ours, "ours")
        release = installs.commands_of(options.release, "release") if options.release else None
    except Failed as failure:
        say(f"error: {failure}")
        return 1
    peers = (options.workmux, options.firstmate)
    with Run(ours, release, *peers, rounds=options.rounds, scale=options.scale, cpu=options.cpu) as run:
        for name in options.scenarios:
            began = time.monotonic()
            say(f"{name} ...")
            try:
                rows += SCENARIOS[name](run)
            except Failed as failure:
                say(f"error: {name}: {failure}")
                failed = True
            say(f"{name} took {time.monotonic() - began:.0f} s")
    clock = "CPU time" if options.cpu else "Wall time"
    scale = "" if options.scale == 1 else f", at {options.scale:g} of the targets' sizes"
    print(
        f"{clock}, medians of up to {options.rounds}{scale}. {platform.system()} {platform.machine()}, "
        f"{os.cpu_count()} cores, load {load:.2f} at the start; Python {platform.python_version()}.\n",
        *report.table(rows),
        sep="\n",
    )
    return int(failed)


def _program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return Path(found).absolute()


def _parse(argv: list[str]) -> argparse.Namespace:
    listing = [
        f"  {name:<13}{scenario.__doc__}{'' if name in USUAL else ' Only if named.'}"
        for name, scenario in SCENARIOS.items()
    ]
    parser = argparse.ArgumentParser(
        "fm-lab bench",
        description=__doc__,
        epilog="\n".join(["scenarios:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    source = "a git revision or a source folder, which is installed; or a folder with installed commands"
    add("scenarios", nargs="*", metavar="SCENARIO", help="run only these")
    add("--release", metavar="SOURCE", help=f"compare with this: {source}")
    add("--ours", metavar="SOURCE", default=str(CHECKOUT), help="time this, and not the checkout")
    add("--workmux", type=_program, metavar="BINARY", help="compare with this workmux, a path or a name")
    add("--firstmate", type=Path, metavar="CHECKOUT", help="compare with this checkout of firstmate")
    add("--rounds", type=int, default=7, help="samples of each command; a slow one gets 3 (default: 7)")
    add("--scale", type=float, default=1, help="multiply every size and duration by this, for a quick look")
    add("--cpu", action="store_true", help="report CPU time, which a busy machine disturbs less")
    options = parser.parse_intermixed_args(argv)
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario '{unknown[0]}'")
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds must be at least 1, and --scale above 0")
    if not shutil.which("tmux"):
        parser.error("tmux must be on PATH")
    if options.firstmate and (reason := why_firstmate_may_not_run(options.firstmate)):
        parser.error(f"--firstmate: {reason}")
    without_peer = [name for name in ("workmux", "firstmate") if not getattr(options, name)]
    for name in set(without_peer).intersection(options.scenarios):
        parser.error(f"the scenario {name} needs --{name}")
    options.scenarios = options.scenarios or [name for name in USUAL if name not in without_peer]
    return options
