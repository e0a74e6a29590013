"""The soak: random verbs and faults on real runtimes, with invariants checked after every step."""

from __future__ import annotations

import argparse
import contextlib
import random
import shutil
import sys
from pathlib import Path

from lab.soak.commands import Runner
from lab.soak.invariants import Breach
from lab.soak.journal_kills import Sweep
from lab.soak.log import Log
from lab.soak.rounds import STEPS, Round
from lab.soak.sabotage import SABOTAGES
from lab.soak.stages import STAGES

BROKEN = 1


def main(argv: list[str]) -> int:
    """Return 0 if every invariant held, and 1 if one was broken."""
    options = _parse(argv)
    print(f"soak: seed {options.seed}, {options.operations} operations on {', '.join(options.backends)}")
    sys.stdout.flush()
    with contextlib.ExitStack() as stack:
        log = Log(options.operations, stack.enter_context(options.log.open("w")) if options.log else None)
        # Forked before there is any thread.
        runners = [stack.enter_context(Runner(options.sabotage)) for _ in range(options.workers)]
        steps, sweep = options.steps or list(STEPS), Sweep() if options.every_step else None
        try:
            while (left := options.operations - log.operations) > 0:
                with Round(options.backends, options.tasks, steps, log, sweep) as this_round:
                    this_round.play(runners, options.seed, min(left, options.round))
        except Breach as breach:
            print(log.summary(), log.story(breach.task), sep="\n")
            print(f"BROKEN ({breach.invariant}) with seed {options.seed}: {breach}")
            return BROKEN
        except BaseException:
            print(
                log.summary(), log.story(None), f"the soak itself stopped, with seed {options.seed}", sep="\n"
            )
            raise
    print(log.summary(), *[sweep.summary()] if sweep else [], sep="\n")
    print(f"{log.operations} operations with seed {options.seed}: no invariant was broken")
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("fm-lab soak", description=__doc__)
    parser.add_argument("--operations", type=int, default=500, help="commands and faults (default: 500)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument(
        "--backend", dest="backends", action="append", choices=STAGES, help="default: tmux and zellij"
    )
    parser.add_argument("--workers", type=int, default=12, help="steps under way at once (default: 12)")
    parser.add_argument("--tasks", type=int, default=8, help="task ids on each backend (default: 8)")
    parser.add_argument("--round", type=int, default=1000, help="operations in one sandbox (default: 1000)")
    parser.add_argument(
        "--only",
        dest="steps",
        action="append",
        choices=STEPS,
        metavar="STEP",
        help="take only these: %(choices)s",
    )
    parser.add_argument(
        "--every-step", action="store_true", help="also kill each verb at each journalled step"
    )
    parser.add_argument("--sabotage", choices=SABOTAGES, help="take this safeguard out of the commands")
    parser.add_argument("--log", type=Path, metavar="FILE", help="write every step here")
    options = parser.parse_args(argv)
    for name in ("operations", "workers", "tasks", "round"):
        if getattr(options, name) < 1:
            parser.error(f"--{name} must be at least 1")
    options.backends = list(dict.fromkeys(options.backends or ("tmux", "zellij")))
    if missing := [name for name in options.backends if not shutil.which(name)]:
        parser.error(f"{' and '.join(missing)} must be on PATH; --backend chooses the runtimes")
    return options
