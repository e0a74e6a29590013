"""muse and cursor have no hooks. firstmate reads their logs, and is told which ones predate a launch."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any


def muse_folders() -> dict[str, str]:
    """Return the variables that say where muse keeps its files.

    The agent gets them too, so that it writes its log where the binding says.
    """
    defaults = {"XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"}
    return {name: os.path.abspath(os.environ.get(name) or Path.home() / at) for name, at in defaults.items()}


def muse_binding(worktree: str) -> str:
    root = Path(muse_folders()["XDG_DATA_HOME"], "muse/sessions")
    logs = sorted(root.glob("*/*/*/*/session.jsonl"))
    prior = (log for log in logs if _value(log, "payload", "record", "workspace_root") == worktree)
    binding = f"{os.getpid()}.{int.from_bytes(os.urandom(2))}.{int(time.time())}"
    head = f"sessions_root={root}\nworkspace_root={worktree}\nbinding_id={binding}\n"
    return head + "".join(f"prior_log={log}\n" for log in prior)


def cursor_binding(worktree: str) -> str:
    root = Path(os.environ.get("CURSOR_PROJECTS_ROOT_OVERRIDE") or Path.home() / ".cursor/projects")
    marks = sorted(root.glob("*/.workspace-trusted"))
    projects = (mark.parent for mark in marks if _value(mark, "workspacePath") == worktree)
    prior = (each for project in projects for each in sorted(project.glob("agent-transcripts/*/")))
    head = f"projects_root={root}\nworkspace_root={worktree}\n"
    return head + "".join(f"prior_conversation={each.name}\n" for each in prior)


def _value(path: Path, *keys: str) -> Any:
    """A nested value of the first JSON document in a file."""
    try:
        if not path.is_file():
            return None
        with path.open(encoding="utf-8", errors="replace") as file:
            value, _ = json.JSONDecoder().raw_decode(file.read(1 << 16).lstrip())
        for key in keys:
            value = value[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return value
