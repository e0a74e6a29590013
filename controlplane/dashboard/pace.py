"""Keeping a background job to a share of a core, however large the fleet is."""

from __future__ import annotations

import os
import time
from collections.abc import Callable


def processor_time() -> float:
    """Of this process and of the programs that it has run."""
    return sum(os.times()[:4])


class Pace:
    """A job may spend `burst` seconds at once, and earns them back at `share` of the time that passes."""

    def __init__(self, share: float, burst: float, spent: Callable[[], float] = processor_time) -> None:
        self._share, self._burst, self._spent = share, burst, spent
        self._credit, self._counted_at, self._before = burst, time.monotonic(), spent()

    def begin(self) -> None:
        self._before = self._spent()

    def end(self) -> float:
        """Return how long the job has to rest for what it has spent since `begin`."""
        now = time.monotonic()
        earned = min(self._credit + (now - self._counted_at) * self._share, self._burst)
        self._credit, self._counted_at = earned - (self._spent() - self._before), now
        return max(-self._credit / self._share, 0)
