"""The tasks that wait to be started, `data/.queue.json`. firstmate's scripts never look there.

It is one file, so that a plan is queued whole or not at all. Each task's prompt is in its own folder.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.errors import ControlError
from controlplane.store import accounts, files, locks
from controlplane.store.accounts import Account
from controlplane.store.home import Home
from controlplane.store.record import Record, instance_of

_VERSION = 1
#: The record keys of a task that came from the queue, and of one that the runner is to land.
FROM_QUEUE, TO_LAND = "fm_queued", "fm_land"


class Queued(NamedTuple):
    task: str
    instance: str  #: The task keeps it once it has started.
    queued_at: float
    title: str | None
    origin: str
    #: Those of its spawn, with the project, the backend and the harness settled.
    options: Mapping[str, Any]
    after: Sequence[str]


def path(home: Home) -> Path:
    return home.data / ".queue.json"


def prompt_path(home: Home, task: str) -> Path:
    return home.data / task / "queued-brief.md"


def read(home: Home) -> dict[str, Queued]:
    """By task, in the order of their queueing."""
    try:
        stored = json.loads(files.read_text(path(home), limit=256 * files.MEBIBYTE))
        if stored["version"] > _VERSION:
            message = f"{path(home)} has format {stored['version']}, and this release reads {_VERSION}"
            raise ControlError("newer_format", message, next_step="upgrade fm-controlplane")
        return {each["task"]: Queued(**each) for each in stored["tasks"]}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, LookupError, TypeError) as error:
        step = "correct it, or move it away and queue the tasks again"
        raise ControlError("bad_queue", f"{path(home)} is damaged: {error}", next_step=step) from None


@contextlib.contextmanager
def changing(home: Home) -> Iterator[dict[str, Queued]]:
    """Yield the queue under its lock. Whatever the block makes of it is stored, unless the block raises."""
    files.private_folder(home.data)
    with locks.held(home.data / ".queue.lock", "another command is changing the queue", wait=60):
        before = read(home)
        queue = dict(before)
        try:
            yield queue
            if queue != before:
                stored = {"version": _VERSION, "tasks": [each._asdict() for each in queue.values()]}
                files.write_private(path(home), json.dumps(stored) + "\n")
        finally:
            # By what is stored, since an interrupt can come on either side of the write.
            for task in {*before, *queue} - read(home).keys():
                files.remove(prompt_path(home, task))


def remove(home: Home, task: str) -> None:
    if prompt_path(home, task).exists():  # which spares every other task the reading of the queue
        with changing(home) as queue:
            queue.pop(task, None)


def find(home: Home, task: str) -> Queued | None:
    return read(home).get(task) if prompt_path(home, task).exists() else None


def held(home: Home) -> dict[str, str]:
    """By instance, why the runner last held back each task that was ready to start."""
    with contextlib.suppress(OSError, ControlError, ValueError, LookupError, TypeError):
        stored = json.loads(files.read_text(_held_path(home), limit=64 * files.MEBIBYTE))
        if stored["version"] == _VERSION:
            return dict(stored["reasons"])
    return {}


def note_held(home: Home, reasons: Mapping[str, str]) -> None:
    """One file for all, since a spent budget holds a whole queue back at once. Only the runner writes it."""
    if reasons != held(home):
        text = json.dumps({"version": _VERSION, "reasons": reasons})
        files.write_private(_held_path(home), f"{text}\n", durable=False)


def _held_path(home: Home) -> Path:
    return home.data / ".held.json"


def landing_of(home: Home, queue: Mapping[str, Queued], task: str) -> Account | None:
    """The account of the task that now goes by this id, or that did last, if that task has landed."""
    if task in queue:
        return None
    try:
        account: Account | None = accounts.of(home, task, instance_of(Record.read(home.record_path(task))))
    except FileNotFoundError:
        account = accounts.latest(home, task)
    except (OSError, files.BadFile):
        return None
    return account if account and account.landed_at else None


def awaited(home: Home, queue: Mapping[str, Queued]) -> dict[str, list[str]]:
    """For each queued task, those of its `after` that have not landed."""
    names = {name for entry in queue.values() for name in entry.after}
    landed = {name for name in names if landing_of(home, queue, name)}
    return {task: [name for name in entry.after if name not in landed] for task, entry in queue.items()}
