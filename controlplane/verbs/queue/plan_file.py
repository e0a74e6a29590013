"""Reading a plan: `[defaults]`, and a `[tasks.<id>]` table for each task, with the options of `fm-spawn`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from controlplane.agents.brief import BRIEF_LIMIT
from controlplane.errors import ControlError
from controlplane.store import config, files
from controlplane.store.home import check_task_id
from controlplane.verbs.queue import OF_THE_HARNESS
from controlplane.verbs.spawn import Spawn

_TEXT = ("project", "prompt", "brief", "base", "branch", "backend", "harness", "model", "effort")
_TASK: dict[str, object] = {
    **dict.fromkeys(_TEXT, str),
    **dict.fromkeys(("issue", "pr"), int),
    **dict.fromkeys(("land", "scout", "trust", "unattended"), bool),
    "after": ([str], str),
    "agent_args": [str],
    "env": ([str], {"*": str}),
}
_SHAPE = {"version": int, "defaults": _TASK, "tasks": {"*": _TASK}}


def read(path: Path) -> dict[str, Spawn]:
    """Each task's request. Paths in the plan are relative to its own folder."""
    written = config.parse(files.read_text(path, limit=64 * files.MEBIBYTE, follow_link=True), path)
    if isinstance(written.get("tasks", written.get("task")), list):
        raise _bad(path, "give each task a table with its id, such as [tasks.lexer], and not [[tasks]]")
    config.check_shape(written, _SHAPE, path)
    if not written.get("tasks"):
        raise _bad(path, "it has no [tasks.<id>] table")
    requests = {}
    for task, own in written["tasks"].items():
        try:
            check_task_id(task, new=True)
            requests[task] = _request(written.get("defaults", {}), own, path.absolute().parent)
        except ControlError as error:
            raise _bad(path, f"task '{task}': {error.message.replace('--', '')}") from None
    return requests


def _request(defaults: dict[str, Any], own: dict[str, Any], folder: Path) -> Spawn:
    if own.keys() & {"prompt", "brief"}:
        defaults = {key: value for key, value in defaults.items() if key not in ("prompt", "brief")}
    if own.get("harness") not in (None, defaults.get("harness", own.get("harness"))):
        defaults = {key: value for key, value in defaults.items() if key not in OF_THE_HARNESS}
    options = {**defaults, **own}
    if "brief" in options:
        if "prompt" in options:
            raise ControlError("bad_config", "give 'prompt' or 'brief', not both")
        try:
            brief = folder / os.path.expanduser(options.pop("brief"))
            options["prompt"] = files.read_text(brief, limit=BRIEF_LIMIT, follow_link=True).rstrip("\n")
        except OSError as error:
            raise ControlError("bad_file", f"'brief' names {brief}: {error.strerror}") from None
    if "project" in options and (place := folder / os.path.expanduser(options["project"])).is_dir():
        options["project"] = str(place)
    if isinstance(env := options.get("env"), dict):
        options["env"] = [f"{name}=" for name in env]  # for the request to refuse, as it does any value
    for key, opposite in (("unattended", "attended"), ("trust", "no_trust")):
        if options.get(key) is False:
            options[opposite] = True
    return Spawn(**options, queue=True)


def _bad(path: Path, cause: str) -> ControlError:
    return ControlError("bad_config", f"{path}: {cause}", next_step="correct the plan, and queue it again")
