"""The fork server. For each request on the socket that its argument names, it answers with an exit status."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
from multiprocessing.connection import Connection

from lab.forking.identity import become, show_in_process_table
from lab.forking.preload import preload


def main() -> None:
    preload()
    gc.freeze()
    # Only a child comes back with a program, and it ends as any Python program does.
    if source := _serve(int(sys.argv[1])):
        exec(compile(source, sys.argv[0], "exec"), {"__name__": "__main__"})


def _serve(descriptor: int) -> str | None:
    with Connection(os.dup(descriptor)) as requests, socket.socket(fileno=descriptor) as channel:
        while stdio := socket.recv_fds(channel, 1, 3)[1]:
            source, argv, cwd, env, umask = requests.recv()
            if not (pid := os.fork()):
                become(argv, cwd, env, stdio)
                show_in_process_table("python" if argv[0] == "-c" else os.path.basename(argv[0]))
                os.umask(umask)
            for each in stdio:
                os.close(each)
            if not pid:
                return str(source)
            requests.send(_wait_or_kill(pid))
    return None


def _wait_or_kill(pid: int) -> int:
    """Wait for the command and return its status. On SIGTERM, kill it and end the server."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except SystemExit:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
