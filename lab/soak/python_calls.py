"""A command's words as a call of `Fleet`, or as the arguments of an MCP tool."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, NoReturn

from controlplane import ControlError, Fleet

_POSITIONAL = {"spawn": "project", "send": "message", "answer": "reply"}
_FILTERS = ("all", "landed", "stopped", "idle_for", "jobs")
_ON_THE_HOME = ("status", "conflicts", "report", "doctor", "events", "recover", "run")


def keywords(verb: str, words: Sequence[str], *, on_a_task: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for word in words:
        name, _, value = word.removeprefix("--").partition("=")
        if not word.startswith("--"):
            options |= (
                {_POSITIONAL[verb]: word} if on_a_task else {"tasks": [*options.get("tasks", ()), word]}
            )
        elif name == "after":
            options[name] = [value]
        elif name != "yes":
            options[name.replace("-", "_")] = int(value) if value.isdecimal() else value or True
    return options


def main(task: str | None, verb: str, words: Sequence[str]) -> NoReturn:
    """Be a script that makes the call, and prints what the command would with `--json`."""
    fleet, options = Fleet(), keywords(verb, words, on_a_task=bool(task))
    try:
        if task or verb in _ON_THE_HOME:
            result = getattr(fleet, verb)(*filter(None, [task]), **options)
        else:
            filters = {name: options.pop(name) for name in ("tasks", *_FILTERS) if name in options}
            result = getattr(fleet.select(**filters), verb)(**options)
        reply = result.as_json()
    except ControlError as error:
        reply = {"error": error.describe(), "changes": error.changes}
    except KeyboardInterrupt:
        reply = {"interrupted": True}
    print(json.dumps(reply, default=str), flush=True)
    os._exit(0)
