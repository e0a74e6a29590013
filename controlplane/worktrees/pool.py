"""treehouse pools: reading a slot's state, and giving it back."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from controlplane import programs
from controlplane.errors import ControlError, Refusal
from controlplane.store import files
from controlplane.store.record import Record
from controlplane.worktrees import layout
from controlplane.worktrees.git import LOCAL_WAIT, plain_environment, sole_writer

#: firstmate writes it. It is read here so that a slot is safe with the firstmate plugin off too.
OWNER_FILE = ".fm-slot-owner"
_STATE_FILE = "treehouse-state.json"


class Owner(NamedTuple):
    task: str
    home: str


class Slot(NamedTuple):
    """A pool's entry for one worktree."""

    path: str  #: As treehouse spells it, which is the only spelling that it accepts.
    leased: bool
    holder: str
    lease_id: str
    owner_pid: int
    owner_started: float

    @property
    def reserved(self) -> bool:
        """Whether the `treehouse get` that took it still runs."""
        from controlplane.processes.table import read_process

        process = read_process(self.owner_pid)
        return process is not None and abs(process.started_at - self.owner_started) < 2


def find_slot(worktree: Path) -> Slot | None:
    """The slot at this physical path, or None for a plain worktree."""
    path = worktree.parent.parent / _STATE_FILE
    try:
        entries: list[dict[str, Any]] = json.loads(files.read_text(path, follow_link=True))["worktrees"] or []
        for entry in entries:
            if layout.physical(entry["path"]) == worktree:
                return Slot(
                    entry["path"],
                    bool(entry.get("leased")),
                    str(entry.get("lease_holder") or ""),
                    str(entry.get("lease_id") or ""),
                    int(entry.get("owner_pid") or 0),
                    int(entry.get("owner_started_at") or 0) / 1000,
                )
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ControlError, ValueError, KeyError, TypeError):
        raise Refusal(
            "pool_unreadable",
            f"cannot tell who has {worktree}: {path} is unreadable",
            next_step="repair it (see treehouse status), then run this command again",
        ) from None
    return None


def read_owner(worktree: Path) -> Owner | None:
    """What the owner file beside the checkout says. One that cannot be understood refuses."""
    path = worktree.parent / OWNER_FILE
    if not os.path.lexists(path):
        return None
    try:
        claim = Record.read(path)
    except (OSError, ControlError):
        claim = Record(path)
    if task := claim.exact("task"):
        return Owner(task, claim.get("home", ""))
    raise Refusal(
        "slot_owner_unreadable",
        f"cannot tell who has {worktree}: {path} does not name one task",
        next_step="correct or delete that file, then run this command again",
    )


def clear_owner(worktree: Path, task: str) -> None:
    """Delete the owner file, unless it has passed to another task."""
    if (owner := read_owner(worktree)) and owner.task == task:
        files.remove(worktree.parent / OWNER_FILE)


def require_treehouse(worktree: Path) -> None:
    if not any(os.access(os.path.join(folder, "treehouse"), os.X_OK) for folder in os.get_exec_path()):
        raise Refusal(
            "program_missing",
            f"worktree {worktree} is a slot of a treehouse pool, and treehouse is not on PATH",
            next_step="install treehouse, then run this command again",
        )


def give_back(project: Path, worktree: Path, slot: Slot) -> None:
    """Have treehouse reset and free the slot, provided that its lease is still the one in `slot`.

    That kills whatever stands in the slot, discards uncommitted work and leaves ignored files in place.
    """
    condition = [f"--if-lease-id={slot.lease_id}"] if slot.leased and slot.lease_id else []
    done = treehouse(project, "return", "--force", *condition, slot.path)
    after = find_slot(worktree)
    if done.status or (slot.leased and after == slot):
        raise ControlError(
            "pool_failed",
            f"treehouse return failed for worktree {worktree}; teardown aborted",
            details=[done.complaint],
        )


def treehouse(project: Path, *arguments: str) -> programs.Finished:
    environment = {**plain_environment(), "TREEHOUSE_NO_UPDATE_CHECK": "1", "GIT_TERMINAL_PROMPT": "0"}
    with sole_writer(project):
        return programs.run(["treehouse", *arguments], timeout=LOCAL_WAIT, env=environment, cwd=project)
