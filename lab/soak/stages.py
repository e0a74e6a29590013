"""What a person or an accident does to a runtime, safe to do while commands are using it."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import psutil

from controlplane.sdk import Home, RuntimeUnknown
from controlplane.testing import Sandbox
from fm_backend_herdr.session import Declined, Session
from fm_backend_zellij.private_client import PrivateClient
from fm_backend_zellij.server import Server, peer_pid
from lab.runtimes.herdr import RealHerdr
from lab.runtimes.tmux import RealTmux
from lab.runtimes.zellij import SESSION, RealZellij

_TIMEOUT = 30


class Stage:
    backend: ClassVar[str]

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        #: Held by a fault that needs the server to stay.
        self.steady = threading.Lock()

    def label(self, task: str) -> str:
        return f"fm-{task}"

    def open(self, label: str, directory: Path) -> bool:
        """Open a shell in a new container. Return whether the runtime took the request."""
        raise NotImplementedError

    def rename(self, record: Mapping[str, str], label: str) -> bool:
        """Rename whatever has the recorded id now, and return whether anything has."""
        raise NotImplementedError

    def server(self) -> psutil.Process:
        raise NotImplementedError


class TmuxStage(Stage):
    backend = "tmux"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self._tmux = RealTmux(sandbox)

    def open(self, label: str, directory: Path) -> bool:
        return bool(self._tmux.open_window("firstmate", label, directory))

    def rename(self, record: Mapping[str, str], label: str) -> bool:
        pane = record.get("tmux_pane_id")
        return pane is not None and not self.sandbox.run("tmux", "rename-window", "-t", pane, label).status

    def server(self) -> psutil.Process:
        return psutil.Process(int(self._tmux.tmux("display-message", "-p", "#{pid}")))


class ZellijStage(Stage):
    backend = "zellij"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self._zellij = RealZellij(sandbox)

    def label(self, task: str) -> str:
        return Home.at(self.sandbox.home).scoped_label(task)

    def open(self, label: str, directory: Path) -> bool:
        if self._zellij.has_tab_ids:
            return self._act("new-tab", f"--name={label}", f"--cwd={directory}")
        with self._client() as client:
            client.act({"NewTab": [None, [], None, None, label, False, str(directory)]})
            return bool(self.sandbox.eventually(lambda: label in client.tab_names()))

    def rename(self, record: Mapping[str, str], label: str) -> bool:
        if "zellij_pane_id" not in record:
            return False
        if self._zellij.has_tab_ids:
            return self._act("rename-tab-by-id", record["zellij_tab_id"], label)
        with self._client() as client:
            client.attach(48, 160)
            client.act({"FocusTerminalPaneWithId": [int(record["zellij_pane_id"]), False]})
            client.act({"TabNameInput": [0]}, {"TabNameInput": list(label.encode())})
            return label in client.tab_names()

    def server(self) -> psutil.Process:
        return self._zellij.server()

    def _session(self) -> Server:
        return Server(str(self._zellij.sockets / SESSION), _TIMEOUT)

    def _act(self, *arguments: str) -> bool:
        # zellij itself mixes up clients that come at the same moment, so faults wait for their turn too.
        with self._session().turn(), self._zellij.sized():
            return not self.sandbox.run("zellij", f"--session={SESSION}", "action", *arguments).status

    @contextlib.contextmanager
    def _client(self) -> Iterator[PrivateClient]:
        """0.43's command line acts only where a person is, so this one speaks to the socket."""
        session = self._session()
        with session.turn():
            if (connection := session.connect(self._zellij.socket_path)) is None:
                raise RuntimeUnknown(f"{session} has ended by itself")
            with contextlib.closing(PrivateClient(connection, str(session), _TIMEOUT)) as client:
                yield client


class HerdrStage(Stage):
    backend = "herdr"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self._herdr = RealHerdr(sandbox)

    def open(self, label: str, directory: Path) -> bool:
        return self._act("tab.create", cwd=str(directory), label=label, focus=False)

    def rename(self, record: Mapping[str, str], label: str) -> bool:
        return "herdr_tab_id" in record and self._act(
            "tab.rename", tab_id=record["herdr_tab_id"], label=label
        )

    def server(self) -> psutil.Process:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self._herdr.socket))
            return psutil.Process(peer_pid(connection))

    def _act(self, method: str, **params: object) -> bool:
        try:
            Session(str(self._herdr.socket), _TIMEOUT).call(method, **params)
        except Declined:
            return False
        return True


STAGES: dict[str, type[Stage]] = {"tmux": TmuxStage, "zellij": ZellijStage, "herdr": HerdrStage}
