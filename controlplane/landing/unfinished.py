"""Changes to a checkout that are finished or undone, never left half done.

Each is noted in the checkout's own git directory first, so that the next command of any home can undo it.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from controlplane.errors import ControlError, as_control_error
from controlplane.hookspecs import Call
from controlplane.landing.checkout import Checkout
from controlplane.processes.table import ProcessTable
from controlplane.store import files
from controlplane.waiting import wait_for
from controlplane.worktrees import branches, hidden, layout, merges, tree
from controlplane.worktrees.git import LOCAL_WAIT, Git, nul_joined, sole_writer

NOTE = "fm-unfinished"
_VERSION = 1
_PLACES = "landing.places"
#: A journal of release 0.1 may name a scratch checkout that a killed landing has left.
_SCRATCH = "landing.scratch"
_MERGE_STATE = ("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_RR")
_LOCK_PATIENCE = 5


class HalfDone(ControlError):
    """A change to a checkout failed, and so did undoing it. The next command tries again."""


@contextlib.contextmanager
def files_changing(
    place: Path, old: str, new_tree: str, merging: str | None = None
) -> Iterator[dict[str, str]]:
    """Inside the block, git takes the checkout from commit `old` to `new_tree`, or else is undone.

    It yields a setting for git, by which a later command can tell whether that git still runs.
    """
    mark = os.urandom(8).hex()
    with _noted(place, {"old": old, "new": new_tree, "merging": merging, "mark": mark}):
        yield {"fm.change": mark}


@contextlib.contextmanager
def head_lent(checkout: Checkout, commit: str) -> Iterator[None]:
    """Inside the block HEAD is detached at `commit`, while the index and the files stay as they are."""
    head = checkout.head()
    with _noted(checkout.root, {"lent": commit, "branch": checkout.branch, "head": head}):
        checkout.git.run("update-ref", "--no-deref", "-m", "checkout: to land", "HEAD", commit, head)
        yield


@contextlib.contextmanager
def _noted(place: Path, note: dict[str, str | None]) -> Iterator[None]:
    git_dir = layout.git_dir(place)
    assert git_dir
    files.write_private(git_dir / NOTE, json.dumps({"version": _VERSION, **note}))
    try:
        yield
    finally:
        _undo(place, git_dir, note)


@contextlib.contextmanager
def watched(call: Call, places: Sequence[Path]) -> Iterator[None]:
    """If we are killed inside the block, the task's next verb settles these checkouts."""
    call.remember(_PLACES, list(map(str, places)))
    try:
        yield
    finally:
        if not any((git_dir / NOTE).exists() for git_dir in filter(None, map(layout.git_dir, places))):
            call.remember(_PLACES, None)


def settle_after(call: Call) -> None:
    """Deal with whatever the task's journal says that a landing has left."""
    for place in call.recall(_PLACES) or ():
        settle(Path(place))
    call.remember(_PLACES, None)
    if scratch := call.recall(_SCRATCH):
        _remove_scratch(Path(scratch), layout.physical(call.record.project))
        call.remember(_SCRATCH, None)


def _remove_scratch(place: Path, project: Path) -> None:
    if (common := layout.repository(project)) and (git_dir := layout.registrations(common).get(place)):
        with sole_writer(common):
            (git_dir / "gitdir").unlink()  # git passes over an entry that lacks it
            tree.delete(git_dir)
    if place.is_dir():
        tree.delete(place)


def settle(place: Path) -> None:
    """Undo what a killed command has left half done in this checkout."""
    git_dir = layout.git_dir(place)
    if git_dir is None or not (git_dir / NOTE).exists():
        return
    with sole_writer(place), contextlib.suppress(FileNotFoundError):
        note = _read_note(git_dir)
        if mark := note.get("mark"):
            wait_for(lambda: not _git_runs(f"fm.change={mark}"), LOCAL_WAIT, longest_pause=0.5)
        if "lent" in note and note["lent"] not in map(Git(place).commit, ("HEAD", "HEAD^")):
            files.remove(git_dir / NOTE)  # somebody has gone on from there
        else:
            _undo(place, git_dir, note)


def lent_branch(git_dir: Path) -> str | None:
    """The branch that a checkout will return to once it is settled. git does not count it as checked out."""
    with contextlib.suppress(FileNotFoundError):
        return _read_note(git_dir).get("branch")
    return None


def _read_note(git_dir: Path) -> dict[str, Any]:
    note: dict[str, Any] = json.loads(files.read_text(git_dir / NOTE))
    if note["version"] != _VERSION:
        message = f"{git_dir / NOTE} has format {note['version']}, and this release reads {_VERSION}"
        raise ControlError("newer_format", message, next_step="upgrade fm-controlplane")
    return note


def _git_runs(argument: str) -> bool:
    return any(argument in each.argv for each in ProcessTable.scan() if each.name.startswith("git"))


def _undo(place: Path, git_dir: Path, note: dict[str, Any]) -> None:
    try:
        if "lent" in note:
            _return_head(Git(place), git_dir, note)
        else:
            _put_files_back(Git(place), git_dir, note)
    except (ControlError, OSError) as error:
        raise HalfDone(
            "checkout_half_done",
            f"{place} was being changed, and could not be put back: {as_control_error(error).message}",
            next_step="correct that, then run this command again; it puts the files back first",
        ) from error
    files.remove(git_dir / NOTE)


def _return_head(git: Git, git_dir: Path, note: dict[str, Any]) -> None:
    if branches.branch_at(git_dir):
        return  # it was never lent, or somebody has switched to a branch
    for name in _MERGE_STATE:
        (git_dir / name).unlink(missing_ok=True)
    if note["branch"]:
        git.run("symbolic-ref", "-m", "checkout: back from landing", "HEAD", branches.HEADS + note["branch"])
    else:
        git.run("update-ref", "--no-deref", "HEAD", note["head"])


def _put_files_back(git: Git, git_dir: Path, note: dict[str, Any]) -> None:
    """Only a file that git may have written is touched: one that a person has edited since stays."""
    old, new, head = note["old"], note["new"], git.text("rev-parse", "HEAD")
    paths = set(merges.changed_files(git, old, new))
    if head != old:
        paths.difference_update(merges.changed_files(git, old, head))
    if note["merging"] and layout.small_text(git_dir / "MERGE_HEAD") == note["merging"]:
        for name in _MERGE_STATE:
            (git_dir / name).unlink(missing_ok=True)
    if not paths:
        return
    _clear_stale_lock(git.directory, git_dir)
    before, after = (_entries(git, commit, paths) for commit in (old, new))
    as_before, as_after = (_on_disk(git, entries) for entries in (before, after))
    written = [
        path
        for path in paths - as_before
        if path in as_after or _is_missing(git.directory, path) or _is_cut_short(git, path, after.get(path))
    ]
    for path in written:
        _delete(git.directory, path)
    staged = paths.intersection(git.fields("diff-index", "--cached", "-z", "--name-only", "HEAD", "--"))
    literal = git.using(GIT_LITERAL_PATHSPECS="1")
    if staged:
        literal.run(
            "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=nul_joined(staged)
        )
    checked_out = {entry[2:] for entry in git.fields("ls-files", "-z", "-t") if entry.startswith("H ")}
    if missing := [path for path in written if path in checked_out]:
        git.run("checkout-index", "--index", "-z", "--stdin", stdin=nul_joined(missing))


def _clear_stale_lock(place: Path, git_dir: Path) -> None:
    """A git that was killed leaves its lock. One that waits for an editor looks the same, but still runs."""
    lock = git_dir / "index.lock"
    if not lock.exists() or lock.stat().st_mtime_ns < (git_dir / NOTE).stat().st_mtime_ns:
        return

    def is_free() -> bool:
        table = ProcessTable.scan()
        gits = (each for each in table if each.name.startswith("git") and each.cwd)
        return not lock.exists() or not (table.gaps or any(Path(str(each.cwd)) == place for each in gits))

    if wait_for(is_free, _LOCK_PATIENCE):
        lock.unlink(missing_ok=True)


def _entries(git: Git, commit: str, paths: set[str]) -> dict[str, str]:
    """The mode, type and id that `commit` has for each of these files."""
    rows = (row.partition("\t") for row in git.fields("ls-tree", "-r", "-z", commit))
    return {path: entry for entry, _, path in rows if path in paths and not entry.startswith("160000")}


def _on_disk(git: Git, entries: dict[str, str]) -> set[str]:
    """Those of the files that the checkout has just as `entries` says."""
    if not entries:
        return set()
    with hidden.scratch_index(git, None) as index:
        listing = nul_joined(f"{entry}\t{path}" for path, entry in entries.items())
        index.run("update-index", "-z", "--index-info", stdin=listing)
        index.attempt("update-index", "-q", "--refresh")
        return entries.keys() - index.fields("diff-files", "-z", "--name-only")


def _is_missing(root: Path, path: str) -> bool:
    return not os.path.lexists(root / path) or is_folder(root / path)


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_cut_short(git: Git, path: str, entry: str | None) -> bool:
    if entry is None or not tree.is_readable_file(git.directory / path):
        return False
    whole = git.attempt("cat-file", "--filters", f"--path={path}", entry.split()[2]).stdout
    return whole.startswith((git.directory / path).read_bytes())


def _delete(root: Path, path: str) -> None:
    folders: Sequence[str] = tree.parents(path)
    if any((root / folder).is_symlink() for folder in folders):
        return  # what lies beyond a link is not the checkout's
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not is_folder(root / path):
            (root / path).unlink()
    with contextlib.suppress(OSError):
        for folder in reversed(folders):
            (root / folder).rmdir()
