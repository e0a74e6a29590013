"""What the drivers for each release line of zellij have in common.

zellij 0.43 does not say which tab a request opened, and a killed command hears no answer from any release.
So a new tab has a mark of the home after its label, until it gets its first input. The mark shows that the
tab is ours, and that nothing was ever launched there.
"""

from __future__ import annotations

import contextlib
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from controlplane.sdk import Pane, RuntimeUnknown, Unproven, wait_for
from fm_backend_zellij.processes import has_children, is_root, pane_roots, started_at, works_elsewhere
from fm_backend_zellij.server import START_PATIENCE, Server

_ONE_LAYOUT = 0.5  # seconds within which the processes of one layout start
_NEXT_PANE = 0.05  # seconds within which each of them follows the last
_LISTING_LAG = 2  # seconds after which a tab with no terminal is not one that is still opening
_MARK = re.compile(r"~[0-9a-f]{8}\Z")
_CLIENT_ROW = re.compile(r"^(\d{1,9}) +((?:terminal|plugin)_\d{1,10}) ", re.MULTILINE)


class Row(NamedTuple):
    """A terminal pane. Plugin panes have ids of their own, and are never an endpoint."""

    pane: Pane
    runs_command: bool  # instead of the user's shell; zellij holds such a pane open when it ends
    title: str  # the title of its tab, with any mark


def marked(label: str, home: Path) -> str:
    return f"{label}~{zlib.crc32(bytes(home)):08x}"


def unmarked(title: str) -> str:
    return _MARK.sub("", title)


def is_a_tasks(label: str) -> bool:
    """Return whether this is a task's label.

    In a task's tab, a layout's plugins, such as a file tree, are closed with the last terminal.
    """
    return label.startswith("fm-")


def title_of(pane: Pane, rows: Iterable[Row]) -> str:
    return next(row.title for row in rows if row.pane.id == pane.id)


def client_focuses(table: str) -> set[tuple[int, str]]:
    """From the list of clients, each one's id with its pane, such as `terminal_3`."""
    return {(int(client), pane) for client, pane in _CLIENT_ROW.findall(table)}


def has_shape(entries: object, shape: Mapping[str, type]) -> bool:
    """Whether this is a list of tables that each have these fields, of exactly these types."""
    return isinstance(entries, list) and all(
        isinstance(entry, dict) and all(type(entry.get(key)) is kind for key, kind in shape.items())
        for entry in entries
    )


def with_pids(rows: Iterable[Row], roots: Mapping[int, str | None] | None) -> list[Row]:
    # The newest wins: an older process with the same id has outlived a closed pane.
    pids = {pane: pid for pid, pane in (roots or {}).items()}
    return [
        row if row.pane.dead else row._replace(pane=row.pane._replace(pid=pids.get(row.pane.id)))
        for row in rows
    ]


def _first_layout(rows: list[Row]) -> list[Row]:
    """The panes that came with their tab. A later one is a person's split."""
    opened = min((started_at(row.pane.pid) for row in rows if row.pane.pid), default=0)
    return [row for row in rows if not row.pane.pid or started_at(row.pane.pid) <= opened + _ONE_LAYOUT]


class Driver(ABC):
    """One running server."""

    tab_ids: ClassVar[bool]
    reads_unnoticed: ClassVar[bool]

    def __init__(self, server: Server, socket_path: Path, pid: int) -> None:
        self.server = server
        self.socket_path = socket_path
        self.pid = pid
        self.timeout = server.timeout

    @property
    @abstractmethod
    def usable(self) -> bool:
        """Return False once the server may have gone, or another may have taken its socket."""

    @abstractmethod
    def tab_names(self) -> list[str]:
        """Return the tabs' current names, from left to right."""

    @abstractmethod
    def rows(self) -> list[Row]:
        """Every terminal pane."""

    @abstractmethod
    def restored(self) -> bool:
        """Whether every tab of a server that has just started has its panes."""

    @abstractmethod
    def send(self, pane: Pane, data: bytes) -> None:
        """Send bytes to the pane, after taking any mark off its tab's title."""

    @abstractmethod
    def paste(self, pane: Pane, text: str) -> None: ...

    @abstractmethod
    def read(self, pane: Pane, *, history: bool = False) -> str:
        """Return the pane's screen. With `history`, add the scrollback, in colour if the release can."""

    @abstractmethod
    def close(self, pane: Pane) -> None: ...

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def _open_tab(self, title: str, directory: Path, plain: bool) -> None:
        """Ask for a tab, once: a second request could make a second tab. A plain one is only a shell."""

    @abstractmethod
    def _close_empty_tabs(self, title: str) -> None:
        """Close the tabs with this title that have no terminal."""

    def _end_strays(self, born: set[int]) -> bool:
        """End the new processes that got no pane, and return whether there were any.

        0.45 leaves them behind if their tab had no size.
        """
        return False

    def _patient_rows(self) -> list[Row]:
        """Return the rows while a tab is opening, when the server may be slow to list them."""
        return self.rows()

    def _keeping_focus(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def create(self, title: str, directory: Path) -> Pane:
        """Open a tab under this marked title."""
        if not self.pid:
            raise RuntimeUnknown(f"the processes of {self.server} cannot be seen from here")
        self._close_leftover(title, directory)
        for plain in (False, True):
            if pane := self._open_shell(title, directory, plain):
                return pane
        raise RuntimeUnknown(f"{self.server} puts no shell in a new tab")

    def _open_shell(self, title: str, directory: Path, plain: bool) -> Pane | None:
        """Open a tab and return its shell's pane. If it came without a shell, close it and return None."""

        def new_rows() -> list[Row]:
            return [row for row in self._titled(title) if row.pane.pid not in older]

        with self._keeping_focus():
            with self.server.turn():
                older = self._root_pids()
                self._open_tab(title, directory, plain)
                born = self._await_processes(older)
            rows = wait_for(new_rows, self.timeout * (START_PATIENCE if born else 1))
        if not rows and not self._end_strays(born) and title not in self.tab_names():
            raise RuntimeUnknown(f"{self.server} shows no tab titled {title}")
        if rows and (shell := self._only_shell(rows, born)):
            return shell
        self._close_empty_tabs(title)
        if not wait_for(lambda: title not in self.tab_names(), self.timeout):
            raise RuntimeUnknown(f"tab {title} of {self.server} got no shell, and stays open; close it")
        return None

    def _titled(self, title: str) -> list[Row]:
        return [row for row in self._patient_rows() if row.title == title]

    def _close_leftover(self, title: str, directory: Path) -> None:
        """Close the tab of a command that was killed or failed, unless a person has put it to use."""
        if title not in self.tab_names():
            return
        rows = wait_for(lambda: self._titled(title), _LISTING_LAG) or []
        shells = [row.pane.pid for row in rows if not (row.runs_command or row.pane.dead)]
        if None in shells:  # environments are hidden, so only a directory rules a process out
            shells = [pid for pid in self._root_pids() if not works_elsewhere(pid, directory)]
        # An rc file's commands end by themselves.
        if _first_layout(rows) != rows or not wait_for(
            lambda: not any(map(has_children, filter(None, shells))), self.timeout
        ):
            raise Unproven(
                f"an interrupted command opened tab {title} in {self.server}, and it is in use now; "
                "close or rename it"
            )
        for row in rows:
            self.close(row.pane)
        self._close_empty_tabs(title)

    def _await_processes(self, older: set[int]) -> set[int]:
        """Wait for the processes of a new tab, which a layout starts one by one, and return their pids."""
        born: set[int] = set()

        def unseen() -> set[int]:
            return self._root_pids() - older - born

        while more := wait_for(unseen, _NEXT_PANE if born else self.timeout):
            born |= more
        return born

    def _only_shell(self, rows: list[Row], born: set[int]) -> Pane | None:
        """Keep one shell of a new tab. The session's layout may have put more panes there."""
        rows = _first_layout(rows)
        shell = next((row.pane for row in rows if not row.runs_command), None)
        for row in rows:
            if row.pane is not shell:
                self.close(row.pane)
        if shell is None or shell.pid:
            return shell
        # With environments hidden, the shell is the one process that came with the tab.
        if not wait_for(lambda: len(born & self._root_pids()) <= 1, self.timeout) or not (
            alive := born & self._root_pids()
        ):
            self.close(shell)
            raise RuntimeUnknown(f"cannot tell which process is the shell of zellij pane {shell.id}")
        return shell._replace(pid=alive.pop())

    def _await_unmarked(self, title: str) -> None:
        if not wait_for(lambda: title not in self.tab_names(), self.timeout):
            raise RuntimeUnknown(f"{self.server} would not rename tab {title}")

    def _root_pids(self) -> set[int]:
        return set(pane_roots(self.pid) or ())

    def _runs(self, pane: Pane) -> bool:
        """Whether the process that we saw still runs. If so, the pane is neither held nor replaced."""
        return is_root(pane.pid, self.pid)

    def _find(self, pane: Pane, rows: Iterable[Row]) -> Pane | None:
        """The pane as it is now, unless it has gone or its id has passed to another."""
        for now in (row.pane for row in rows):
            # A shell can outlive its pane, whose id a newer process then has.
            if now.id == pane.id and now.pid in (None, pane.pid) and self._runs(pane):
                return now._replace(pid=pane.pid)
            replaced = now.pid and (pane.pid or pane.dead)
            if (now.id, now.label) == (pane.id, pane.label) and not replaced:
                return now
        return None

    def _require(self, pane: Pane, rows: Iterable[Row], *, live: bool) -> Pane:
        if (now := self._find(pane, rows)) is None:
            raise RuntimeUnknown(f"pane {pane.id} of {self.server} has gone")
        if live and now.dead:
            # Enter would run its old command again, and Ctrl+C would close it.
            raise RuntimeUnknown(f"pane {pane.id} of {self.server} is held open with no process")
        return now
