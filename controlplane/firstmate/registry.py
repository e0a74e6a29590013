"""`data/secondmates.md`: one list item for each secondmate, among any amount of prose."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from controlplane.errors import Refusal
from controlplane.firstmate import checkout
from controlplane.store import files, locks
from controlplane.store.home import Home
from controlplane.text import decode
from controlplane.worktrees.layout import physical

_START = r"- (?P<id>[A-Za-z0-9._-]+) - .+ \("
_REMOTE = r"host:(?P<host>[^;)]*);\s*root:(?P<root>[^;)]*);\s*"
_END = (
    r"home:(?P<home>[^;)]*);\s*scope:\s*\S.*;\s*projects:(?P<projects>[^;)]*);\s*added\s+\d{4}-\d\d-\d\d\)\s*"
)
_FORMS = (re.compile(_START + _END, re.ASCII), re.compile(_START + _REMOTE + _END, re.ASCII))
_MALFORMED = (
    "it is not a secondmate's entry, which has an ASCII id and plain spaces: "
    "- <id> - <summary> (home: <path>; scope: <text>; projects: <list>; added <YYYY-MM-DD>)"
)


class Line(NamedTuple):
    id: str
    home: str
    projects: str
    host: str | None = None
    root: str | None = None


def path_of(home: Home) -> Path:
    return home.data / "secondmates.md"


def parse(text: str) -> list[Line]:
    """Raise `ValueError`, naming the line, unless every item is sound and they agree with each other."""
    entries: list[Line] = []
    for number, line in enumerate(text.split("\n"), start=1):
        if re.match(r"-\s", line):
            entry = _entry(line)
            fault = next(_faults(entry, entries), None) if entry else _MALFORMED
            if fault or not entry:
                raise ValueError(f"line {number}: {fault}")
            entries.append(entry)
    return entries


def without(data: bytes, task: str) -> bytes:
    """Return the file without this id's line. A BOM, the line ends and every other line stay as they are."""
    whole = data.decode()
    text = whole.removeprefix("\ufeff")
    lines = re.findall(r"[^\n]*\n|[^\n]+" if "\n" in text else r"[^\r]*\r|[^\r]+", text)
    kept = (line for line in lines if not ((entry := _entry(line)) and entry.id == task))
    return (whole[: len(whole) - len(text)] + "".join(kept)).encode()


def read(home: Home) -> list[Line] | None:
    """Return the registry's entries, or None if there is no registry."""
    path = path_of(home)
    try:
        return parse(decode(files.read_bytes(path)))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, files.BadFile) as error:
        cause = error.cause if isinstance(error, files.BadFile) else error
        raise Refusal(
            "registry_invalid",
            f"the secondmate registry {path} is invalid: {cause}",
            next_step="correct it, then run this command again",
        ) from None


def local_homes(home: Home) -> dict[str, Path]:
    return {entry.id: physical(entry.home) for entry in read(home) or () if entry.host is None}


def drop(home: Home, task: str) -> None:
    path, busy = path_of(home), "the secondmate registry stayed locked"
    if not os.path.lexists(path):
        return
    with locks.held(home.state / ".secondmate-registry.lock", busy, wait=checkout.lock_wait()):
        before, mode = files.read_bytes(path), path.stat().st_mode
        if (after := without(before, task)) != before:
            files.write_private(path, after)
            path.chmod(mode)


def _entry(line: str) -> Line | None:
    match = _FORMS[0].fullmatch(line) or _FORMS[1].fullmatch(line)
    return Line(**{name: value.strip(" ") for name, value in match.groupdict().items()}) if match else None


def _faults(entry: Line, earlier: list[Line]) -> Iterator[str]:
    paths = [entry.home] if entry.root is None else [entry.home, entry.root]
    if not all(path.startswith("/") and not set(path) & set("\t\r\0") for path in paths):
        yield f"a path of {entry.id} is not absolute, or holds a control character"
    if entry.host is None and not os.path.isdir(os.path.dirname(entry.home.rstrip("/")) or "/"):
        yield f"the folder above the home of {entry.id} is missing"
    if entry.host is not None:
        if not re.fullmatch(r"[A-Za-z0-9._][A-Za-z0-9._-]*", entry.host):
            yield f"the host of {entry.id} is not a plain name"
        if any({"", ".", ".."} & set(path.split("/")[1:]) for path in paths):
            yield f"a path of {entry.id} is not in its plain form"
        if _overlap(*map(Path, paths)):
            yield f"the root and the home of {entry.id} overlap"
    place = physical if entry.host is None else Path
    for other in earlier:
        if other.id == entry.id:
            yield f"{entry.id} is listed twice"
        if other.host == entry.host and _overlap(place(other.home), place(entry.home)):
            yield f"the homes of {other.id} and {entry.id} overlap"


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
