"""One `Process` for every system, and a table of them. Details are read only when somebody asks."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any

from controlplane.processes.system import Stat, System, ask_psutil, psutil_handle

if sys.platform == "linux":
    from controlplane.processes import linux as _native
else:
    from controlplane.processes import darwin as _native

system: System = _native
_LARGEST_PID = 2**31 - 1


class Process:
    """A live process, as it was when read. Details that cannot be read are None or empty.

    `handle` answers for the details, as a `psutil.Process` does.
    """

    def __init__(self, stat: Stat, handle: object = None) -> None:
        self.pid, self.parent, self.group, self.session = stat.pid, stat.parent, stat.group, stat.session
        self.tty, self.foreground, self.state = stat.tty, stat.foreground, stat.state
        self.name, self.pin, self.in_kernel = stat.name, stat.pin, stat.in_kernel
        self._handle = handle

    def __str__(self) -> str:
        return f"pid {self.pid} ({self.name})"

    @property
    def suspended(self) -> bool:
        return self.state == "T"

    @property
    def in_foreground(self) -> bool:
        return self.tty is not None and self.group == self.foreground

    @property
    def asleep(self) -> bool:
        return self.state in "SI?"

    @cached_property
    def is_mine(self) -> bool:
        """Whether the caller may inspect and signal it."""
        try:
            os.kill(self.pid, 0)
        except OSError:
            return False
        return True

    @cached_property
    def cwd(self) -> str | None:
        if self._directory != "":
            return self._directory
        # macOS keeps no name for a deleted directory. If the one that it began in has gone, that is it.
        began_in = self.variable("PWD") or ""
        return os.path.realpath(began_in) if began_in[:1] == "/" and not os.path.exists(began_in) else None

    @property
    def hides_its_directory(self) -> bool:
        """Whether it may work anywhere. One whose directory has been deleted does not."""
        return self._directory is None

    @cached_property
    def _directory(self) -> str | None:
        def ask() -> str:
            try:
                return str(self._psutil.cwd())
            except FileNotFoundError:
                return ""

        if not self._handle and (plain := system.plain_directory(self.pid)):
            return plain
        return ask_psutil(ask) if self._psutil else None

    @cached_property
    def exe(self) -> str | None:
        return self.detail("exe") or None

    @cached_property
    def argv(self) -> list[str]:
        return self.detail("cmdline") or []

    @property
    def started_at(self) -> float:
        """Wall-clock time, so only for rough comparisons. Identity is `pin`."""
        return float(self.detail("create_time") or 0)

    @property
    def wakeups(self) -> int:
        """A count that rises each time the process has run and gone back to waiting."""
        return sum(self.detail("num_ctx_switches") or ())

    @cached_property
    def environment(self) -> dict[str, str]:
        entries = takewhile(bool, os.fsdecode(self._variables).split("\0"))
        pairs = (entry.partition("=") for entry in entries)
        return {name: value for name, equals, value in pairs if name and equals}

    @cached_property
    def _variables(self) -> bytes:
        if self._handle:
            return os.fsencode("\0".join(map("=".join, (self.detail("environ") or {}).items())))
        return system.environment(self.pid)

    @property
    def ignores_hangup(self) -> bool:
        """Whether it is known to outlive its terminal, as under `nohup`."""
        return system.ignores_hangup(self.pid)

    @property
    def every_thread_sleeps(self) -> bool:
        return self.asleep and not system.has_busy_thread(self.pid)

    def variable(self, name: str) -> str | None:
        """A variable of the environment that it started with."""
        return self.environment.get(name) if os.fsencode(name) in self._variables else None

    def detail(self, method: str, *arguments: object) -> Any:
        """The result of a `psutil.Process` method, or None if it is denied or the process has gone."""
        return self._psutil and ask_psutil(getattr(self._psutil, method), *arguments)

    @cached_property
    def _psutil(self) -> Any:
        return self._handle or psutil_handle(self.pid)

    def shares_terminal(self, other: Process) -> bool:
        # The name alone is not enough: a container has a /dev/pts/0 of its own.
        return self.tty is not None and (self.session, self.tty) == (other.session, other.tty)

    def again(self) -> Process | None:
        """This same process as it is now, or None if it has ended."""
        return find_pinned(self.pin)

    def signal(self, *numbers: int) -> None:
        """Signal this very process; a pid that has been reused is left alone."""
        for number in numbers:
            if self.again():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(self.pid, number)


class ProcessTable:
    """Processes and their relations. `gaps` says what could not be seen."""

    def __init__(self, processes: Iterable[Process], gaps: Iterable[str] = ()) -> None:
        self._by_pid = {process.pid: process for process in processes}
        self.gaps = list(gaps)
        self._children: dict[int, list[Process]] = {}
        self._sessions: dict[int, list[Process]] = {}
        for process in self:
            self._children.setdefault(process.parent, []).append(process)
            self._sessions.setdefault(process.session, []).append(process)

    @classmethod
    def scan(cls) -> ProcessTable:
        """One pass over the machine."""
        stats, gaps = system.scan()
        return cls(map(Process, stats), gaps)

    def __iter__(self) -> Iterator[Process]:
        return iter(self._by_pid.values())

    def get(self, pid: int | None) -> Process | None:
        return self._by_pid.get(pid or 0)

    def pinned(self, pin: str | None) -> Process | None:
        process = self.get(pid_of(pin))
        return process if process and process.pin == pin else None

    def children(self, process: Process) -> list[Process]:
        return self._children.get(process.pid, [])

    def in_session(self, session: int) -> list[Process]:
        # Session 0 holds kernel threads and whatever came from outside our pid namespace.
        return self._sessions.get(session, []) if session else []

    def ancestors(self, process: Process) -> Iterator[Process]:
        return _climb(process, self.get)

    def descendants(self, process: Process, stop_at: Callable[[Process], bool]) -> Iterator[Process]:
        """Everything below `process`, leaving out each one that `stop_at` accepts and all below that."""
        pending, seen = [process], {process.pid}
        while pending:
            for child in self.children(pending.pop()):
                if child.pid not in seen and not stop_at(child):
                    seen.add(child.pid)
                    pending.append(child)
                    yield child


def pid_of(pin: str | None) -> int | None:
    """The pid in a pin, or None if the text is no pin."""
    digits, colon, _ = (pin or "").partition(":")
    plausible = colon and digits.isascii() and digits.isdigit() and len(digits) <= 10
    return int(digits) if plausible and 0 < int(digits) <= _LARGEST_PID else None


def read_process(pid: int) -> Process | None:
    """One process, without a pass over the rest. A zombie is gone."""
    stat = system.read(pid) if 0 < pid <= _LARGEST_PID else None
    return Process(stat) if stat else None


def find_pinned(pin: str | None) -> Process | None:
    process = read_process(pid_of(pin) or 0)
    return process if process and process.pin == pin else None


def children_of(process: Process) -> list[Process]:
    """A process's children, without a pass over the rest where the system allows that."""
    if (pids := system.children(process.pid)) is None:
        return ProcessTable.scan().children(process)
    return [child for child in map(read_process, pids) if child]


def started_since(pin: str, earlier: str) -> bool:
    """Whether the first process started no sooner than the second, and in the same boot."""
    (_, start, *boot), (_, earlier_start, *earlier_boot) = pin.split(":"), earlier.split(":")
    return boot == earlier_boot and float(start) >= float(earlier_start)


def own_lineage() -> list[Process]:
    """The calling process, then its ancestors."""
    caller = read_process(os.getpid())
    return [caller, *_climb(caller, read_process)] if caller else []


def _climb(process: Process, look_up: Callable[[int], Process | None]) -> Iterator[Process]:
    seen = {process.pid}
    while (parent := look_up(process.parent)) and parent.pid not in seen:
        seen.add(parent.pid)
        process = parent
        yield parent
