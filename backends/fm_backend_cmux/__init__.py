"""The backend for cmux, the macOS app. A label is a workspace's title, a pane is a terminal surface, and a
server is the path of the app's socket."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from controlplane.sdk import (
    Address,
    Backend,
    ControlError,
    Malformed,
    Pane,
    Record,
    RuntimeUnknown,
    Snapshot,
    Unproven,
    hookimpl,
    last_lines,
    login_environment,
    required_field,
    run_runtime,
    wait_for,
)
from fm_backend_cmux.app import (
    App,
    Declined,
    NotRunning,
    after_upgrade,
    bundle_of,
    callers_socket,
    find_command,
    unreadable,
)
from fm_backend_cmux.tree import CACHE_LIFE, Heads, Processes, Surface, Workspace, read_workspaces

_START_WAIT = 30
_CACHE_WAIT = 3  # beyond the call's own limit, for a cached listing to catch up
_BLANK_ROWS = 200  # how many blank rows cmux may count below the last line
_KEYS = {"\r": "enter", "\x1b": "escape", "\x03": "ctrl-c", "\x15": "ctrl-u"}
# cmux presses a navigation key for its whole sequence, and Escape for any other ESC.
_KEY = re.compile(r"([\r\x03\x15]|\x1b(?![\[O][ABCDFH]|\[Z|\[[13-6]~))")
_ASK_FOR_PID = " /bin/sh -c 'echo \"shell pid $PPID.\"'\r"


class CmuxBackend(Backend):
    name = "cmux"
    contract = 1
    title = "cmux"
    scoped_labels = True
    endpoint_keys = ("cmux_workspace_id", "cmux_surface_id")
    unsendable = b"\0\b\n"  # cmux turns the last two into the Delete and Return keys
    setting_types = MappingProxyType({"command": str})
    nesting = 10
    restores_panes = True

    def runtime_version(self) -> str | None:
        with contextlib.suppress(RuntimeUnknown):
            if command := find_command(self.settings.get("command")):
                said = re.match(r"cmux (\d\S*)", run_runtime([command, "version"], self.timeout).text)
                return said[1] if said else None
        return None

    def surrounds_caller(self) -> bool:
        return bool(os.environ.get("CMUX_WORKSPACE_ID") or os.environ.get("CMUX_SURFACE_ID"))

    def validate(self, task: str, record: Record) -> Address:
        workspace, surface = (required_field(record, key) for key in self.endpoint_keys)
        if record.window != f"{workspace}:{surface}":
            raise Malformed
        if "cmux_socket" in record:
            required_field(record, "cmux_socket", "/.+")
        return Address(self.server_for(record), f"{workspace}:{surface}", surface, workspace)

    def server_for(self, record: Record) -> str:
        recorded = record.exact("cmux_socket") or ""
        return after_upgrade(recorded) if recorded.startswith("/") else callers_socket()

    def snapshot(self, server: str) -> Snapshot:
        app = self._app(server)
        try:
            self._listed[server] = read_workspaces(app)
        except NotRunning:
            return Snapshot(running=False)
        return Snapshot(list(self._panes(app, self._listed[server])))

    def prove(self, address: Address, labels: Sequence[str], snapshot: Snapshot) -> Pane:
        pane = super().prove(address, labels, snapshot)
        # A workspace that holds only a browser has no pane in the snapshot.
        if sum(workspace.title == pane.label for workspace in self._listed.get(address.server, ())) > 1:
            raise Unproven(f"more than one workspace has the title '{pane.label}'")
        return pane

    def bind(self, task: str, server: str, pane: Pane) -> Mapping[str, str]:
        return {
            "window": f"{pane.container}:{pane.id}",
            "cmux_workspace_id": pane.container,
            "cmux_surface_id": pane.id,
            "cmux_socket": server,
        }

    def start(self, server: str, record: Record) -> None:
        def failure(cause: str) -> ControlError:
            advice = "open cmux, set automation.socketControlMode to 'automation', and run this again"
            return ControlError("runtime_not_started", f"cannot start cmux: {cause}", next_step=advice)

        def restored() -> bool:
            try:
                return bool(read_workspaces(self._app(server)))
            except (NotRunning, Declined):
                return False

        if restored():
            return
        if not (bundle := bundle_of(find_command(self.settings.get("command")))):
            raise failure("cmux.app is not installed")
        # An app inherits the environment of `open`.
        if (opened := run_runtime(["open", "-g", bundle], _START_WAIT, login_environment())).status:
            raise failure(opened.complaint)
        if not wait_for(restored, _START_WAIT):
            raise failure(f"it showed no workspace at {server} within {_START_WAIT} s")

    def create(self, server: str, label: str, directory: Path, record: Record) -> Pane:
        app, older = self._app(server), Processes()
        match reply := app.call("workspace.create", title=label, cwd=str(directory), focus=False):
            case {"workspace_id": str(workspace), "surface_id": str(surface)}:
                asked = False
            case _:
                raise unreadable("workspace.create", reply)

        def started() -> Pane | None:
            nonlocal asked
            ours = [listed for listed in read_workspaces(app) if listed.id == workspace]
            pane = next((pane for pane in self._panes(app, ours) if pane.id == surface), None)
            if pane is None or pane.pid:
                return pane
            if not asked:
                # cmux knows a shell by its environment, which macOS hides for its own shells. And a
                # background workspace may get its shell only with its first input.
                self.send(server, pane, _ASK_FOR_PID.encode())
                asked = True
            with contextlib.suppress(Declined):
                said = re.search(r"shell pid (\d{1,9})\.", self.read(server, pane))
                if said and (head := Processes().new_leader(int(said[1]), older)):
                    return pane._replace(pid=self._heads.of(surface, head), dead=False)
            return None

        if not (pane := wait_for(started, self.timeout + _CACHE_WAIT)):
            raise RuntimeUnknown(f"cmux made workspace {workspace}, but shows no shell in it")
        return pane

    def send(self, server: str, pane: Pane, data: bytes) -> None:
        app = self._app(server)
        for piece in filter(None, _KEY.split(data.decode())):
            if key := _KEYS.get(piece):
                app.act("surface.send_key", pane.container, pane.id, key=key)
            else:
                app.act("surface.send_text", pane.container, pane.id, text=piece)

    def paste(self, server: str, pane: Pane, text: str) -> None:
        self._app(server).act("terminal.paste", pane.container, pane.id, text=text, submit_key="none")

    def read(self, server: str, pane: Pane) -> str:
        return self._text(server, pane)

    def history(self, server: str, pane: Pane, lines: int, *, colour: bool = False) -> str:
        return last_lines(self._text(server, pane, scrollback=True, lines=lines + _BLANK_ROWS), lines)

    def glance(self, server: str, panes: Sequence[Pane]) -> Mapping[str, str]:
        deadline = time.monotonic() + self.timeout
        screens = {}
        for pane in panes:
            if (left := deadline - time.monotonic()) <= 0:
                break
            with contextlib.suppress(RuntimeUnknown):
                screens[pane.id] = CmuxBackend(self.home, self.settings, left).read(server, pane)
        return screens

    def close(self, server: str, pane: Pane) -> None:
        app = self._app(server)
        filled = False

        def close_workspace() -> None:
            try:
                app.call("workspace.close", workspace_id=pane.container, force=True)
            except Declined as error:
                if error.reason == "protected":
                    raise RuntimeUnknown(f"cmux workspace '{pane.label}' is pinned; unpin it") from None
                if error.reason != "not_found":
                    raise

        def closed() -> bool:
            nonlocal filled
            workspaces = read_workspaces(app)
            holder = _holder(workspaces, pane)
            alone = holder and sum(other.window == holder.window for other in workspaces) == 1
            if holder and alone and was_last and not filled:
                # Closing a window's only workspace reports success and does nothing.
                app.call("workspace.create", window_id=holder.window, cwd=str(Path.home()), focus=False)
                filled = True
                close_workspace()
            return holder is None

        # Asked to close a surface that has gone, some releases close the focused one.
        if _holder(read_workspaces(app), pane) is None:
            return
        if was_last := _close_unless_last(app, pane):
            close_workspace()
        if not wait_for(closed, self.timeout + _CACHE_WAIT):
            raise RuntimeUnknown(f"cmux still lists surface {pane.id} after closing it")

    def attach_command(self, server: str, pane: Pane) -> Sequence[str]:
        command = find_command(self.settings.get("command")) or "cmux"
        return [command, *self._app(server).socket_flags, "select-workspace", "--workspace", pane.container]

    def _text(self, server: str, pane: Pane, **extent: object) -> str:
        reply = self._app(server).act("surface.read_text", pane.container, pane.id, **extent)
        if not isinstance(text := reply.get("text"), str):
            raise unreadable("surface.read_text", reply)
        return text

    @cached_property
    def _listed(self) -> dict[str, list[Workspace]]:
        """By server, the workspaces behind the last snapshot."""
        return {}

    @cached_property
    def _heads(self) -> Heads:
        return Heads()

    @cached_property
    def _apps(self) -> dict[str, App]:
        return {}

    def _app(self, server: str) -> App:
        password_file = self.home.config / "cmux-socket-password"
        app = App(server, self.settings.get("command"), password_file, self.timeout)
        return self._apps.setdefault(server, app)

    def _panes(self, app: App, workspaces: Sequence[Workspace]) -> Iterator[Pane]:
        processes = Processes()
        for workspace in workspaces:
            for surface in workspace.surfaces:
                if surface.is_terminal:
                    cold = workspace.title.startswith("fm-") and _never_started(app, workspace, surface)
                    head = processes.head(surface)
                    pid = self._heads.of(surface.id, head) if head or not cold else None
                    yield Pane(surface.id, workspace.id, workspace.title, pid=pid, dead=cold)


def _holder(workspaces: Sequence[Workspace], pane: Pane) -> Workspace | None:
    return next((each for each in workspaces if pane.id in (surface.id for surface in each.surfaces)), None)


def _close_unless_last(app: App, pane: Pane) -> bool:
    """Close a surface, or return True if it is its workspace's only one and must go with that."""
    try:
        # The app's own answer says whether it is the last; a cached listing could miss a new split.
        app.act("surface.close", pane.container, pane.id, force=True)
    except Declined as error:
        if error.reason == "invalid_state" and "last surface" in error.message:
            return True
        if error.reason == "method_not_found":
            time.sleep(CACHE_LIFE)  # nothing in a listing shows its age
            holder = _holder(read_workspaces(app), pane)
            if holder and (holder.id != pane.container or len(holder.surfaces) > 1):
                raise RuntimeUnknown(
                    f"this cmux closes only whole workspaces, and '{holder.title}' holds more than "
                    f"surface {pane.id}; close that surface in cmux"
                ) from None
            return holder is not None
        if error.reason != "not_found":
            raise
    return False


def _never_started(app: App, workspace: Workspace, surface: Surface) -> bool:
    """Return whether a surface has no terminal yet.

    An empty process list does not prove that: cmux may just not see the processes.
    """
    if surface.shows_life:
        return False
    try:
        app.act("surface.read_text", workspace.id, surface.id)
    except Declined as error:
        return error.reason == "internal_error" and bool(
            re.search("Failed to read terminal text|Terminal surface not found", error.message)
        )
    return False


@hookimpl
def fm_backend() -> type[Backend]:
    return CmuxBackend
