"""What has been under way, and until when. The invariants ask this before they blame a command."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterator

SERVER_KILL, FULL_DISK, USER, LANDING = "server kill", "full disk", "user", "landing"
#: These go with a task's id: the user stops it, starts it, has its commits copied, or commits all its files.
STOP, START, COPY, COMMIT = "stop", "start", "copy", "commit"
#: With a task's id. What is committed there meanwhile is later work, which its next landing copies.
LAND = "land"
#: A task that had joined the old base then has its own commits copied onto the new one.
BASE_REWRITTEN = "base rewritten"


class Spans:
    def __init__(self) -> None:
        self._open = Counter[Hashable]()
        self._ended: dict[Hashable, float] = {}
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def during(self, *kinds: Hashable) -> Iterator[None]:
        with self._changed:
            self._open.update(kinds)
        try:
            yield
        finally:
            with self._changed:
                self._open.subtract(kinds)
                self._ended.update(dict.fromkeys(kinds, time.time()))
                self._changed.notify_all()

    def since(self, moment: float, *kinds: Hashable) -> bool:
        """Whether any of these has been under way at some time from `moment` to now."""
        with self._changed:
            return any(self._open[kind] or self._ended.get(kind, -1) >= moment for kind in kinds)

    def after(self, *kinds: Hashable) -> float:
        """Wait until none of these is under way, and return the time."""
        with self._changed:
            self._changed.wait_for(lambda: not any(self._open[kind] for kind in kinds))
            return time.time()
