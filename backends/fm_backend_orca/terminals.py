"""Orca's terminals, and the process at the head of each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from controlplane.sdk import ATOM, Process, ProcessTable, read_process
from fm_backend_orca.cli import Declined, Orca, unexpected

_PANE_KEY = "ORCA_PANE_KEY"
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
    """Return whether Orca says that the terminal has exited.

    A row's `connected`, or a missing pid, proves nothing.
    """
    try:
        return orca.on_terminal("read", "terminal", handle, "--limit=1").get("status") == "exited"
    except Declined as error:
        return error.reason in ("terminal_exited", "terminal_gone")


def has_ended(pid: int | None) -> bool:
    return pid is not None and read_process(pid) is None


class Heads:
    """A cache of each terminal's first process.

    Orca gives pids only in a sweep of the whole machine, so each is kept while it lives.
    """

    def __init__(self) -> None:
        self._known: dict[Terminal, Process] = {}

    def pids(self, orca: Orca, terminals: list[Terminal]) -> dict[Terminal, int]:
        self._known = {terminal: head for terminal, head in self._known.items() if head.again()}
        missing = [terminal for terminal in terminals if terminal.is_local and terminal not in self._known]
        sessions = list(_sweep(orca)) if missing else []
        for terminal in missing:
            pids = [pid for pty, _, pid in sessions if pty == terminal.pty]
            pids = pids or [pid for _, pane_key, pid in sessions if pane_key == terminal.pane_key]
            if len(pids) == 1 and pids[0] > 1 and (head := read_process(pids[0])):  # 0 stands for unknown
                self._known[terminal] = head
        return {terminal: head.pid for terminal, head in self._known.items()}


def _sweep(orca: Orca) -> Iterator[tuple[object, object, int]]:
    """Each terminal's pty id, pane key and first process."""
    try:
        reply = orca.call("diagnostics memory")
    except Declined as error:
        if not error.too_old:
            raise
        yield from ((None, pane_key, pid) for pane_key, pid in _from_environments(ProcessTable.scan()))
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


def _from_environments(table: ProcessTable) -> set[tuple[str, int]]:
    """Each inherited pane key, with the leader of the terminal session in which it first appears."""
    found = set()
    for process in table:
        key = process.variable(_PANE_KEY) if process.tty else None
        # A multiplexer that was started in the terminal hands the key on to shells of its own.
        if key and all(ancestor.variable(_PANE_KEY) != key for ancestor in table.ancestors(process)):
            found.add((key, process.session))
    return found
