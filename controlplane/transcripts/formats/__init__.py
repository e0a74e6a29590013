"""One module for each format of transcript, named as a harness's `history` names it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from controlplane.transcripts.formats.base import Format

KNOWN = ("claude", "codex", "copilot", "gemini", "opencode", "pi", "qwen")
#: Those that keep every conversation in one SQLite file.
DATABASES = ("opencode",)


def format_of(history: str) -> Format:
    """Return the reader of this transcript format, whose name is one of `KNOWN`."""
    found: Format = importlib.import_module(f"{__name__}.{history}").FORMAT
    return found
