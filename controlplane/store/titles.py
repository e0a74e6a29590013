"""A task's title: the first line of its brief."""

from __future__ import annotations

import contextlib
import os
import re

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
    """Return the first line, past front matter and a heading mark, cut to a commit subject's length."""
    body = re.sub(r"(?s)\A---\s*?\n.*?\n---\s*?\n", "", text[:_BYTES_READ])
    for words in map(str.split, body.splitlines()):
        line = " ".join(words[1:] if words and not words[0].strip("#") else words)
        if line := "".join(filter(str.isprintable, line)):
            return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 3].rstrip()}..."
    return None
