"""`bin/fm-lab`: set the lab up, then run one of its programs there, contained."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence

from lab.capacity import capacity
from lab.containment import run_contained
from lab.setup import AGENT_PROGRAMS, CHECKOUT, DEMO_PROGRAMS, TEST_PROGRAMS, Lab, errors_reported, say

#: Each command, what it does, and the programs that it needs.
COMMANDS = {
    "setup": ("get everything that the other commands need", TEST_PROGRAMS),
    "demo": ("play a day's work and a short night on private tmux and zellij servers", DEMO_PROGRAMS),
    "picture": ("make the README's picture of the dashboard from a real run", {"tmux": "tmux"}),
    "reference": ("make the manual's generated pages from the source", {}),
    "test": ("run the tests, or with --quick a sample; arguments go to pytest", TEST_PROGRAMS),
    "agents": ("install the real agent programs and try them offline", AGENT_PROGRAMS),
    "night": ("leave twenty tasks to real claude and codex and a mock model, with faults", AGENT_PROGRAMS),
    "bench": ("time the commands", {**DEMO_PROGRAMS, "jq": "jq"}),
    "runtime": ("run the tests and the soak on a given herdr, tmux or zellij binary", TEST_PROGRAMS),
    "soak": ("run random verbs under faults", DEMO_PROGRAMS),
}
USAGE = "\n".join(
    [
        "usage: fm-lab <command> [arguments]\n",
        *(f"  {name:<11}{summary}" for name, (summary, _) in COMMANDS.items()),
        "\nWhat it installs goes under $FM_LAB_DIR, by default .lab/ in the checkout.",
    ]
)


def main(argv: Sequence[str]) -> int:
    command, *arguments = argv or [""]
    bare = command in ("setup", "demo", "picture", "reference")
    if command in ("-h", "--help") or (bare and arguments in (["-h"], ["--help"])):
        print(USAGE)
        return 0
    if command not in COMMANDS or (bare and arguments):
        fault = f"unexpected argument '{arguments[0] if bare else command}'"
        say(f"error: {fault if command else 'a command is needed'}\n{USAGE}")
        return 2
    with errors_reported():
        lab = Lab()
        env = {**os.environ, "PATH": lab.prepare(COMMANDS[command][1]), "FM_LAB_DIR": str(lab.folder)}
        # Start-up is most of a command's time, and compiling would be most of that.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        if command == "setup":
            return _report(lab, env["PATH"])
        allowed = capacity()
        if command == "test":
            pytest = [str(lab.python), "-m", "pytest", f"-n{allowed.workers}", "--dist=worksteal"]
            return run_contained([*pytest, *arguments], env, CHECKOUT, allowed)
        call = f"import sys; from lab.{command} import main; sys.exit(main(sys.argv[1:]))"
        # Watching would disturb the benchmark's timings.
        within = None if command == "bench" else allowed
        return run_contained([str(lab.python), "-P", "-c", call, *arguments], env, within=within)


def _report(lab: Lab, path: str) -> int:
    found = {name: shutil.which(name, path=path) for name in TEST_PROGRAMS}
    for name, place in {"python": str(lab.python), **found}.items():
        print(f"{name:<11}{place or 'missing'}")
    return 0 if all(found.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
