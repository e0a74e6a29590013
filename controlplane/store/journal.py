"""The journal, `state/<id>.journal`: what a verb has begun, and what it still has to clean up."""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, cast

from controlplane.errors import ControlError
from controlplane.processes.table import find_pinned
from controlplane.store import files

VERSION = 1
_LIMIT = 16 * files.MEBIBYTE


class Stopping(TypedDict, total=False):
    """The pins of the processes that were told to stop, and the terminal modes that were taken from them."""

    agents: list[str]
    all: list[str]
    holder: str
    flags: list[int] | None


class Typing(TypedDict, total=False):
    """A prompt or message on its way into the box. `before` is a digest of the screen without it."""

    launch: str
    text: str
    before: int
    by_line: bool  # while its paste is open, and only some of its lines are in
    entered: bool
    held_by: str  # the dialog that has kept a launch's prompt back


class Run(TypedDict, total=False):
    """The verb under way. All of this ends with it."""

    verb: str | None
    stage: str | None
    request: Mapping[str, Any] | None  #: What tells a rerun of the same command from another one.
    undoing: bool | None
    brief: Mapping[str, str | None] | None  #: A spawn wrote one, and moved the `earlier` one aside.
    worktree: Literal["asked for", "made"] | None


class Leftovers(TypedDict, total=False):
    """What the next verb has to finish or clean up."""

    draft: str | None  #: `Journal.unwritten_record`, under its stored name.
    creating: Mapping[str, Any] | None  #: A pane's server and label, and the panes that had it `before`.
    launching: Mapping[str, str] | None
    typing: Typing | None
    sending: Typing | None  #: Its `text` is only a digest.
    half_started: str | None
    stopping: Stopping | None
    releasing: bool | None
    outcome: Mapping[str, Any] | None  #: Of a teardown that has only the journal left to remove.


class State(Run, Leftovers, total=False):
    """Every entry of a journal: the run, the leftovers, and what lasts as long as the task."""

    intent: Literal["running", "stopped", "asleep"] | None
    sighting: Mapping[str, Any] | None  #: The pane as it was last proven.
    failure: Mapping[str, Any] | None
    attempt: str | None  #: The id of the last command that was at work here and can be run again.
    served: str | None  #: Once that command is through with this task, the pin of the agent that it left.
    receipts: Mapping[str, str] | None  #: The `served` of earlier commands that can still be run again.
    worker: Mapping[str, Any] | None  #: The result of the last detached verb.


NO_RUN = cast(State, dict.fromkeys(Run.__annotations__))


class Journal:
    """JSON entries for one instance of one task, replaced whole and synced at every change.

    A journal only ever grants permission, so one that is damaged or belongs to an earlier task with the
    same id reads as empty. The checksum is what lets readers trust the types of the entries.
    """

    def __init__(self, path: Path, instance: str | None) -> None:
        """Read the journal of this instance of the task. With no `instance`, take whichever is there."""
        self.path = path
        self.instance = instance
        self.damage: str | None = None
        #: Whether a full disk is an error, since the verb could not be carried through there anyway.
        self.needs_room = True
        #: Set by a verb that has to work on a full disk, where entries are then kept in memory alone.
        self.may_go_unsaved = False
        self.is_unsaved = False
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

    @property
    def state(self) -> State:
        """The entries. One that is not there reads as None."""
        return cast(State, defaultdict(lambda: None, self._entries))

    @property
    def unfinished(self) -> str | None:
        """The verb that began and did not end."""
        return self.state["verb"]

    @property
    def unwritten_record(self) -> str | None:
        """The text of the record of a spawn that has not written it yet."""
        return self.state["draft"]

    def leftovers(self) -> list[str]:
        """What is still to be cleaned up."""
        state, things = self.state, []
        if creating := state["creating"]:
            things.append(f"a pane labelled {creating['label']} that may not be in the record")
        if launching := state["launching"]:
            things.append(f"the launcher {launching['launch']}.sh")
        if process := find_pinned(state["half_started"]):
            things.append(f"the half-started {process}")
        stopping = map(find_pinned, (state["stopping"] or {}).get("all", ()))
        return [*things, *(f"{process}, which was told to stop" for process in stopping if process)]

    def keep_unwritten_record(self, text: str | None) -> None:
        self.put(draft=text)

    def recall(self, key: str) -> Any:
        return self._entries.get(f"+{key}")

    def remember(self, key: str, value: object) -> None:
        """Store an entry that has no declared type, for a plugin or the worktree code."""
        self._write({f"+{key}": value})

    def put(self, **entries: Unpack[State]) -> None:
        """Set entries, or remove them with `None`. They are on disk when this returns."""
        self._write(entries)

    def _write(self, entries: Mapping[str, object]) -> None:
        merged = {key: value for key, value in {**self._entries, **entries}.items() if value is not None}
        merged = json.loads(json.dumps(merged))
        if merged == self._entries and not (self.damage or self.is_unsaved):
            return
        stored = {"version": VERSION, "instance": self.instance, "checksum": _checksum(merged)}
        write = files.write_private if self.needs_room else files.write_or_overwrite
        try:
            write(self.path, json.dumps({**stored, "entries": merged}) + "\n")
            self.is_unsaved = False
        except OSError as error:
            if not (self.may_go_unsaved and files.is_disk_full(error)):
                raise
            self.is_unsaved = True
        self._entries, self.damage = merged, None

    def remove(self) -> None:
        files.remove(self.path)
        self._entries = {}


def _checksum(entries: object) -> int:
    return zlib.crc32(json.dumps(entries, sort_keys=True).encode())
