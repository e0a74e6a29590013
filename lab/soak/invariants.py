"""The invariants on agents and records. Judging uses psutil, git and plain files, never the product."""

from __future__ import annotations

import json
import re
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path

import psutil

from controlplane.waiting import wait_for


class Breach(Exception):
    """`invariant` is a name from the table in docs/soak.md."""

    def __init__(self, invariant: str, task: str | None, message: str) -> None:
        super().__init__(message)
        self.invariant = invariant
        self.task = task


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Agents:
    """Every live stand-in. Each announces itself in a log, before it does anything else."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._known: dict[Path, tuple[psutil.Process, Path]] = {}
        self._lock = threading.Lock()

    def working_in(self, worktree: Path) -> list[psutil.Process]:
        return self._by_worktree(only=worktree)[worktree]

    def check(self) -> None:
        for worktree, found in self._by_worktree().items():
            # Alive at a second look too, so one did not merely follow the other.
            if len(found) > 1 and len(pids := [each.pid for each in found if is_alive(each)]) > 1:
                raise Breach("agents", worktree.name, f"{worktree} has the agents {pids}")

    def _by_worktree(self, only: Path | None = None) -> defaultdict[Path, list[psutil.Process]]:
        found = defaultdict(list)
        with self._lock:
            for log in self._logs.iterdir():
                try:
                    if log not in self._known:
                        start = json.loads(log.read_text().partition("\n")[0])
                        self._known[log] = psutil.Process(int(log.stem)), Path(start["cwd"])
                    process, worktree = self._known[log]
                    if only not in (None, worktree):
                        continue
                    if is_alive(process):
                        found[worktree].append(process)
                        continue
                except ValueError:
                    continue  # its first line is not there yet
                except psutil.NoSuchProcess:
                    pass
                self._known.pop(log, None)
                log.unlink()
        return found


def read_record(path: Path) -> dict[str, str] | None:
    """A record as firstmate would take it, or None if there is none."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    text = data.decode(errors="replace")
    pairs = re.findall(r"(\w+)=([^\n\r\0\ufffd]*)\n", text)
    fields = dict(pairs)
    faults = {
        "is not made of whole key=value lines": "".join(f"{key}={value}\n" for key, value in pairs) != text,
        "repeats a key": len(fields) != len(pairs),
        "lacks a key": not all(map(fields.get, ("worktree", "project", "harness"))),
        "neither has an endpoint nor has given it up": not fields.keys() & {"window", "fm_abandoned"},
        "is bound to another task": fields.get("endpoint_task_id", path.stem) != path.stem,
    }
    for fault, present in faults.items():
        if present:
            raise Breach("records", path.stem, f"{path} {fault}: {data!r}")
    return fields


def check_records(state: Path) -> None:
    for path in state.iterdir():
        if path.suffix == ".meta":
            read_record(path)
        # On a full disk a journal is overwritten in place, and may be seen in the middle of that.
        elif path.suffix == ".journal" and not wait_for(partial(_parses, path), 1):
            raise Breach("records", path.stem, f"{path} does not parse")


def _parses(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except FileNotFoundError:
        pass
    except ValueError:
        return False
    return True
