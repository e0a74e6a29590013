"""A project's `copy` list and `setup` command, applied to a new worktree."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.hookspecs import Call
from controlplane.store.config import seconds
from controlplane.worktrees import tree
from controlplane.worktrees.git import plain_environment
from controlplane.worktrees.layout import physical

_LINES_SHOWN = 20


def apply(call: Call) -> None:
    project, worktree = physical(call.record["project"]), physical(call.record["worktree"])
    settings = _settings(call, project)
    for pattern in settings.get("copy", ()):
        _copy(call, pattern, project, worktree)
    if command := settings.get("setup"):
        _run(command, call.task, project, worktree)
        call.changed("ran the project's set-up command")


def unchanged_copies(call: Call, project: Path, worktree: Path) -> set[str]:
    """The files of the `copy` list that the project still has as the worktree does."""
    return {
        path
        for pattern in _settings(call, project).get("copy", ())
        for path in _matches(os.path.normpath(pattern), project)
        # A link in the project may lead to the worktree's own file.
        if tree.is_copied(worktree, project, path) and not physical(project / path).is_relative_to(worktree)
    }


def _matches(name: str, project: Path) -> list[str]:
    if not _is_inside(name):
        return []
    literal = os.path.lexists(project / name)
    matches = [name] if literal else glob.glob(name, root_dir=project, recursive=True, include_hidden=True)
    return list(tree.leaves(project, filter(_is_inside, matches)))


def _is_inside(name: str) -> bool:
    return name.split("/")[0] not in ("", ".", "..", ".git")


def _settings(call: Call, project: Path) -> Mapping[str, Any]:
    tables: Mapping[str, Mapping[str, Any]] = call.config["projects"]
    for key, table in tables.items():
        if "/" in key and physical(call.home.path / os.path.expanduser(key)) == project:
            return table
    return tables.get(project.name, {})


def _copy(call: Call, pattern: str, project: Path, worktree: Path) -> None:
    name = os.path.normpath(pattern)
    if not _is_inside(name):
        raise ControlError("bad_config", f"'copy' names '{pattern}', which is not a file in the project")
    matches = _matches(name, project)
    if not matches:
        call.warn(f"nothing to copy: {project} has no {pattern}")
    wanted = [
        path
        for path in matches
        if not os.path.lexists(worktree / path) and physical(worktree / path).is_relative_to(worktree)
    ]
    tree.copy(project, worktree, wanted)
    for path in wanted:
        # A relative link that leads out of the project would dangle from the new place.
        if (project / path).is_symlink() and not (worktree / path).exists():
            (worktree / path).unlink()
            (worktree / path).symlink_to(physical(project / path))


def _run(command: str, task: str, project: Path, worktree: Path) -> None:
    import tempfile

    environment = {**plain_environment(), "FM_TASK": task, "FM_PROJECT": str(project), "PWD": str(worktree)}
    # The output goes to a file: it stays readable after a timeout, and for a daemon that is left writing.
    with tempfile.NamedTemporaryFile(prefix="fm-setup-") as log:
        argv = ["sh", "-c", 'exec sh -c "$1" >>"$2" 2>&1', "sh", command, log.name]
        limit = seconds("FM_CONTROL_SETUP_WAIT", 600)
        try:
            status = programs.run(argv, timeout=limit, env=environment, cwd=worktree).status
            cause = f"exited with status {status}" if status else None
        except programs.ProgramError as error:
            cause = f"did not end within {limit:g} s" if error.code == "program_timeout" else error.message
        if cause:
            log.seek(max(0, os.path.getsize(log.name) - 8192))
            output = log.read().decode("utf-8", "replace").splitlines()[-_LINES_SHOWN:]
            raise ControlError("setup_failed", f"the set-up command {cause}: {command}", details=output)
