"""From a harness and a user's choices to the command that starts it."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane.errors import ControlError
from controlplane.harnesses.harness import Harness
from controlplane.hookspecs import Call, Choice, Launch


class Command(NamedTuple):
    argv: Sequence[str]
    environment: Mapping[str, str | None]
    fields: Mapping[str, str | None]  # for the record
    resumed: bool = False


def find_program(harness: Harness, search_paths: Sequence[str | None] = (None,)) -> Path | None:
    """The harness's executable on the first of these PATH values that has it. None is the caller's."""
    for search_path in search_paths:
        for name in harness.programs:
            if found := shutil.which(name, path=search_path):
                return Path(found).absolute()
    return None


def require_program(harness: Harness, search_paths: Sequence[str | None]) -> Path:
    if program := find_program(harness, search_paths):
        return program
    raise ControlError(
        "harness_missing",
        f"the program of harness {harness.name}, '{harness.programs[0]}', is not on PATH",
        next_step="install it, or choose another with --harness",
    )


def build_command(
    call: Call, harness: Harness, choice: Choice, launch: Launch, *, unattended: bool, resume_with: str | None
) -> Command:
    """`resume_with` is the prompt for the task's own last conversation, or None to start a new one."""
    argv = [str(launch.program), *harness.arguments, *(harness.unattended if unattended else ())]
    if choice.model:
        argv += _filled(harness.model, "model", choice.model)
    if choice.effort:
        argv += _filled(harness.effort, "effort", choice.effort)
    argv += launch.arguments
    if launch.prompt:
        argv += _filled(harness.prompt, "prompt", launch.prompt)
    return Command(argv, {**harness.environment, **launch.environment}, {})


def _filled(template: Sequence[str], name: str, value: str) -> list[str]:
    return [word.replace(f"{{{name}}}", value) for word in template]
