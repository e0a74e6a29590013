"""What every format of transcript offers, and the pieces that they share."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from controlplane.harnesses.history import UNREADABLE, texts
from controlplane.transcripts import lines
from controlplane.transcripts.lines import Entry
from controlplane.transcripts.resets import reset_time
from controlplane.transcripts.values import Head, Receipt, Statement, Tokens, Transcript, Turn
from controlplane.transcripts.watch import stamp_of

#: What a format has to remember between one entry and a later one. It is stored as JSON.
Notes = dict[str, Any]
_LIMIT = r"(?i)\b429\b|rate.?limit|usage.?limit|quota|resource.exhausted"


class Format(ABC):
    """How to read one program's transcripts.

    By default a transcript is a JSON-lines file, and a position in it is an offset. A method that meets an
    entry of a shape that it does not know raises one of `UNREADABLE`.
    """

    #: The types of entry whose token counts `spending` either reads or knows to be repeats.
    counted: tuple[str, ...] = ()

    @abstractmethod
    def heads(self, path: str, worktree: str) -> list[Head]:
        """The conversations in a file; none if it has only just been made. Other folders' may be left out."""

    @abstractmethod
    def step(self, entry: Entry, later: Notes) -> Turn | None:
        """How the turn stood after this entry, if it tells. Entries come last first."""

    @abstractmethod
    def spending(self, entry: Entry, earlier: Notes) -> Receipt | Statement | None:
        """The tokens that this entry reports. Entries come in their order."""

    def subagent_folder(self, transcript: Transcript) -> str | None:
        """Where its subagents' transcripts are, if they are filed under it."""
        return None

    def backwards(self, transcript: Transcript, stop: int) -> Iterator[Entry]:
        return lines.backwards(transcript.path, stop)

    def forwards(self, transcript: Transcript, position: int) -> Iterator[tuple[Entry | None, int]]:
        return lines.forwards(transcript.path, position)

    def stamp(self, transcript: Transcript) -> str:
        """Something that changes when the transcript does."""
        return stamp_of(transcript.path)

    def landmark(self, transcript: Transcript, position: int) -> int:
        """Something that stays the same for as long as the transcript is only added to after `position`."""
        return lines.checksum_before(transcript.path, position)

    def written(self, transcript: Transcript) -> float:
        return os.stat(transcript.path).st_mtime

    def steps(self, transcript: Transcript, stop: int = 0) -> Iterator[Turn]:
        """How its turns have stood since the position `stop`, last first."""
        later: Notes = {}
        for entry in self.backwards(transcript, stop):
            try:
                turn = self.step(entry, later)
            except UNREADABLE:
                continue
            if turn:
                yield turn


def text_of(content: Any, separator: str = "\n\n") -> str:
    """What a message says aloud, without its thoughts."""
    if not isinstance(content, str):
        content = [part for part in content if not part.get("thought")]
    return separator.join(texts(content))


def failure(at: float, error: str, *, limited: bool | None = None, details: str = "") -> Turn:
    """A turn that ended in an error. Its words tell whether that is a usage limit, unless `limited` does."""
    if limited is None:
        limited = bool(re.search(_LIMIT, error))
    if limited:
        return Turn("limited", at, error=error, resets_at=reset_time(f"{error}\n{details}", at))
    return Turn("failed", at, error=error)


def counts(table: Entry, *keys: str) -> list[int]:
    """The numbers of tokens under these keys. Any but the first may be missing."""
    found = [table[keys[0]], *(table.get(key) or 0 for key in keys[1:])]
    if not all(type(each) is int and 0 <= each < 2**53 for each in found):
        raise ValueError("not a number of tokens")
    return found


def with_cache_apart(prompt: int, cache_read: int, cache_write: int, output: int) -> Tokens:
    """Return `Tokens` for a program whose count of the prompt includes the cached tokens."""
    return Tokens(max(prompt - cache_read - cache_write, 0), cache_read, cache_write, output)


def first_entry(path: str) -> Entry | None:
    return next(lines.forwards(path, 0), (None, 0))[0]


def with_previous(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Entries that come last first, each with the one before it, or None, under `previous`."""
    entry = next(entries, None)
    while entry:
        previous = next(entries, None)
        yield {**entry, "previous": previous}
        entry = previous
