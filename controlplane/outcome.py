"""What a command has to say when it succeeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    """`lines` go to standard output, or `data` does under `--json`."""

    lines: Sequence[str]
    data: Mapping[str, Any]
    exit_code: int = 0


def success_line(result: str, task: str, facts: Mapping[str, Any], **more: Any) -> Outcome:
    """firstmate's form of result, `<result> <task> key=value ...`. `more` is for the JSON alone."""
    line = " ".join([result, task, *(f"{key}={value}" for key, value in facts.items())])
    return Outcome([line], {"result": result, "task": task, **facts, **more})


def dry_run(verb: str, task: str, steps: Sequence[str]) -> Outcome:
    lines = [f"dry run: {verb} {task} would", *(f"  {step}" for step in steps or ["change nothing"])]
    return Outcome(lines, {"result": "dry-run", "dry_run": True, "task": task, "steps": list(steps)})
