"""zellij 0.43, driven through a private client and checked against its metadata file."""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from controlplane.sdk import REPLY_LIMIT, Pane, RuntimeUnknown, bracketed, wait_for
from fm_backend_zellij.driver import Driver, Row, is_a_tasks, title_of, unmarked, with_pids
from fm_backend_zellij.metadata import Metadata, metadata_path, read_metadata
from fm_backend_zellij.private_client import PrivateClient
from fm_backend_zellij.processes import environment_of, hang_up, pane_roots
from fm_backend_zellij.server import START_PATIENCE, Server, peer_pid

_SMALLEST_SCREEN = (48, 160)
_LARGEST_SCREEN = 1 << 18
_ATTACH_TRIES = 4
# A TiledPaneLayout with every field at its default.
_ONE_SHELL = ("Horizontal", None, (), None, None, False, None, None, False, False, None, (), False, None)


class SocketDriver(Driver):
    tab_ids = False
    reads_unnoticed = False

    def __init__(self, server: Server, socket_path: Path, connection: socket.socket) -> None:
        super().__init__(server, socket_path, peer_pid(connection))
        self._client = PrivateClient(connection, str(server), self.timeout)
        self._client_id: int | None = None
        self._file = metadata_path(socket_path, environment_of(self.pid) or os.environ)
        self._started = _modified(socket_path)

    @property
    def usable(self) -> bool:
        return self._client.connected and _modified(self.socket_path) == self._started

    def tab_names(self) -> list[str]:
        return self._client.tab_names()

    def rows(self) -> list[Row]:
        return self._state().rows

    def restored(self) -> bool:
        state = self._read_file()
        return state is not None and state.filled and state.names == self.tab_names()

    def send(self, pane: Pane, data: bytes) -> None:
        state = self._state()
        now = self._require(pane, state.rows, live=True)
        write: list[object] = [{"Write": [None, list(data), False]}]
        if sum(row.pane.container == now.container for row in state.rows) > 1:
            # A synchronized tab would repeat the bytes in a person's split. Only a new file can tell.
            state = self._state(newer_than=_modified(self._file))
            if self._require(pane, state.rows, live=True).container in state.synchronized:
                write = ["ToggleActiveSyncTab", *write, "ToggleActiveSyncTab"]
        with self._visiting(pane, state):
            if (title := title_of(now, state.rows)) != now.label:
                self._client.act({"TabNameInput": [0]}, {"TabNameInput": list(now.label.encode())})
                self._await_unmarked(title)
            self._client.act(*write)

    def paste(self, pane: Pane, text: str) -> None:
        self.send(pane, "".join(bracketed(text)).encode())

    def read(self, pane: Pane, *, history: bool = False) -> str:
        state = self._state()
        self._require(pane, state.rows, live=False)
        try:
            with self._visiting(pane, state), tempfile.NamedTemporaryFile(dir=self.server.folder) as file:
                # The server dies if it cannot write the file, so first see that there is room.
                Path(file.name).write_bytes(bytes(REPLY_LIMIT if history else _LARGEST_SCREEN))
                file.truncate(0)
                self._client.act({"DumpScreen": [file.name, history]})
                self.tab_names()
                return file.read().decode(errors="replace")
        except OSError as error:
            raise RuntimeUnknown(f"no room for a screen in {self.server.folder}: {error.strerror}") from None

    def close(self, pane: Pane) -> None:
        state = self._state()
        if (now := self._find(pane, state.rows)) is None:
            return
        try:
            if is_a_tasks(now.label) and sum(row.pane.container == now.container for row in state.rows) == 1:
                self._close_plugins({now.container}, state)
            self._close(now, state)
            # The file goes on listing a held pane for up to a second.
            wait_for(lambda: not self._find(now, self.rows()), self.timeout)
        except RuntimeUnknown:
            if len(state.rows) > 1:  # else the session has ended with its last pane
                raise

    def release(self) -> None:
        self._client.close()

    def _close(self, pane: Pane, state: Metadata) -> None:
        if not pane.pid and not pane.dead:
            # Only this way does zellij itself end a process that we cannot identify.
            with self._visiting(pane, state):
                self._client.act("CloseFocus")
            return
        with self.server.turn():
            if self._is_still_there(pane):
                self._client.act({"CloseTerminalPane": int(pane.id)})
                self.tab_names()
        if pane.pid:
            hang_up(pane.pid, self.pid)

    def _is_still_there(self, pane: Pane) -> bool:
        """For when our turn has come. Meanwhile the pane may have closed, and the next one got its id."""
        if not pane.pid:
            return self._find(pane, self.rows()) is not None
        # The processes tell at once, while the metadata may be a second away.
        newest = {pane_id: pid for pid, pane_id in (pane_roots(self.pid) or {}).items()}
        return newest.get(pane.id, pane.pid) == pane.pid and self._runs(pane)

    def _patient_rows(self) -> list[Row]:
        # The file can stand still while the server compiles a new tab's plugins.
        return self._state(patience=START_PATIENCE).rows

    def _open_tab(self, title: str, directory: Path, plain: bool) -> None:
        layout, take_focus = _ONE_SHELL if plain else None, False
        self._client.act({"NewTab": [layout, [], None, None, title, take_focus, str(directory)]})

    def _close_empty_tabs(self, title: str) -> None:
        # This release cannot name a tab, but one goes with its last pane.
        state = self._state(patience=START_PATIENCE)
        titled = {str(position) for position, name in enumerate(state.names) if name == title}
        self._close_plugins(titled - {row.pane.container for row in state.rows}, state)
        if title in self.tab_names():
            with self.server.turn():
                self._reconnect()  # an emptied tab stays until the server next draws, as when a client leaves

    def _close_plugins(self, tabs: set[str], state: Metadata) -> None:
        if plugins := [plugin for tab, plugin in state.plugins if tab in tabs]:
            self._client.act(*({"ClosePluginPane": plugin} for plugin in plugins))

    def _read_file(self) -> Metadata | None:
        state = read_metadata(self._file)
        # A killed server leaves its file behind, with pane ids that now mean something else.
        return state if state and state.written >= self._started else None

    def _state(self, newer_than: int = -1, patience: int = 1) -> Metadata:
        """The metadata, once it agrees with the live tab names and the server's processes."""
        first = _modified(self._file)
        tried = newer_than
        limit = self.timeout * patience

        def agreed() -> Metadata | None:
            nonlocal tried
            if not self._client.connected:
                raise RuntimeUnknown(f"{self.server} closed the connection")
            if _modified(self._file) == tried or (state := self._read_file()) is None:
                return None
            tried = state.written
            return _reconcile(state, self.tab_names(), pane_roots(self.pid), fresh=state.written != first)

        if state := wait_for(agreed, limit, longest_pause=0.01):
            return state
        self.tab_names()  # a hung server is the likelier cause
        if _modified(self._file) < self._started:
            raise RuntimeUnknown(
                f"{self.server} has not written {self._file}; is disable_session_metadata set?"
            )
        raise RuntimeUnknown(f"{self._file} is unreadable, or has lagged behind for {limit:g} s")

    @contextlib.contextmanager
    def _visiting(self, pane: Pane, state: Metadata) -> Iterator[None]:
        """Inside the block, the private client has been seen with its focus on `pane`."""
        target = f"terminal_{pane.id}"
        with self.server.turn():
            before = after = self._client.focuses()
            if self._client_id is None:
                after = self._attach(before, state)
            if (self._client_id, target) not in after:
                self._focus(target)
                after = self._client.focuses()
            try:
                if {place for client, place in after if client == self._client_id} != {target}:
                    raise RuntimeUnknown(f"{self.server} would not focus pane {pane.id}")
                if not self._is_still_there(pane):
                    raise RuntimeUnknown(f"pane {pane.id} of {self.server} has gone")
                yield
            finally:
                # Clients share a focus in a mirrored session, a stack, or under floating panes.
                for client, place in before - after:
                    if client != self._client_id and client in dict(after):
                        self._focus(place)
            self.tab_names()

    def _focus(self, place: str) -> None:
        kind, _, number = place.partition("_")
        self._client.act({f"Focus{kind.title()}PaneWithId": [int(number), False]})

    def _attach(self, before: set[tuple[int, str]], state: Metadata) -> set[tuple[int, str]]:
        """Attach, and learn our id, which zellij tells nobody: it is the one new row of the client list."""
        # The session takes the size of its smallest client, so ours is never smaller than it is now.
        rows, columns = map(max, state.size, _SMALLEST_SCREEN)
        for _ in range(_ATTACH_TRIES):
            self._client.attach(rows, columns)
            after = self._client.focuses()
            if len(new := dict(after).keys() - dict(before).keys()) == 1:
                self._client_id = new.pop()
                return after
            # A person came at the same moment, or our id was listed already, as it is after opening
            # a tab with nobody attached. Leaving clears it.
            self._reconnect()
            before = self._client.focuses()
        raise RuntimeUnknown(f"cannot tell our client of {self.server} from the others")

    def _reconnect(self) -> None:
        self._client.close()
        self._client_id = None
        if connection := self.server.connect(self.socket_path):
            self._client = PrivateClient(connection, str(self.server), self.timeout)
            if peer_pid(connection) == self.pid:
                return
            self._client.close()
        raise RuntimeUnknown(f"{self.server} has ended")


def _reconcile(
    state: Metadata, names: list[str], roots: Mapping[int, str | None] | None, *, fresh: bool
) -> Metadata | None:
    """Bring a file that may be a second old up to date, or return None to wait for the next one."""
    # Taking a mark off is not worth that wait.
    rows = [row if row.title in names else row._replace(title=row.pane.label) for row in state.rows]
    names, listed = (list(map(unmarked, titles)) for titles in (names, state.names))
    expected = [listed]
    if roots is not None and None not in roots.values():
        # A shell's pane closes when the shell ends, and its tab follows if that was the last.
        rows = [row for row in rows if row.runs_command or row.pane.dead or row.pane.id in roots.values()]
        emptied = {row.pane.container for row in state.rows} - {row.pane.container for row in rows}
        expected.append([name for position, name in enumerate(listed) if str(position) not in emptied])
    running = {row.pane.id for row in rows if not row.pane.dead}
    same_panes = roots is not None and len(roots) == len(running) and {*roots.values()} <= {*running, None}
    # A file that has just been written may lack a tab that is still opening, and is believed over the
    # processes, which can outlive their panes.
    current = fresh and any(each and each == names[: len(each)] for each in expected)
    if current or (names and names in expected and same_panes):
        return state._replace(rows=with_pids(rows, roots))
    return None


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
