"""Reading, and never writing, the places where agent programs keep their conversations."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.store import files

_OPENING_LINES = 200
_EMPTY: Any = {}
_LONGEST_LINE = 4 * files.MEBIBYTE
# A store that has changed its format has nothing to resume.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Conversation(NamedTuple):
    id: str
    started: float
    #: The first things that it was told.
    opening: Sequence[str]


class Search(NamedTuple):
    """Conversations in `worktree` are wanted. Those last written before `since` may be left out."""

    worktree: str
    since: float
    variable: Callable[[str], str | None]  # of the agent's environment

    def folder(self, name: str, default: str) -> Path:
        """The folder that a variable names, or else `default` in the user's home."""
        home = Path(self.variable("HOME") or Path.home())
        return Path(named).expanduser() if (named := self.variable(name)) else home / default

    def read(self, folder: Path, pattern: str, reader: Reader) -> Iterator[Conversation]:
        for name in glob.iglob(pattern, root_dir=folder):
            with contextlib.suppress(*_UNREADABLE):
                path = folder / name
                if path.is_file() and path.stat().st_mtime >= self.since:
                    with contextlib.closing(_entries(path)) as entries:
                        yield from reader(entries, self.worktree)


Reader = Callable[[Iterator[Any], str], Iterator[Conversation]]


def _transcript(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
    first = next((each for each in islice(entries, _OPENING_LINES) if each.get("type") == "user"), None)
    if first and first["cwd"] == worktree:
        opening = _texts(first["message"].get("parts") or first["message"]["content"])
        yield Conversation(first["sessionId"], _time(first["timestamp"]), opening)


def _claude(search: Search) -> Iterator[Conversation]:
    return search.read(search.folder("CLAUDE_CONFIG_DIR", ".claude"), "projects/*/*.jsonl", _transcript)


def _qwen(search: Search) -> Iterator[Conversation]:
    return search.read(search.folder("QWEN_HOME", ".qwen"), "projects/*/chats/*.jsonl", _transcript)


def _copilot(search: Search) -> Iterator[Conversation]:
    def read(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
        head = next(entries, _EMPTY)["data"]
        told = (each for each in islice(entries, _OPENING_LINES) if each.get("type") == "user.message")
        if head["context"]["cwd"] == worktree and (first := next(told, None)):
            yield Conversation(head["sessionId"], _time(head["startTime"]), _texts(first["data"]["content"]))

    return search.read(search.folder("COPILOT_HOME", ".copilot"), "session-state/*/events.jsonl", read)


def _grok(search: Search) -> Iterator[Conversation]:
    from urllib.parse import quote

    def read(entries: Iterator[Any], _: str) -> Iterator[Conversation]:
        turns = (each for each in islice(entries, _OPENING_LINES) if each.get("type") == "turn_started")
        if first := next(turns, None):
            yield Conversation(first["session_id"], _time(first["ts"]), ())

    folder = search.folder("GROK_HOME", ".grok") / "sessions" / quote(os.fsencode(search.worktree), safe="")
    return search.read(folder, "*/events.jsonl", read)


def _codex(search: Search) -> Iterator[Conversation]:
    def read(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
        head = next(entries, _EMPTY)["payload"]
        # A subagent's source is a table.
        if head["cwd"] == worktree and not head.get("forked_from_id") and type(head["source"]) is str:
            opening = _users_texts(each.get("payload") for each in islice(entries, _OPENING_LINES))
            yield Conversation(head["id"], _time(head["timestamp"]), opening)

    return search.read(search.folder("CODEX_HOME", ".codex"), "sessions/*/*/*/rollout-*.jsonl", read)


def _pi(search: Search) -> Iterator[Conversation]:
    def read(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
        head = next(entries, _EMPTY)
        if head["cwd"] == worktree and not head.get("parentSession"):
            opening = _users_texts(each.get("message") for each in islice(entries, _OPENING_LINES))
            yield Conversation(head["id"], _time(head["timestamp"]), opening)

    return search.read(search.folder("PI_CODING_AGENT_DIR", ".pi/agent"), "sessions/*/*.jsonl", read)


def _gemini(search: Search) -> Iterator[Conversation]:
    def read(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
        head = next(entries, _EMPTY)
        if head["projectHash"] != hashlib.sha256(os.fsencode(worktree)).hexdigest() or head["kind"] != "main":
            return
        kept: dict[str, Any] = {}
        for entry in entries:
            if entry.get("$rewindTo") in kept:
                kept = dict(islice(kept.items(), list(kept).index(entry["$rewindTo"])))
            elif "id" in entry:
                kept[entry["id"]] = entry
        # It takes back a prompt that is stopped before its first answer.
        if any(each.get("type") == "gemini" for each in kept.values()):
            asked = islice((each for each in kept.values() if each.get("type") == "user"), 2)
            opening = [text for each in asked for text in _texts(each.get("displayContent", each["content"]))]
            yield Conversation(head["sessionId"], _time(head["startTime"]), opening)

    return search.read(search.folder("GEMINI_CLI_HOME", ""), ".gemini/tmp/*/chats/session-*.jsonl", read)


# A fork holds copies of messages that are older than itself.
_OPENCODE_OPENINGS = """
    SELECT session.id, session.time_created, part.data FROM session
    JOIN message ON message.id = (SELECT min(id) FROM message WHERE session_id = session.id)
    JOIN part ON part.message_id = message.id
    WHERE session.directory = ? AND session.parent_id IS NULL AND message.time_created >= session.time_created
"""


def _opencode(search: Search) -> Iterator[Conversation]:
    import sqlite3

    for path in (search.folder("XDG_DATA_HOME", ".local/share") / "opencode").glob("opencode*.db"):
        with (
            contextlib.suppress(sqlite3.Error, *_UNREADABLE),
            contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=5)) as database,
        ):
            for name, started, part in database.execute(_OPENCODE_OPENINGS, [search.worktree]).fetchall():
                yield Conversation(name, started / 1000, _texts([json.loads(part)]))


READERS: dict[str, Callable[[Search], Iterator[Conversation]]] = {
    "claude": _claude,
    "codex": _codex,
    "copilot": _copilot,
    "gemini": _gemini,
    "grok": _grok,
    "opencode": _opencode,
    "pi": _pi,
    "qwen": _qwen,
}


def running_codex_turn(path: Path, worktree: str) -> str | None:
    """The id of the conversation in this file, if it belongs to `worktree` and its last turn is open."""
    if not path.match("rollout-*.jsonl"):
        return None
    with contextlib.suppress(*_UNREADABLE), contextlib.closing(_entries(path)) as entries:
        head, running = next(entries, _EMPTY)["payload"], False
        if not Path(head["cwd"]).is_relative_to(worktree):
            return None
        for entry in entries:
            kind = entry["payload"].get("type") if entry.get("type") == "event_msg" else None
            running = kind == "task_started" or (running and kind not in ("task_complete", "turn_aborted"))
        return str(head["id"]) if running else None
    return None


def _entries(path: Path) -> Generator[Any, None, None]:
    """The objects in a JSON-lines file. A line that is cut off or huge is skipped."""
    with path.open("rb") as file:
        while line := file.readline(_LONGEST_LINE):
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            if isinstance(entry, dict):
                yield entry


def _users_texts(messages: Iterable[Any]) -> list[str]:
    """What the user's side said before the first answer."""
    texts = []
    for message in messages:
        role = message.get("role") if isinstance(message, dict) else None
        if role == "assistant":
            break
        if role == "user":
            texts += _texts(message["content"])
    return texts


def _texts(content: Any) -> list[str]:
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def _time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
