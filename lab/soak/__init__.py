"""The soak: random verbs and faults on real runtimes, with invariants checked after every step."""

from __future__ import annotations

import argparse
import contextlib
import math
import random
import shutil
import sys
import time
from pathlib import Path

from lab.soak.commands import Runner, warm_up
from lab.soak.disk import have_own_mounts
from lab.soak.invariants import Breach
from lab.soak.journal_kills import Sweep
from lab.soak.log import Log
from lab.soak.nursery import Nursery
from lab.soak.rounds import STEPS, Round
from lab.soak.sabotage import SABOTAGES
from lab.soak.stages import STAGES
from lab.soak.world import Setting

BROKEN = 1


def main(argv: list[str]) -> int:
    """Return 0 if every invariant held, and 1 if one was broken."""
    options = _parse(argv)
    deadline = time.monotonic() + options.seconds
    print(f"soak: seed {options.seed}, on {', '.join(options.backends)}")
    if not (own_mounts := have_own_mounts()):
        print("soak: this user gets no mount namespace, so the disk is never full")
    sys.stdout.flush()
    warm_up()
    if options.sabotage:
        SABOTAGES[options.sabotage]()
    with contextlib.ExitStack() as stack:
        log = Log(stack.enter_context(options.log.open("w")) if options.log else None)
        # Forked before there is any thread.
        nursery = stack.enter_context(Nursery())
        runners = [stack.enter_context(Runner(nursery)) for _ in range(options.workers)]
        sweep = Sweep() if options.every_step else None
        setting = Setting(options.backends, options.tasks, log, sweep, nursery, own_mounts)
        try:
            while (left := options.operations - log.operations) > 0 and time.monotonic() < deadline:
                with Round(setting, options.steps or list(STEPS), options.seed) as this_round:
                    this_round.play(runners, min(left, options.round), deadline)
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
    parser.add_argument(
        "--operations", type=int, help="commands and faults (default: 500, or with --seconds no limit)"
    )
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="begin no step after so long; end the round and stop"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    parser.add_argument(
        "--backend", dest="backends", action="append", choices=STAGES, help="default: tmux and zellij"
    )
    parser.add_argument("--workers", type=int, default=6, help="steps under way at once (default: 6)")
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
    if options.operations is None:
        options.operations = 500 if options.seconds == math.inf else sys.maxsize
    for name in ("operations", "seconds", "workers", "tasks", "round"):
        if getattr(options, name) < 1:
            parser.error(f"--{name} must be at least 1")
    options.backends = list(dict.fromkeys(options.backends or ("tmux", "zellij")))
    if missing := [name for name in options.backends if not shutil.which(name)]:
        parser.error(f"{' and '.join(missing)} must be on PATH; --backend chooses the runtimes")
    return options
