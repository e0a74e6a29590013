"""The record's `tasktmp`, a temp folder that homes with the same task id share."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from controlplane.hookspecs import Call
from controlplane.worktrees import layout, ownership, tree
from controlplane.worktrees.layout import physical


def recorded(call: Call) -> Path | None:
    path = call.record.get("tasktmp")
    return Path(path) if path and os.path.lexists(path) else None


def why_it_stays(call: Call, folder: Path) -> str | None:
    """Return why the temp folder must not be removed, or None if it is this task's alone."""
    status, real = folder.lstat(), physical(folder)
    temp_areas = {physical(area) for area in ("/tmp", "/var/tmp", os.environ.get("TMPDIR")) if area}
    if (
        not folder.is_absolute()
        or folder.name != f"fm-{call.task}"
        or physical(folder.parent) not in temp_areas
    ):
        return f"it is not fm-{call.task} in a temp directory"
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        return "it is not a real folder of yours"
    for claim in ownership.other_claims(call.home, call.task, ("tasktmp", "worktree", "home", "project")):
        if claim.path.is_relative_to(real):
            return f"task {claim.task} of {claim.home.path} uses it"
    own = (call.home.state, call.home.data, Path(call.record.project), Path(call.record.worktree))
    project = layout.repository(physical(call.record.project))
    checkouts = [*map(physical, own), *(layout.registrations(project) if project else ())]
    if layout.git_dir(real) or any(place.is_relative_to(real) for place in checkouts):
        return "it holds a checkout or a home"
    users = [*call.strangers(real), *([] if call.dry_run else _users_by_environment(real))]
    named = "; ".join(f"{user} uses it" for user in dict.fromkeys(users))
    return named or next(iter(tree.Walk(real).obstacles), None)


def _users_by_environment(folder: Path) -> list[str]:
    """Describe the processes whose GOTMPDIR is in `folder`.

    Nothing else shows that an agent of an unrelated home uses it.
    """
    from controlplane.processes.table import ProcessTable, own_lineage

    lineage = {process.pid for process in own_lineage()}
    return [
        str(process)
        for process in ProcessTable.scan()
        if process.pid not in lineage and physical(process.variable("GOTMPDIR") or "/").is_relative_to(folder)
    ]


def removable(call: Call) -> list[Path]:
    folder = recorded(call)
    return [folder] if folder and not why_it_stays(call, folder) else []


def remove(call: Call) -> None:
    if folder := recorded(call):
        if reason := why_it_stays(call, folder):
            call.warn(f"left the temp folder {folder}: {reason}")
        else:
            tree.delete(physical(folder))
            call.changed(f"removed {folder}")
