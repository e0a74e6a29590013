"""Undoing, for one look, each way in which git can be told to overlook a change."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from controlplane.worktrees.git import Git, line_joined, nul_joined
from controlplane.worktrees.tree import is_readable_file

_WHOLE_INDEX = {"core.splitIndex": "false", "index.sparse": "false", "core.ignoreStat": "false"}
_FILE_ENTRY = re.compile(rb"\0. 100\d+ (\w+) 0\t([^\0]*)")


def clear_sighted(git: Git, git_dir: Path) -> Git:
    """`git` with every setting that decides what counts as a change at its strictest."""
    root = git.directory
    settings = {"core.checkStat": "default", "core.trustctime": "true", "core.untrackedCache": "false"}
    # These two describe the file system, so they are overruled only where it shows them to be wrong.
    witness = root / ".git" if (root / ".git").is_file() else git_dir / "HEAD"
    if not witness.stat().st_mode & stat.S_IXUSR:
        settings["core.fileMode"] = "true"
    if not os.path.lexists(root / ".GIT"):
        settings["core.ignoreCase"] = "false"
    seeing = git.using(settings, GIT_WORK_TREE=str(root))
    seeing.config = git.config
    return seeing


@contextlib.contextmanager
def scratch_index(git: Git, git_dir: Path | None) -> Iterator[Git]:
    """`git` on a throwaway copy of a git directory's index, or on an empty one."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="fm-index-") as folder:
        if git_dir and (git_dir / "index").exists():
            # Its time tells git which files were written too soon after it to be trusted.
            shutil.copy2(git_dir / "index", f"{folder}/index")
        yield git.using(_WHOLE_INDEX, GIT_INDEX_FILE=f"{folder}/index")


def clear_flags(git: Git, paths: Sequence[str]) -> None:
    """Mark `paths` as neither assume-unchanged nor skip-worktree."""
    for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
        git.run("update-index", flag, "-z", "--stdin", stdin=nul_joined(paths))


def filtered(git: Git, paths: Sequence[str], drivers: Sequence[str]) -> list[str]:
    """Those of `paths` that pass through one of these filters on their way into git."""
    if not drivers or not paths:
        return []
    answer = git.fields("check-attr", "-z", "--stdin", "filter", stdin=nul_joined(paths))
    return [path for path, driver in zip(answer[::3], answer[2::3], strict=True) if driver in drivers]


def filter_drivers(git: Git) -> list[str]:
    return git.named("filter", "clean", "process")


def behind_filters(git: Git, index: bytes) -> list[str]:
    """Tracked files that a checkout would not bring back, because a clean filter drops part of them."""
    drivers = [name for name in filter_drivers(git) if name != "lfs"]  # an LFS pointer sums the whole file
    if not drivers:
        return []
    blobs = {os.fsdecode(path): blob.decode() for blob, path in _FILE_ENTRY.findall(index)}
    paths = [path for path in filtered(git, list(blobs), drivers) if is_readable_file(git.directory / path)]
    return [
        path
        for path, raw in zip(paths, hash_files(git, paths), strict=True)
        if raw != blobs[path]
        and git.run("cat-file", "--filters", f":0:{path}").stdout != (git.directory / path).read_bytes()
    ]


def hash_files(git: Git, paths: Sequence[str], *options: str) -> list[str]:
    """The blob id of each file's very bytes."""
    if not paths:
        return []
    # The list is read by line, with C quoting.
    quoted = ('"' + re.sub(r'[\\"\n\r]', lambda char: f"\\{ord(char[0]):03o}", path) + '"' for path in paths)
    return git.lines("hash-object", *options, "--no-filters", "--stdin-paths", stdin=line_joined(quoted))
