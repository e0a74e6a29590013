"""Pull requests, through `gh`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.store.config import seconds
from controlplane.worktrees.git import plain_environment


def gh(directory: Path, *arguments: str, stdin: bytes = b"") -> programs.Finished:
    environment = {**plain_environment(), "GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
    limit = seconds("FM_CONTROL_REMOTE_WAIT", 20)
    return programs.run(["gh", *arguments], timeout=limit, env=environment, cwd=directory, stdin=stdin)


def view(directory: Path, which: str, *fields: str) -> dict[str, Any]:
    """Those fields of the pull request with this number, URL or branch."""
    done = gh(directory, "pr", "view", which, "--json", ",".join(fields))
    try:
        found = json.loads(done.text)
        return {name: found[name] for name in fields}
    except (ValueError, LookupError, TypeError):
        message = f"gh cannot show pull request {which}: {done.complaint}"
        raise ControlError(
            "gh_failed", message, next_step="check gh auth status, and that gh is 2.18 or later"
        ) from None
