"""A task's signals, `data/<id>/signals/<instance>.jsonl`: a line for each thing that its hooks or we saw.

The file outlives the task, and its name keeps it from a later task with the same id.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.errors import ControlError
from controlplane.store import files
from controlplane.store.home import Home

VERSION = 1
_LIMIT = 256 * files.MEBIBYTE
_SUFFIX = ".jsonl"
#: The kinds of notification that are questions.
_QUESTIONS = ("permission_prompt", "elicitation_dialog")


class Signal(NamedTuple):
    """One line of a task's signals.

    `kind` is one of `harness.SIGNALS`, or ours: `launched`, `prompted`, `stopping` or `quit`.
    """

    kind: str
    at: float
    launch: str
    conversation: str | None = None
    transcript: str | None = None
    harness: str | None = None  #: Of `launched`.
    hooked: bool = False  #: Of `launched`: whether the agent was given hooks.
    inherited: bool = False  #: Of `launched`: whether its child processes get them too.
    is_command: bool = False  #: Of `prompted`: whether it was a slash command, which may begin no turn.
    source: str | None = None  #: Of `opened`: why, such as `startup` or `clear`.
    background: bool = False  #: Of `ended`: whether a job goes on.
    resets_at: float | None = None  #: Of `limited`.


def folder(home: Home, task: str) -> Path:
    return home.data / task / "signals"


def path(home: Home, task: str, instance: str) -> Path:
    return folder(home, task) / (re.sub(r"[^\w-]", "_", instance) + _SUFFIX)


def paths(home: Home, task: str | None = None) -> list[Path]:
    """The files of every task that has had this id, or any id."""
    return sorted(home.data.glob(f"{task or '*'}/signals/*{_SUFFIX}"))


def append(file: Path, kind: str, launch: str, **facts: object) -> None:
    """Add a signal to the file. If it cannot be written it is dropped, and the verb goes on."""
    entry = {"signal": kind, **facts, "at": time.time(), "launch": launch, "version": VERSION}
    with contextlib.suppress(ControlError, OSError):
        files.private_folder(file.parent.parent)
        files.private_folder(file.parent)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(file, flags, 0o600), "wb", buffering=0) as opened:
            opened.write(f"{json.dumps(entry, separators=(',', ':'))}\n".encode())


def read(file: Path) -> list[Signal]:
    """Return the signals, oldest first.

    A torn line is skipped, and so is a subagent's unless it is about a question.
    """
    with contextlib.suppress(ControlError, OSError):
        return list(filter(None, map(_parse, files.read_bytes(file, limit=_LIMIT).splitlines())))
    return []


def _parse(line: bytes) -> Signal | None:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        # After a full disk, a line may follow a torn one. Of two equal keys the event's own comes first.
        pairs = json.loads(line[line.rindex(b'{"signal":') :], object_pairs_hook=list)
        entry: dict[str, Any] = dict(reversed(pairs))

        def text(*keys: str) -> str | None:
            return next((entry[key] for key in keys if entry.get(key) and isinstance(entry[key], str)), None)

        kind, at = str(entry["signal"]), _seconds(entry["at"])
        if entry["version"] != VERSION or at is None:
            return None
        if text("agent_id") and kind not in ("asked", "continued"):
            return None
        if kind == "asked" and text("notification_type") not in (None, *_QUESTIONS):
            return None
        return Signal(
            "limited" if kind == "failed" and text("error") == "rate_limit" else kind,
            at,
            str(entry["launch"]),
            text("session_id", "sessionId"),
            text("transcript_path", "transcriptPath"),
            text("harness"),
            entry.get("hooked") is True,
            entry.get("inherited") is True,
            entry.get("is_command") is True,
            text("source"),
            entry.get("background") is True,
            _seconds(entry.get("resets_at")),
        )
    return None


def _seconds(value: object) -> float | None:
    """Parse a hook's timestamp. Some systems' `date` has no fractions, and prints an N in their place."""
    number = re.match(r"[0-9]{9,10}(\.[0-9]+|(?![0-9]))", str(value))
    return float(number[0]) if number else None
