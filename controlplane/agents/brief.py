"""A task's instructions, and the progress notes that relaunches add to them."""

from __future__ import annotations

import re
import time
from pathlib import Path

from controlplane.errors import ControlError, Refusal
from controlplane.store import files

BRIEF_LIMIT = 16 * files.MEBIBYTE
RELAUNCH_NOTICE = (
    "The agent of this task was relaunched, and you are its replacement.\n"
    "Its files are untouched: look at the worktree and carry on from there."
)
_NOTE_HEADING = r"## Progress note \([0-9TZ:-]+\)\n\n.*\n.*\n\n"


def read_brief(path: Path, task: str) -> str:
    try:
        return files.read_text(path, limit=BRIEF_LIMIT, follow_link=True)
    except (FileNotFoundError, NotADirectoryError):
        raise ControlError(
            "no_brief",
            f"task {task} has no instructions at {path}",
            next_step="write them there, and try again",
        ) from None


def with_note(brief: str, note: str | None) -> str:
    """Return the brief with `note` at its end, unless that is its last note already.

    Refuse if the result would be too large for `read_brief`.
    """
    note = (note or "").replace("\r\n", "\n").strip("\n")
    if not note.strip() or _ends_with_note(brief, note):
        return brief
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    ending = "\n" if brief and not brief.endswith("\n") else ""
    noted = f"{brief}{ending}\n## Progress note ({stamp})\n\n{RELAUNCH_NOTICE}\n\n{note}\n"
    if len(noted.encode(errors="replace")) > BRIEF_LIMIT:
        raise Refusal(
            "brief_too_large",
            f"with this note the task's brief would pass its limit of {BRIEF_LIMIT // files.MEBIBYTE} MiB",
            next_step="shorten the note or the brief, or relaunch with no note",
        )
    return noted


def with_notice(brief: str) -> str:
    """For a fresh agent in a worktree where work has been done."""
    return brief if RELAUNCH_NOTICE in brief else f"{brief.rstrip()}\n\n{RELAUNCH_NOTICE}".lstrip()


def write_brief(path: Path, text: str) -> None:
    files.private_folder(path.parent)
    files.write_private(path, text)


def _ends_with_note(brief: str, note: str) -> bool:
    body, note = brief.rstrip(), note.rstrip()
    return body.endswith(note) and re.search(_NOTE_HEADING + r"\Z", body[: -len(note)][-1000:]) is not None
