"""The herdr backend. A label is a tab's, a scope is a workspace, and a server is the path of its socket."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from controlplane.sdk import (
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
from fm_backend_herdr.layout import ID, Layout, read_layout
from fm_backend_herdr.session import SESSION_NAME, Declined, NotRunning, Session, odd_reply, socket_of

_FOCUS_SAFE_PROTOCOL = 19


class HerdrBackend(Backend):
    name = "herdr"
    contract = 1
    title = "Herdr"
    endpoint_keys = ("herdr_workspace_id", "herdr_tab_id", "herdr_pane_id")
    setting_types = MappingProxyType({"session": str, "workspace": str})
    nesting = 20
    restores_panes = True

    def runtime_version(self) -> str | None:
        try:
            said = run_runtime(["herdr", "--version"], self.timeout)
        except RuntimeUnknown:
            return None
        return None if said.status else said.text.strip().removeprefix("herdr ")

    def surrounds_caller(self) -> bool:
        return os.environ.get("HERDR_ENV") == "1"

    def validate(self, task: str, record: Record) -> Address:
        name = required_field(record, "herdr_session", SESSION_NAME)
        pane = required_field(record, "herdr_pane_id", ID)
        server = (
            required_field(record, "herdr_socket", "/.+") if "herdr_socket" in record else socket_of(name)
        )
        if record.window != f"{name}:{pane}" or self._session(server).name != name:
            raise Malformed
        tab = required_field(record, "herdr_tab_id", ID)
        return Address(server, f"{name}:{pane}", pane, tab, required_field(record, "herdr_workspace_id"))

    def server_for(self, record: Record) -> str:
        if (recorded := record.exact("herdr_socket") or "").startswith("/"):
            return recorded
        name = record.exact("herdr_session") or self.settings.get("session")
        if not name and (inside := os.environ.get("HERDR_SOCKET_PATH")):
            return os.path.abspath(inside)
        name = str(name or os.environ.get("HERDR_SESSION") or "default")
        if not re.fullmatch(SESSION_NAME, name):
            raise ControlError(
                "bad_config", f"{name!r} is no herdr session name: use 1 to 64 of A-Za-z0-9._-"
            )
        return socket_of(name)

    def snapshot(self, server: str) -> Snapshot:
        session = self._session(server)
        try:
            with session.turn(changing=False):
                panes = _with_pids(session)
                # One with no pid may just have closed or moved, between the listing and the question.
                return Snapshot(panes if all(pane.pid for pane in panes) else _with_pids(session))
        except NotRunning:
            return Snapshot(running=False)

    def bind(self, task: str, server: str, pane: Pane) -> Mapping[str, str]:
        name = self._session(server).name
        return {
            "window": f"{name}:{pane.id}",
            "herdr_session": name,
            "herdr_workspace_id": pane.scope or "",
            "herdr_tab_id": pane.container,
            "herdr_pane_id": pane.id,
            "herdr_socket": server,
        }

    def start(self, server: str, record: Record) -> None:
        from fm_backend_herdr.startup import start_server

        start_server(self._session(server))

    def create(self, server: str, label: str, directory: Path, record: Record) -> Pane:
        session = self._session(server)
        with session.turn(changing=True):
            try:
                pane = self._open_tab(session, label, directory, record)
            except Declined as error:
                if error.reason != "workspace_not_found":
                    raise
                pane = self._open_tab(session, label, directory, record)  # its last pane closed just now
        if not (pid := wait_for(lambda: session.shell_pid(pane.id), self.timeout)):
            raise RuntimeUnknown(f"herdr's new pane {pane.id} has no shell")
        return pane._replace(pid=pid)

    def send(self, server: str, pane: Pane, data: bytes) -> None:
        self._still_holding(server, pane).call("pane.send_text", pane_id=pane.id, text=data.decode())

    def paste(self, server: str, pane: Pane, text: str) -> None:
        self._still_holding(server, pane).call("pane.send_input", pane_id=pane.id, text=text)

    def read(self, server: str, pane: Pane) -> str:
        return self._session(server).screen(pane.id)

    def history(self, server: str, pane: Pane, lines: int, *, colour: bool = False) -> str:
        return last_lines(self._session(server).scrollback(pane.id), lines, colour=colour)

    def glance(self, server: str, panes: Sequence[Pane]) -> Mapping[str, str]:
        screens, deadline = {}, time.monotonic() + self.timeout
        for pane in panes:
            if (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(RuntimeUnknown):
                    screens[pane.id] = Session(server, left).screen(pane.id)
        return screens

    def close(self, server: str, pane: Pane) -> None:
        before = read_layout(self._session(server))
        session = self._still_holding(server, pane)
        session.call("pane.close", pane_id=pane.id)
        if before.protocol < _FOCUS_SAFE_PROTOCOL and before.focused_tab not in (None, pane.container):
            with contextlib.suppress(Declined):
                session.call("tab.focus", tab_id=before.focused_tab)

    def attach_command(self, server: str, pane: Pane) -> Sequence[str]:
        herdr = self._session(server).command()
        focus = [*herdr, "tab", "focus", pane.container]
        attach = "" if self._is_inside(server) else f" && exec {shlex.join(herdr)}"
        return ["sh", "-c", f"{shlex.join(focus)} >/dev/null{attach}"]

    def _session(self, server: str) -> Session:
        return Session(server, self.timeout)

    def _is_inside(self, server: str) -> bool:
        return self.surrounds_caller() and os.environ.get("HERDR_SOCKET_PATH") == server

    def _still_holding(self, server: str, pane: Pane) -> Session:
        # No call of herdr's is conditional, and a restart hands ids out again.
        session = self._session(server)
        if session.shell_pid(pane.id) != pane.pid:
            raise RuntimeUnknown(f"herdr pane {pane.id} has closed, moved or restarted since it was seen")
        return session

    def _open_tab(self, session: Session, label: str, directory: Path, record: Record) -> Pane:
        layout = read_layout(session)
        name = str(self.settings.get("workspace") or self._home_workspace(record))
        workspace = self._usual_workspace(session, layout, record)
        workspace = workspace or next((key for key, text in layout.workspaces.items() if text == name), None)
        # The task does not take a new workspace's first tab: a crash would leave it there unlabelled.
        first = None if workspace else _make(session, "workspace.create", name, Path("/"))
        pane = _make(
            session, "tab.create", label, directory, workspace_id=first.scope if first else workspace
        )
        if first:
            session.call("pane.close", pane_id=first.id)
        return pane

    def _usual_workspace(self, session: Session, layout: Layout, record: Record) -> str | None:
        # The recorded id may have gone to a person's workspace, so it counts only while tasks are there.
        recorded = record.exact("herdr_workspace_id")
        if any(pane.scope == recorded and pane.label.startswith("fm-") for pane in layout.panes):
            return recorded
        if self.settings.get("workspace") or "home" in record or not self._is_inside(session.socket):
            return None
        return next((pane.scope for pane in layout.panes if pane.id == os.environ.get("HERDR_PANE_ID")), None)

    def _home_workspace(self, record: Record) -> str:
        """Return the home's workspace label, `firstmate` or `2ndmate-<id>`.

        A secondmate uses that of its own home.
        """
        home = Home.at(Path(record.secondmate_home)) if record.secondmate_home else self.home
        return home.scoped_label("").removeprefix("fm-").rsplit("-", 2)[0]


def _with_pids(session: Session) -> list[Pane]:
    panes = read_layout(session).panes
    if len(panes) < 3:
        return [pane._replace(pid=session.shell_pid(pane.id)) for pane in panes]
    from concurrent.futures import ThreadPoolExecutor

    # herdr may sleep for 100 ms before it reads a request.
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda pane: pane._replace(pid=session.shell_pid(pane.id)), panes))


def _make(session: Session, method: str, label: str, directory: Path, **where: object) -> Pane:
    match reply := session.call(method, label=label, cwd=str(directory), focus=False, **where):
        case {"root_pane": {"pane_id": str(pane), "tab_id": str(tab), "workspace_id": str(workspace)}}:
            return Pane(pane, tab, label, workspace)
    raise odd_reply(method, reply)


@hookimpl
def fm_backend() -> type[Backend]:
    return HerdrBackend
