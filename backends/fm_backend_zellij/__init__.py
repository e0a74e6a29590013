"""The zellij backend. A label is a tab's name, and a server is `<socket folder>/<session>`."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from controlplane.sdk import (
    ATOM,
    Address,
    Backend,
    ControlError,
    Home,
    Malformed,
    Pane,
    Record,
    RuntimeUnknown,
    Snapshot,
    hookimpl,
    last_lines,
    required_field,
    run_runtime,
    wait_for,
)
from fm_backend_zellij.server import START_PATIENCE, Server, callers_socket_folder, peer_pid

if TYPE_CHECKING:
    from fm_backend_zellij.driver import Driver

DEFAULT_SESSION = "firstmate"
_SESSION = rf"(?!\.\.?$){ATOM}"
_READ_AS_SYNTAX = re.compile(r"-.*|options|help")  # by `zellij attach`
_RELEASE = re.compile(r"(\d+)\.(\d+)\.\d+")


class ZellijBackend(Backend):
    name = "zellij"
    contract = 1
    title = "Zellij"
    scoped_labels = True
    endpoint_keys = ("zellij_tab_id", "zellij_pane_id")
    nesting = 30
    setting_types = MappingProxyType({"session": str})

    def __init__(self, home: Home, settings: Mapping[str, Any], timeout: float) -> None:
        super().__init__(home, settings, timeout)
        self._servers: dict[str, Server] = {}
        self._drivers: dict[str, Driver] = {}

    def runtime_version(self) -> str | None:
        try:
            release = _RELEASE.search(run_runtime(["zellij", "--version"], self.timeout).text)
        except RuntimeUnknown:
            return None
        return release[0] if release else None

    def surrounds_caller(self) -> bool:
        return bool(os.environ.get("ZELLIJ_SESSION_NAME"))

    def validate(self, task: str, record: Record) -> Address:
        session = required_field(record, "zellij_session", _SESSION)
        tab = required_field(record, "zellij_tab_id", "[0-9]+")
        pane = required_field(record, "zellij_pane_id", "[0-9]+")
        if record.window != f"{session}:{pane}":
            raise Malformed
        if "zellij_socket_dir" in record:
            required_field(record, "zellij_socket_dir", "/.*")
        return Address(self.server_for(record), f"{session}:{pane}", pane, tab)

    def server_for(self, record: Record) -> str:
        folder = record.exact("zellij_socket_dir") or ""
        folder = folder if folder.startswith("/") else callers_socket_folder()
        session = record.exact("zellij_session") or ""
        return str(Path(folder, session if re.fullmatch(_SESSION, session) else self._new_session(folder)))

    def snapshot(self, server: str) -> Snapshot:
        deadline = time.monotonic() + self.timeout
        driver = None
        try:
            driver = self._driver(server)
            return _listing(driver)
        except RuntimeUnknown:
            if driver and driver.usable:
                raise
            # A server that is ending hangs up on its clients some time before it removes its socket.
            patience = deadline - time.monotonic() if driver else 0
            if not wait_for(lambda: not self._server(server).sockets(), patience):
                raise
            return Snapshot(running=False)

    def bind(self, task: str, server: str, pane: Pane) -> Mapping[str, str]:
        place = self._server(server)
        return {
            "window": f"{place.session}:{pane.id}",
            "zellij_session": place.session,
            "zellij_tab_id": pane.container,
            "zellij_pane_id": pane.id,
            "zellij_socket_dir": str(place.folder),
        }

    def start(self, server: str, record: Record) -> None:
        place = self._server(server)
        place.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with place.turn():
            if self._driver(server):
                return
            name = _name_arguments(place.session, self._supported_release())
            try:
                self._start(server, name)
            except RuntimeUnknown:
                if self._driver(server):
                    raise
                self._start(server, name)  # any client that calls on a server too early can bring it down

    def create(self, server: str, label: str, directory: Path, record: Record) -> Pane:
        from fm_backend_zellij.driver import marked

        self.start(server, record)
        return self._running(server).create(marked(label, self.home.path), directory)

    def send(self, server: str, pane: Pane, data: bytes) -> None:
        self._running(server).send(pane, data)

    def paste(self, server: str, pane: Pane, text: str) -> None:
        self._running(server).paste(pane, text)

    def read(self, server: str, pane: Pane) -> str:
        return self._running(server).read(pane)

    def history(self, server: str, pane: Pane, lines: int, *, colour: bool = False) -> str:
        return last_lines(self._running(server).read(pane, history=True), lines, colour=colour)

    def glance(self, server: str, panes: Sequence[Pane]) -> Mapping[str, str]:
        deadline = time.monotonic() + self.timeout
        screens = {}
        with contextlib.suppress(RuntimeUnknown):
            driver = self._running(server)
            for pane in panes:
                if driver.reads_unnoticed and time.monotonic() < deadline:
                    screens[pane.id] = driver.read(pane)
        return screens

    def close(self, server: str, pane: Pane) -> None:
        if driver := self._driver(server):
            driver.close(pane)

    def attach_command(self, server: str, pane: Pane) -> Sequence[str]:
        place = self._server(server)
        if str(place.folder) != callers_socket_folder():
            return ["env", f"ZELLIJ_SOCKET_DIR={place.folder}", "zellij", "attach", place.session]
        if os.environ.get("ZELLIJ_SESSION_NAME") == place.session:
            return ["zellij", "action", "go-to-tab-name", pane.label]
        return ["zellij", "attach", place.session]

    def release(self) -> None:
        while self._drivers:
            self._drivers.popitem()[1].release()

    def _start(self, server: str, name: Sequence[str]) -> None:
        place, limit = self._server(server), self.timeout * START_PATIENCE
        # This resurrects a session that has ended. Its panes come back with other ids, and with
        # their commands held, not run.
        started = place.run("attach", "--create-background", *name, timeout=limit)
        if (driver := self._driver(server, starting=True)) is None:
            raise RuntimeUnknown(f"cannot start {place}: {started.complaint}")
        if not wait_for(driver.restored, limit):
            driver.rows()  # its error may name the cause
            raise RuntimeUnknown(f"{place} has not opened its tabs within {limit:g} s")

    def _new_session(self, folder: str) -> str:
        chosen = os.environ.get("FM_ZELLIJ_SESSION") or self.settings.get("session")
        if chosen is not None:
            if not re.fullmatch(_SESSION, chosen):
                raise ControlError(
                    "bad_config",
                    f"the zellij session {chosen!r} (FM_ZELLIJ_SESSION, or 'plugins.zellij.session') "
                    "must be made of letters, digits and ._@%+-",
                )
            return chosen
        # The variable keeps the old name after `rename-session`.
        own = os.environ.get("ZELLIJ_SESSION_NAME", "")
        usable = re.fullmatch(_SESSION, own) and self._server(str(Path(folder, own))).sockets()
        return own if usable else DEFAULT_SESSION

    def _supported_release(self) -> tuple[int, ...]:
        if (version := self.runtime_version()) is None:
            raise RuntimeUnknown("zellij is not installed, or not on PATH")
        if (release := tuple(map(int, version.split(".")))) < (0, 43):
            raise RuntimeUnknown(f"zellij {version} is too old; 0.43 or later is needed")
        return release

    def _server(self, name: str) -> Server:
        return self._servers.setdefault(name, Server(name, self.timeout))

    def _running(self, server: str) -> Driver:
        if (driver := self._driver(server)) is None:
            raise RuntimeUnknown(f"{self._server(server)} is not running")
        return driver

    def _driver(self, server: str, *, starting: bool = False) -> Driver | None:
        """The driver for the release that serves this session, or None if none does."""
        if server in self._drivers:
            if self._drivers[server].usable:
                return self._drivers[server]
            self._drivers.pop(server).release()
        if driver := _connect(self._server(server), starting):
            self._drivers[server] = driver
        return driver


def _name_arguments(session: str, release: tuple[int, ...]) -> list[str]:
    """Return the arguments that name this session to `zellij attach`.

    On 0.45, what follows `--` is a command, which `attach` would run in a session with a random name.
    """
    if not _READ_AS_SYNTAX.fullmatch(session):
        return [session]
    if release >= (0, 45):
        raise RuntimeUnknown(f"this zellij cannot start a session named {session!r}; choose another name")
    return ["--", session]


def _listing(driver: Driver | None) -> Snapshot:
    if driver is None:
        return Snapshot(running=False)
    return Snapshot([row.pane for row in driver.rows()], container_ids=driver.tab_ids)


def _connect(server: Server, starting: bool) -> Driver | None:
    if not server.sockets():
        return None
    with server.turn():
        live = {path: connection for path in server.sockets() if (connection := server.connect(path))}
        if not live:
            return None
        path, connection = next(iter(live.items()))
        if starting:
            from fm_backend_zellij.processes import pane_roots

            # A server panics if a client leaves before it has set up its session. A first process shows
            # that it has; one that restores only held panes never gets any.
            pid = peer_pid(connection)
            wait_for(lambda: pane_roots(pid), min(server.timeout, 3))
        if len(live) == 1 and path.parent.name.startswith("contract_version_"):
            from fm_backend_zellij.cli_driver import CliDriver

            return CliDriver(server, path, connection)
        if len(live) == 1 and path.parent.name.startswith("0.43."):
            from fm_backend_zellij.socket_driver import SocketDriver

            return SocketDriver(server, path, connection)
        for connection in live.values():
            connection.close()
    if len(live) > 1:
        raise RuntimeUnknown(f"more than one release of zellij serves it: {', '.join(map(str, live))}")
    raise RuntimeUnknown(f"{server} runs on zellij {path.parent.name}; 0.43 or later is needed")


@hookimpl
def fm_backend() -> type[Backend]:
    return ZellijBackend
