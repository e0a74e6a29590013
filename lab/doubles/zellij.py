"""A double of the zellij 0.45 command line. `zellij_server.py` is its server.

It has only the commands that the backend and the tests use. A request to the server is framed as
zellij's are, by a four-byte length, but holds JSON. With `ZELLIJ_DOUBLE_LINE=0.44` it lacks `--no-focus`.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import time

VERSION = "0.45.1"
_BREAK_PANE_KEY = b"\x1bOP"


def main(arguments: list[str]) -> int:
    match arguments:
        case ["--version"]:
            print(f"zellij {VERSION}")
            return 0
        case ["--server", path]:
            from lab.doubles.zellij_server import serve

            return serve(path)
        case ["attach", "--create-background", "--", *_]:
            return _start("random-name")  # what follows is a command for its first pane
        case ["attach", "--create-background", session]:
            return _start(session)
        case ["attach", session]:
            return _attach(session)
        case ["kill-session", session]:
            return _request(session, ["kill-session"])
        case [*_, "--no-focus"] if os.environ.get("ZELLIJ_DOUBLE_LINE") == "0.44":
            print("error: Found argument '--no-focus' which wasn't expected", file=sys.stderr)
            return 2
        case [option, "action", *action] if option.startswith("--session="):
            return _request(option.partition("=")[2], action)
    print(f"error: the double does not know {arguments}", file=sys.stderr)
    return 2


def _socket_path(session: str) -> str:
    return f"{os.environ['ZELLIJ_SOCKET_DIR']}/contract_version_1/{session}"


def _connect(session: str, request: list[str]) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(_socket_path(session))
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    body = json.dumps(request).encode()
    connection.sendall(len(body).to_bytes(4, "little") + body)
    return connection


def _request(session: str, request: list[str]) -> int:
    if (connection := _connect(session, request)) is None:
        print("There is no active session!", file=sys.stderr)
        return 1
    with connection:
        status, text = json.loads(connection.makefile("rb").read() or b'[0, ""]')
    (sys.stderr if status else sys.stdout).write(text)
    return int(status)


def _start(session: str) -> int:
    import subprocess

    if _connect(session, ["query-tab-names"]):
        print("Session already exists", file=sys.stderr)
        return 1
    quiet = subprocess.DEVNULL
    argv = [sys.argv[0], "--server", _socket_path(session)]
    server = subprocess.Popen(argv, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    while server.poll() is None:
        if _connect(session, ["query-tab-names"]):
            return 0
        time.sleep(0.005)
    return 1


def _attach(session: str) -> int:
    """Be a person's client for as long as this process lives."""
    import tty

    if (connection := _connect(session, ["attach"])) is None:
        return 1
    tty.setraw(0)
    with connection:
        connection.recv(1)
        os.write(1, "┌─┐".encode())
        while keys := os.read(0, 64):
            if keys == _BREAK_PANE_KEY:
                _request(session, ["break-pane-left"])
    return 0
