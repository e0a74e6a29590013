"""`fm-lab agents`: the commands against real agent programs and a mock model."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from controlplane.sdk import ControlError
from lab.agents.programs import PROGRAMS, install
from lab.setup import Lab, SetupError

_OLDEST_NODE = (22, 19)  # for pi and kimi


def main(argv: list[str]) -> int:
    from lab.agents.scenarios import scenarios_for

    known = {name: None for program in PROGRAMS.values() for name in scenarios_for(program)}
    parser = argparse.ArgumentParser(
        prog="fm-lab agents",
        description="Install real agents from npm and PyPI, and run the commands on them with a mock model. "
        "They run as an unprivileged user, with an empty environment and no network but loopback.",
        allow_abbrev=False,
    )
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"default: {', '.join(PROGRAMS)}")
    parser.add_argument("--scenario", action="append", choices=known, help="run only this one; repeatable")
    add_install_options(parser)
    parser.add_argument(
        "--changes",
        type=int,
        default=9,
        metavar="N",
        help="how many the scenario `changes` plays; default: 9",
    )
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.programs if name not in PROGRAMS]:
        parser.error(f"unknown program '{unknown[0]}'; choose from {', '.join(PROGRAMS)}")
    chosen = (",".join(arguments.programs or PROGRAMS), ",".join(arguments.scenario or known))
    return install_and_run(arguments, PROGRAMS, "lab.agents.matrix", *chosen, str(arguments.changes))


def add_install_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dir", type=Path, help="where the agents are installed; default: agents/ under $FM_LAB_DIR"
    )
    parser.add_argument("--latest", action="store_true", help="try the newest versions, not the known ones")


def install_and_run(options: argparse.Namespace, programs: Iterable[str], module: str, *words: str) -> int:
    """Run `module`, contained. Its arguments are the programs' folder and `words`."""
    from lab.agents.containment import run_contained

    lab = Lab()
    folder = (options.dir or lab.folder / "agents").resolve()
    try:
        # Tried first, so that a system which cannot contain them downloads nothing.
        if status := run_contained(["-m", "lab.agents.matrix"]):
            return status
        if _node_version() < _OLDEST_NODE:
            os.environ["PATH"] = os.pathsep.join([str(lab.runtime("nodejs")), *os.get_exec_path()])
        install(folder, [PROGRAMS[name] for name in programs], latest=options.latest)
        return run_contained(["-u", "-m", module, str(folder), *words])
    except (ControlError, SetupError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _node_version() -> tuple[int, ...]:
    said = subprocess.run(["node", "--version"], capture_output=True, text=True, timeout=60).stdout
    return tuple(map(int, re.findall(r"\d+", said)))
