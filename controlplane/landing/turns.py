"""The line of landers at one repository, in order of arrival and across homes.

Each holds a kernel lock on a numbered ticket in the repository's git directory, so a killed one drops out.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from controlplane.store import locks

_FOLDER = "fm-queue"
_LOOK_EVERY = 0.05


@contextlib.contextmanager
def in_turn(common: Path, task: str, on_wait: Callable[[list[str]], None]) -> Iterator[bool]:
    """Wait for all who came earlier, telling `on_wait` their tasks. Yield whether there were any.

    There is no deadline here: each step of whoever is ahead has its own.
    """
    folder = common / _FOLDER
    folder.mkdir(exist_ok=True)
    with contextlib.ExitStack() as held:
        with _looking(folder):
            number = max((_number(path) for path in folder.glob("*-*")), default=0) + 1
            ticket = folder / f"{number}-{task}"
            fcntl.flock(held.enter_context(ticket.open("x")), fcntl.LOCK_EX)
            held.callback(ticket.unlink, missing_ok=True)
        told: list[str] = []
        while ahead := _ahead(folder, number):
            if ahead != told:
                on_wait(told := ahead)
            time.sleep(_LOOK_EVERY)
        yield bool(told)


def _looking(folder: Path) -> contextlib.AbstractContextManager[None]:
    """A ticket is made and locked in two steps, and must not be taken for a dead one in between."""
    return locks.folder_held(folder, f"{folder} stayed locked", wait=60)


def _ahead(folder: Path, number: int) -> list[str]:
    with _looking(folder):
        earlier = sorted((path for path in folder.glob("*-*") if _number(path) < number), key=_number)
        return [path.name.partition("-")[2] for path in earlier if _is_held(path)]


def _number(ticket: Path) -> int:
    digits = ticket.name.partition("-")[0]
    return int(digits) if digits.isdecimal() else 0


def _is_held(ticket: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), ticket.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        os.unlink(ticket)
    return False
