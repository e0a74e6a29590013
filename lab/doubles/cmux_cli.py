"""A double of the cmux app's command: `version`, and `rpc` with its login and its search for the socket."""

from __future__ import annotations

import json
import os
import socket
import sys


def _rpc(path: str, method: str, params: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rw") as lines:

        def ask(line: str) -> str:
            print(line, file=lines, flush=True)
            return lines.readline().strip()

        if connection.connect_ex(path):
            sys.exit(f"Error: Socket not found at {path}")
        password = os.environ.get("CMUX_SOCKET_PASSWORD")
        if password and (said := ask(f"auth {password}")).startswith("ERROR"):
            sys.exit(f"Error: {said}")
        reply = json.loads(ask(json.dumps({"id": 1, "method": method, "params": json.loads(params)})))
    if not reply["ok"]:
        sys.exit("Error: {code}: {message}".format(**reply["error"]))
    print(json.dumps(reply["result"], indent=2))
    return 0


def main() -> int:
    match sys.argv[1:]:
        case ["version"]:
            print("cmux 0.64.17 (97) [9ed29d81a]")
            return 0
        case ["--socket", path, "rpc", method, params]:
            return _rpc(path, method, params)
        case ["rpc", method, params]:
            return _rpc(os.path.join(os.environ["TMPDIR"], "cmux.sock"), method, params)
    sys.exit("Error: the cmux double runs only `version` and `[--socket PATH] rpc METHOD PARAMS`")
