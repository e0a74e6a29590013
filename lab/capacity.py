"""What this process may really use. A container's cgroup often allows less than the machine shows."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_MOST_WORKERS = 16
_WORKER_BYTES = 1 << 30
_MOST_THREADS = 8192


class Capacity(NamedTuple):
    cores: int
    memory: int
    threads: int

    @property
    def workers(self) -> int:
        """How many test workers to run: two a core, since tests spend much of their time waiting."""
        return max(min(2 * self.cores, self.memory // _WORKER_BYTES, _MOST_WORKERS), 1)


def capacity(root: Path = Path("/")) -> Capacity:
    """The machine's figures, or the lowest limit of a cgroup above us. `root` holds /proc and /sys."""
    cores = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    memory = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    threads = [_MOST_THREADS]
    for group in _cgroups(root):
        quota = _limits(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:  # a period alone means no quota
            cores.append(math.ceil(quota[0] / quota[1]))
        memory += _limits(group, "memory.max", "memory.limit_in_bytes")
        threads += _limits(group, "pids.max")
    return Capacity(min(cores), min(memory), min(threads))


def _cgroups(root: Path) -> Iterator[Path]:
    for row in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = row.split(":", 2)  # version 2 names no controllers
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            yield root / "sys/fs/cgroup" / controllers / group


def _limits(group: Path, *names: str) -> list[int]:
    """The numbers in these files. `max` and `-1` stand for no limit."""
    return [int(word) for name in names for word in _read(group / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""
