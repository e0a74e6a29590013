"""Reading, and never writing, the places where agent programs keep their conversations."""

from __future__ import annotations

import contextlib
import glob
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from controlplane.harnesses.stores import STORES, Search, project_hash
from controlplane.store import files

if TYPE_CHECKING:
    import sqlite3

OPENING_LINES = 200
_EMPTY: Any = {}
_LONGEST_LINE = 4 * files.MEBIBYTE
#: What reading raises once a store has changed its format.
UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


class Conversation(NamedTuple):
    """A conversation that can be resumed."""

    id: str
    started: float
    #: The first things that it was told. Empty for a fork, whose opening is another conversation's.
    opening: Sequence[str]
    written: float = 0


Reader = Callable[[Iterator[Any], str], Iterator[Conversation]]


def _from_files(history: str, reader: Reader, search: Search) -> Iterator[Conversation]:
    store = STORES[history](search)
    for name in glob.iglob(store.everywhere, root_dir=store.root):
        with contextlib.suppress(*UNREADABLE):
            path = store.root / name
            if path.is_file() and (written := path.stat().st_mtime) >= search.since:
                with contextlib.closing(entries_of(path)) as entries:
                    yield from (each._replace(written=written) for each in reader(entries, search.worktree))


def _claude_or_qwen(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
    first = next((each for each in islice(entries, OPENING_LINES) if each.get("type") == "user"), None)
    if first and first["cwd"] == worktree:
        opening = texts(first["message"].get("parts") or first["message"]["content"])
        yield Conversation(first["sessionId"], seconds(first["timestamp"]), opening)


def _copilot(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
    head = next(entries, _EMPTY)["data"]
    told = (each for each in islice(entries, OPENING_LINES) if each.get("type") == "user.message")
    if head["context"]["cwd"] == worktree and (first := next(told, None)):
        yield Conversation(head["sessionId"], seconds(head["startTime"]), texts(first["data"]["content"]))


def _grok(entries: Iterator[Any], _: str) -> Iterator[Conversation]:
    turns = (each for each in islice(entries, OPENING_LINES) if each.get("type") == "turn_started")
    if first := next(turns, None):
        yield Conversation(first["session_id"], seconds(first["ts"]), ())


def _codex(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
    head = next(entries, _EMPTY)["payload"]
    # A subagent's source is a table.
    if head["cwd"] == worktree and type(head["source"]) is str:
        opening = _users_texts(each.get("payload") for each in islice(entries, OPENING_LINES))
        yield Conversation(
            head["id"], seconds(head["timestamp"]), () if head.get("forked_from_id") else opening
        )


def _pi(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
    head = next(entries, _EMPTY)
    if head["cwd"] == worktree:
        opening = _users_texts(each.get("message") for each in islice(entries, OPENING_LINES))
        yield Conversation(
            head["id"], seconds(head["timestamp"]), () if head.get("parentSession") else opening
        )


def _gemini(entries: Iterator[Any], worktree: str) -> Iterator[Conversation]:
    head = next(entries, _EMPTY)
    if head["projectHash"] != project_hash(worktree) or head["kind"] != "main":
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
        opening = [text for each in asked for text in texts(each.get("displayContent", each["content"]))]
        yield Conversation(head["sessionId"], seconds(head["startTime"]), opening)


# A fork holds copies of messages that are older than itself.
_OPENCODE_OPENINGS = """
    SELECT session.id, session.time_created, message.time_created < session.time_created, part.data,
        (SELECT max(time_created) FROM message WHERE session_id = session.id)
    FROM session
    JOIN message ON message.id = (SELECT min(id) FROM message WHERE session_id = session.id)
    JOIN part ON part.message_id = message.id
    WHERE session.directory = ? AND session.parent_id IS NULL
"""


def _opencode(search: Search) -> Iterator[Conversation]:
    store = STORES["opencode"](search)
    for path in store.root.glob(store.everywhere):
        with contextlib.suppress(*UNREADABLE), database_at(path) as database:
            rows = database.execute(_OPENCODE_OPENINGS, [search.worktree]).fetchall()
            for name, started, is_fork, part, written in rows:
                opening = () if is_fork else texts([json.loads(part)])
                yield Conversation(name, started / 1000, opening, written / 1000)


READERS: dict[str, Callable[[Search], Iterator[Conversation]]] = {
    "claude": partial(_from_files, "claude", _claude_or_qwen),
    "codex": partial(_from_files, "codex", _codex),
    "copilot": partial(_from_files, "copilot", _copilot),
    "gemini": partial(_from_files, "gemini", _gemini),
    "grok": partial(_from_files, "grok", _grok),
    "opencode": _opencode,
    "pi": partial(_from_files, "pi", _pi),
    "qwen": partial(_from_files, "qwen", _claude_or_qwen),
}


@contextlib.contextmanager
def database_at(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only connection. Its errors are raised as `OSError`."""
    import sqlite3

    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=5)) as database:
            yield database
    except sqlite3.Error as error:
        raise OSError(f"{path}: {error}") from None


def running_codex_turn(path: Path, worktree: str) -> str | None:
    """The id of the conversation in this file, if it belongs to `worktree` and its last turn is open."""
    if not path.match("rollout-*.jsonl"):
        return None
    with contextlib.suppress(*UNREADABLE), contextlib.closing(entries_of(path)) as entries:
        head, running = next(entries, _EMPTY)["payload"], False
        if not Path(head["cwd"]).is_relative_to(worktree):
            return None
        for entry in entries:
            kind = entry["payload"].get("type") if entry.get("type") == "event_msg" else None
            running = kind == "task_started" or (running and kind not in ("task_complete", "turn_aborted"))
        return str(head["id"]) if running else None
    return None


def entries_of(path: Path) -> Generator[Any, None, None]:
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
    said = []
    for message in messages:
        role = message.get("role") if isinstance(message, dict) else None
        if role == "assistant":
            break
        if role == "user":
            said += texts(message["content"])
    return said


def texts(content: Any) -> list[str]:
    """The text of a message's content, which is a string or a list of parts."""
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
