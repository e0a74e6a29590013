"""Orca's terminals, and the process at the head of each."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from controlplane.sdk import ATOM, run_runtime
from fm_backend_orca.cli import Declined, Orca, unexpected

if TYPE_CHECKING:
    import psutil

_OPTIONAL = ("ptyId", "tabId", "leafId", "incarnationId")


class Terminal(NamedTuple):
    handle: str
    worktree: str
    pty: str
    pane_key: str
    incarnation: str
    is_local: bool


def listed(orca: Orca) -> Iterator[Terminal]:
    for row in orca.rows("terminal"):
        match row:
            case {"handle": str(handle), "worktreeId": str(worktree)} if re.fullmatch(ATOM, handle):
                pty, tab, leaf, run = (str(row.get(key) or "") for key in _OPTIONAL)
                is_local = row.get("executionHostId") in (None, "local")
                yield Terminal(handle, worktree, pty, f"{tab}:{leaf}", run, is_local)
            case _:
                raise unexpected("terminal list", row)


def has_exited(orca: Orca, handle: str) -> bool:
    """Whether Orca says so. A row's `connected`, or the lack of a pid, proves nothing."""
    try:
        return orca.on_terminal("read", "terminal", handle, "--limit=1").get("status") == "exited"
    except Declined as error:
        return error.reason in ("terminal_exited", "terminal_gone")


def has_ended(pid: int | None) -> bool:
    import psutil

    return pid is not None and not psutil.pid_exists(pid)


class Heads:
    """Orca gives pids only in a sweep of the whole machine, so each is kept for as long as it lives."""

    def __init__(self) -> None:
        self._known: dict[Terminal, psutil.Process] = {}

    def pids(self, orca: Orca, terminals: list[Terminal]) -> dict[Terminal, int]:
        import psutil

        self._known = {terminal: head for terminal, head in self._known.items() if _runs(head)}
        missing = [terminal for terminal in terminals if terminal.is_local and terminal not in self._known]
        sessions = list(_sweep(orca)) if missing else []
        for terminal in missing:
            pids = [pid for pty, _, pid in sessions if pty == terminal.pty]
            pids = pids or [pid for _, pane_key, pid in sessions if pane_key == terminal.pane_key]
            if len(pids) == 1 and pids[0] > 1:  # 0 stands for unknown
                with contextlib.suppress(psutil.Error, OverflowError, SystemError):
                    self._known[terminal] = psutil.Process(pids[0])
        return {terminal: head.pid for terminal, head in self._known.items()}


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running()
    except SystemError:
        return False  # so Orca is asked again


def _sweep(orca: Orca) -> Iterator[tuple[object, object, int]]:
    """Each terminal's pty id, pane key and first process."""
    try:
        reply = orca.call("diagnostics memory")
    except Declined as error:
        if not error.too_old:
            raise
        yield from ((None, pane_key, pid) for pane_key, pid in _from_environments(orca.timeout))
        return
    if not isinstance(worktrees := reply.get("worktrees"), list):
        raise unexpected("diagnostics memory", reply)
    for worktree in worktrees:
        if not isinstance(worktree, dict) or not isinstance(worktree.get("sessions"), list):
            raise unexpected("diagnostics memory", worktree)
        for session in worktree["sessions"]:
            match session:
                case {"pid": int(pid)}:
                    yield session.get("sessionId") or None, session.get("paneKey"), pid


def _from_environments(timeout: float) -> set[tuple[str, int]]:
    """Each inherited pane key, with the leader of the terminal session in which it first appears."""
    import psutil

    listing = run_runtime(["ps", "-A", "-o", "pid=", "-o", "tty="], timeout).text
    found = set()
    for pid in map(int, re.findall(r"^ *(\d+) +[^?\s]", listing, re.MULTILINE)):
        with contextlib.suppress(psutil.Error, OSError, SystemError):
            process = psutil.Process(pid)
            # A multiplexer that was started in the terminal hands the key on to shells of its own.
            if (key := _pane_key(process)) and key != _pane_key(process.parent()):
                found.add((key, os.getsid(pid)))
    return found


def _pane_key(process: psutil.Process | None) -> str | None:
    import psutil

    try:
        return process.environ().get("ORCA_PANE_KEY") if process else None
    except (psutil.AccessDenied, SystemError):
        return None
