"""The journal, `state/<id>.journal`: what a verb has begun, and what it still has to clean up."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

from controlplane.errors import ControlError
from controlplane.store import files

VERSION = 1
_LIMIT = 16 * files.MEBIBYTE


class Journal:
    """JSON entries for one instance of one task, replaced whole and synced at every change.

    A journal only ever grants permission, so one that is damaged or belongs to an earlier task with the
    same id reads as empty. The checksum is what lets readers trust the types of the entries.
    """

    def __init__(self, path: Path, instance: str | None) -> None:
        """With no `instance`, take whichever journal is there."""
        self.path = path
        self.instance = instance
        self.damage: str | None = None
        self._entries: dict[str, Any] = {}
        try:
            self._load()
        except FileNotFoundError:
            pass
        except files.BadFile as error:
            self.damage = error.cause
        except (ValueError, KeyError, TypeError, RecursionError):
            self.damage = "it is not a journal, or was changed by hand"

    def _load(self) -> None:
        stored = json.loads(files.read_text(self.path, limit=_LIMIT))
        if isinstance(stored["version"], int) and stored["version"] > VERSION:
            raise ControlError(
                "newer_format",
                f"{self.path} has format {stored['version']}, and this release reads {VERSION}",
                next_step="upgrade fm-controlplane",
            )
        if stored["checksum"] != _checksum(stored["entries"]):
            raise ValueError
        if self.instance in (None, stored["instance"]):
            self.instance, self._entries = stored["instance"], dict(stored["entries"])

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    @property
    def unfinished(self) -> str | None:
        """The verb that began and did not end."""
        verb: str | None = self.get("verb")
        return verb

    def put(self, **entries: object) -> None:
        """Set entries, or remove them with `None`. They are on disk when this returns."""
        merged = {key: value for key, value in {**self._entries, **entries}.items() if value is not None}
        merged = json.loads(json.dumps(merged))
        if merged == self._entries and not self.damage:
            return
        stored = {"version": VERSION, "instance": self.instance, "checksum": _checksum(merged)}
        files.write_private(self.path, json.dumps({**stored, "entries": merged}) + "\n")
        self._entries, self.damage = merged, None

    def remove(self) -> None:
        files.remove(self.path)
        self._entries = {}


def _checksum(entries: object) -> int:
    return zlib.crc32(json.dumps(entries, sort_keys=True).encode())
