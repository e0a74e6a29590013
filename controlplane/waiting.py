"""Waiting on evidence, with a deadline."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(evidence: Callable[[], T], timeout: float, *, longest_pause: float = 0.05) -> T:
    """Return the first true result of `evidence`, or its last false one once `timeout` seconds are up."""
    started = time.monotonic()
    while True:
        result = evidence()
        waited = time.monotonic() - started
        if result or waited >= timeout:
            return result
        # Looking ever less often keeps the overshoot near a tenth of the wait.
        time.sleep(min(max(waited / 10, 0.001), longest_pause, timeout - waited))
