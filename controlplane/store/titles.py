"""A task's title: the first line of its brief."""

from __future__ import annotations

import contextlib
import os

from controlplane.store.home import Home

_LONGEST = 72
_BYTES_READ = 4096


def title_of(home: Home, task: str) -> str | None:
    with (
        contextlib.suppress(OSError),
        open(os.open(home.brief_path(task), os.O_RDONLY | os.O_NONBLOCK), "rb") as brief,
    ):
        return first_line((brief.read(_BYTES_READ) or b"").decode("utf-8-sig", "replace"))
    return None


def first_line(text: str) -> str | None:
    """Return the first line, without a heading mark, cut to the length of a commit subject."""
    for words in map(str.split, text[:_BYTES_READ].splitlines()):
        line = " ".join(words[1:] if words and not words[0].strip("#") else words)
        if line := "".join(filter(str.isprintable, line)):
            return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 3].rstrip()}..."
    return None
