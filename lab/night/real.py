"""The contained half of `fm-lab night`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from controlplane.sdk import ControlError
from lab.agents.containment import require_contained
from lab.agents.programs import PROGRAMS, Program
from lab.agents.trial import new_trial
from lab.night.evening import Night
from lab.night.model import ScriptedModel
from lab.night.script import WHOLE
from lab.story import Story


def play(installed: Path, programs: Sequence[Program]) -> int:
    started, model = time.monotonic(), ScriptedModel(WHOLE)
    versions = " and ".join(f"{each.name} {each.installed_version(installed)}" for each in programs)
    print(f"The commands, git, tmux, {versions} are real.")
    with new_trial(programs[0], installed, model) as trial:
        trial.set_up(trusted=False)
        night = Night(story := Story(trial.sandbox), model)
        trial.configure(night.settings)
        try:
            night.play([{"harness": each.name, "model": each.model} for each in programs])
        except AssertionError as failure:
            print(f"\n{trial.last_screens()}\n\nThe night FAILED: {failure}", file=sys.stderr)
            return 1
    conditions = f"at a load of {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores"
    print(f"\nAll {story.checks} checks passed, in {time.monotonic() - started:.0f} s {conditions}.")
    return 0


def _main(installed: str, *programs: str) -> int:
    try:
        require_contained()
        return play(Path(installed), [PROGRAMS[name] for name in programs])
    except ControlError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
