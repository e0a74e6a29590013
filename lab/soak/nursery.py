"""Forking the product's workers from a process that has imported it, since an exec costs more than a verb."""

from __future__ import annotations

import array
import contextlib
import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self

from lab.forking.identity import become
from lab.soak.blows import Blow

_LONGEST_REQUEST = 1 << 16
_MOST_DESCRIPTORS = 4


class Nursery:
    """Make it before there is any thread. Any process that is forked from its maker can use it."""

    def __init__(self) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._requests.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * _LONGEST_REQUEST)
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * _LONGEST_REQUEST)
        self._pid = os.fork()
        if not self._pid:
            self._serve(theirs)
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    def start(
        self, job: Callable[[], object], argv: Sequence[str], env: Mapping[str, str], files: Sequence[int]
    ) -> None:
        """Run `job` in a new process. `files` are its standard streams, and any more that it is to hold."""
        request = pickle.dumps((job, argv, dict(env)))
        self._requests.sendmsg([request], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", files))])

    def supply_workers(self, lifeline: Sequence[int] = (), blow: Blow | None = None) -> None:
        """From now on this process gets its workers from here. Each holds `lifeline` until it ends."""
        start, command = self.start, os.getpid()

        class Starter:
            """As much of a `Popen` as a worker's caller uses."""

            def __init__(self, source: str, env: Mapping[str, str], stderr: Any, **_: object) -> None:
                (jobs, to_worker), (from_worker, replies) = os.pipe(), os.pipe()
                self.stdin, self.stdout = open(to_worker, "wb"), open(from_worker, "rb")  # noqa: SIM115
                with open(jobs, "rb"), open(replies, "wb"):
                    files = [jobs, replies, stderr.fileno(), *lifeline]
                    start(partial(_work, source, blow, command), ["-c"], env, files)

            def __enter__(self) -> Self:
                return self

            def __exit__(self, *_: object) -> None:
                with self.stdout:
                    self.stdin.close()

        class Popen(subprocess.Popen[bytes]):
            def __new__(cls, args: Sequence[str], *_: object, **options: Any) -> Any:
                if args[0] == sys.executable and "controlplane.verbs.worker" in args[-1]:
                    return Starter(args[-1], **options)
                return super().__new__(cls)

        subprocess.Popen = Popen  # type: ignore[assignment,misc]

    def _serve(self, requests: socket.socket) -> NoReturn:
        global current
        current = self
        try:
            gc.freeze()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            while True:
                request, files, _, _ = socket.recv_fds(requests, _LONGEST_REQUEST, _MOST_DESCRIPTORS)
                if not os.fork():
                    _run(request, files)
                for each in files:
                    os.close(each)
        finally:
            os._exit(0)


#: In a process that a nursery has started, that nursery.
current: Nursery


def _run(request: bytes, files: Sequence[int]) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        job, argv, env = pickle.loads(request)
        become(argv, "/", env, files[:3])
        for each in files[:3]:
            os.close(each)
        job()
    except BaseException:
        with contextlib.suppress(OSError):
            traceback.print_exc()
    finally:
        os._exit(0)


def _work(source: str, blow: Blow | None, command: int) -> None:
    """A worker forks once to become nobody's child, which one of these is already."""
    fork = os.fork

    def stay() -> int:
        os.fork = fork
        if blow:
            blow.set_up(command)
        return 0

    os.fork = stay
    exec(source, {"__name__": "__main__"})
