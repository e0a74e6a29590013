"""The contained half of `fm-lab agents`. With no arguments it only checks its containment."""

from __future__ import annotations

import sys
import time
from pathlib import Path

from controlplane.sdk import ControlError
from lab.agents.containment import require_contained
from lab.agents.programs import PROGRAMS
from lab.agents.scenarios import Scenario, scenarios_for
from lab.agents.trial import Failed, Trial, new_trial


def run_matrix(installed: Path, programs: list[str], scenarios: list[str], changes: int) -> int:
    results = []
    for program in map(PROGRAMS.__getitem__, programs):
        for name, scenario in scenarios_for(program).items():
            if name in scenarios:
                started = time.monotonic()
                with new_trial(program, installed) as trial:
                    trial.changes = changes
                    results.append(failure := _run(trial, scenario))
                label = f"{program.name} {program.installed_version(installed)} {name}"
                print(f"{'FAILED' if failure else 'ok':<7}{label:<32}{time.monotonic() - started:4.0f} s")
                lines = [*trial.notes, *failure.splitlines()]
                print(*(f"    {line}\n" for line in lines if line.strip()), sep="", end="")
    print(f"{results.count('')} of {len(results)} scenarios passed")
    return 0 if results and not any(results) else 1


def _run(trial: Trial, scenario: Scenario) -> str:
    """What went wrong, with every screen; or nothing."""
    try:
        scenario(trial)
    except (Failed, AssertionError) as failure:
        return f"{str(failure) or repr(failure)}\n{trial.last_screens()}"
    return ""


def _main(arguments: list[str]) -> int:
    try:
        require_contained()
        if not arguments:
            return 0
        installed, programs, scenarios, changes = arguments
        return run_matrix(Path(installed), programs.split(","), scenarios.split(","), int(changes))
    except ControlError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
