"""A task's ledger, `data/<id>/usage.<instance>.jsonl`, which outlives the task and its transcripts.

The first line is the summary: the figures, and what to `stat` to know that they still hold. The second has
the offsets and receipts, and is read only when a transcript has grown.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.errors import ControlError
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.transcripts.formats import DATABASES
from controlplane.transcripts.values import Reply, Tokens, Transcript, Usage
from controlplane.transcripts.watch import UNSETTLED, Stamps, has_changed, stamp_of

VERSION = 1
_LARGEST = 256 * files.MEBIBYTE
DAMAGED = (OSError, ControlError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Source(NamedTuple):
    """A store to look in: a format, and the variables that say where it is."""

    history: str
    environment: dict[str, str]
    stamps: Stamps


class Tracked(NamedTuple):
    transcript: Transcript
    #: Its stamp when it was last read.
    stamp: str = UNSETTLED
    #: The first line of its last reply.
    headline: Reply | None = None

    def may_have_grown(self) -> bool:
        # A database is watched by its source.
        if self.transcript.history in DATABASES:
            return self.stamp == UNSETTLED
        return stamp_of(self.transcript.path) != self.stamp


class Ledger(NamedTuple):
    #: When the task began. Nothing earlier counts.
    since: float
    #: The harness and the conversations' ids that it was last brought up to date for.
    asked_for: list[str]
    sources: list[Source]
    tracked: list[Tracked]
    usage: Usage | None = None
    headline: Reply | None = None
    #: Whether the task has been seen with a harness whose transcripts we cannot read.
    has_unread_launch: bool = False
    version: int = VERSION

    @property
    def total(self) -> Usage | None:
        return self.usage._replace(partial=True) if self.usage and self.has_unread_launch else self.usage

    def is_fresh(self) -> bool:
        if any(has_changed(source.stamps) for source in self.sources):
            return False
        return not any(each.may_have_grown() for each in self.tracked)


def path_of(home: Home, task: str, instance: str) -> Path:
    return home.data / task / f"usage.{re.sub(r'[^A-Za-z0-9]', '_', instance)[:64]}.jsonl"


def paths_of(home: Home, task: str) -> Iterator[Path]:
    """The ledger of each task that has had this id."""
    return (home.data / task).glob("usage.*.jsonl")


def read_summary(path: Path) -> Ledger | None:
    """Return the ledger's summary, or None if the file is missing, damaged or of a later version."""
    with contextlib.suppress(*DAMAGED):
        return _summary(_first_line(path))
    return None


def read_whole(path: Path) -> tuple[Ledger | None, bytes]:
    """The summary, and the second line as it stands."""
    with contextlib.suppress(*DAMAGED):
        summary, details, _ = files.read_bytes(path, limit=_LARGEST).split(b"\n")
        return _summary(summary), details
    return None, b"{}"


def write(path: Path, ledger: Ledger, details: bytes) -> None:
    """Save the ledger, unless the file is of a later version. The caller holds the folder's lock."""
    with contextlib.suppress(*DAMAGED):
        if json.loads(_first_line(path))["version"] > VERSION:
            return
    files.write_private(path, b"%s\n%s\n" % (json.dumps(ledger._asdict()).encode(), details), durable=False)


def _first_line(path: Path) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY), "rb") as file:
        return file.readline(_LARGEST)


def _summary(line: bytes) -> Ledger | None:
    stored = json.loads(line)
    if stored["version"] != VERSION:
        return None
    return Ledger(
        float(stored["since"]),
        list(stored["asked_for"]),
        [Source(history, dict(variables), dict(stamps)) for history, variables, stamps in stored["sources"]],
        [
            Tracked(Transcript(*about), stamp, said and Reply(*said))
            for about, stamp, said in stored["tracked"]
        ],
        stored["usage"] and _usage(*stored["usage"]),
        stored["headline"] and Reply(*stored["headline"]),
        stored["has_unread_launch"],
    )


def _usage(tokens: list[int], cost: float | None, partial: bool, by_model: dict[str, Any]) -> Usage:
    return Usage(Tokens(*tokens), cost, partial, {name: _usage(*each) for name, each in by_model.items()})
