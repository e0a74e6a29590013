"""The server loop that the herdr, cmux and Orca doubles share: lines of JSON over a Unix socket."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lab.doubles.terminal import Terminal

Json = dict[str, Any]


class Fault(Exception):
    """An error reply."""

    def __init__(self, code: str, message: str = "") -> None:
        self.error = {"code": code, "message": message or code}


class Server:
    """Answers one request at a time. The method `a.b` is a subclass's `on_a_b`, called with the params.

    Methods under `double.` are the tests' own and exist in no real runtime. The quirk `lacks` lists
    methods to deny all knowledge of, as an older release would.
    """

    unknown_method = "method_not_found"

    def __init__(self, path: Path, saved: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.quirks: Json = {}
        self._saved = saved
        self._stopping = False

    def answer(self, line: bytes, connection: Json) -> Json | str:
        """The reply to one line. `connection` keeps what earlier lines on it have set."""
        raise NotImplementedError

    def restore(self, state: Json | None) -> None:
        """Come up, with what `state` returned before the last stop."""
        raise NotImplementedError

    def state(self) -> Json:
        raise NotImplementedError

    def terminals(self) -> Iterable[Terminal]:
        raise NotImplementedError

    def dispatch(self, method: str, params: Json) -> Json:
        handler = getattr(self, f"on_{method.replace('.', '_')}", None)
        if not handler or method in self.quirks.get("lacks", ()):
            raise Fault(self.unknown_method, f"unknown method {method}")
        result: Json = handler(**params)
        return result

    def on_double_set(self, **quirks: object) -> Json:
        self.quirks.update(quirks)
        return {}

    def on_double_stop(self) -> Json:
        self._saved.write_text(json.dumps(self.state()))
        self._stopping = True
        for terminal in list(self.terminals()):
            end_session(terminal)
        self.path.unlink()
        return {}

    def serve(self) -> int:
        """Run until stopped. Return 1 at once if another server has the socket."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.path)) == 0:
                return 1
        self.path.unlink(missing_ok=True)
        self.restore(json.loads(self._saved.read_text()) if self._saved.exists() else None)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.path))
            listener.listen(128)
            while True:
                threading.Thread(target=self._converse, args=(listener.accept()[0],), daemon=True).start()

    def _converse(self, peer: socket.socket) -> None:
        connection: Json = {}
        with peer, contextlib.suppress(ConnectionError), peer.makefile("rb") as lines:
            for line in lines:
                with self.lock:
                    reply = self.answer(line, connection)
                    try:
                        peer.sendall(f"{reply if isinstance(reply, str) else json.dumps(reply)}\n".encode())
                    finally:
                        if self._stopping:
                            os._exit(0)


def end_session(terminal: Terminal) -> None:
    """Close a terminal, and kill what stays in the session that it started."""
    terminal.close()
    for pid in map(int, subprocess.check_output(["ps", "-A", "-o", "pid="]).split()):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == terminal.pid:
                os.kill(pid, signal.SIGKILL)
