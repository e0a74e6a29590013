"""What the soak has done: its progress, its counts, and the steps that led to a breach."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import TextIO

_PROGRESS_SECONDS = 15
_STEPS_SHOWN = 25


class Log:
    def __init__(self, file: TextIO | None) -> None:
        self.operations = 0
        self._file = file
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._steps: deque[tuple[Sequence[str], str]] = deque(maxlen=2000)
        self._under_way: list[str] = []
        self._started = self._shown = time.monotonic()
        self._lock = threading.Lock()

    def now(self) -> float:
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def under_way(self, task: str, what: str) -> Iterator[float]:
        """Give the time now. A step that a breach cuts short stays listed, since it may be the cause."""
        began = self.now()
        line = f"{began:8.2f} and on        {task}: {what}"
        self._under_way.append(line)
        yield began
        self._under_way.remove(line)

    def tally(self, what: str, result: str) -> None:
        with self._lock:
            self._counts[what][result] += 1

    def step(
        self, began: float, task: str, what: str, result: str, detail: str = "", among: Sequence[str] = ()
    ) -> None:
        with self._lock:
            self._counts[what][result] += 1
            line = f"{began:8.2f} to {self.now():8.2f}  {task}: {what} -> {result}  {detail}".rstrip()
            self._steps.append(((task, *among), line))
            if self._file:
                print(line, file=self._file, flush=True)

    def count(self, backend: str, operations: int) -> None:
        with self._lock:
            self.operations += operations
            self._counts["operations"][backend] += operations
            if time.monotonic() - self._shown > _PROGRESS_SECONDS:
                self._shown = time.monotonic()
                print(f"{self.operations} operations after {self.now():.0f} s", flush=True)

    def summary(self) -> str:
        rows = [
            f"{what:<32}{results.total():>6}  {', '.join(f'{name} {n}' for name, n in results.most_common())}"
            for what, results in sorted(self._counts.items())
        ]
        return "\n".join(
            [*rows, f"{self.now():.0f} s, {self.operations / self.now():.1f} operations a second"]
        )

    def story(self, task: str | None) -> str:
        parts = {"the last steps:": [line for _, line in self._steps]}
        if task:
            parts[f"the last steps on {task}:"] = [line for tasks, line in self._steps if task in tasks]
        parts["under way:"] = self._under_way
        return "\n".join(line for title, lines in parts.items() for line in (title, *lines[-_STEPS_SHOWN:]))
