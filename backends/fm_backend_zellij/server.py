"""Where a zellij session lives: its sockets, its processes, and the lock that our commands share."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from controlplane.sdk import Finished, RuntimeUnknown, login_environment, run_runtime, wait_for

#: How many timeouts a start may take. A cold one compiles the status bar's plugins.
START_PATIENCE = 6
_LINE = re.compile(r"contract_version_\d+|\d+\.\d+\.\d+")
_MACOS_PEER_PID = (0, 2)  # SOL_LOCAL, LOCAL_PEERPID
_INSIDE_A_PANE = ("ZELLIJ_PANE_ID", "ZELLIJ_SESSION_NAME")


def callers_socket_folder() -> str:
    """The folder that a plain `zellij` would use."""
    if chosen := os.environ.get("ZELLIJ_SOCKET_DIR"):
        return os.path.abspath(chosen)
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    if sys.platform == "linux" and runtime.startswith("/"):
        return os.path.normpath(f"{runtime}/zellij")
    return os.path.abspath(f"{os.environ.get('TMPDIR') or '/tmp'}/zellij-{os.getuid()}")


class Server:
    """One session, running or not. Its name is `<socket folder>/<session>`."""

    def __init__(self, name: str, timeout: float) -> None:
        self.folder = Path(name).parent
        self.session = Path(name).name
        self.timeout = timeout
        self._has_turn = False

    def __str__(self) -> str:
        return f"zellij session {self.session}"

    def sockets(self) -> list[Path]:
        """Return the session's sockets. Each release line keeps them in a subfolder of its own."""
        try:
            paths = [line / self.session for line in self.folder.iterdir() if _LINE.fullmatch(line.name)]
            return sorted(path for path in paths if path.is_socket())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise RuntimeUnknown(f"{error.filename}: {error.strerror}") from None

    def connect(self, path: Path) -> socket.socket | None:
        """Connect to the server, or return None if the socket is missing or refuses."""
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(self.timeout)
        try:
            connection.connect(os.fspath(path))
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                return None
            raise RuntimeUnknown(f"{path}: {error.strerror or error}") from None
        return connection

    def run(self, *arguments: str, timeout: float) -> Finished:
        if not (program := shutil.which("zellij")):
            raise RuntimeUnknown("zellij is not installed, or not on PATH")
        login = login_environment("ZELLIJ_")
        environment = {name: value for name, value in login.items() if name not in _INSIDE_A_PANE}
        environment["ZELLIJ_SOCKET_DIR"] = str(self.folder)
        return run_runtime([os.path.abspath(program), *arguments], timeout, environment)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Hold a lock against our other commands, since zellij mixes up clients that overlap.

        The lock is the kernel's, on the socket folder itself, so nothing outlives a killed holder.
        """
        if self._has_turn:
            yield
            return
        try:
            descriptor = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise RuntimeUnknown(f"{self.folder}: {error.strerror}") from None
        try:
            limit = self.timeout * START_PATIENCE
            if not wait_for(lambda: _lock(descriptor), limit, longest_pause=0.01):
                raise RuntimeUnknown(f"another command has kept {self} busy for {limit:g} s")
            self._has_turn = True
            yield
        finally:
            self._has_turn = False
            os.close(descriptor)


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def peer_pid(connection: socket.socket) -> int:
    """The server's pid, or 0 if it cannot be seen. Its arguments would mislead after `rename-session`."""
    try:
        if sys.platform == "linux":
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return int(struct.unpack("3i", credentials)[0])
        return connection.getsockopt(*_MACOS_PEER_PID)
    except OSError:
        return 0
