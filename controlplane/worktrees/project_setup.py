"""What a new worktree needs besides its tracked files: submodules, and some ignored files."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from controlplane.errors import ControlError
from controlplane.hookspecs import Call
from controlplane.store.config import project_settings
from controlplane.store.home import Home
from controlplane.worktrees import layout, tree
from controlplane.worktrees.git import Git, nul_joined, sole_writer
from controlplane.worktrees.layout import physical
from controlplane.worktrees.project_file import ProjectFile

_INCLUDE = ".worktreeinclude"


def files_to_copy(call: Call) -> list[str]:
    """Return the project's files that the worktree is to get, and does not have yet."""
    project, worktree = physical(call.record.project), physical(call.record.worktree)
    paths = []
    for pattern, matches in copy_matches(call.home, call.config, project).items():
        if not matches:
            call.warn(f"nothing to copy: {project} has no {pattern}")
        paths += matches
    if (project / _INCLUDE).is_file():
        paths += _included(project)
    return [
        path
        for path in dict.fromkeys(paths)
        if not os.path.lexists(worktree / path) and physical(worktree / path).is_relative_to(worktree)
    ]


def copy_matches(home: Home, config: Mapping[str, Any], project: Path) -> dict[str, list[str]]:
    """Return the project's files for each pattern of its `copy` settings."""
    listed = [ProjectFile.read(project).settings, project_settings(home, config, project)]
    matches = {}
    for pattern in (each for settings in listed for each in settings.get("copy", ())):
        if not _is_inside(name := os.path.normpath(pattern)):
            raise ControlError("bad_config", f"'copy' names '{pattern}', which is not a file in the project")
        matches[pattern] = _matches(name, project)
    return matches


def _included(project: Path) -> list[str]:
    """The files that git ignores and `.worktreeinclude` names. A checkout inside the project is no file."""
    git = Git(project)
    named = git.fields("ls-files", "-z", "--others", "--ignored", f"--exclude-from={_INCLUDE}")
    asked = nul_joined(f"./{path}" for path in named if not path.endswith("/"))
    ignored = git.attempt("check-ignore", "-z", "--stdin", stdin=asked).text.split("\0")[:-1]
    return [path.removeprefix("./") for path in ignored]


def check_out_submodules(call: Call, project: Path, worktree: Path) -> None:
    if not (worktree / ".gitmodules").is_file():
        return
    _clone_from_the_project(project, worktree)
    git = Git.with_hooks(worktree)
    with sole_writer(worktree):
        git.attempt("submodule", "init")
    if (done := git.attempt("submodule", "update", "--init", "--recursive")).status:
        call.warn(f"some submodules are not checked out: {done.complaint}")


def _clone_from_the_project(project: Path, worktree: Path) -> None:
    """Clone the worktree's submodules from the project's own copies, which needs no network."""
    git = Git(worktree)
    entries = git.attempt("config", "-z", "-f", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    for key, _, path in (entry.partition("\n") for entry in entries.text.split("\0")[:-1]):
        source, name = layout.git_dir(project / path), key.removesuffix(".path")
        if not (
            _is_inside(os.path.normpath(path))
            and source
            and (url := Git.inside(source).config.get("remote.origin.url"))
        ):
            continue
        local = {f"{name}.url": str(source), f"{name}.active": "true", "protocol.file.allow": "always"}
        git.using(local).attempt("submodule", "update", "--checkout", "--", path)
        if layout.git_dir(worktree / path):
            inner, theirs = Git(worktree / path), "+refs/remotes/origin/*:refs/remotes/origin/*"
            inner.run("remote", "set-url", "origin", url)
            inner.attempt("fetch", "--quiet", "--prune", "--no-recurse-submodules", source, theirs)
            if (worktree / path / ".gitmodules").is_file():
                _clone_from_the_project(project / path, worktree / path)


def _matches(name: str, project: Path) -> list[str]:
    literal = os.path.lexists(project / name)
    matches = [name] if literal else glob.glob(name, root_dir=project, recursive=True, include_hidden=True)
    return list(tree.leaves(project, filter(_is_inside, matches)))


def _is_inside(name: str) -> bool:
    return name.split("/")[0] not in ("", ".", "..", ".git")


def copy(wanted: list[str], project: Path, worktree: Path) -> None:
    tree.copy(project, worktree, wanted)
    for path in wanted:
        # A relative link that leads out of the project would dangle from the new place.
        if (project / path).is_symlink() and not (worktree / path).exists():
            (worktree / path).unlink()
            (worktree / path).symlink_to(physical(project / path))
