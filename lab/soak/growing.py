"""Reading a file that only grows, without reading any of it twice."""

from __future__ import annotations

import os
from pathlib import Path


class GrowingFile:
    def __init__(self, path: Path) -> None:
        self.path, self._read = path, 0

    def new_lines(self) -> list[str]:
        """The whole lines that have been added since the last call."""
        try:
            if os.path.getsize(self.path) == self._read:
                return []
        except FileNotFoundError:
            return []
        with self.path.open("rb") as file:
            file.seek(self._read)
            *lines, _unfinished = file.read().split(b"\n")
        self._read += sum(map(len, lines)) + len(lines)
        return [line.decode(errors="replace") for line in lines]
