"""Keeping steps apart, where that is needed to judge them."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator


class Gate:
    """Any number of holders may share it, or one may have it alone."""

    def __init__(self) -> None:
        self.holders = 0  # that share it
        self.visits = 0
        self.left_at = 0.0
        self._reserved = threading.Lock()
        self._changed = threading.Condition()

    @property
    def is_reserved(self) -> bool:
        """Whether anyone has it alone, or waits for that."""
        return self._reserved.locked()

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._reserved, self._changed:
            self.holders += 1
            self.visits += 1
        try:
            yield
        finally:
            with self._changed:
                self.holders, self.left_at = self.holders - 1, time.time()
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._reserved:
            with self._changed:
                self._changed.wait_for(lambda: not self.holders)
            try:
                yield
            finally:
                self.left_at = time.time()
