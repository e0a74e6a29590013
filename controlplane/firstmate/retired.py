"""Bringing what is kept of retired secondmates, in `data/<id>/retired/<n>/`, up to today's format.

Format 1 kept a linked checkout's uncommitted files under refs, which `git push --mirror` publishes.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from controlplane.errors import ControlError
from controlplane.firstmate import clones
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.worktrees import snapshot, upkeep
from controlplane.worktrees.git import Git, line_joined, sole_writer


def convert(home: Home) -> None:
    """Convert each kept checkout and rescue. One that cannot be converted now stays whole until next time."""
    for folder in home.data.glob("*/retired/*/"):
        for note in (*folder.glob(f"checkout/{clones.NOTE}"), *folder.glob(f"projects/*/{clones.NOTE}")):
            with contextlib.suppress(OSError, ControlError, ValueError, KeyError, TypeError):
                _withdraw_uncommitted(note)
        # While the secondmate has a record, its retirement may still be copying the rest.
        if not home.record_path(folder.parent.parent.name).exists():
            upkeep.convert(Home.at(folder))
            convert(Home.at(folder))  # it may have retired secondmates of its own


def _withdraw_uncommitted(path: Path) -> None:
    """Move the uncommitted files that the note's refs hold into a pack beside it, and delete those refs."""
    note = _read(path)
    if not (note["version"] == 1 and note["refs"]) and not note.get("withdrawn"):
        return
    common = Path(note["repository"])
    git = Git.inside(common)
    with sole_writer(common):
        note = _read(path)
        if note["version"] == 1:
            note = _packed(git, note, path.parent)
            clones.write_note(path.parent, note)  # first, so that a rerun knows which refs are left to delete
        withdrawn = (name for name in note.pop("withdrawn", ()) if name.startswith(clones.REFS))
        git.run("update-ref", "--stdin", stdin=line_joined(f"delete {name}" for name in withdrawn))
        clones.write_note(path.parent, note)


def _packed(git: Git, note: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Write the pack, and return the note in today's format. Its `withdrawn` lists the refs to delete."""
    refs, packed = dict(note["refs"]), {}
    for name, commit, base in _uncommitted(git, note["refs"].values()):
        packed[name] = commit
        del refs[clones.REFS + commit]
        if base:  # the ref that goes may be all that holds the checkout's own commits
            refs[clones.REFS + base] = base
            git.run("update-ref", clones.REFS + base, base)
    if packed:
        snapshot.keep_commits(Path(note["repository"]), packed, folder, refs.values())
    withdrawn = [name for name in note["refs"] if name not in refs]
    return note | {"version": clones.VERSION, "refs": refs, "packed": packed, "withdrawn": withdrawn}


def _uncommitted(git: Git, commits: Iterable[str]) -> Iterator[tuple[str, str, str | None]]:
    """Yield each commit that holds uncommitted files: its name in the pack, its id, and its first parent."""
    for number, commit in enumerate(commits, start=1):
        row = git.text("rev-list", "-1", "--format=%ae%x00%P%x00%s", commit).partition("\n")[2]
        author, parents, subject = row.split("\0")
        base = next(iter(parents.split()), None)
        if author == snapshot.IDENTITY["GIT_AUTHOR_EMAIL"] and subject.endswith((": staged", ": conflicts")):
            yield subject.rpartition(" ")[2], commit, base
        elif len(parents.split()) > 1 and re.fullmatch("On .*: autostash", subject):
            yield f"autostash-{number}", commit, base


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(files.read_text(path)))
