"""opencode keeps every conversation in one SQLite database. A position is a time in milliseconds."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from controlplane.harnesses.history import database_at
from controlplane.transcripts.formats.base import Format, Notes, counts, failure, text_of
from controlplane.transcripts.lines import Entry, parse
from controlplane.transcripts.values import Head, Receipt, Tokens, Transcript, Turn

_SESSIONS = """
    WITH RECURSIVE ours(id) AS (
        SELECT id FROM session WHERE directory = ?
        UNION SELECT session.id FROM session JOIN ours ON session.parent_id = ours.id
    )
    SELECT id, directory, time_created, parent_id FROM session JOIN ours USING (id)
"""
_MESSAGES = "SELECT id, time_updated, data FROM message WHERE session_id = ? AND time_updated >= ?"
_PARTS = "SELECT data FROM part WHERE message_id = ? ORDER BY id"
_STAMP = "SELECT count(*), sum(time_updated) FROM message WHERE session_id = ?"
_WRITTEN = "SELECT max(time_created) FROM message WHERE session_id = ?"
# A row may be committed a little after one with a later time.
_OVERLAP = 10_000


class Opencode(Format):
    counted = ("user", "assistant")

    def heads(self, path: str, worktree: str) -> list[Head]:
        with database_at(Path(path)) as database:
            rows = database.execute(_SESSIONS, [worktree]).fetchall()
        return [Head(name, folder, made / 1000, bool(parent), parent) for name, folder, made, parent in rows]

    def stamp(self, transcript: Transcript) -> str:
        with database_at(Path(transcript.path)) as database:
            return str(database.execute(_STAMP, [transcript.id]).fetchone())

    def landmark(self, transcript: Transcript, position: int) -> int:
        return 0

    def written(self, transcript: Transcript) -> float:
        with database_at(Path(transcript.path)) as database:
            latest = database.execute(_WRITTEN, [transcript.id]).fetchone()[0]
        return latest / 1000 if latest else transcript.started

    def backwards(self, transcript: Transcript, stop: int) -> Iterator[Entry]:
        with database_at(Path(transcript.path)) as database:
            query = f"{_MESSAGES} ORDER BY time_created DESC, id DESC"
            for name, _, data in database.execute(query, [transcript.id, stop - _OVERLAP]):
                if message := parse(data):
                    parts = (parse(part) for (part,) in database.execute(_PARTS, [name]).fetchall())
                    yield {**message, "parts": list(filter(None, parts))}

    def forwards(self, transcript: Transcript, position: int) -> Iterator[tuple[Entry | None, int]]:
        with database_at(Path(transcript.path)) as database:
            query = f"{_MESSAGES} ORDER BY time_updated"
            for name, updated, data in database.execute(query, [transcript.id, position - _OVERLAP]):
                if (message := parse(data)) is not None:
                    message.update(id=name, type=message.get("role"), session_started=transcript.started)
                yield message, updated

    def step(self, entry: Entry, later: Notes) -> Turn | None:
        at = (entry["time"].get("completed") or entry["time"]["created"]) / 1000
        if entry["role"] != "assistant" or not entry["time"].get("completed"):
            return Turn("under_way", at)
        if (error := entry.get("error")) and error["name"] != "MessageAbortedError":
            data = error.get("data") or {}
            limited = data.get("statusCode") == 429
            return failure(
                at, data.get("message") or error["name"], limited=limited, details=json.dumps(data)
            )
        if error or not entry.get("finish"):
            return Turn("interrupted", at)
        if entry["finish"] in ("tool-calls", "unknown"):
            return Turn("under_way", at)
        # A compaction's summary is no reply.
        said = [] if entry.get("summary") else [part for part in entry["parts"] if part["type"] == "text"]
        return Turn("ended", at, text_of(said))

    def spending(self, entry: Entry, earlier: Notes) -> Receipt | None:
        at = entry["time"]["created"] / 1000
        # A fork holds copies of messages that are older than itself.
        if entry["role"] != "assistant" or at < entry["session_started"]:
            return None
        prompt, output, reasoning = counts(entry["tokens"], "input", "output", "reasoning")
        read, written = counts(entry["tokens"]["cache"], "read", "write")
        tokens = Tokens(prompt, read, written, output + reasoning)
        return Receipt(entry["id"], at, entry["modelID"], tokens, entry["providerID"])


FORMAT = Opencode()
