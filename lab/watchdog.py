"""Ending a contained run that would exhaust the machine. It watches from outside the namespace."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lab.capacity import Capacity
from lab.setup import say

_SHARE = 0.75  # of the capacity; the rest keeps the machine answering
_PAUSE = 0.5
_MEBIBYTE = 1 << 20


class _Process(NamedTuple):
    pid: int
    name: str
    threads: int
    memory: int


def watch(namespace: subprocess.Popen[bytes], allowed: Capacity) -> None:
    """Return once `namespace` has ended, or has been killed for taking too much."""
    most_threads = most_memory = 0
    while _runs_on(namespace):
        processes = list(_family(namespace.pid))
        most_threads = max(most_threads, sum(each.threads for each in processes))
        most_memory = max(most_memory, sum(each.memory for each in processes))
        if most_threads > _SHARE * allowed.threads or most_memory > _SHARE * allowed.memory:
            namespace.kill()
            say(f"error: the run was killed before it could exhaust the machine; {_culprits(processes)}")
            break
    say(f"peak use: {most_threads} threads, {most_memory // _MEBIBYTE} MiB resident")


def _runs_on(namespace: subprocess.Popen[bytes]) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        namespace.wait(_PAUSE)
    return namespace.returncode is None


def _family(head: int) -> Iterator[_Process]:
    """Orphans count too, since the namespace's first process adopts them."""
    children = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            start, _, rest = Path("/proc", pid, "stat").read_text(errors="replace").rpartition(") ")
            if fields := rest.split():
                memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")
                process = _Process(int(pid), start.partition("(")[2], int(fields[17]), memory)
                children[int(fields[1])].append(process)
    parents = [head]
    while parents:
        for process in children.pop(parents.pop(), ()):
            parents.append(process.pid)
            yield process


def _culprits(processes: Sequence[_Process]) -> str:
    largest = max(processes, key=lambda each: each.memory)
    [(name, count)] = Counter(each.name for each in processes).most_common(1)
    return f"largest: {largest.name} with {largest.memory // _MEBIBYTE} MiB; most often: {count} of {name}"
