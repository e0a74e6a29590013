"""Handing a sandbox's commands to a fork server, where a fork behaves as the real command would."""

from __future__ import annotations

import contextlib
import io
import os
import re
import selectors
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from controlplane.testing import Result
from controlplane.testing.sandbox import execute

_INSTALLED = {
    os.path.join(sysconfig.get_path("scripts"), f"fm-{name}")
    for name in ("control", "fleet", "spawn", "teardown")
}
_CALLS_AN_ENTRY_POINT = re.compile(r"\ncontrolplane\.cli\.\w+\.main\(\)\Z")
# An interpreter reads these only as it starts.
_START_UP_VARIABLE = re.compile(r"PYTHON|LANG|LC_|LD_|DYLD_|TZ$")
_SERVER_VARIABLES = {"LANG": "C.UTF-8"}
_ENVIRONMENT_BYTES = 16384


class Forker:
    """Its `execute` stands in for a sandbox's. The server starts with the first command.

    `variables` are those that the commands' interpreter is to start with, besides the usual ones.
    """

    def __init__(self, **variables: str) -> None:
        self._variables = {**_SERVER_VARIABLES, **variables}
        self._server: _Server | None = None
        self._turn = threading.Lock()

    def execute(
        self, argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str], timeout: float
    ) -> Result:
        program = _as_python([os.fspath(word) for word in argv], env)
        suits = _suits_a_fork(env, self._variables) and os.path.isdir(cwd)
        if not (program and suits and self._turn.acquire(blocking=False)):
            return execute(argv, cwd, env, timeout)
        try:
            self._server = self._server or _Server(self._variables)
            return self._server.run(*program, cwd, env, timeout)
        except BaseException:
            self.close()
            raise
        finally:
            self._turn.release()

    def close(self) -> None:
        """End the server, and a command that is under way."""
        server, self._server = self._server, None
        if server:
            server.close()


def _as_python(argv: list[str], env: Mapping[str, str]) -> tuple[str, list[str]] | None:
    """The source and the `sys.argv` of one of the four commands; None for any other program."""
    if argv[:2] == [sys.executable, "-c"] and _CALLS_AN_ENTRY_POINT.search(argv[2]):
        return argv[2], ["-c", *argv[3:]]
    if "fm-" in argv[0] and (script := shutil.which(argv[0], path=env.get("PATH", ""))) in _INSTALLED:
        return Path(script).read_text(), [script, *argv[1:]]
    return None


def _suits_a_fork(env: Mapping[str, str], variables: Mapping[str, str]) -> bool:
    read_at_start = {name: value for name, value in env.items() if _START_UP_VARIABLE.match(name)}
    size = sum(len(os.fsencode(f"{name}={value}\0")) for name, value in env.items())
    return read_at_start == variables and size <= _ENVIRONMENT_BYTES


class _Server:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._channel, theirs = socket.socketpair()
        self._requests = Connection(os.dup(self._channel.fileno()))
        start = "from lab.forking.server import main; main()"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", start, str(theirs.fileno())],
                cwd="/",
                env={**variables, "PADDING": "." * _ENVIRONMENT_BYTES},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def run(self, source: str, argv: list[str], cwd: Path, env: Mapping[str, str], timeout: float) -> Result:
        deadline = time.monotonic() + timeout
        os.umask(umask := os.umask(0o022))
        with contextlib.ExitStack() as stack:
            readers, writers = zip(os.pipe(), os.pipe(), strict=True)
            stdio = [os.open(os.devnull, os.O_RDWR), *writers]
            for reader in readers:
                stack.callback(os.close, reader)
            try:
                socket.send_fds(self._channel, [b"."], stdio)
            finally:
                for descriptor in stdio:
                    os.close(descriptor)
            self._requests.send((source, argv, os.path.abspath(cwd), dict(env), umask))
            output = _read_to_the_end(readers, deadline)
        if output is None or not self._requests.poll(max(deadline - time.monotonic(), 0)):
            raise subprocess.TimeoutExpired(argv, timeout)
        return Result(self._requests.recv(), *output)

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()
        self._requests.close()
        self._channel.close()


def _read_to_the_end(pipes: Sequence[int], deadline: float) -> list[str] | None:
    """Each pipe's text once every writer has closed it, or None at the deadline."""
    received = dict.fromkeys(pipes, b"")
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                return None
            for key, _ in selector.select(left):
                if chunk := os.read(key.fd, 1 << 16):
                    received[key.fd] += chunk
                else:
                    selector.unregister(key.fd)
    return [io.TextIOWrapper(io.BytesIO(data), errors="replace").read() for data in received.values()]
