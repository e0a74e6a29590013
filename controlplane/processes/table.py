"""One pass over the machine's processes. Details are read only for those that somebody asks about."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from controlplane.errors import ControlError

if TYPE_CHECKING:
    import psutil

# psutil has no call for a process's group, session or foreground group. Linux gives them all in one
# read of /proc; elsewhere they come from ps. The two details that are asked of every process, its
# directory and its tag, are read from /proc too, which is several times faster than through psutil.
HAS_PROCFS = sys.platform == "linux"
_LARGEST_PID = 2**31 - 1
_KERNEL_THREAD = 0x200000


class Process:
    """A live process, as it was when read. Details that cannot be read are None or empty."""

    def __init__(
        self, pid: int, parent: int, group: int, session: int, tty: str | None, foreground: int, state: str
    ) -> None:
        self.pid = pid
        self.parent = parent
        self.group = group
        self.session = session
        self.tty = tty
        self.foreground = foreground  # the foreground group of its terminal
        self.state = state
        self.name = ""
        self.in_kernel = False
        self.pin = ""  # pid, start time and boot: no other process ever has the same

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
        if not HAS_PROCFS:
            return self.detail("cwd") or None
        try:
            path = os.readlink(f"/proc/{self.pid}/cwd")
        except OSError:
            return None
        removed = path.endswith(" (deleted)") and not os.path.isdir(path)
        return path.removesuffix(" (deleted)") if removed else path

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

    @property
    def environment(self) -> dict[str, str]:
        return self.detail("environ") or {}

    @property
    def ignores_hangup(self) -> bool:
        """Whether it is known to outlive its terminal, as under `nohup`."""
        with contextlib.suppress(OSError), open(f"/proc/{self.pid}/status", "rb") as file:
            return any(line.startswith(b"SigIgn:") and int(line[7:], 16) & 1 for line in file)
        return False

    def variable(self, name: str) -> str | None:
        """A variable of the environment that it started with."""
        if not HAS_PROCFS:
            value: str | None = (self.detail("environ") or {}).get(name)
            return value
        try:
            with open(f"/proc/{self.pid}/environ", "rb", buffering=0) as file:
                _, found, rest = (b"\0" + file.read()).partition(b"\0%s=" % name.encode())
        except OSError:
            return None
        return os.fsdecode(rest.partition(b"\0")[0]) if found else None

    def detail(self, method: str, *arguments: object) -> Any:
        """The result of a `psutil.Process` method, or None if it is denied or the process has gone."""
        import psutil

        try:
            return getattr(self._handle, method)(*arguments)
        except (psutil.Error, OSError):
            return None

    @cached_property
    def _handle(self) -> psutil.Process:
        import psutil

        return psutil.Process(self.pid)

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
    """Every live process. `gaps` says what could not be seen."""

    def __init__(self) -> None:
        self.gaps: list[str] = []
        found = _scan_procfs(self.gaps) if HAS_PROCFS else _scan_ps("-A")
        self._by_pid = {process.pid: process for process in found}
        self._children: dict[int, list[Process]] = {}
        self._sessions: dict[int, list[Process]] = {}
        for process in self:
            self._children.setdefault(process.parent, []).append(process)
            self._sessions.setdefault(process.session, []).append(process)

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
    if not 0 < pid <= _LARGEST_PID:
        return None
    try:
        if HAS_PROCFS:
            return _read_stat(pid)
        with contextlib.suppress(PermissionError):
            os.kill(pid, 0)  # ps takes a pid beyond the system's range for an error
        return next(_scan_ps("-p", str(pid)), None)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None


def find_pinned(pin: str | None) -> Process | None:
    process = read_process(pid_of(pin) or 0)
    return process if process and process.pin == pin else None


def children_of(process: Process) -> list[Process]:
    """A process's children, without a pass over the rest where the system allows that."""
    if HAS_PROCFS:
        with contextlib.suppress(OSError):
            pids = []
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                with open(f"/proc/{process.pid}/task/{thread}/children") as file:
                    pids += file.read().split()
            return [child for pid in pids if (child := read_process(int(pid)))]
    return ProcessTable().children(process)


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


@cache
def _boot() -> str:
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read(8).decode()


def _scan_procfs(gaps: list[str]) -> Iterator[Process]:
    for name in os.listdir("/proc"):
        try:
            if name.isdigit() and (process := _read_stat(int(name))):
                yield process
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            pass  # it ended, or it is another user's and hidden
        except OSError as error:
            gaps.append(f"/proc/{name}/stat: {error.strerror} (errno {error.errno})")


def _read_stat(pid: int) -> Process | None:
    descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        head, _, rest = os.read(descriptor, 4096).rpartition(b") ")
    finally:
        os.close(descriptor)
    fields = rest.split(None, 20)
    # A zombie with threads left is still at work: only its first thread has ended.
    if len(fields) < 20 or (fields[0] in b"ZXx" and int(fields[17]) <= 1):
        return None
    parent, group, session, device, foreground = map(int, fields[1:6])
    process = Process(pid, parent, group, session, _tty_path(device), foreground, fields[0].decode())
    process.name = os.fsdecode(head.partition(b"(")[2])
    process.in_kernel = bool(int(fields[6]) & _KERNEL_THREAD)
    process.pin = f"{pid}:{int(fields[19])}:{_boot()}"
    return process


def _tty_path(device: int) -> str | None:
    if not device:
        return None
    major, minor = (device >> 8) & 0xFFF, (device & 0xFF) | ((device >> 12) & 0xFFF00)
    return f"/dev/pts/{(major - 136) * 256 + minor}" if 136 <= major <= 143 else f"/dev/char/{major}:{minor}"


def _scan_ps(*selection: str) -> Iterator[Process]:
    import shutil

    from controlplane.programs import run

    columns = "-o pid= -o ppid= -o pgid= -o tpgid= -o tty= -o state="
    # On macOS only the system's own ps is entitled to read a process's state.
    listing = run([shutil.which("ps", path=os.defpath) or "ps", *selection, *columns.split()], timeout=10)
    if listing.stderr or (listing.status and selection == ("-A",)):
        raise ControlError("scan_incomplete", f"cannot list processes: {listing.complaint}")
    for row in listing.text.splitlines():
        try:
            *numbers, tty, state = [*row.split(), "?"][:6]
            pid, parent, group, foreground = map(int, numbers)
        except ValueError:
            raise ControlError("scan_incomplete", f"ps printed a row that cannot be read: {row!r}") from None
        try:
            session = os.getsid(pid)
        except OSError:
            session = 0
        path = None if tty.startswith("?") else f"/dev/{tty}"
        process = Process(pid, parent, group, session, path, foreground, state[0])
        if pid and state[0] != "Z" and (start := _start_stamp(process)):
            process.name = process.detail("name") or ""
            process.pin = f"{pid}:{start:.6f}"
            yield process


def _start_stamp(process: Process) -> float:
    """macOS stamps the start once, from the wall clock, so the stamp also tells boots apart."""
    import psutil

    # psutil's public call moves the stamp when the clock is set. Its own identity check uses this one.
    with contextlib.suppress(psutil.Error, OSError):
        return float(process._handle._proc.create_time(monotonic=True))  # type: ignore[attr-defined]
    return 0
