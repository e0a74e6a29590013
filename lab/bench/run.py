"""One run of the benchmark: what is compared, how often and at what size."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from lab.bench.fleets import BusyFleet
from lab.bench.timing import OURS, RELEASE, Timings
from lab.bench.tools import Product

_SLOW_ROUNDS = 3


@dataclass
class Run:
    ours: Path  #: A folder with the installed commands, as is `release`.
    release: Path | None
    workmux: Path | None
    firstmate: Path | None
    _: KW_ONLY
    rounds: int
    scale: float
    cpu: bool
    _shared: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shared.close()

    @property
    def slow_rounds(self) -> int:
        return min(self.rounds, _SLOW_ROUNDS)

    @property
    def installs(self) -> dict[str, Path]:
        return {OURS: self.ours, **({RELEASE: self.release} if self.release else {})}

    def size(self, full: int, least: int = 2) -> int:
        return max(round(full * self.scale), least)

    def timings(self) -> Timings:
        return Timings(cpu=self.cpu)

    def product(self) -> Product:
        """Our commands, in a new sandbox."""
        return Product(OURS, self.ours)

    @cached_property
    def busy_fleet(self) -> BusyFleet:
        """It is slow to make, so scenarios share it. They come last, since its processes stay."""
        return BusyFleet(self._shared.enter_context(self.product()), self.size(500, 4), self.size(100))


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
