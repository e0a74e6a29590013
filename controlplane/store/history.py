"""The home's history, `data/.history.jsonl`: one JSON object a line. It outlives the tasks in it."""

from __future__ import annotations

import contextlib
import fcntl
import io
import json
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from controlplane.store import files
from controlplane.store.home import Home

VERSION = 1
#: At this size the file takes the place of the one before it, so twice as much is kept at most.
LIMIT = 4 * files.MEBIBYTE
_LONGEST_MESSAGE = 2000
_RECENT = 128 * 1024
_STATES = {"spawned", "relaunched", "sent", "asleep", "stopped", "working", "idle", "blocked", "complete"}


def paths(home: Home) -> tuple[Path, Path]:
    """The older file, and the one that is written."""
    return home.data / ".history.1.jsonl", home.data / ".history.jsonl"


def append(home: Home, task: str, verb: str, event: str, message: str) -> dict[str, Any] | None:
    """Add an entry to the history. If it cannot be written, return the entry instead of failing the verb."""
    older, path = paths(home)
    entry = {
        "task": task,
        "event": event,
        "at": round(time.time(), 3),
        "verb": verb,
        "message": message[:_LONGEST_MESSAGE],
    }
    line, written = json.dumps({**entry, "version": VERSION}), 0
    with contextlib.suppress(OSError):
        home.data.mkdir(mode=0o700, exist_ok=True)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(path, flags, 0o600), "wb", buffering=0) as file:
            written = file.write(f"{line}\n".encode())
            if file.tell() > LIMIT:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(file.fileno()), path.lstat()):
                    path.replace(older)
    return entry if written < len(line) else None


def read(home: Home, task: str | None = None) -> Iterator[dict[str, Any]]:
    """Return the entries, oldest first. A line that a crash has cut short is skipped."""
    for path in paths(home):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            lines = io.BytesIO(files.read_bytes(path, limit=4 * LIMIT))
            entries = filter(None, (parse(line) for line in lines if (task or "").encode() in line))
            yield from (entry for entry in entries if task in (None, entry["task"]))


def latest_states(home: Home) -> dict[str, dict[str, Any]]:
    """Each task's last entry that has changed its state, if that is among the recent ones."""
    with contextlib.closing(Tail(home, back=_RECENT)) as tail:
        return {entry["task"]: entry for entry in tail.read() if entry["event"] in _STATES}


class Tail:
    """Reads what is appended, also across a change of file. It begins `back` bytes before the end."""

    def __init__(self, home: Home, *, back: int) -> None:
        self._path, self._rest = paths(home)[1], b""
        self._file = self._open()
        if self._file:
            self._file.seek(max(os.fstat(self._file.fileno()).st_size - back, 0))

    def read(self) -> list[dict[str, Any]]:
        newer, data = self._open(), self._rest
        if self._file:
            data += self._file.read()
        if newer and self._file and os.path.sameopenfile(newer.fileno(), self._file.fileno()):
            newer.close()
        elif newer:
            self.close()
            self._file, data = newer, data + b"\n" + newer.read()
        *lines, self._rest = data.split(b"\n")
        return list(filter(None, map(parse, lines)))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _open(self) -> BinaryIO | None:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(self._path.lstat().st_mode):
                return self._path.open("rb")
        return None


def parse(line: bytes) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, LookupError, RecursionError):
        entry: dict[str, Any] = json.loads(line[line.rindex(b'{"task":') :])
        if entry.pop("version") == VERSION and entry.keys() >= {"event", "verb", "message"}:
            return entry if isinstance(entry["at"], float) and 0 < entry["at"] < 2**35 else None
    return None
