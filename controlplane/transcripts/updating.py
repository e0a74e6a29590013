"""Bringing a ledger up to date: finding new transcripts, and reading what has been added to the others."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator

from controlplane.errors import ControlError
from controlplane.harnesses.stores import Search
from controlplane.paths import canonical
from controlplane.store import files, locks
from controlplane.transcripts import ledger as ledgers
from controlplane.transcripts.finding import find
from controlplane.transcripts.formats import DATABASES, format_of
from controlplane.transcripts.ledger import Ledger, Tracked
from controlplane.transcripts.reading import Reading
from controlplane.transcripts.subject import Subject
from controlplane.transcripts.tally import tally
from controlplane.transcripts.turns import last_written, present, replies_backwards
from controlplane.transcripts.values import Reply, Transcript
from controlplane.transcripts.watch import COARSEST_TIME, MISSING, UNSETTLED, Stamps, has_changed, stamp_of

_LOCK_WAIT = 5
_LONGEST_HEADLINE = 300


def update(subject: Subject, *, save: bool) -> Ledger:
    """The ledger as of now. It is right also when it cannot be locked or written, and is then not saved."""
    path = subject.ledger_path
    with contextlib.ExitStack() as stack:
        if save:
            try:
                folder = files.private_folder(path.parent)
                stack.enter_context(locks.folder_held(folder, "the ledger is busy", wait=_LOCK_WAIT))
            except (OSError, ControlError):
                save = False
        stored, details = ledgers.read_whole(path)
        ledger = with_new_transcripts(subject, stored or subject.new_ledger())
        if not stored or any(_stamp(each.transcript) != each.stamp for each in ledger.tracked):
            ledger, details = _read_on(ledger, details if stored else b"{}")
        ledger = ledger._replace(
            headline=_latest_headline(subject, ledger),
            has_unread_launch=ledger.has_unread_launch or not subject.history,
        )
        if save and ledger != stored:
            with contextlib.suppress(OSError):
                ledgers.write(path, ledger, details)
    return ledger


def with_new_transcripts(subject: Subject, ledger: Ledger) -> Ledger:
    """Search each store that is new or has changed."""
    worktree = canonical(subject.record.worktree)
    tracked = {_name(each.transcript): each for each in ledger.tracked}
    sources = []
    for source in (*ledger.sources, *subject.sources_missing_from(ledger)):
        if not source.stamps or has_changed(source.stamps) or ledger.asked_for != subject.asked_for:
            ids = subject.ids if source.history == subject.history else []
            stamps: Stamps = {}
            for each in find(
                source.history, Search(worktree, ledger.since, source.environment.get), ids, stamps
            ):
                if _name(each) not in tracked and (each.id in ids or _is_recent(each, ledger)):
                    tracked[_name(each)] = Tracked(each)
            source = source._replace(stamps=stamps)
        sources.append(source)
    return ledger._replace(asked_for=subject.asked_for, sources=sources, tracked=list(tracked.values()))


def spoken_in(subject: Subject, ledger: Ledger) -> Iterator[tuple[Tracked, float, float]]:
    """The transcripts of the task's own agents, each with the times between which its replies are the task's.

    A reply in another conversation is somebody else's if it came after the present one began, and an earlier
    task's if it came before the spawn.
    """
    mains = [each for each in ledger.tracked if not each.transcript.subagent and not each.transcript.scripted]
    now = present(
        (each.transcript for each in mains if each.transcript.history == subject.history), subject.current, 0
    )
    for each in mains:
        since = 0 if each.transcript.id in subject.ids else ledger.since
        yield each, since, now.started if now and each.transcript.id != now.id else math.inf


def _is_recent(transcript: Transcript, ledger: Ledger) -> bool:
    # Files have been chosen by their time already.
    return transcript.history not in DATABASES or last_written(transcript) >= ledger.since - COARSEST_TIME


def _name(transcript: Transcript) -> str:
    return f"{transcript.id} {transcript.path}"


def _stamp(transcript: Transcript) -> str:
    with contextlib.suppress(OSError):
        return format_of(transcript.history).stamp(transcript)
    return MISSING if stamp_of(transcript.path) == MISSING else "unreadable"


def _read_on(ledger: Ledger, details: bytes) -> tuple[Ledger, bytes]:
    try:
        stored = {name: Reading.from_json(each) for name, each in json.loads(details).items()}
    except ledgers.DAMAGED:
        stored = {}
    readings, tracked = {}, []
    for each in ledger.tracked:
        known = stored.get(_name(each.transcript))
        reading = readings[each.transcript] = known or Reading()
        stamp = _stamp(each.transcript)
        if stamp != each.stamp or not known:
            each = _read_one(each._replace(stamp=stamp), reading, ledger.since)
        tracked.append(each)
    usage = tally(readings, ledger.since) if readings else None
    details = json.dumps({_name(each): reading.to_json() for each, reading in readings.items()}).encode()
    return ledger._replace(tracked=tracked, usage=usage), details


def _read_one(tracked: Tracked, reading: Reading, since: float) -> Tracked:
    transcript = tracked.transcript
    try:
        start = reading.carry_on(transcript, since)
    except OSError:
        # The programs delete old transcripts. What was read of one still counts.
        if tracked.stamp == MISSING and reading.position:
            return tracked
        reading.stopped_short = True
        return tracked if tracked.stamp == MISSING else tracked._replace(stamp=UNSETTLED)
    if transcript.subagent or not next(replies_backwards(transcript, start), None):
        return tracked
    # The reply may have begun before `start`.
    reply = next(replies_backwards(transcript), None)
    return tracked._replace(headline=reply and reply._replace(text=_first_line(reply.text)))


def _first_line(text: str) -> str:
    return " ".join(text.lstrip().partition("\n")[0].split())[:_LONGEST_HEADLINE]


def _latest_headline(subject: Subject, ledger: Ledger) -> Reply | None:
    said = (
        each.headline
        for each, since, until in spoken_in(subject, ledger)
        if each.headline and since <= each.headline.at < until
    )
    return max(said, key=lambda each: each.at, default=None)
