"""`fm-lab night`: a plan of twenty tasks, left to `fm-fleet run` on real claude and codex, with faults."""

from __future__ import annotations

import argparse

from lab.agents import add_install_options, install_and_run


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="fm-lab night",
        description="Queue twenty tasks for real claude and codex and a scripted mock model, kill an agent, "
        "tmux and the runner on the way, and check the base and the morning's report against the mock's log. "
        "The agents are installed and contained as in fm-lab agents.",
        allow_abbrev=False,
    )
    add_install_options(parser)
    parser.add_argument("--swap", action="store_true", help="give each program the other's tasks")
    arguments = parser.parse_args(argv)
    programs = ["codex", "claude"] if arguments.swap else ["claude", "codex"]
    return install_and_run(arguments, programs, "lab.night.real", *programs)
