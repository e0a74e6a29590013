"""A no-mistakes review agent must not drive the fleet."""

from __future__ import annotations

import os
from pathlib import Path

from controlplane.errors import GATE, ControlError


def refuse_gate_agent() -> None:
    if os.environ.get("FM_GATE_REFUSE_BYPASS") == "1":
        return
    if "NO_MISTAKES_GATE" in os.environ:
        message = "no-mistakes gate agent must not drive the fleet (NO_MISTAKES_GATE set)"
    elif "/.no-mistakes/repos/" in (common := _callers_repository()) and common.endswith(".git"):
        message = f"refusing fleet lifecycle from inside a no-mistakes gate worktree ({common})"
    else:
        return
    raise ControlError("gate_agent", message, next_step="leave this to the supervisor", exit_code=GATE)


def _callers_repository() -> str:
    """What `git rev-parse --git-common-dir` would say, without the cost of a process."""
    from controlplane.worktrees import layout

    try:
        if named := os.environ.get("GIT_COMMON_DIR") or os.environ.get("GIT_DIR"):
            return str(layout.common_dir(layout.physical(named)))
        here = Path.cwd()
    except OSError:
        return ""
    return str(next(filter(None, map(layout.repository, (here, *here.parents))), ""))
