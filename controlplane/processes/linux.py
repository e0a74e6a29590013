"""The `System` of Linux: /proc."""

from __future__ import annotations

import contextlib
import os
from functools import cache
from pathlib import Path

from controlplane.processes.system import Stat

_KERNEL_THREAD = 0x200000
# It has ended, or it is another user's and hidden.
_NOT_THERE = (FileNotFoundError, ProcessLookupError, PermissionError)


def scan() -> tuple[list[Stat], list[str]]:
    found, gaps = [], []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            if stat := read(int(name)):
                found.append(stat)
        except OSError as error:
            gaps.append(f"/proc/{name}/stat: {error.strerror} (errno {error.errno})")
    return found, gaps


def read(pid: int) -> Stat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, rest = file.read(4096).rpartition(b") ")
    except _NOT_THERE:
        return None
    fields = rest.split(None, 20)
    # A zombie with threads left is still at work: only its first thread has ended.
    if len(fields) < 20 or (fields[0] in b"ZXx" and int(fields[17]) <= 1):
        return None
    parent, group, session, device, foreground, flags = map(int, fields[1:7])
    name, pin = os.fsdecode(head.partition(b"(")[2]), f"{pid}:{int(fields[19])}:{_boot()}"
    tty, state = _tty_path(device), fields[0].decode()
    return Stat(pid, parent, group, session, tty, foreground, state, name, pin, bool(flags & _KERNEL_THREAD))


def children(pid: int) -> list[int] | None:
    with contextlib.suppress(OSError):
        lists = [Path(f"/proc/{pid}/task/{thread}/children") for thread in os.listdir(f"/proc/{pid}/task")]
        return [int(child) for path in lists for child in path.read_bytes().split()]
    return None


def ignores_hangup(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        return any(line.startswith(b"SigIgn:") and int(line[7:], 16) & 1 for line in file)
    return False


def has_busy_thread(pid: int) -> bool:
    with contextlib.suppress(OSError):
        stats = Path(f"/proc/{pid}/task").glob("*/stat")
        return any(path.read_bytes().rpartition(b") ")[2][:1] in b"RD" for path in stats)
    return False


def environment(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def plain_directory(pid: int) -> str | None:
    try:
        path = os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return None
    return None if path.endswith(" (deleted)") else path


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


def _tty_path(device: int) -> str | None:
    if not device:
        return None
    major, minor = (device >> 8) & 0xFFF, (device & 0xFF) | ((device >> 12) & 0xFFF00)
    return f"/dev/pts/{(major - 136) * 256 + minor}" if 136 <= major <= 143 else f"/dev/char/{major}:{minor}"
