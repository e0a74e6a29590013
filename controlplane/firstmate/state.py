"""Exactly one task's files in firstmate's state, and its rows in the files that tasks share."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from controlplane.errors import Refusal
from controlplane.firstmate import busy, checkout, pr_polls, wired_files
from controlplane.hookspecs import Call
from controlplane.store import files, locks
from controlplane.store.home import Home

_SUFFIXES = (
    *wired_files.STATE_SUFFIXES,
    *(f"control-relaunch{side}" for side in ("", ".tmp", ".meta-prior", ".brief-prior", ".note")),
    "git-hooks",
    "inbox",
    "progress",
    "reconcile-nudged",
    "turn-ended",
)
_CURSORS = ".status-presentation-cursor"
_WAKE_LIBRARY, _PRUNE_WAKES = "fm-wake-lib.sh", "fm_wake_queue_prune_task"


def check(call: Call) -> None:
    pr_polls.check(call.home, call.task)
    _cursor_rows(call.home)
    wired_files.registered_tokens(call.home, call.task)


def listed(call: Call) -> list[Path]:
    home, task = call.home, call.task
    return list(filter(os.path.lexists, [*_unlocked(call), *busy.paths(home, task), *_status(home, task)]))


def remove(call: Call) -> None:
    home, task = call.home, call.task
    for path in _unlocked(call):
        delete(path)
    with contextlib.suppress(OSError):
        (home.state / pr_polls.QUARANTINE).rmdir()
    if any(map(os.path.lexists, busy.paths(home, task))):
        busy.retire(home, task)
    _retire_status(home, task)
    if (library := checkout.script(home, _WAKE_LIBRARY)) and checkout.mentions(
        home, _PRUNE_WAKES, library.name
    ):
        target = call.record.get("terminal") or call.record.window or ""
        command = checkout.library_call([library], f'{_PRUNE_WAKES} "$@"', home.state, task, target)
        checkout.advise(call, "dropping the task's queued wakes", *command)


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        from controlplane.worktrees import tree

        tree.delete(path)
    elif os.path.lexists(path):
        files.remove(path)


def _unlocked(call: Call) -> list[Path]:
    home, task = call.home, call.task
    found = [
        *wired_files.registered_tokens(home, task),
        *pr_polls.polls(home, task),
        *pr_polls.quarantined(home, task),
        *(home.state / f"{task}.{suffix}" for suffix in _SUFFIXES),
        home.state / f".{task}.branch-outcome-index",
    ]
    # Task `bound-x` and task `x` would each name one of these alike.
    if not (task.startswith("bound-") and home.record_path(task.removeprefix("bound-")).exists()):
        found.append(home.state / f".secondmate-relaunch-{task}")
    if not home.record_path(f"bound-{task}").exists():
        found.append(home.state / f".secondmate-relaunch-bound-{task}")
    if call.record.get("backend") == "herdr":
        from controlplane.firstmate import herdr

        found += herdr.state_files(call)
    return [*found, *_launch_folders(call)]


def _launch_folders(call: Call) -> list[Path]:
    if not checkout.is_supervised(call):
        return []
    import hashlib

    name = f"fm-{call.task}+{hashlib.sha256(os.fsencode(call.home.path.resolve())).hexdigest()}"
    paths = {Path(area, name) for area in ("/tmp", os.environ.get("TMPDIR") or "/tmp")}
    return [path for path in paths if os.path.lexists(path) and path.lstat().st_uid == os.geteuid()]


def _status(home: Home, task: str) -> list[Path]:
    return [home.state / f"{task}.status", home.state / f".{task}.open-decisions-cursor"]


def _cursor_rows(home: Home) -> list[str]:
    path = home.state / _CURSORS
    if not os.path.lexists(path):
        return []
    rows = files.read_text(path, limit=16 * files.MEBIBYTE).split("\n")
    for number, row in enumerate(rows, start=1):
        if row and not re.fullmatch(r"[^\t]+\t[^\t]+\t[0-9]+", row):
            raise Refusal(
                "bad_file",
                f"line {number} of {path} is malformed; preserving task state.",
                next_step="correct or delete that line, then run this command again",
            )
    return list(filter(None, rows))


def _retire_status(home: Home, task: str) -> None:
    def has_row() -> bool:
        return any(row.startswith(f"{task}\t") for row in _cursor_rows(home))

    if not has_row() and not any(map(os.path.lexists, _status(home, task))):
        return
    lock = home.state / ".status-presentation-lock"
    with locks.held(lock, "the status cursors stayed locked", wait=checkout.lock_wait()):
        if has_row():
            others = (f"{row}\n" for row in _cursor_rows(home) if not row.startswith(f"{task}\t"))
            files.write_private(home.state / _CURSORS, "".join(others))
        for path in _status(home, task):
            delete(path)
