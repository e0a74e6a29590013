"""The `System` of macOS: the kernel's own calls. `ps` is setuid there, so an agent's sandbox refuses it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import struct
import sys
from functools import cache
from typing import Any, NamedTuple

from controlplane.errors import ControlError
from controlplane.processes.system import Stat

# Names for sysctl. The last two are followed by a pid.
_LONGEST_ARGUMENTS, _EVERY_PROCESS, _ONE_PROCESS, _ARGUMENTS = (1, 8), (1, 14, 0), (1, 14, 1), (1, 49)
_TASK_INFO = 4
# `struct kinfo_proc` and `struct proc_taskinfo`, which are the same on Intel and Arm.
_ENTRY = struct.Struct("=qi24xb3xi188xI7x17s300xii4xii68x")
_RUNNING_THREADS = struct.Struct("=88xi4x")
_STOPPED, _ZOMBIE = 4, 5
_NO_DEVICE = -1
_PTY = "/dev/ttys{:03d}"
_TRIES = 8


class _Entry(NamedTuple):
    # The start is stamped once, from the wall clock, so it also tells boots apart.
    seconds: int
    microseconds: int
    status: int
    pid: int
    ignored_signals: int
    name: bytes
    parent: int
    group: int
    device: int
    foreground: int


def scan() -> tuple[list[Stat], list[str]]:
    entries = _entries(*_EVERY_PROCESS)
    if (os.getpid(), os.getpgrp()) not in ((entry.pid, entry.group) for entry in entries):
        raise _unreadable("the kernel's list lacks this very process")
    return [_stat(entry) for entry in entries], []


def read(pid: int) -> Stat | None:
    return next(map(_stat, _entries(*_ONE_PROCESS, pid)), None)


def children(pid: int) -> list[int]:
    return [entry.pid for entry in _entries(*_EVERY_PROCESS) if entry.parent == pid]


def ignores_hangup(pid: int) -> bool:
    return any(entry.ignored_signals >> (signal.SIGHUP - 1) & 1 for entry in _entries(*_ONE_PROCESS, pid))


def has_busy_thread(pid: int) -> bool:
    return False  # a process has the state of its busiest thread here


def environment(pid: int) -> bytes:
    """Return a process's variables, read with sysctl.

    psutil finds none behind the zeros that a program leaves when it sets its title, as npm does.
    """
    try:
        block = _sysctl(*_ARGUMENTS, pid, room=_longest_arguments())
    except OSError:
        return b""
    # A count, the executable's path, padding, the arguments, the variables.
    count, rest = int.from_bytes(block[:4], sys.byteorder), block[4:].partition(b"\0")[2].lstrip(b"\0")
    return b"".join(rest.split(b"\0", count)[count:]).lstrip(b"\0")


def plain_directory(pid: int) -> str | None:
    return None


def _entries(*name: int) -> list[_Entry]:
    for _ in range(_TRIES):
        try:
            table = _sysctl(*name)
        except OSError as error:
            if error.errno == errno.ENOMEM:  # the list has grown since it was measured
                continue
            raise _unreadable(f"sysctl: {error.strerror} (errno {error.errno})") from None
        if len(table) % _ENTRY.size:
            raise _unreadable("the kernel's list is not in the form that this release reads")
        entries = map(_Entry._make, _ENTRY.iter_unpack(table))
        return [entry for entry in entries if entry.pid and entry.status != _ZOMBIE]
    raise _unreadable("the kernel's list keeps growing")


def _unreadable(cause: str) -> ControlError:
    return ControlError("scan_incomplete", f"cannot list processes: {cause}")


def _stat(entry: _Entry) -> Stat:
    pid, session = entry.pid, 0
    with contextlib.suppress(OSError):
        session = os.getsid(pid)
    state = "T" if entry.status == _STOPPED else _state_of_threads(pid)
    name, pin = os.fsdecode(entry.name.partition(b"\0")[0]), f"{pid}:{entry.seconds}.{entry.microseconds:06d}"
    tty = _tty_path(entry.device)
    return Stat(pid, entry.parent, entry.group, session, tty, entry.foreground, state, name, pin)


def _state_of_threads(pid: int) -> str:
    """Return R if a thread runs, else S.

    The process's own status says that it runs even while every thread sleeps.
    """
    info = ctypes.create_string_buffer(_RUNNING_THREADS.size)
    if _libc().proc_pidinfo(pid, _TASK_INFO, ctypes.c_uint64(0), info, len(info)) != len(info):
        return "?"  # another user's
    return "R" if _RUNNING_THREADS.unpack(info.raw)[0] else "S"


def _tty_path(device: int) -> str | None:
    if device == _NO_DEVICE:
        return None
    with contextlib.suppress(OSError, OverflowError):
        if os.stat(path := _PTY.format(os.minor(device))).st_rdev == device:
            return path
    return f"/dev/char/{device}"  # a name that opens nothing: the console, or a pty that has gone


def _sysctl(*name: int, room: int = 0) -> bytes:
    """Return the kernel's answer for this name.

    With no `room` given, first ask it how many bytes that needs.
    """
    words, size = (ctypes.c_int * len(name))(*name), ctypes.c_size_t(room)

    def ask(buffer: object) -> None:
        if _libc().sysctl(words, len(name), buffer, ctypes.pointer(size), None, ctypes.c_size_t(0)):
            raise OSError(number := ctypes.get_errno(), os.strerror(number))

    if not room:
        ask(None)
    ask(answer := ctypes.create_string_buffer(size.value))
    return ctypes.string_at(answer, size.value)


@cache
def _longest_arguments() -> int:
    return int.from_bytes(_sysctl(*_LONGEST_ARGUMENTS), sys.byteorder)


@cache
def _libc() -> Any:
    return ctypes.CDLL(None, use_errno=True)
