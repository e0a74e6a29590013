"""What the drivers for each release line of zellij have in common."""

from __future__ import annotations

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from controlplane.sdk import Pane, RuntimeUnknown, Unproven, wait_for
from fm_backend_zellij.new_tab import NewTab, may_be_born
from fm_backend_zellij.processes import is_root, pane_roots, started_at
from fm_backend_zellij.server import START_PATIENCE, Server

_ONE_LAYOUT = 0.5  # seconds within which the processes of one layout start
_NEXT_PANE = 0.05  # and within which each follows the last
_CLIENT_ROW = re.compile(r"^(\d{1,9}) +((?:terminal|plugin)_\d{1,10}) ", re.MULTILINE)


class Row(NamedTuple):
    """A terminal pane. Plugin panes have ids of their own, and are never an endpoint."""

    pane: Pane
    runs_command: bool  # instead of the user's shell; zellij holds such a pane open when it ends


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


def _panes(rows: Iterable[Row]) -> list[Pane]:
    return [row.pane for row in rows]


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
        """False once the server may have gone, or another may have taken its socket."""

    @abstractmethod
    def tab_names(self) -> list[str]:
        """As they are now, from left to right."""

    @abstractmethod
    def rows(self) -> list[Row]:
        """Every terminal pane."""

    @abstractmethod
    def restored(self) -> bool:
        """Whether every tab of a server that has just started has its panes."""

    @abstractmethod
    def send(self, pane: Pane, data: bytes) -> None: ...

    @abstractmethod
    def read(self, pane: Pane) -> str: ...

    @abstractmethod
    def close(self, pane: Pane) -> None: ...

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def _open_tab(self, label: str, directory: Path) -> Callable[[], None] | None:
        """Ask for a tab, once: a second request could make a second tab.

        If the release can name a tab, return what closes this one provided that it has no terminal.
        """

    def _patient_rows(self) -> list[Row]:
        """The rows, while a tab is opening."""
        return self.rows()

    def _keeping_focus(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def create(self, label: str, directory: Path) -> Pane:
        if not self.pid:
            raise RuntimeUnknown(f"the processes of {self.server} cannot be seen from here")

        def labelled() -> list[Row]:
            return [row for row in self._patient_rows() if row.pane.label == label]

        def our_tab() -> list[Row]:
            if not (rows := labelled()):
                return []
            tab = new.choose(self.tab_names().count(label), _panes(rows), born & self._root_pids())
            return [row for row in rows if row.pane.container == tab]

        namesakes = self.tab_names().count(label)
        older_panes = _panes(labelled()) if namesakes else []
        with self._keeping_focus():
            with self.server.turn():
                older_pids = self._root_pids()
                close_if_empty = self._open_tab(label, directory)
                born = self._await_processes(older_pids)
            new = NewTab(directory, namesakes, older_panes, older_pids)
            rows = wait_for(our_tab, self.timeout * (START_PATIENCE if born else 1))
        if rows:
            return self._only_shell(rows, born)
        if close_if_empty:
            close_if_empty()
        if new.candidates(_panes(labelled())):
            raise Unproven(
                f"the new tab {label} in {self.server} is not shown to be the one we opened, and stays open"
            )
        raise RuntimeUnknown(
            f"{self.server} opened no terminal in tab {label}; on zellij 0.45, attach to it first"
        )

    def _await_processes(self, older: set[int]) -> set[int]:
        """Those that come with a new tab. A layout starts one after another."""
        born: set[int] = set()

        def unseen() -> set[int]:
            return self._root_pids() - older - born

        while more := wait_for(unseen, _NEXT_PANE if born else self.timeout):
            born |= more
        return born

    def _only_shell(self, rows: list[Row], born: set[int]) -> Pane:
        """Keep one shell of a new tab. The session's layout may have put more panes there."""
        # A later pane is a person's split.
        opened = min((started_at(row.pane.pid) for row in rows if row.pane.pid), default=0)
        rows = [row for row in rows if not row.pane.pid or started_at(row.pane.pid) <= opened + _ONE_LAYOUT]
        shell = next((row.pane for row in rows if not row.runs_command), None)
        # A title and a directory are not enough to close anything.
        if any(may_be_born(row.pane, born) for row in rows):
            for row in rows:
                if row.pane is not shell:
                    self.close(row.pane)
        if shell is None:
            raise RuntimeUnknown(f"the layout of {self.server} puts no shell in a new tab")
        if shell.pid:
            return shell
        # With environments hidden, the shell is the one process that came with the tab.
        if not wait_for(lambda: len(born & self._root_pids()) <= 1, self.timeout) or not (
            alive := born & self._root_pids()
        ):
            self.close(shell)
            raise RuntimeUnknown(f"cannot tell which process is the shell of zellij pane {shell.id}")
        return shell._replace(pid=alive.pop())

    def _root_pids(self) -> set[int]:
        return set(pane_roots(self.pid) or ())

    def _runs(self, pane: Pane) -> bool:
        """Whether the process that we saw still runs. If so, the pane is neither held nor replaced."""
        return is_root(pane.pid, self.pid)

    def _find(self, pane: Pane, rows: Iterable[Row]) -> Pane | None:
        """The pane as it is now, unless it has gone or its id has passed to another."""
        for now, _ in rows:
            if now.id == pane.id and self._runs(pane):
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
