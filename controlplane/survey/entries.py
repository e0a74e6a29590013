"""Reading a home's records without a lock, while other commands write and remove them."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from controlplane.endpoints.validate import UNNAMED_BACKEND, Verdict, validate
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError, as_control_error
from controlplane.results import (
    Unseen,
)
from controlplane.store.files import BadFile
from controlplane.store.journal import Journal
from controlplane.store.record import Record, instance_of

if TYPE_CHECKING:
    from controlplane.context import Context

RecordState = Literal["valid", "unbound", "invalid", "unreadable", "remote"]


class Diagnostic(NamedTuple):
    """Something that a scan could not see, and why."""

    code: str
    task: str | None
    message: str
    path: str | None = None
    errno: int | None = None

    @classmethod
    def of(cls, code: str, task: str | None, path: Path, error: OSError) -> Diagnostic:
        return cls(code, task, f"{path}: {error.strerror} (errno {error.errno})", str(path), error.errno)

    def as_unseen(self) -> Unseen:
        return Unseen(**self._asdict())


class Entry:
    """What is on file about one task. Only a usable record has a `view`."""

    def __init__(self, task: str, path: Path) -> None:
        self.task = task
        self.path = path
        self.state: RecordState = "unreadable"
        self.record = Record(path)
        self.journal: Journal | None = None
        self.view: TaskView | None = None
        self.problem: Diagnostic | None = None
        self.way_out: str | None = None
        self.listed_as: os.stat_result | None = None

    @property
    def vanished(self) -> bool:
        return self.problem is not None and self.problem.code == "record_missing"

    @property
    def damaged(self) -> bool:
        return self.problem is not None and self.problem.code == "record_invalid"

    @property
    def backend_name(self) -> str | None:
        return self.record.get("backend", UNNAMED_BACKEND) if self.record else None

    def fail(self, error: OSError) -> None:
        code = "record_missing" if error.errno == errno.ENOENT else "record_unreadable"
        self.state, self.view = "unreadable", None
        self.problem = Diagnostic.of(code, self.task, self.path, error)

    def refuse(self, state: RecordState, code: str, message: str) -> None:
        self.state, self.view = state, None
        self.problem = Diagnostic(code, self.task, message, str(self.path))


def list_entries(context: Context, tasks: Iterable[str]) -> list[Entry]:
    """Note which file each task has now, so that `recheck` can tell if it was replaced."""
    entries = [Entry(task, context.home.record_path(task)) for task in tasks]
    for entry in entries:
        try:
            entry.listed_as = os.lstat(entry.path)
        except OSError as error:
            entry.fail(error)
    return entries


def read_entry(context: Context, entry: Entry) -> None:
    if entry.problem:
        return
    try:
        entry.record = Record.read(entry.path)
    except OSError as error:
        entry.fail(error)
    except BadFile as error:
        entry.refuse("invalid", "record_invalid", error.message)
    else:
        _validate(context, entry)


def recheck(entry: Entry) -> None:
    """A record that changed since the listing may not describe the panes and processes that were seen."""
    if entry.listed_as is None or entry.vanished:
        return
    try:
        now = os.lstat(entry.path)
    except OSError as error:
        entry.fail(error)
        return
    if _identity(now) != _identity(entry.listed_as):
        entry.refuse(entry.state, "identity_changed", f"{entry.path} was replaced during the scan")


def out_of_reach(path: str | Path) -> OSError | None:
    """Why nobody can tell whether `path` is there, if that is so."""
    try:
        os.stat(path)
    except OSError as error:
        return None if error.errno in (errno.ENOENT, errno.ENOTDIR) else error
    return None


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _validate(context: Context, entry: Entry) -> None:
    try:
        checked = validate(context, entry.task, entry.record)
    except Exception as error:
        cause = f"backend {entry.backend_name} failed on {entry.path}: {as_control_error(error).message}"
        entry.refuse("unreadable", "plugin_broken", cause)
        return
    if checked.backend is None:
        assert checked.refusal
        _note_refusal(entry, checked.refusal)
        return
    entry.state = "unbound" if checked.verdict is Verdict.UNBOUND else "valid"
    path = context.home.journal_path(entry.task)
    try:
        entry.journal = journal = Journal(path, instance_of(entry.record))
    except OSError as error:
        entry.problem = Diagnostic.of("journal_unreadable", entry.task, path, error)
    except ControlError as error:
        entry.problem = Diagnostic(error.code, entry.task, error.message, str(path))
        entry.way_out = error.next_step
    else:
        entry.view = TaskView(
            context.home, entry.task, entry.record, journal, checked.backend, checked.address
        )


def _note_refusal(entry: Entry, refusal: ControlError) -> None:
    if refusal.code == "remote_task":
        entry.state = "remote"
        return
    message = "; ".join([refusal.message.removesuffix("; preserving task state."), *refusal.details])
    # A record that is too new, or whose backend is broken, may be perfectly sound.
    entry.refuse("invalid" if refusal.code == "record_invalid" else "unreadable", refusal.code, message)
    entry.way_out = refusal.next_step
