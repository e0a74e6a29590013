"""Finding the transcripts of a worktree in one program's store."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Collection, Iterator

from controlplane.harnesses.history import UNREADABLE
from controlplane.harnesses.stores import STORES, Search, Store, project_hash
from controlplane.transcripts.formats import DATABASES, format_of
from controlplane.transcripts.values import Head, Transcript
from controlplane.transcripts.watch import COARSEST_TIME, MISSING, Stamps, watch

_DAY = 25 * 3600
# The part of an id that every program puts in the path of its transcript.
_ID_IN_PATH = 8
# One store holds the transcripts of many tasks, and a file's head never changes.
_heads: dict[tuple[str, int], list[Head]] = {}


def find(history: str, search: Search, ids: Collection[str], stamps: Stamps) -> list[Transcript]:
    """The worktree's transcripts that were written since `search.since` or have one of `ids`, and their
    subagents'. `stamps` gets the paths of which one changes when there is another to find.
    """
    store = STORES[history](search)
    folders = (search.worktree, project_hash(search.worktree)) if history == "gemini" else (search.worktree,)
    oldest = search.since - COARSEST_TIME
    for settings in store.settings:
        watch(stamps, str(settings))
    heads = [
        (path, head)
        for path in _matches(str(store.root), store.in_worktree.split("/"), store, oldest, stamps)
        if history in DATABASES or _modified(path) >= oldest
        for head in _heads_in(history, path, search.worktree, stamps)
    ]
    for wanted in set(ids) - {head.id for _, head in heads}:
        for name in glob.iglob(store.everywhere, root_dir=store.root):
            if wanted[:_ID_IN_PATH] in name:
                path = str(store.root / name)
                heads += [(path, head) for head in _heads_in(history, path, search.worktree, stamps)]
    found: list[Transcript] = []
    for path, head in sorted(set(heads), key=lambda each: (each[1].started, each[0])):
        if head.folder in folders or head.id in ids or any(head.parent == each.id for each in found):
            scripted = head.scripted and head.id not in ids
            transcript = Transcript(history, path, head.id, head.started, head.subagent, scripted)
            found += [transcript, *_subagents(transcript, stamps)]
    return found


def _matches(folder: str, parts: list[str], store: Store, oldest: float, stamps: Stamps) -> Iterator[str]:
    """The paths below `folder` that fit the parts of a glob."""
    part, *rest = parts
    if not rest and store.dated and _modified(folder) < oldest - _DAY:
        return
    if glob.escape(part) != part:
        watch(stamps, folder)
        paths = [os.path.join(folder, name) for name in glob.glob(part, root_dir=folder)]
    elif os.path.exists(path := os.path.join(folder, part)):
        paths = [path]
    else:
        stamps[path], paths = MISSING, []
    for path in paths:
        yield from _matches(path, rest, store, oldest, stamps) if rest else [path]


def _heads_in(history: str, path: str, worktree: str, stamps: Stamps) -> list[Head]:
    form = format_of(history)
    with contextlib.suppress(*UNREADABLE):
        if history in DATABASES:
            watch(stamps, path)
            watch(stamps, f"{path}-wal")
            return form.heads(path, worktree)
        key = path, os.stat(path).st_ino
        if key not in _heads:
            watch(stamps, path)
            if not (heads := form.heads(path, worktree)):
                return []
            _heads[key] = heads
            del stamps[path]
        return _heads[key]
    return []


def _subagents(parent: Transcript, stamps: Stamps) -> Iterator[Transcript]:
    folders = list(filter(None, [format_of(parent.history).subagent_folder(parent)]))
    while folders:
        watch(stamps, folder := folders.pop())
        with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.name.endswith(".jsonl"):
                    yield parent._replace(path=entry.path, subagent=True)


def _modified(path: str) -> float:
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime
    return 0
