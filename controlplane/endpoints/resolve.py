"""The one path from a record to an address: validate, on code 2 prove and bind, validate again."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from controlplane.endpoints.observe import root_of, works_there
from controlplane.endpoints.subject import Subject
from controlplane.endpoints.validate import Verdict, abandon_hint, preserving, validate
from controlplane.errors import ControlError, RuntimeUnknown, Unproven
from controlplane.store.files import BadFile
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from controlplane.store.record import BINDING, Record
from controlplane.text import suggestion

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.hookspecs import Pane, Snapshot
    from controlplane.processes.census import Census


class Resolved(NamedTuple):
    subject: Subject
    healed: bool


def read_record(home: Home, task: str, verb: str) -> Record:
    """Missing (`no_task`), invalid and unreadable are three different errors."""
    path = home.record_path(task)
    try:
        record = Record.read(path)
        # On a disk that ignores case, as macOS's does, this may be the record of another task.
        if os.path.lexists(home.record_path(task.swapcase())) and task not in home.tasks():
            raise FileNotFoundError
        return record
    except FileNotFoundError:
        raise _no_task(home, task, verb) from None
    except BadFile as error:
        regular = path.is_file() and not path.is_symlink()
        fault = "malformed endpoint metadata" if regular else f"no regular endpoint metadata at {path}"
        raise preserving(
            "record_invalid", f"task {task} has {fault}", error.message, next_step="fm-fleet doctor"
        ) from None
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror} (errno {error.errno})"
        raise ControlError(
            "record_unreadable", cause, next_step="fm-fleet doctor", stage="validate"
        ) from None


def _no_task(home: Home, task: str, verb: str) -> ControlError:
    message = f"no task '{task}' in {home.state}"
    if verb == "teardown":
        message = f"no meta for task {task} at {home.record_path(task)}"
    known = home.tasks()
    if task.removeprefix("fm-") in known:
        message += f"; pass the exact task id '{task.removeprefix('fm-')}'"
    else:
        message += suggestion(task, known)
    return ControlError("no_task", message, next_step="fm-fleet status", stage="validate")


def resolve(context: Context, task: str, record: Record, journal: Journal, *, write: bool) -> Resolved:
    """The caller holds the meta lock, unless `write` is false. A bound record costs no runtime call."""
    checked = validate(context, task, record)
    healed = checked.verdict is Verdict.UNBOUND
    if healed:
        assert checked.backend
        assert checked.address
        assert checked.refusal
        subject = Subject(context.home, task, record, journal, checked.backend, checked.address)
        try:
            prove(subject, checked.backend.snapshot(checked.address.server), context.census())
        except (Unproven, RuntimeUnknown) as error:
            checked.refusal.details = [f"not proven: {error}"]
            checked.refusal.next_step = f"put that right and run this again, or {abandon_hint(task)}"
            checked.refusal.stage = "prove"
            raise checked.refusal from None
        record = record.changed({BINDING: task})
        if write:
            record.write()
            record = Record.read(record.path)
            context.changes.append("bound the record")
            context.say(f"bound the legacy record of {task} to {checked.address.target}: its label is proven")
        checked = validate(context, task, record)
    if checked.refusal:
        raise checked.refusal
    assert checked.backend
    return Resolved(Subject(context.home, task, record, journal, checked.backend, checked.address), healed)


def prove(subject: Subject, snapshot: Snapshot, census: Census) -> Pane:
    """The backend's label proof, then the process table's word on that pane. Raise `Unproven`."""
    assert subject.address
    pane = subject.backend.prove(subject.address, subject.labels, snapshot)
    root = root_of(pane, census)
    readable = root is not None and any(process.cwd for process in census.on_terminal(root))
    if root and readable and not works_there(root, subject.worktree, census):
        raise Unproven(f"no process on pane {pane.id} works in {subject.record['worktree']}")
    named = subject.backend.bind(subject.task, subject.address.server, pane)["window"]
    if named != subject.record["window"]:
        raise Unproven(f"the proven pane is {named}, not the recorded {subject.record['window']}")
    return pane
