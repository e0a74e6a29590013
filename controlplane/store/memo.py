"""Results that are dear to work out, kept in a file by a digest of all that they depend on."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from controlplane.errors import ControlError
from controlplane.store import files

_VERSION = 1
_MOST = 20_000


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


class Memo:
    """Its values are plain JSON. One that is lost, or cannot be written, only costs time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stored: dict[str, Any] = {}
        self._used: dict[str, Any] = {}
        with contextlib.suppress(OSError, ControlError, ValueError, LookupError, TypeError):
            saved = json.loads(files.read_text(path, limit=256 * files.MEBIBYTE))
            if saved["version"] == _VERSION:
                self._stored = dict(saved["results"])

    def get(self, key: str, work_out: Callable[[], Any]) -> Any:
        self._used[key] = self._stored[key] if key in self._stored else work_out()
        return self._used[key]

    def put(self, key: str, value: object) -> None:
        self._used[key] = value

    def save(self, *, is_whole: bool) -> None:
        """A look at the whole home drops what it did not need."""
        kept = self._used if is_whole or len(self._stored) > _MOST else self._stored | self._used
        if kept != self._stored:
            with contextlib.suppress(OSError):
                text = json.dumps({"version": _VERSION, "results": kept})
                files.write_private(self._path, text, durable=False)
