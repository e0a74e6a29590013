"""What a checkout holds beyond its last commit, including all that git can be told not to show."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.worktrees import hidden, layout, nested, paused, tree
from controlplane.worktrees.caches import is_marked
from controlplane.worktrees.git import Git, nul_joined
from controlplane.worktrees.prepared import Prepared

#: What caches are usually called. The name alone is no proof.
CACHES = (
    *("node_modules", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".vite", ".angular"),
    *("__pycache__", ".venv", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox", "*.egg-info"),
    *("target", "dist", "build", ".gradle", ".dart_tool", "coverage", "htmlcov"),
)
# A file manager leaves these wherever it has looked, ignored or not.
LITTER = (".DS_Store", "Thumbs.db")
_CACHE_FILES = (*LITTER, ".coverage", ".eslintcache", "*.tsbuildinfo")
_ANY_NAME = "fm-any-name"
_LARGE_INDEX = 256 * 1024
_STATUS = (
    "status",
    "--porcelain=v2",
    "-z",
    "--branch",
    "--no-ahead-behind",
    "--no-renames",
    "--untracked-files=all",
    "--ignored=matching",
    "--ignore-submodules=dirty",
)
# An index entry that is flagged, unmerged or a submodule. The usual kind is skipped without being parsed.
_UNUSUAL_ENTRY = re.compile(rb"\0(?!H 1[02])(.) (\d+) (\w+) (\d)\t([^\0]*)")


def cache_names(config: Mapping[str, Any]) -> Sequence[str] | None:
    """Return the folders that the user has declared to be caches, or None if that is left to us."""
    return [name.strip("/") for name in config["caches"]] if "caches" in config else None


def autostashes(git_dir: Path, refs: Mapping[str, str]) -> list[str]:
    """Return the commits in which a paused merge or rebase keeps files that were never committed."""
    names = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")
    commits = [refs.get("MERGE_AUTOSTASH"), *(layout.small_text(git_dir / name) for name in names)]
    return list(dict.fromkeys(filter(None, commits)))


class _Listing(NamedTuple):
    """An index as git lists it."""

    source: bytes  #: The index file itself.
    entries: bytes
    checksum: int
    unusual: list[tuple[bytes, ...]]


class Changes:
    """Paths are relative to the checkout; a folder stands for all that is in it."""

    def __init__(self, git_dir: Path | None = None) -> None:
        self.head: str | None = None
        self.staged: list[str] = []
        self.edited: list[str] = []
        self.deleted: list[str] = []
        self.untracked: list[str] = []
        self.conflicts: list[tuple[str, str, str, str]] = []  #: Mode, blob, stage and path.
        self.nested: list[str] = []  #: Work that git cannot store, such as another repository.
        self.ignored: list[str] = []  #: Data that is no work, but is kept.
        self.caches: list[str] = []
        self.likely_caches: list[str] = []  #: Ignored, and named like a cache, but not shown to be one.
        self.prepared: list[str] = []  #: Changes that only made the worktree ready. They are kept as data is.
        self.preparation: Prepared | None = None
        self.concealed: list[str] = []  #: Tracked files that git was told not to look at.
        self.submodules: dict[str, Path] = {}  #: The git directory of each one that is checked out.
        self.work_in_submodules = False  #: Changes, or commits that were made there.
        self.ignored_in_submodules: list[str] = []
        self.unpushed_submodules: list[str] = []
        self.index = 0  #: A checksum of the index's entries.
        self.listing: _Listing | None = None
        self.walk: tree.Walk | None = None
        self.paused = paused.read(git_dir) if git_dir else paused.Paused()
        self.autostashes = autostashes(git_dir, self.paused.refs) if git_dir else []

    @property
    def keep_submodules(self) -> bool:
        return self.work_in_submodules or bool(self.ignored_in_submodules)

    def risks(self) -> list[str]:
        """One line for each piece of uncommitted work."""
        conflicted = dict.fromkeys(path for *_, path in self.conflicts)
        kinds: dict[str, Iterable[str]] = {
            "conflict": conflicted,
            "staged": (path for path in self.staged if path not in conflicted),
            "modified": (path for path in self.edited if path not in conflicted),
            "deleted": self.deleted,
            "untracked": [*self.untracked, *self.nested],
            "unpushed commits in submodule": self.unpushed_submodules,
        }
        lines = [f"{kind}: {path}" for kind, paths in kinds.items() for path in paths]
        return [f"{self.paused.operation} is in progress", *lines] if self.paused.operation else lines


def scan(
    root: Path,
    git_dir: Path,
    git: Git,
    caches: Sequence[str] | None,
    wired: Collection[str] = (),
    earlier: Changes | None = None,
) -> Changes:
    """Look at a checkout, writing nothing in it or in its repository.

    `caches` is what `cache_names` returns.
    An index or a folder that is as it was at an `earlier` look is not listed again.
    """
    found = Changes(git_dir)
    git = hidden.clear_sighted(git, git_dir)
    status = _start_status(git, git_dir)
    found.listing = _list_index(git, git_dir, earlier.listing if earlier else None)
    index, gitlinks = found.listing.entries, _read_index(found, found.listing, root)
    found.walk = tree.Walk(root, earlier.walk if earlier else None)
    found.walk.require_removable()
    if found.concealed:
        with hidden.scratch_index(git, git_dir) as unflagged:
            hidden.clear_flags(unflagged, found.concealed)
            entries = unflagged.fields(*_STATUS)
    else:
        entries = status()
    ignored = _read_status(found, entries, wired)
    known = {*found.edited, *found.deleted}
    found.edited += [path for path in hidden.behind_filters(git, index) if path not in known]
    _leave_out_prepared(found, Prepared.read(root, git_dir))
    _sort_ignored(found, ignored, caches, git, index)
    _add_repositories(found, found.walk, gitlinks)
    _add_submodules(found, root, git_dir, gitlinks, caches)
    return found


def scan_index(git_dir: Path) -> Changes:
    """What is left in the git directory of a checkout whose files are gone."""
    found, git = Changes(git_dir), Git.inside(git_dir)
    found.head = git.commit("HEAD")
    if (git_dir / "index").exists():
        _read_index(found, _list_index(git, git_dir, None), git_dir)
        compare = ("diff-index", "--cached", "--ignore-submodules=none", "--name-only", "-z")
        found.staged = git.fields(*compare, found.head, "--") if found.head else git.fields("ls-files", "-z")
    _add_submodules(found, git_dir, git_dir, [], ())
    return found


def _start_status(git: Git, git_dir: Path) -> Callable[[], list[str]]:
    """In a large checkout, `git status` runs beside our own look at the index and the folders."""
    index = git_dir / "index"
    if not index.exists() or index.stat().st_size < _LARGE_INDEX:
        return lambda: git.fields(*_STATUS)
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(1).submit(git.fields, *_STATUS).result


def _list_index(git: Git, git_dir: Path, earlier: _Listing | None) -> _Listing:
    try:
        source = (git_dir / "index").read_bytes()
    except OSError:
        source = b""  # git says whether that matters
    if earlier and source and earlier.source == source:
        return earlier
    entries = b"\0" + git.run("ls-files", "-z", "-v", "--stage").stdout
    return _Listing(source, entries, zlib.crc32(entries), _UNUSUAL_ENTRY.findall(entries))


def _read_index(found: Changes, listing: _Listing, root: Path) -> list[str]:
    """Note the conflicts and the flagged files, and return the submodules."""
    found.index = listing.checksum
    gitlinks = []
    for entry in listing.unusual:
        tag, mode, blob, stage, path = map(os.fsdecode, entry)
        if mode == "160000":
            gitlinks.append(path)
        if stage != "0":
            found.conflicts.append((mode, blob, stage, path))
        elif tag == "h" or (tag in "Ss" and os.path.lexists(f"{root}/{path}")):
            found.concealed.append(path)  # one that a sparse checkout left out is not deleted
    return list(dict.fromkeys(gitlinks))


def _read_status(found: Changes, entries: list[str], wired: Collection[str]) -> list[str]:
    ignored: list[str] = []
    for entry in entries:
        kind, _, rest = entry.partition(" ")
        if kind == "#":
            if rest.startswith("branch.oid ") and not rest.endswith(")"):
                found.head = rest.split(" ")[1]
        elif kind in "?!":
            if rest.rpartition("/")[2] in LITTER:
                ignored.append(rest)
            elif rest not in wired:
                folder = found.nested if rest.endswith("/") else found.untracked
                (ignored if kind == "!" else folder).append(rest)
        elif kind == "u":
            found.edited.append(rest.split(" ", 9)[9])
        else:
            in_index, on_disk, path = rest[0], rest[1], rest.split(" ", 7)[7]
            if in_index != ".":
                found.staged.append(path)
            if on_disk != ".":
                (found.deleted if on_disk == "D" else found.edited).append(path)
    return ignored


def _leave_out_prepared(found: Changes, note: Prepared) -> None:
    found.preparation = note
    # What was staged and then changed again exists in the index alone.
    twice = set(found.staged) & {*found.edited, *found.deleted, *found.untracked}
    not_work = note.not_work() - twice - {path for *_, path in found.conflicts}
    for paths in (found.staged, found.edited, found.deleted, found.untracked, found.nested):
        found.prepared += [path for path in paths if path.rstrip("/") in not_work]
        paths[:] = [path for path in paths if path.rstrip("/") not in not_work]


def _sort_ignored(
    found: Changes, ignored: list[str], declared: Sequence[str] | None, git: Git, index: bytes
) -> None:
    """Sort the ignored paths into caches, likely caches and data."""
    root, names = git.directory, CACHES if declared is None else declared

    @cache
    def is_named(path: str) -> bool:
        return any(fnmatchcase(path if "/" in name else path.rpartition("/")[2], name) for name in names)

    @cache
    def is_proven(path: str) -> bool:
        if declared is not None:
            return is_named(path)
        # A link holds no data of its own.
        return is_named(path) if os.path.islink(root / path) else is_marked(root / path)

    proven = _caches_among(ignored, is_proven, git, index)
    likely = _caches_among([path for path in ignored if path not in proven], is_named, git, index)
    for path in ignored:
        if path in proven:
            found.caches.append(path)
        elif path in likely:
            found.likely_caches.append(path)
        else:
            found.ignored.append(path)


def _caches_among(ignored: list[str], is_listed: Callable[[str], bool], git: Git, index: bytes) -> set[str]:
    """The ignored paths that are a listed folder or a link in its place, or lie in one that is all cache."""
    found = {
        path
        for path in ignored
        if (is_listed(path.rstrip("/")) and (path.endswith("/") or os.path.islink(git.directory / path)))
        or any(fnmatchcase(path.rpartition("/")[2], name) for name in _CACHE_FILES)
    }
    # git lists the content instead of the folder for a rule like `target/*`, but also for one like `.env`.
    inside = {path: set(filter(is_listed, tree.parents(path))) for path in ignored if path not in found}
    unversioned = {each for each in set().union(*inside.values()) if os.fsencode(f"\t{each}/") not in index}
    whole = _ignoring_everything(git, unversioned)
    return found | {
        path
        for path, folders in inside.items()
        if folders & (unversioned if path.endswith(".pyc") else whole)
    }


def _ignoring_everything(git: Git, folders: set[str]) -> set[str]:
    if not folders:
        return set()
    probes = nul_joined(f"./{folder}/{_ANY_NAME}" for folder in folders)
    answer = git.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=probes).text.split("\0")
    return {folder for folder in folders if f"./{folder}/{_ANY_NAME}" in answer}


def _add_repositories(found: Changes, walk: tree.Walk, gitlinks: list[str]) -> None:
    caches = {path.rstrip("/") for path in (*found.caches, *found.likely_caches)}
    covered = {path.rstrip("/") for path in (*found.nested, *found.ignored, *found.prepared, *gitlinks)}
    for dot_git in walk.dot_gits:
        folders = tree.parents(dot_git)
        nested.require_self_contained(walk.root, folders[-1])
        if caches.intersection(folders):
            if layout.git_dir(walk.root / folders[-1]):
                found.ignored.append(f"{folders[-1]}/")
        elif not covered.intersection(folders):
            found.nested.append(dot_git)  # git never lists this name, even among tracked files
    found.ignored += [f"{path}/" for path in walk.bare if caches.intersection(tree.parents(f"{path}/"))]


def _add_submodules(
    found: Changes, root: Path, git_dir: Path, paths: list[str], caches: Sequence[str] | None
) -> None:
    repositories = nested.module_repositories(git_dir)
    for path in paths:
        if os.path.islink(root / path) or not os.path.isdir(root / path):
            continue
        directory = layout.git_dir(root / path)
        if directory is None:
            # git shows nothing of what lies in the folder of a submodule that is not checked out.
            found.nested += [leaf for leaf in tree.leaves(root, [path]) if not leaf.endswith("/")]
            continue
        found.submodules[path] = directory
        repositories.setdefault(directory, path)
        # Its own settings name the place where it was before the worktree was set aside.
        inner = scan(root / path, directory, Git(root / path, {"GIT_WORK_TREE": str(root / path)}), caches)
        found.submodules |= {f"{path}/{name}": place for name, place in inner.submodules.items()}
        found.likely_caches += [f"{path}/{name}" for name in inner.likely_caches]
        if inner.risks() and path not in found.edited:
            found.edited.append(path)
        found.ignored_in_submodules += [
            f"{path}/{name}" for name in (*inner.ignored, *inner.ignored_in_submodules)
        ]
        found.work_in_submodules |= inner.work_in_submodules or path in found.edited
    for directory, name in repositories.items():
        if nested.has_unpushed_commits(directory):
            found.unpushed_submodules.append(name)
        found.work_in_submodules |= bool(found.unpushed_submodules) or nested.was_worked_in(directory)
