"""Reading a JSON-lines file that another program may be appending to."""

from __future__ import annotations

import json
import os
import stat
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from controlplane.store.files import MEBIBYTE

Entry = dict[str, Any]
_BLOCK = 64 * 1024
_LONGEST_LINE = 64 * MEBIBYTE
_LANDMARK = 1024


class UnfinishedLine(ValueError):
    """The file ends in part of a line, whose rest may yet be written."""


def backwards(path: str, stop: int = 0) -> Iterator[Entry]:
    """The objects after the offset `stop`, last first. A torn line is skipped."""
    with _open(path) as file:
        position = file.seek(0, os.SEEK_END)
        pieces: list[bytes] = []  # of the line whose beginning has not been read yet, last first
        while position > stop:
            length = min(_BLOCK, position - stop)
            position = file.seek(position - length)
            first, *later = file.read(length).split(b"\n")
            if later:
                later[-1] += b"".join(reversed(pieces))
                pieces = []
                yield from filter(None, map(parse, reversed(later)))
            if len(pieces) * _BLOCK < _LONGEST_LINE:
                pieces.append(first)
        if entry := parse(b"".join(reversed(pieces))):
            yield entry


def forwards(path: str, offset: int) -> Iterator[tuple[Entry | None, int]]:
    """Each object after `offset`, or None for a torn line, with the offset to carry on from.

    Raises `UnfinishedLine` after the last whole one, if more follows.
    """
    with _open(path) as file:
        file.seek(offset)
        while line := file.readline(_LONGEST_LINE):
            entry = parse(line)
            if entry is None and not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
                raise UnfinishedLine(path)
            offset += len(line)
            if not line.isspace():
                yield entry, offset


def checksum_before(path: str, offset: int) -> int:
    """A checksum of the last bytes before `offset`."""
    with _open(path) as file:
        start = file.seek(max(offset - _LANDMARK, 0))
        return zlib.crc32(file.read(offset - start))


def _open(path: str) -> BinaryIO:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{path} is not a regular file")
    return open(descriptor, "rb")


def parse(line: str | bytes) -> Entry | None:
    """The object on this line, if it is one."""
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) else None
