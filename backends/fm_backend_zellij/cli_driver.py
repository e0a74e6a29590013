"""zellij 0.44 and later, whose command line can name a pane."""

from __future__ import annotations

import contextlib
import json
import socket
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from controlplane.sdk import Finished, Pane, RuntimeUnknown, bracketed, wait_for
from fm_backend_zellij.driver import (
    Driver,
    Row,
    client_focuses,
    has_shape,
    is_a_tasks,
    title_of,
    unmarked,
    with_pids,
)
from fm_backend_zellij.processes import UNREADABLE, hang_up, pane_roots
from fm_backend_zellij.server import Server, peer_pid

# What `zellij list-sessions` asks each socket: a length, then an empty protobuf field, ConnStatus.
_ARE_YOU_THERE = b"\x02\x00\x00\x00\x6a\x00"
# TerminalResize, to 160 columns and 48 rows.
_MY_SIZE = b"\x09\x00\x00\x00\x32\x07\x0a\x05\x08\xa0\x01\x10\x30"
_SECONDS_PER_PANE = 0.2  # how long a listing may wait for each pane's command and directory
_NOT_DELIVERED = ("There is no active session", "not found. The following sessions")
# How 0.44 turns the option down, before it has asked anything of the server.
_LACKS_NO_FOCUS = "argument '--no-focus'"
_BYTES_PER_WRITE = 4096
_IDS_PER_COMMAND = 2  # it asks whether the session is there, and then connects again
_TRIES = 3
_PANE = {
    "id": int,
    "is_plugin": bool,
    "is_held": bool,
    "exited": bool,
    "tab_id": int,
    "tab_name": str,
}
_TAB = {"tab_id": int, "name": str, "active": bool}


@contextlib.contextmanager
def lending_a_size(server: Server, socket_path: Path) -> Iterator[None]:
    """Hold connections open that have a terminal size, so that a new tab gets one.

    With nobody attached, 0.45 sizes a new tab by any connection's terminal, or else to nothing. A connection
    gets the lowest free id, and with it any reply or removal that was still due to the id's last owner. So
    the first connections here absorb those, and the last one keeps its size.
    """
    with contextlib.ExitStack() as connections:
        for _ in range(_IDS_PER_COMMAND + 1):
            connections.enter_context(_sized_connection(server, socket_path))
        yield


@contextlib.contextmanager
def _sized_connection(server: Server, socket_path: Path) -> Iterator[None]:
    if (connection := server.connect(socket_path)) is None:
        raise RuntimeUnknown(f"{server} has ended")
    with connection:
        try:
            connection.sendall(_MY_SIZE)
            connection.recv(1 << 12)
        except OSError as error:
            raise RuntimeUnknown(f"{socket_path}: {error.strerror or error}") from None
        yield
        with contextlib.suppress(OSError):
            connection.sendall(_ARE_YOU_THERE)
            connection.recv(1 << 12)


class CliDriver(Driver):
    tab_ids = True
    reads_unnoticed = True

    def __init__(self, server: Server, socket_path: Path, connection: socket.socket) -> None:
        self._unmarked: set[str] = set()  # the panes whose tab had no mark, when they were last listed
        with connection:
            super().__init__(server, socket_path, peer_pid(connection))
            try:
                self._identity = self._socket_identity()
                # The server logs an error for a caller that hangs up without a word.
                connection.sendall(_ARE_YOU_THERE)
                connection.recv(1 << 12)
            except TimeoutError:
                raise RuntimeUnknown(f"{server} did not answer within {self.timeout:g} s") from None
            except OSError as error:
                raise RuntimeUnknown(f"{socket_path}: {error.strerror}") from None

    @property
    def usable(self) -> bool:
        try:
            alive = self.pid > 0 and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
            return alive and self._socket_identity() == self._identity
        except UNREADABLE:
            return False

    def tab_names(self) -> list[str]:
        return [tab["name"] for tab in self._tabs()]

    def rows(self) -> list[Row]:
        rows = [
            Row(
                Pane(
                    str(pane["id"]),
                    str(pane["tab_id"]),
                    unmarked(pane["tab_name"]),
                    dead=pane["is_held"] or pane["exited"],
                ),
                runs_command=bool(pane.get("terminal_command")),
                title=pane["tab_name"],
            )
            for pane in self._panes()
            if not pane["is_plugin"]
        ]
        self._unmarked = {row.pane.id for row in rows if row.title == row.pane.label}
        return with_pids(rows, pane_roots(self.pid))

    def restored(self) -> bool:
        filled = {pane["tab_id"] for pane in self._panes()}
        tabs = {tab["tab_id"] for tab in self._tabs()}
        return bool(tabs) and tabs <= filled

    def send(self, pane: Pane, data: bytes) -> None:
        self._prepare_input(pane)
        for start in range(0, len(data), _BYTES_PER_WRITE):
            self._act("write", "--pane-id", pane.id, *map(str, data[start : start + _BYTES_PER_WRITE]))

    def paste(self, pane: Pane, text: str) -> None:
        self._prepare_input(pane)
        # zellij's own `paste` takes one argument, so a longer text would arrive as several pastes.
        for piece in bracketed(text):
            self._act("write-chars", "--pane-id", pane.id, "--", piece)

    def read(self, pane: Pane, *, history: bool = False) -> str:
        if not self._runs(pane):
            self._require(pane, self.rows(), live=False)
        extent = ["--full", "--ansi"] if history else []
        return self._ask("dump-screen", "--pane-id", pane.id, *extent).removesuffix("\n")

    def close(self, pane: Pane) -> None:
        with self.server.turn():
            if (now := self._find(pane, self.rows())) is None:
                return
            self._act("close-pane", "--pane-id", pane.id)
            try:
                left = [entry for entry in self._panes() if str(entry["tab_id"]) == now.container]
                # With nobody attached, zellij keeps a tab that has lost its last pane.
                if all(
                    entry["is_plugin"] and (is_a_tasks(now.label) or not entry.get("is_selectable"))
                    for entry in left
                ):
                    self._close_tab(now.container, now.label)
            except RuntimeUnknown:
                if self.usable:  # else that was the session's last pane
                    raise

    def release(self) -> None:
        """Do nothing, since this driver holds no connection between calls."""

    def _close_tab(self, tab_id: str, label: str) -> None:
        if any((str(tab["tab_id"]), unmarked(tab["name"])) == (tab_id, label) for tab in self._tabs()):
            self._act("close-tab-by-id", tab_id)

    def _prepare_input(self, pane: Pane) -> None:
        if self._runs(pane) and pane.id in self._unmarked:
            return
        with self.server.turn():
            now = self._require(pane, rows := self.rows(), live=True)
            if (title := title_of(now, rows)) != now.label:
                self._act("rename-tab-by-id", now.container, now.label)
                self._await_unmarked(title)

    def _open_tab(self, title: str, directory: Path, plain: bool) -> None:
        layout = ["--layout-string=layout { pane; }"] if plain else []
        request = ("new-tab", f"--name={title}", f"--cwd={directory}", *layout)
        with lending_a_size(self.server, self.socket_path):
            try:
                self._act(*request, "--no-focus")
            except RuntimeUnknown as error:
                if _LACKS_NO_FOCUS not in error.message:
                    raise
                self._act(*request)
            wait_for(lambda: title in self.tab_names(), self.timeout)  # a slow server answers before that

    def _close_empty_tabs(self, title: str) -> None:
        with self.server.turn():
            titled = {str(tab["tab_id"]) for tab in self._tabs() if tab["name"] == title}
            for tab_id in titled - {row.pane.container for row in self.rows()}:
                self._close_tab(tab_id, unmarked(title))

    def _end_strays(self, born: set[int]) -> bool:
        listed = {row.pane.id for row in self.rows()}
        roots = pane_roots(self.pid) or {}
        strays = [pid for pid in born if (pane := roots.get(pid)) and pane not in listed]
        for pid in strays:
            hang_up(pid, self.pid)
        return bool(strays)

    @contextlib.contextmanager
    def _keeping_focus(self) -> Iterator[None]:
        """Put people's focus back after the block. On 0.44 a new tab takes that of whoever typed last."""
        with self.server.turn():
            watched = [tab for tab in self._tabs() if tab["active"] or tab.get("other_focused_clients")]
            # With people in several tabs, the list of tabs does not say which of them typed last.
            before = self._clients_tabs() if len(watched) > 1 else {}
            try:
                yield
            finally:
                if before:
                    after = self._clients_tabs()
                    back = [tab for client, tab in before.items() if after.get(client, tab) != tab]
                else:
                    back = [tab["tab_id"] for tab in watched if tab["active"]]
                if back:
                    self._act("go-to-tab-by-id", str(back[0]))

    def _clients_tabs(self) -> dict[int, int]:
        """By attached client, the id of the tab that it is in."""
        focuses = client_focuses(self._ask("list-clients"))
        tabs = {
            f"{'plugin' if pane['is_plugin'] else 'terminal'}_{pane['id']}": pane["tab_id"]
            for pane in self._panes()
        }
        return {client: tabs[place] for client, place in focuses if place in tabs}

    def _socket_identity(self) -> tuple[int, int]:
        facts = self.socket_path.stat()
        return facts.st_ino, facts.st_mtime_ns

    @cached_property
    def _pane_count(self) -> int:
        return len(self._root_pids())

    def _panes(self) -> list[dict[str, Any]]:
        return self._list(_PANE, "list-panes", "--json", "--all")

    def _tabs(self) -> list[dict[str, Any]]:
        return self._list(_TAB, "list-tabs", "--json")

    def _list(self, shape: Mapping[str, type], *action: str) -> list[dict[str, Any]]:
        for _ in range(_TRIES):  # a reply may be one that an earlier client left too soon to get
            reply = self._ask(*action)
            with contextlib.suppress(ValueError, RecursionError):
                entries: list[dict[str, Any]] = json.loads(reply)
                if has_shape(entries, shape):
                    return entries
        raise RuntimeUnknown(f"zellij {action[0]} printed a reply that cannot be read: {reply[:200]!r}")

    def _ask(self, *action: str) -> str:
        with self.server.turn():
            if reply := self._act(*action):
                return reply
            # Another client's end can end ours before its reply has come. No later question may get that.
            with lending_a_size(self.server, self.socket_path):
                if reply := wait_for(lambda: self._act(*action), self.timeout):
                    return reply
        raise RuntimeUnknown(f"zellij {action[0]} keeps printing nothing")

    def _act(self, *action: str) -> str:
        """Run `zellij action` and return its output.

        Exit status 0 does not show that the action had any effect.
        """
        attempts: list[Finished] = []
        argv = (f"--session={self.server.session}", "action", *action)
        limit = self.timeout + (_SECONDS_PER_PANE * self._pane_count if action[0] == "list-panes" else 0)

        def settled() -> bool:
            with self.server.turn():
                attempts.append(self.server.run(*argv, timeout=limit))
            missed = attempts[-1].status and any(sign in attempts[-1].complaint for sign in _NOT_DELIVERED)
            return not (missed and self.usable)

        wait_for(settled, self.timeout)
        if attempts[-1].status:
            raise RuntimeUnknown(f"zellij {action[0]} failed on {self.socket_path}: {attempts[-1].complaint}")
        return attempts[-1].stdout.decode(errors="replace")
