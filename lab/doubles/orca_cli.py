"""A double of Orca's command. It passes its flags to the app's double, and imports little to start fast."""

from __future__ import annotations

import json
import os
import socket
import sys
import time

_DOWN = {
    "app": {"running": False, "pid": None},
    "runtime": {"state": "not_running", "reachable": False, "runtimeId": None},
    "graph": {"state": "not_running"},
}


def socket_path() -> str:
    return f"{os.environ['ORCA_USER_DATA_PATH']}/o.sock"


def _ask(method: str, params: dict[str, object]) -> str | None:
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(socket_path()):
            return None
        connection.sendall(f"{json.dumps({'id': 'cli', 'method': method, 'params': params})}\n".encode())
        return connection.makefile(errors="replace").readline()


def _open_app() -> None:
    app = os.path.join(os.path.dirname(sys.argv[0]), "Orca-app")
    if _ask("status", {}) is None and os.path.exists(app):
        import subprocess

        quiet = subprocess.DEVNULL
        subprocess.Popen([app], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        deadline = time.monotonic() + 30
        while _ask("status", {}) is None and time.monotonic() < deadline:
            time.sleep(0.01)


def main() -> int:
    method = ".".join(word for word in sys.argv[1:] if not word.startswith("--"))
    flags = (word[2:].partition("=") for word in sys.argv[1:] if word.startswith("--") and word != "--json")
    params: dict[str, object] = {
        name.replace("-", "_"): text if equals else True for name, equals, text in flags
    }
    if method == "open":
        _open_app()
    # With one of these the real command talks to another machine.
    remote = any(map(os.environ.get, ("ORCA_ENVIRONMENT", "ORCA_PAIRING_CODE", "ORCA_REMOTE_PAIRING")))
    line = None if remote else _ask(method, params)
    try:
        reply = json.loads(line or '{"ok": false, "away": true}')
    except ValueError:
        print(line)
        return 0
    if reply.pop("away", False):
        error = {"code": "runtime_unavailable", "message": "Could not connect to the running Orca app."}
        outcome = {"ok": True, "result": _DOWN} if method == "status" else {"ok": False, "error": error}
        reply = {"id": "local", **outcome, "_meta": {"runtimeId": None}}
    print(json.dumps(reply, indent=2))
    return 0 if reply["ok"] else 1
