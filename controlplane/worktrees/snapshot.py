"""Keeping what git holds of uncommitted work as a pack outside the project, where no push can reach it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from controlplane.worktrees import hidden, layout, tree
from controlplane.worktrees.dirty import Changes
from controlplane.worktrees.git import Git, line_joined, nul_joined

PACK = "uncommitted.pack"
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "fm-controlplane"), ("EMAIL", "rescue@fm-controlplane.invalid"))
}


def keep(
    git_dir: Path, found: Changes, folder: Path, held: Iterable[str], also: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Pack the index, each conflict's sides, any autostash and `also` into `folder`; return their commits.

    Objects that the commits in `held` reach are left out, so refs must keep those commits.
    """
    made = {f"autostash-{at}": each for at, each in enumerate(found.autostashes, start=1)} | dict(also or {})
    if not (made or found.conflicts or found.staged or found.prepared):
        return {}
    with _writing_to(folder, git_dir) as git:
        if found.conflicts:
            with hidden.scratch_index(git, None) as index:
                sides = (f"{mode} {blob}\t{stage}/{path}" for mode, blob, stage, path in found.conflicts)
                index.run("update-index", "-z", "--index-info", stdin=nul_joined(sides))
                made["conflicts"] = _commit(index, "conflicts", None)
        if found.staged or found.prepared:
            with hidden.scratch_index(git, git_dir) as index:
                unmerged = nul_joined(path for *_, path in found.conflicts)
                index.run("update-index", "--force-remove", "-z", "--stdin", stdin=unmerged)
                made["staged"] = _commit(index, "staged", found.head)
        _pack(git, folder, made, held)
    return made


def keep_commits(git_dir: Path, commits: Mapping[str, str], folder: Path, held: Iterable[str]) -> None:
    """As `keep`, for commits that the repository has already."""
    with _writing_to(folder, git_dir) as git:
        _pack(git, folder, commits, held)


def load(git: Git, folder: Path) -> None:
    """Give the repository the objects that were kept in `folder`."""
    git.run("index-pack", "--stdin", stdin=(folder / PACK).read_bytes())


@contextlib.contextmanager
def _writing_to(folder: Path, git_dir: Path) -> Iterator[Git]:
    """git that puts new objects below `folder`. It cannot write a pack to another file system than theirs."""
    objects = folder / "objects"
    (objects / "info").mkdir(parents=True, exist_ok=True)
    try:
        (objects / "info/alternates").write_bytes(os.fsencode(layout.common_dir(git_dir) / "objects") + b"\n")
        yield Git.inside(git_dir).using(
            {"pack.packSizeLimit": "0"}, GIT_OBJECT_DIRECTORY=str(objects), **IDENTITY
        )
    finally:
        tree.delete(objects)


def _commit(index: Git, name: str, parent: str | None) -> str:
    lineage = ("-p", parent) if parent else ()
    return index.text(
        "commit-tree", "--no-gpg-sign", *lineage, "-m", f"Rescue: {name}", index.text("write-tree")
    )


def _pack(git: Git, folder: Path, commits: Mapping[str, str], held: Iterable[str]) -> None:
    revisions = line_joined([*commits.values(), *(f"^{commit}" for commit in held)])
    name = git.text("pack-objects", "--quiet", "--revs", folder / "objects/new", stdin=revisions)
    written = folder / f"objects/new-{name}.pack"
    tree.sync(written)
    written.replace(folder / PACK)
