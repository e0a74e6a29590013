"""One herdr server: where its socket is, and calls to it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from controlplane.sdk import RuntimeUnknown, ask_socket, wait_for

SESSION_NAME = r"(?!\.\.?$)[A-Za-z0-9._-]{1,64}"
START_WAIT = 45
_MOST_ROWS = 1000  # the most that herdr reads back
# A socket outside herdr's folders belongs to no session. firstmate must not take it for the default one.
_UNNAMED = "custom-socket"


class NotRunning(RuntimeUnknown):
    """The server's socket is missing or refuses connections."""


class Declined(RuntimeUnknown):
    """The server answered with an error, whose code is `reason`."""

    def __init__(self, method: str, reason: str, message: object) -> None:
        super().__init__(f"herdr declined {method}: {str(message)[:300]} ({reason})")
        self.reason = reason


def odd_reply(method: str, reply: object) -> RuntimeUnknown:
    return RuntimeUnknown(f"herdr's reply to {method} cannot be read: {repr(reply)[:200]}")


def socket_of(name: str) -> str:
    """The socket that `herdr --session NAME` would use."""
    folder = _config_home() / "herdr"
    return str((folder if name == "default" else folder / "sessions" / name) / "herdr.sock")


def _config_home() -> Path:
    return Path(os.path.abspath(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"))


class Session:
    """The server behind one socket."""

    def __init__(self, socket: str, timeout: float) -> None:
        self.socket = socket
        self.timeout = timeout
        match = re.fullmatch(r"(.*)/herdr(?:-dev)?(?:/sessions/([A-Za-z0-9._-]+))?/herdr\.sock", socket)
        self.name = (match[2] or "default") if match else _UNNAMED
        self.config_home = Path(match[1] or "/") if match else None

    def command(self, program: str = "herdr") -> list[str]:
        """The start of a herdr command that reaches this server, whatever the caller's environment."""
        if self.config_home is None:
            return ["env", f"HERDR_SOCKET_PATH={self.socket}", program]
        moved = [] if self.config_home == _config_home() else ["env", f"XDG_CONFIG_HOME={self.config_home}"]
        return [*moved, program, "--session", self.name]

    def call(self, method: str, **params: object) -> dict[str, Any]:
        request = json.dumps({"id": "fm", "method": method, "params": params})
        line = ask_socket(self.socket, f"{request}\n".encode(), self.timeout)
        if line is None:
            raise NotRunning(f"herdr session '{self.name}' is not running at {self.socket}")
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"error": {"code": str(reason), "message": message}}:
                    raise Declined(method, reason, message)
                case {"id": "fm", "result": dict(result)}:
                    return result
        raise odd_reply(method, line)

    def answers(self) -> bool:
        try:
            self.call("ping")
        except NotRunning:
            return False
        return True

    def processes(self, pane: str) -> dict[str, Any]:
        """What runs on a pane. Empty if it has no terminal, or if its id is now an alias of a moved pane."""
        try:
            reply = self.call("pane.process_info", pane_id=pane)
        except Declined as error:
            if error.reason == "pane_not_found":
                return {}
            raise
        match reply:
            case {"process_info": {"pane_id": str(echoed)} as info}:
                return dict(info) if echoed == pane else {}
        raise odd_reply("pane.process_info", reply)

    def shell_pid(self, pane: str) -> int | None:
        pid = self.processes(pane).get("shell_pid")
        return pid if type(pid) is int and pid > 1 else None

    def screen(self, pane: str) -> str:
        return self._read(pane, source="visible")

    def scrollback(self, pane: str) -> str:
        # For plain text from this source, herdr would scroll a full-screen agent.
        return self._read(pane, source="recent_unwrapped", format="ansi", lines=_MOST_ROWS)

    def _read(self, pane: str, **what: object) -> str:
        match reply := self.call("pane.read", pane_id=pane, **what):
            case {"read": {"pane_id": echoed, "text": str(text)}} if echoed == pane:
                return text
        raise odd_reply("pane.read", reply)

    @contextlib.contextmanager
    def turn(self, *, changing: bool) -> Iterator[None]:
        """Hold a lock, so that our commands never see each other's half-made server or workspace.

        The lock is on the socket's folder, so that looking writes nothing.
        """

        def taken() -> bool:
            try:
                fcntl.flock(folder, (fcntl.LOCK_EX if changing else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:
                pass  # this file system has no such locks
            return True

        try:
            folder = os.open(os.path.dirname(self.socket), os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            raise NotRunning(f"herdr session '{self.name}' has no socket at {self.socket}") from None
        except OSError as error:
            raise RuntimeUnknown(f"{error.filename}: {error.strerror}") from None
        try:
            if not wait_for(taken, START_WAIT):
                raise RuntimeUnknown(f"another command has kept herdr session '{self.name}' for too long")
            yield
        finally:
            os.close(folder)
