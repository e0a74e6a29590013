"""git's `index.lock` in a pool slot, which would keep treehouse from resetting the slot."""

from __future__ import annotations

import time
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.store.config import seconds
from controlplane.waiting import wait_for
from controlplane.worktrees import layout


def clear(worktree: Path) -> None:
    """Wait for the lock to go. If it stays, is old, and no git runs in the worktree, delete it."""
    directory = layout.git_dir(worktree)
    if directory and not wait_for(lambda: not (directory / "index.lock").exists(), _lock_patience()):
        _remove_stale_lock(directory / "index.lock")


def _lock_patience() -> float:
    """How long to wait for git's index lock, from firstmate's variables. A bad value means the default."""

    def number(variable: str, default: float) -> float:
        try:
            return seconds(variable, default)
        except ControlError:
            return default

    pause = number(
        "FM_TREEHOUSE_RETURN_LOCK_RETRY_WAIT_SECS", number("FM_STALE_WORKTREE_LOCK_RETRY_WAIT_SECS", 1)
    )
    return number("FM_TREEHOUSE_RETURN_LOCK_RETRIES", 3) * pause


def _remove_stale_lock(lock: Path) -> None:
    from controlplane.processes.table import ProcessTable

    if time.time() - lock.stat().st_mtime < seconds("FM_STALE_WORKTREE_LOCK_AGE_SECS", 30):
        return
    table = ProcessTable.scan()
    # git keeps no lock open while it waits for an editor, so any git of this checkout may own it.
    gits = [process for process in table if process.name.startswith("git") and process.is_mine]
    places = [git.cwd for git in gits if git.cwd or git.again()]
    if not table.gaps and all(place and layout.git_dir(Path(place)) != lock.parent for place in places):
        lock.unlink(missing_ok=True)
