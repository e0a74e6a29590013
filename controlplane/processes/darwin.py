"""The `System` of macOS: the system's own ps, which alone is entitled to read a process's state."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.processes.system import Stat, ask_psutil, psutil_handle


def scan() -> tuple[list[Stat], list[str]]:
    return _list("-A"), []


def read(pid: int) -> Stat | None:
    try:
        with contextlib.suppress(PermissionError):
            os.kill(pid, 0)  # ps takes a pid beyond the system's range for an error
    except ProcessLookupError:
        return None
    return next(iter(_list("-p", str(pid))), None)


def children(pid: int) -> None:
    return None


def ignores_hangup(pid: int) -> bool:
    with contextlib.suppress(ValueError):
        return bool(int(_ps("-p", str(pid), "-o", "sigignore=").text, 16) >> (signal.SIGHUP - 1) & 1)
    return False


def has_busy_thread(pid: int) -> bool:
    return False  # a process has the state of its busiest thread here


def _ps(*arguments: str) -> programs.Finished:
    argv = [shutil.which("ps", path=os.defpath) or "ps", *arguments]
    return programs.run(argv, timeout=10, only_reads=True)


def _list(*selection: str) -> list[Stat]:
    columns = "-o pid= -o ppid= -o pgid= -o tpgid= -o tty= -o state="
    listing = _ps(*selection, *columns.split())
    if listing.stderr or (listing.status and selection == ("-A",)):
        raise ControlError("scan_incomplete", f"cannot list processes: {listing.complaint}")
    return [stat for stat in map(_parse, listing.text.splitlines()) if stat]


def _parse(row: str) -> Stat | None:
    try:
        *numbers, tty, state = [*row.split(), "?"][:6]
        pid, parent, group, foreground = map(int, numbers)
    except ValueError:
        raise ControlError("scan_incomplete", f"ps printed a row that cannot be read: {row!r}") from None
    handle = psutil_handle(pid) if pid and state[0] != "Z" else None
    # The start is stamped once, from the wall clock, so it also tells boots apart. psutil's public call
    # moves it when the clock is set; its own identity check uses this one.
    if not (start := handle and ask_psutil(lambda: handle._proc.create_time(monotonic=True))):
        return None
    session, path = ask_psutil(os.getsid, pid) or 0, None if tty.startswith("?") else f"/dev/{tty}"
    name = ask_psutil(handle.name) or ""
    return Stat(pid, parent, group, session, path, foreground, state[0], name, f"{pid}:{start:.6f}")
