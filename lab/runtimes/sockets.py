"""What the runtimes that listen on a Unix socket share: calls, faults on the wire, and installing doubles."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

import psutil

from controlplane.sdk import Backend, Home, Record, ask_socket
from controlplane.testing import Runtime

B = TypeVar("B", bound=Backend)
#: Given a request and a way to get the server's reply to it, the line to send back. None sends nothing.
Meddler = Callable[[Any, Callable[[], Any]], Any]


class SocketRuntime(Runtime):
    """A server that answers a line of JSON with another, at `socket`."""

    socket: Path

    def call(self, method: str, **params: object) -> Any:
        reply = _ask(self.socket, {"id": "lab", "method": method, "params": params})
        assert "result" in reply, reply
        return reply["result"]

    def is_up(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def install_double(self, name: str, module: str) -> Path:
        """Put a program on PATH that runs the `main` of a module in `lab.doubles`."""
        paths = [str(Path(__file__).parents[2]), str(Path(psutil.__file__).parents[1])]
        return self.sandbox.install_program(
            name,
            f"#!{os.path.realpath(sys.executable)} -SE\nimport sys\nsys.path += {paths!r}\n"
            f"from lab.doubles.{module} import main\nsys.exit(main())\n",
        )

    @contextlib.contextmanager
    def driven_by(self, backend: type[B]) -> Iterator[B]:
        """A backend to call directly. Inside the block this process has the sandbox's environment."""
        with mock.patch.dict(os.environ, self.sandbox.env, clear=True):
            yield backend(Home.at(self.sandbox.home), {}, 20)

    def stop(self, record: Record) -> None:
        self.call("double.stop")

    def hung(self, record: Record) -> AbstractContextManager[None]:
        return self.meddling(lambda request, forward: None)

    def garbled(self, record: Record) -> AbstractContextManager[None]:
        return self.meddling(lambda request, forward: b'{"id":"fm","result":{"\xff half a reply')

    @contextlib.contextmanager
    def overheard(self) -> Iterator[list[tuple[Any, Any]]]:
        """Collect each request that is made inside the block, with its reply."""
        exchanges = []

        def relay(request: Any, forward: Callable[[], Any]) -> Any:
            exchanges.append((request, reply := forward()))
            return reply

        with self.meddling(relay):
            yield exchanges

    def rewriting(self, method: str, change: Callable[[Any], object]) -> AbstractContextManager[None]:
        """Inside the block `change` edits the result of each call of this method."""

        def relay(request: Any, forward: Callable[[], Any]) -> Any:
            reply = forward()
            if request["method"] == method:
                change(reply["result"])
            return reply

        return self.meddling(relay)

    @contextlib.contextmanager
    def meddling(self, meddler: Meddler) -> Iterator[None]:
        """Inside the block a go-between has the server's socket."""
        aside = self.socket.with_name("aside")
        over = threading.Event()

        def converse(peer: socket.socket) -> None:
            with peer, contextlib.suppress(OSError), peer.makefile("rb") as lines:
                for request in map(json.loads, lines):
                    reply = meddler(request, lambda: _ask(aside, request))  # noqa: B023
                    if reply is not None:
                        peer.sendall(
                            (reply if isinstance(reply, bytes) else json.dumps(reply).encode()) + b"\n"
                        )

        def accept() -> None:
            while not over.is_set():
                with contextlib.suppress(TimeoutError):
                    threading.Thread(target=converse, args=(listener.accept()[0],), daemon=True).start()

        self.socket.rename(aside)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.socket))
            listener.listen(128)
            listener.settimeout(0.02)
            (acceptor := threading.Thread(target=accept)).start()
            try:
                yield
            finally:
                over.set()
                acceptor.join()
                aside.replace(self.socket)


def _ask(path: Path, request: object) -> Any:
    line = ask_socket(path, f"{json.dumps(request)}\n".encode(), 60)
    assert line is not None, f"nothing listens at {path}"
    return json.loads(line)
