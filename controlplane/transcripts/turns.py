"""One conversation's last turn and last replies, read from the end of its transcript."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from controlplane.harnesses.harness import Harness
from controlplane.harnesses.history import UNREADABLE
from controlplane.harnesses.stores import Search
from controlplane.paths import canonical
from controlplane.transcripts.finding import find
from controlplane.transcripts.formats import KNOWN, format_of
from controlplane.transcripts.values import Reply, Transcript, Turn, plain
from controlplane.transcripts.watch import COARSEST_TIME


def transcript_of(
    harness: Harness,
    worktree: str,
    variable: Callable[[str], str | None],
    *,
    conversation: str | None = None,
    since: float = 0,
) -> Transcript | None:
    """The transcript of that conversation, or else of the one in `worktree` that was written last.

    One that has not been written after `since` is found only by its id. `variable` reads the agent's
    environment.
    """
    if harness.history not in KNOWN:
        return None
    ids = [conversation] if conversation else []
    found = find(harness.history, Search(canonical(worktree), since, variable), ids, {})
    return present(found, conversation, since)


def present(transcripts: Iterable[Transcript], conversation: str | None, since: float) -> Transcript | None:
    """The transcript with that id, or else the last that an agent at a terminal has written after `since`."""
    mains = [each for each in transcripts if not each.subagent]
    if conversation:
        return max((each for each in mains if each.id == conversation), key=last_written, default=None)
    latest = max((each for each in mains if not each.scripted), key=last_written, default=None)
    return latest if latest and last_written(latest) >= since - COARSEST_TIME else None


def last_turn(transcript: Transcript) -> Turn | None:
    """How the last turn stands. None if there has been none, or the transcript cannot be read."""
    return next(_steps(transcript, 0), None)


def replies(transcript: Transcript, *, last: int = 1) -> list[Reply]:
    """The final messages of the last turns that have one, oldest first."""
    return list(islice(replies_backwards(transcript), last))[::-1]


def replies_backwards(transcript: Transcript, stop: int = 0) -> Iterator[Reply]:
    """The replies after the position `stop`, last first."""
    return (Reply(turn.reply, turn.at, transcript.id) for turn in _steps(transcript, stop) if turn.reply)


def _steps(transcript: Transcript, stop: int) -> Iterator[Turn]:
    if transcript.history in KNOWN:
        with contextlib.suppress(*UNREADABLE):
            for turn in format_of(transcript.history).steps(transcript, stop):
                yield turn._replace(reply=plain(turn.reply).strip("\n").rstrip(), error=plain(turn.error))


def last_written(transcript: Transcript) -> float:
    """When it was last written, or 0 if it cannot be read."""
    with contextlib.suppress(*UNREADABLE):
        return format_of(transcript.history).written(transcript)
    return 0
