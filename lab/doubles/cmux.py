"""A double of the cmux app's socket, on real ptys.

As in cmux: a call with no ids acts on the focused surface, listings are cached and cover one window unless
asked, a background workspace has no shell until it gets input, `tty` is not to be trusted, a window's last
workspace does not close, and a restart keeps titles and surface ids but not workspace ids.
Text that is sent is typed as keys. As on macOS, the environment of a system shell cannot be read.
Quirks: `cache` (seconds), `password`, `denied`, `busy` (calls to turn away), `blind` (it sees no process),
`own_shell` (the shell is not the system's, so cmux sees it).
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from lab.doubles.server import Fault, Json, Server, end_session
from lab.doubles.terminal import ROWS, SCROLLBACK, Terminal

_KEYS = {"enter": b"\r", "escape": b"\x1b", "tab": b"\t", "ctrl-c": b"\x03", "ctrl-u": b"\x15"}
_ESCAPE_KEY = re.compile(rb"\x1b(?![\[O][ABCDFH]|\[Z|\[[13-6]~)")  # any ESC but a navigation key's
_SYSTEM_SHELLS = ("sh", "bash", "dash", "zsh")


def _new_id() -> str:
    return str(uuid.uuid4()).upper()


@dataclass(eq=False)
class Surface:
    cwd: str
    id: str = field(default_factory=_new_id)
    type: str = "terminal"
    terminal: Terminal | None = None


@dataclass(eq=False)
class Workspace:
    window: str
    title: str
    surfaces: list[Surface]
    id: str = field(default_factory=_new_id)
    pinned: bool = False


class Cmux(Server):
    def restore(self, state: Json | None) -> None:
        saved = state["workspaces"] if state else [(_new_id(), "~", [(str(Path.home()),)])]
        self.workspaces = [
            Workspace(window, title, [Surface(*surface) for surface in surfaces])
            for window, title, surfaces in saved
        ]
        self.focused = self.workspaces[0].surfaces[0]
        self._cache: dict[bool, tuple[float, Json]] = {}

    def state(self) -> Json:
        return {
            "workspaces": [
                (workspace.window, workspace.title, [(s.cwd, s.id, s.type) for s in workspace.surfaces])
                for workspace in self.workspaces
            ]
        }

    def terminals(self) -> Iterator[Terminal]:
        return (s.terminal for workspace in self.workspaces for s in workspace.surfaces if s.terminal)

    def answer(self, line: bytes, connection: Json) -> Json | str:
        if line.startswith(b"auth "):
            connection["password"] = line[5:-1].decode()
            accepted = connection["password"] == self.quirks.get("password")
            return "OK: Authenticated" if accepted else "ERROR: Invalid password"
        request = json.loads(line)
        guarded = not request["method"].startswith("double.")
        if guarded and self.quirks.get("denied"):
            return "ERROR: Access denied — only processes started inside cmux can connect"
        reply = {"id": request["id"], "ok": False}
        try:
            if guarded and connection.get("password") != self.quirks.get("password"):
                raise Fault("auth_required", "Authentication required. Send auth <password> first.")
            if guarded and self.quirks.get("busy"):
                self.quirks["busy"] -= 1
                return {**reply, "error": {**Fault("overloaded").error, "data": {"retry_after_ms": 10}}}
            return {**reply, "ok": True, "result": self.dispatch(request["method"], request["params"])}
        except Fault as fault:
            return {**reply, "error": fault.error}

    def on_system_top(self, all_windows: bool = False) -> Json:
        made, reply = self._cache.get(all_windows, (0, {}))
        if time.monotonic() - made > self.quirks.get("cache", 0.1) or not reply:
            shown = self.workspaces if all_windows else [self._find(None, None)[0]]
            heirs = {} if self.quirks.get("blind") else _heirs(bool(self.quirks.get("own_shell")))
            reply = {"windows": [self._window(key, heirs) for key in dict.fromkeys(w.window for w in shown)]}
            self._cache[all_windows] = (time.monotonic(), reply)
        return reply

    def on_system_tree(self, all_windows: bool = False) -> Json:
        def without_processes(node: Json) -> Json:
            return {key: value for key, value in node.items() if not key.endswith("_pids")}

        tree: Json = json.loads(json.dumps(self.on_system_top(all_windows)), object_hook=without_processes)
        return tree

    def on_workspace_create(
        self, cwd: str, title: str = "Terminal", focus: bool = True, window_id: str | None = None
    ) -> Json:
        workspace = Workspace(window_id or self._find(None, None)[0].window, title, [surface := Surface(cwd)])
        self.workspaces.append(workspace)
        if focus:
            self.focused = surface
            self._wake(workspace, surface)
        return self._ids(workspace, surface)

    def on_workspace_rename(self, workspace_id: str, title: str) -> Json:
        workspace, surface = self._find(workspace_id, None)
        workspace.title = title
        return {**self._ids(workspace, surface), "title": title}

    def on_workspace_close(self, workspace_id: str, force: bool = False) -> Json:
        workspace, surface = self._find(workspace_id, None)
        if workspace.pinned:
            raise Fault(
                "protected", "Pinned workspaces can't be closed while pinned. Unpin the workspace first."
            )
        if not force and surface.terminal:
            raise Fault("confirmation_required")
        if sum(other.window == workspace.window for other in self.workspaces) > 1:
            for each in list(workspace.surfaces):
                self._close(each)
        return {"window_id": workspace.window, "workspace_id": workspace.id}

    def on_surface_split(self, workspace_id: str, cwd: str, type: str = "terminal") -> Json:
        workspace, _ = self._find(workspace_id, None)
        self.focused = Surface(cwd, type=type)
        workspace.surfaces.append(self.focused)
        if type == "terminal":
            self._wake(workspace, self.focused)
        return self._ids(workspace, self.focused)

    def on_surface_move(self, surface_id: str, workspace_id: str) -> Json:
        _, surface = self._find(None, surface_id)
        self._detach(surface)
        (target := self._find(workspace_id, None)[0]).surfaces.append(surface)
        return self._ids(target, surface)

    def on_surface_close(
        self, workspace_id: str | None = None, surface_id: str | None = None, force: bool = False
    ) -> Json:
        workspace, surface = self._find(workspace_id, surface_id)
        if len(workspace.surfaces) == 1:
            raise Fault("invalid_state", "Cannot close the last surface")
        self._close(surface)
        return self._ids(workspace, surface)

    def on_surface_send_text(self, text: str, **ids: str) -> Json:
        return self._type(re.sub("\r?\n", "\r", text).replace("\b", "\x7f").encode(), ids)

    def on_surface_send_key(self, key: str, **ids: str) -> Json:
        if key not in _KEYS:
            raise Fault("invalid_params", "Unknown key")
        return self._type(_KEYS[key], ids)

    def on_terminal_paste(self, text: str, submit_key: str = "return", **ids: str) -> Json:
        if not text:
            raise Fault("invalid_params", "Missing text")
        workspace, surface = self._find(ids.get("workspace_id"), ids.get("surface_id"))
        (terminal := self._wake(workspace, surface)).paste(text, newline="\r")
        if submitted := submit_key != "none":
            terminal.write(b"\r")
        return {"workspace_id": workspace.id, "surface_id": surface.id, "submitted": submitted}

    def on_surface_read_text(self, scrollback: bool = False, lines: int = 0, **ids: str) -> Json:
        workspace, surface = self._find(ids.get("workspace_id"), ids.get("surface_id"))
        if not surface.terminal:
            raise Fault("internal_error", "Failed to read terminal text")
        rows = lines or (SCROLLBACK if scrollback else ROWS)
        return {**self._ids(workspace, surface), "text": surface.terminal.screen(rows)}

    def on_double_focus(self) -> Json:
        return self._ids(*self._find(None, None))

    def on_double_pin(self, workspace_id: str, pinned: bool) -> Json:
        self._find(workspace_id, None)[0].pinned = pinned
        return {}

    def on_double_move_to_new_window(self, workspace_id: str) -> Json:
        self._find(workspace_id, None)[0].window = _new_id()
        return {}

    def on_double_close(self, surface_id: str) -> Json:
        self._close(self._find(None, surface_id)[1])
        return {}

    def on_double_expire_cache(self) -> Json:
        self._cache.clear()
        return {}

    def _type(self, data: bytes, ids: dict[str, str]) -> Json:
        workspace, surface = self._find(ids.get("workspace_id"), ids.get("surface_id"))
        queued = surface.terminal is None
        terminal = self._wake(workspace, surface)
        if terminal.has_mode(b"\x1b[>1u", b"\x1b[<u"):  # the kitty keyboard protocol
            data = _ESCAPE_KEY.sub(b"\x1b[27u", data)
        terminal.write(data)
        return {**self._ids(workspace, surface), "queued": queued}

    def _wake(self, workspace: Workspace, surface: Surface) -> Terminal:
        env = {
            "CMUX_WORKSPACE_ID": workspace.id,
            "CMUX_SURFACE_ID": surface.id,
            "CMUX_SOCKET_PATH": str(self.path),
        }
        surface.terminal = surface.terminal or Terminal(
            surface.cwd, env, on_exit=lambda: self._detach(surface)
        )
        return surface.terminal

    def _close(self, surface: Surface) -> None:
        self._detach(surface)
        if surface.terminal:
            end_session(surface.terminal)

    def _detach(self, surface: Surface) -> None:
        with self.lock:
            for workspace in self.workspaces:
                workspace.surfaces = [other for other in workspace.surfaces if other is not surface]
            self.workspaces = [workspace for workspace in self.workspaces if workspace.surfaces]
            if self.focused is surface and self.workspaces:
                self.focused = self.workspaces[0].surfaces[0]

    def _find(self, workspace_id: str | None, surface_id: str | None) -> tuple[Workspace, Surface]:
        if not workspace_id and not surface_id:
            surface_id = self.focused.id
        for workspace in self.workspaces:
            for surface in workspace.surfaces:
                if workspace_id in (None, workspace.id) and surface_id in (None, surface.id):
                    return workspace, surface
        raise Fault("not_found", "Surface not found" if surface_id else "Workspace not found")

    def _ids(self, workspace: Workspace, surface: Surface) -> Json:
        return {"window_id": workspace.window, "workspace_id": workspace.id, "surface_id": surface.id}

    def _window(self, window: str, heirs: dict[str | None, list[int]]) -> Json:
        def pane(surface: Surface) -> Json:
            pids = heirs.get(surface.id, [])
            node = {"id": surface.id, "type": surface.type, "title": "zsh", "tty": "ttys004"}
            node_with_pids = {**node, "cmux_process_pids": pids, "root_pids": pids, "tty_process_pids": []}
            return {"id": surface.id[::-1], "surface_ids": [surface.id], "surfaces": [node_with_pids]}

        workspaces = [
            {"id": w.id, "title": w.title, "pinned": w.pinned, "panes": list(map(pane, w.surfaces))}
            for w in self.workspaces
            if w.window == window
        ]
        return {"id": window, "workspace_count": len(workspaces), "workspaces": workspaces}


def _heirs(with_shells: bool) -> dict[str | None, list[int]]:
    """By surface id, the app's descendants that have it in their environment."""
    found: dict[str | None, list[int]] = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            if with_shells or process.name() not in _SYSTEM_SHELLS:
                found.setdefault(process.environ().get("CMUX_SURFACE_ID"), []).append(process.pid)
    return found


def main() -> int:
    folder = Path.home() / ".local/state/cmux"
    os.chdir("/")
    return Cmux(folder / "cmux.sock", folder / "session.json").serve()
