"""In a firstmate home a worktree is a slot of a treehouse pool, the only kind that firstmate can return."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.worktrees import layout, pool
from controlplane.worktrees.git import Git

_PROJECT_LOCK = ".treehouse-project-"
_LIFECYCLE = ("fm-teardown.sh", "fm-wake-lib.sh", "fm-backend.sh")


def check_spawn(call: Call) -> None:
    # Orca makes its own worktrees, and an adopted one is there already.
    takes_slot = "worktree" not in call.options and call.record.get("backend") != "orca"
    if not takes_slot or not checkout.is_firstmate_home(call.home):
        return
    if not shutil.which("treehouse"):
        raise Refusal(
            "program_missing",
            "a task in a firstmate home takes its worktree from treehouse, which is not on PATH",
            next_step="install treehouse, or adopt a worktree with --worktree",
        )
    hold_project_lock(call)


def provide(call: Call) -> Path | None:
    if not checkout.is_firstmate_home(call.home):
        return None
    worktree = lease(Path(call.record.project), f"fm-{call.task}")
    # A firstmate that knows no owner file would leave ours behind, to mislead the slot's next task.
    if checkout.mentions(call.home, pool.OWNER_FILE, *_LIFECYCLE):
        write_owner(worktree, call.home, call.task)
    else:
        (worktree.parent / pool.OWNER_FILE).unlink(missing_ok=True)
    return worktree


def lease(project: Path, holder: str) -> Path:
    """Lease a slot of the project's pool. A holder that has one already gets the same again."""
    common = layout.repository(project)
    for worktree in layout.registrations(common) if common else ():
        if worktree.is_dir() and (slot := pool.find_slot(worktree)) and slot.leased and slot.holder == holder:
            return worktree
    done = pool.treehouse(project, "get", "--lease", f"--lease-holder={holder}")
    path = done.text.rstrip("\n").rpartition("\n")[2]
    if done.status or not os.path.isabs(path) or not os.path.isdir(path):
        raise ControlError("pool_failed", f"treehouse gave no worktree of {project}: {done.complaint}")
    return layout.physical(path)


def write_owner(worktree: Path, home: Home, task: str) -> None:
    files.write_private(worktree.parent / pool.OWNER_FILE, f"task={task}\nhome={home.path}\n")


def hold_project_lock(call: Call) -> None:
    """Take the lock that a later firstmate holds while a slot changes hands.

    It is in the topmost of the related homes.
    """
    state, project = _topmost(call.home).state, layout.physical(call.record.project)
    in_use = any(name.startswith(_PROJECT_LOCK) for name in checkout.names_in(state))
    if not project.is_dir() or not (in_use or checkout.mentions(call.home, _PROJECT_LOCK, *_LIFECYCLE)):
        return
    origin = Git(project).attempt("remote", "get-url", "origin").text.strip()
    local = project / origin
    identity = os.fsencode(layout.physical(local) if local.is_dir() else origin)
    digest = hashlib.sha1(b"blob %d\0%b" % (len(identity), identity), usedforsecurity=False).hexdigest()
    busy = f"another treehouse slot allocation or return is in progress for {project}; nothing was changed"
    checkout.hold(call, state / f"{_PROJECT_LOCK}{digest}.lock", busy)


def _topmost(home: Home) -> Home:
    seen = [home]
    with contextlib.suppress(OSError, ControlError):
        while parent := Record.read(seen[-1].path / checkout.PARENT_RECORD).exact("parent_home"):
            if (above := Home.at(Path(parent))) in seen or not above.state.is_dir():
                break
            seen.append(above)
    return seen[-1]
