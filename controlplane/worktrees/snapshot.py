"""Turning uncommitted work into commits, without touching the checkout or its index."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from controlplane.worktrees import hidden, tree
from controlplane.worktrees.dirty import Changes
from controlplane.worktrees.git import Git, nul_joined

_LARGEST_BLOB = 100 * 1024 * 1024
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "fm-controlplane"), ("EMAIL", "rescue@fm-controlplane.invalid"))
}


def commit_changes(
    task: str, git_dir: Path, found: Changes, folder: Path, paths: Sequence[str]
) -> dict[str, str]:
    """The commits `staged`, `files` and `conflicts`, as far as there is something to put in them.

    `folder` holds the changed and untracked files at `paths`.
    """
    made: dict[str, str] = {}
    git = Git.inside(git_dir).using(None, **IDENTITY)

    def commit(index: Git, name: str, parent: str | None) -> None:
        lineage = ("-p", parent) if parent else ()
        subject = f"Rescue of task {task}: {name}"
        made[name] = git.text(
            "commit-tree", "--no-gpg-sign", *lineage, "-m", subject, index.text("write-tree")
        )

    if found.conflicts:
        with hidden.scratch_index(git, None) as index:
            _enter(index, (f"{mode} {blob}\t{stage}/{path}" for mode, blob, stage, path in found.conflicts))
            commit(index, "conflicts", None)
    if found.staged or found.prepared or found.deleted or paths:
        with hidden.scratch_index(git, git_dir) as index:
            _drop(index, [path for *_, path in found.conflicts])
            if found.staged or found.prepared:
                commit(index, "staged", found.head)
            if found.deleted or paths:
                _drop(index, found.deleted)
                _enter(index, _entries(git, folder, paths))
                commit(index, "files", made.get("staged", found.head))
    return made


def _enter(index: Git, entries: Iterable[str]) -> None:
    if listing := nul_joined(entries):
        index.run("update-index", "-z", "--index-info", stdin=listing)


def _drop(index: Git, paths: Sequence[str]) -> None:
    if paths:
        index.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(paths))


def _entries(git: Git, folder: Path, paths: Sequence[str]) -> list[str]:
    entries, regular = [], {}
    for path in paths:
        status = (folder / path).lstat()
        if stat.S_ISLNK(status.st_mode):
            blob = git.text("hash-object", "-w", "--stdin", stdin=os.fsencode(os.readlink(folder / path)))
            entries.append(f"120000 {blob}\t{path}")
        elif status.st_size <= _LARGEST_BLOB and tree.is_readable_file(folder / path):
            regular[path] = "100755" if status.st_mode & stat.S_IXUSR else "100644"
    blobs = hidden.hash_files(git, [f"{folder}/{path}" for path in regular], "-w")
    return entries + [
        f"{mode} {blob}\t{path}" for (path, mode), blob in zip(regular.items(), blobs, strict=True)
    ]
