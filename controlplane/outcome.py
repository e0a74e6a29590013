"""What a command has to say: events while it runs, and its outcome when it succeeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

SCHEMA = 1
_NAMES_SHOWN = 3


class Event(NamedTuple):
    """`waiting` is passing progress, which the next one replaces; `result` ends one task of several.

    `history` has an entry of the history in `data`, and `alert` asks for a person's attention.
    """

    kind: Literal["progress", "waiting", "effect", "warning", "result", "history", "alert"]
    message: str
    data: Mapping[str, Any] | None = None

    @property
    def line(self) -> str | None:
        """What a command prints for it on standard error."""
        return {"progress": self.message, "warning": f"warning: {self.message}"}.get(self.kind)


class Outcome(NamedTuple):
    """`lines` go to standard output, or `data` does under `--json`."""

    lines: Sequence[str]
    data: Mapping[str, Any]
    exit_code: int = 0
    #: A command for a person's terminal to be handed to, in place of the lines.
    then: Sequence[str] = ()


def success_line(result: str, task: str, facts: Mapping[str, Any], **more: Any) -> Outcome:
    """firstmate's form of result, `<result> <task> key=value ...`. `more` is for the JSON alone."""
    line = " ".join([result, task, *(f"{key}={value}" for key, value in facts.items())])
    return Outcome([line], {"result": result, "task": task, **facts, **more})


def dry_run(verb: str, task: str, steps: Sequence[str]) -> Outcome:
    lines = [f"dry run: {verb} {task} would", *(f"  {step}" for step in steps or ["change nothing"])]
    return Outcome(lines, {"result": "dry-run", "dry_run": True, "task": task, "steps": list(steps)})


def name_of(item: Mapping[str, Any]) -> str:
    """`host:task`, or as much of that as a row, result or diagnostic has."""
    return ":".join(str(item[key]) for key in ("host", "task") if item.get(key))


def incomplete_lines(diagnostics: Sequence[Mapping[str, Any]]) -> list[str]:
    """One line for each cause, however many tasks it hides."""
    causes: dict[str, list[str]] = {}
    for each in diagnostics:
        causes.setdefault(f"{each.get('code')}: {each.get('message')}", []).append(name_of(each))
    found = []
    for cause, names in causes.items():
        whose = f" ({some_of(names)})" if any(names) else ""
        found.append(f"incomplete{whose}: {cause}")
    return found


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
