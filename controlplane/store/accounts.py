"""What became of each task, `data/<id>/account.<instance>.json`. It outlives the task."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.results import Fields
from controlplane.store import files, locks
from controlplane.store.home import Home, is_task_id
from controlplane.store.record import Record, instance_of
from controlplane.store.titles import title_of

_VERSION = 1


class Account(Fields):
    task: str
    instance: str
    title: str | None = None
    project: str | None = None
    #: A digest of the request that queued it, so that a plan which is run again knows it.
    origin: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    tokens: int | None = None  #: As they stood at its teardown.
    cost: float | None = None
    partial: bool = False

    landed_at: float | None = None
    into: str | None = None
    commit: str | None = None  #: The base's after its last landing; or its own, if somebody else merged it.
    by_others: bool = False  #: Whether `commit` is its own, which a squash leaves out of the base.
    added: int = 0
    removed: int = 0
    failed_landings: int = 0

    # The runner's.
    hand_backs: int = 0
    resumes: int = 0
    limits: int = 0
    left_because: str | None = None
    left_at: float = 0
    question: str | None = None  #: What its agent was asking then.


def of(home: Home, task: str, instance: str) -> Account:
    """A blank one if there is none yet."""
    return _read(_path(home, task, instance)) or Account(task=task, instance=instance)


def of_id(home: Home, task: str) -> Iterator[Account]:
    """Those of every task that has had this id."""
    return _all_in(home.data / task)


def latest(home: Home, task: str) -> Account | None:
    """That of the last task with this id to have ended."""
    ended = (each for each in of_id(home, task) if each.ended_at)
    return max(ended, key=lambda each: each.ended_at or 0, default=None)


def every(home: Home) -> Iterator[Account]:
    with contextlib.suppress(FileNotFoundError):
        for folder in home.data.iterdir():
            if is_task_id(folder.name):
                yield from _all_in(folder)


def update(home: Home, task: str, instance: str, change: Callable[[Account], Account]) -> None:
    folder = files.private_folder(home.data / task)
    with locks.folder_held(folder, f"{folder} stayed locked", wait=30):
        before = of(home, task, instance)
        if (account := change(before)) != before:
            text = json.dumps({"version": _VERSION, **account.as_json()})
            files.write_private(
                _path(home, task, instance), f"{text}\n", durable=account.landed_at != before.landed_at
            )


def update_for(home: Home, record: Record, change: Callable[[Account], Account]) -> None:
    """For a verb whose own work is done. A full disk must not make a failure of that."""
    task = record.path.stem
    facts = {"title": title_of(home, task), "project": record.project}
    with contextlib.suppress(OSError, ControlError):
        update(home, task, instance_of(record), lambda account: change(account.but(**facts)))


def _path(home: Home, task: str, instance: str) -> Path:
    return home.data / task / f"account.{instance.replace('/', '_')}.json"


def _all_in(folder: Path) -> Iterator[Account]:
    return filter(None, map(_read, folder.glob("account.*.json")))


def _read(path: Path) -> Account | None:
    with contextlib.suppress(OSError, files.BadFile, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(files.read_text(path))
        if (version := stored.pop("version")) > _VERSION:
            message = f"{path} has format {version}, and this release reads {_VERSION}"
            raise ControlError("newer_format", message, next_step="upgrade fm-controlplane")
        return Account(**stored)
    return None
