"""The files of a task's merge poll or custom check, which firstmate's watcher runs."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.firstmate import checkout
from controlplane.store.home import Home

QUARANTINE = ".pr-check-quarantine"
# The check comes first, so that the watcher never finds it without its data.
_SUFFIXES = ("check.sh", "pr-poll-registration", "pr-poll", "check-trust", "pr-poll-retirement")
_QUARANTINE_KINDS = ("check", "data", "registration", "diagnostic", "replacement")
_LIBRARY = "fm-pr-lib.sh"


def polls(home: Home, task: str) -> list[Path]:
    return list(filter(os.path.lexists, (home.state / f"{task}.{suffix}" for suffix in _SUFFIXES)))


def quarantined(home: Home, task: str) -> list[Path]:
    """Return the task's quarantined entries.

    Each is named `<id>.<kind>.<tag>`, so a prefix is not enough: one of task `a.b` begins like those of task
    `a`.
    """
    folder = home.state / QUARANTINE
    found = []
    for name in [] if folder.is_symlink() else checkout.names_in(folder):
        *kinds, _ = name.removeprefix(f"{task}.").split(".")
        fits = not kinds or (len(kinds) == 1 and kinds[0].partition("-")[0] in _QUARANTINE_KINDS)
        if name.startswith(f"{task}.") and fits:
            found.append(folder / name)
    return found


def check(home: Home, task: str) -> None:
    folder, own = home.state / QUARANTINE, polls(home, task)
    if not own and not os.path.lexists(folder):
        return
    if home.state.is_symlink():
        raise _unsafe("task state directory", home.state, "a real folder")
    device = home.state.stat().st_dev
    for path in own:
        if not _is_plain(path, device):
            raise _unsafe("task PR-check artifact", path, "a regular file with one link")
    if os.path.lexists(folder):
        status = folder.lstat()
        if (status.st_mode, status.st_dev) != (stat.S_IFDIR | 0o700, device):
            raise _unsafe(f"PR-check quarantine path {folder}", folder, "a real folder of mode 0700")
    for path in quarantined(home, task):
        if not _is_plain(path, device) or stat.S_IMODE(path.lstat().st_mode) != 0o600:
            raise _unsafe("task quarantine entry", path, "a regular file of mode 0600 with one link")
    if (receipt := home.state / f"{task}.pr-poll-retirement") in own:
        _check_receipt(home, task, receipt)


def _check_receipt(home: Home, task: str, receipt: Path) -> None:
    if (library := checkout.script(home, _LIBRARY)) is None:
        raise checkout.missing_script(_LIBRARY, f"task {task} has a PR-poll retirement receipt to verify")
    command = checkout.library_call([library], 'fm_pr_poll_retirement_state_valid "$@"', home.state, task)
    if checkout.ask_gate(home, "the PR-poll retirement receipt", *command).status:
        raise Refusal(
            "pr_poll_unsafe",
            "invalid PR-poll retirement receipt; preserving task state.",
            next_step=f"look at {receipt} and delete it, then run this command again",
        )


def _is_plain(path: Path, device: int) -> bool:
    status = path.lstat()
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_dev == device


def _unsafe(what: str, path: Path, wanted: str) -> Refusal:
    return Refusal(
        "pr_poll_unsafe",
        f"unsafe {what}; preserving task state.",
        details=[f"{path} must be {wanted}, on the device of the task's state"],
        next_step="correct or delete it, then run this command again",
    )
