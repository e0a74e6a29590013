"""One running cmux app: where its socket and its command are, and calls to it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
from pathlib import Path
from typing import Any

from controlplane.sdk import RuntimeUnknown, ask_socket, run_runtime

_SOCKET_FOLDERS = (".local/state/cmux", "Library/Application Support/cmux")  # newer first
_BUNDLED_COMMAND = "/Contents/Resources/bin/cmux"
_ACCESS_HINT = "set automation.socketControlMode to 'automation' in cmux's settings"
_DENIAL = "only processes started inside cmux"
_NO_APP = ("Socket not found", "No live cmux socket found", "Failed to connect to socket")
# These would send the app's command to the caller's own app or terminal.
_CALLERS_PLACE = (
    *("CMUX_SOCKET_PATH", "CMUX_SOCKET"),
    *("CMUX_WORKSPACE_ID", "CMUX_SURFACE_ID", "CMUX_TAB_ID", "CMUX_PANEL_ID"),
)


class NotRunning(RuntimeUnknown):
    """The app's socket is missing or refuses connections."""


class Declined(RuntimeUnknown):
    """The app answered with an error, whose code is `reason`."""

    def __init__(self, method: str, reason: str, message: object) -> None:
        super().__init__(f"cmux declined {method} ({reason}): {str(message)[:300]}")
        self.reason = reason


def unreadable(method: str, reply: object) -> RuntimeUnknown:
    return RuntimeUnknown(f"cmux answered {method} with something that cannot be read: {repr(reply)[:200]}")


def callers_socket() -> str:
    """The socket of the app that the caller is in, else of the user's own."""
    if named := os.environ.get("CMUX_SOCKET_PATH") or os.environ.get("CMUX_SOCKET"):
        return os.path.abspath(named)
    return next(filter(os.path.exists, _usual_sockets()), str(Path.home() / _SOCKET_FOLDERS[0] / "cmux.sock"))


def _usual_sockets() -> list[str]:
    """Return the likely sockets of the user's own app. cmux's command knows more places."""
    candidates = []
    for folder in (Path.home() / name for name in _SOCKET_FOLDERS):
        with contextlib.suppress(OSError, ValueError):
            candidates.append((folder / "last-socket-path").read_text().strip())
        candidates.append(str(folder / "cmux.sock"))
    return [path for path in candidates if path.startswith("/")]


def after_upgrade(socket: str) -> str:
    """Return where a recorded socket is now. A release of cmux moved the default one."""
    newer = socket.replace(_SOCKET_FOLDERS[1], _SOCKET_FOLDERS[0])
    return newer if os.path.exists(newer) else socket


def find_command(configured: object) -> str | None:
    """The app's command. The `cmux` on PATH may be cmux-tui, another program, so a bundled one wins."""
    if configured:
        return shutil.which(os.path.expanduser(str(configured)))
    on_path = shutil.which("cmux")
    installed = [f"{folder}/Applications/cmux.app{_BUNDLED_COMMAND}" for folder in (Path.home(), "")]
    return next((path for path in (on_path, *installed) if bundle_of(path)), on_path)


def bundle_of(command: str | None) -> str | None:
    real = os.path.realpath(command) if command and os.path.exists(command) else ""
    return real.removesuffix(_BUNDLED_COMMAND) if real.endswith(f".app{_BUNDLED_COMMAND}") else None


class App:
    """The cmux app behind one socket.

    Each call has its own connection, which keeps it under the app's rate limit.
    """

    def __init__(self, socket: str, command: object, password_file: Path, timeout: float) -> None:
        self.socket = socket
        self._command = command
        self._password_file = password_file
        self._timeout = timeout
        #: The flags that make the app's command reach it. There are none if only that command can find it.
        self.socket_flags = ["--socket", socket]

    def call(self, method: str, **params: object) -> dict[str, Any]:
        request = json.dumps({"id": 1, "method": method, "params": params})
        deadline = time.monotonic() + self._timeout
        while True:
            left = max(round(deadline - time.monotonic(), 2), 0.01)
            line = ask_socket(self.socket, f"{request}\n".encode(), left)
            self.socket_flags = ["--socket", self.socket]
            if line is None:
                if self.socket not in _usual_sockets() or not find_command(self._command):
                    raise NotRunning(f"cmux is not listening at {self.socket}")
                self.socket_flags = []
                return self._through_command(method, params)
            if line.startswith(b"ERROR:"):
                if b"Authentication required" in line:
                    return self._through_command(method, params)
                raise _turned_down(line.decode(errors="replace")[:300])
            match _parsed(method, line):
                case {"id": 1, "ok": True, "result": dict(result)}:
                    return result
                case {"ok": False, "error": {"code": "auth_required"}}:
                    return self._through_command(method, params)
                case {
                    "ok": False,
                    "error": {"code": "rate_limited" | "overloaded", "data": {"retry_after_ms": int(pause)}},
                } if 0 <= pause < 1000 * (deadline - time.monotonic() - 0.1):
                    time.sleep(pause / 1000)
                case {"ok": False, "error": {"code": str(reason), **rest}}:
                    raise Declined(method, reason, rest.get("message", ""))
                case _:
                    raise unreadable(method, line)

    def act(self, method: str, workspace: str, surface: str, **params: object) -> dict[str, Any]:
        """Make a call on one surface. The reply must name it, since cmux falls back on the focused one."""
        reply = self.call(method, workspace_id=workspace, surface_id=surface, **params)
        if (reply.get("workspace_id"), reply.get("surface_id")) != (workspace, surface):
            raise RuntimeUnknown(f"cmux applied {method} to surface {reply.get('surface_id')}, not {surface}")
        return reply

    def _through_command(self, method: str, params: dict[str, object]) -> dict[str, Any]:
        """Make a call through cmux's own command, which finds the socket and knows the saved password."""
        if not (command := find_command(self._command)):
            raise RuntimeUnknown(f"cmux wants a password, and its command is not found; {_ACCESS_HINT}")
        env = {name: value for name, value in os.environ.items() if name not in _CALLERS_PLACE}
        env["CMUX_QUIET"] = "1"
        if password := self._password():
            env["CMUX_SOCKET_PASSWORD"] = password
        argv = [command, *self.socket_flags, "rpc", method, json.dumps(params)]
        done = run_runtime(argv, self._timeout, env)
        if done.status or not done.stdout.lstrip().startswith(b"{"):
            raise self._failure(method, done.complaint)
        if not isinstance(result := _parsed(method, done.stdout), dict):
            raise unreadable(method, result)
        return result

    def _failure(self, method: str, said: str) -> RuntimeUnknown:
        if _DENIAL in said:
            return _turned_down(said)
        if re.search("Authentication required|Invalid password|no socket password", said):
            return RuntimeUnknown(f"cmux refused the login ({said}); check {self._password_file}")
        if coded := re.match(r"Error: ([a-z_]+): (.*)", said):
            return Declined(method, coded[1], coded[2])
        if not self.socket_flags and any(sign in said for sign in _NO_APP):
            return NotRunning(f"cmux is not running: {said}")
        return unreadable(method, said)

    def _password(self) -> str | None:
        try:
            text = self._password_file.read_text("utf-8-sig")
        except FileNotFoundError:
            return None
        except UnicodeDecodeError:
            raise RuntimeUnknown(f"cannot read {self._password_file}; save the file as UTF-8") from None
        except OSError as error:
            raise RuntimeUnknown(f"cannot read {self._password_file}: {error.strerror}") from None
        return next((line for line in text.splitlines() if line.strip()), None)


def _turned_down(said: str) -> RuntimeUnknown:
    return RuntimeUnknown(f"cmux turned the connection down ({said}); {_ACCESS_HINT}")


def _parsed(method: str, reply: bytes) -> object:
    try:
        return json.loads(reply)
    except (ValueError, RecursionError):
        raise unreadable(method, reply) from None
