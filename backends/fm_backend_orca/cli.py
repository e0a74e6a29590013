"""Calls to one Orca app through its command."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from controlplane.sdk import RuntimeUnknown, login_environment, run_runtime

_LIST_LIMIT = 10000
# Seconds that Orca itself may wait before it answers: 5 for any slow repository, 3 for its terminals.
_ORCAS_OWN_WAIT = {
    **dict.fromkeys(("worktree list", "worktree show", "worktree set", "terminal show"), 5),
    "terminal list": 8,
    "terminal close": 15,
}
# The first three send the command to another machine; the rest make the caller's terminal its default.
_REDIRECTING = (
    *("ORCA_ENVIRONMENT", "ORCA_PAIRING_CODE", "ORCA_REMOTE_PAIRING"),
    *("ORCA_TERMINAL_HANDLE", "ORCA_PANE_KEY", "ORCA_WORKTREE_ID"),
)


class Declined(RuntimeUnknown):
    """Orca answered with an error, whose code is `reason`."""

    def __init__(self, verb: str, reason: str, message: object) -> None:
        super().__init__(f"`orca {verb}` failed with {reason}: {str(message)[:300]}")
        self.reason = reason

    @property
    def too_old(self) -> bool:
        """Whether the command, or the app behind it, lacks the verb or one of its flags."""
        return self.reason in ("invalid_argument", "method_not_found", "incompatible_runtime")


def unexpected(verb: str, reply: object) -> RuntimeUnknown:
    return RuntimeUnknown(f"the output of `orca {verb}` cannot be read: {repr(reply)[:200]}")


def callers_data_folder() -> str:
    """The user-data folder in which a plain `orca` would look for the app."""
    usual = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    if sys.platform == "darwin":
        usual = Path.home() / "Library/Application Support"
    return os.path.abspath(os.environ.get("ORCA_USER_DATA_PATH") or Path(usual, "orca"))


def find_command(configured: object) -> str | None:
    if configured:
        return shutil.which(os.path.expanduser(str(configured)))
    bare = shutil.which("orca")
    screen_reader = bare and os.path.realpath(bare) == "/usr/bin/orca"  # GNOME's
    return shutil.which("orca-ide") or (None if screen_reader else bare)


class Orca:
    """The Orca app, reached through its command. All calls must be answered by the same run of the app."""

    def __init__(self, data_folder: str, command: object, timeout: float) -> None:
        self.data_folder = data_folder
        self.timeout = timeout
        self._command = command
        self._run: str | None = None

    @property
    def command(self) -> str:
        if not (command := find_command(self._command)):
            raise RuntimeUnknown(f"Orca's command, {self._command or 'orca or orca-ide'}, is not on PATH")
        return command

    def call(self, verb: str, *flags: str, timeout: float = 0) -> dict[str, Any]:
        # `open` hands its environment to the app, and so to every terminal.
        given = login_environment("ORCA_") if verb == "open" else os.environ
        env = {name: value for name, value in given.items() if name not in _REDIRECTING}
        env["ORCA_USER_DATA_PATH"] = self.data_folder
        timeout = max(timeout, self.timeout + _ORCAS_OWN_WAIT.get(verb, 0))
        done = run_runtime([self.command, *verb.split(), *flags, "--json"], timeout, env)
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(done.stdout):
                case {"ok": True, "result": dict(result), "_meta": {"runtimeId": run}}:
                    if self._run not in (None, run):
                        raise RuntimeUnknown("Orca restarted between two calls")
                    self._run = run
                    return result
                case {"ok": False, "error": {"code": str(reason), **rest}}:
                    raise Declined(verb, reason, rest.get("message", ""))
        raise unexpected(verb, done.complaint)

    def status(self) -> dict[str, Any]:
        """The `runtime` part of the status, which succeeds even when the app is down."""
        match reply := self.call("status"):
            case {"runtime": {"state": str(), "reachable": bool()} as runtime}:
                return dict(runtime)
        raise unexpected("status", reply)

    def rows(self, noun: str, *flags: str) -> list[Any]:
        """The whole of `worktree list` or `terminal list`."""
        match reply := self.call(f"{noun} list", f"--limit={_LIST_LIMIT}", *flags):
            case {"hostScope": {"omittedHostIds": list(hosts)}} if "local" in hosts:
                raise RuntimeUnknown(f"Orca's list of {noun}s leaves out this machine")
            case {"truncated": bool(truncated), "totalCount": int(total)}:
                if isinstance(rows := reply.get(f"{noun}s"), list):
                    if truncated or total != len(rows):
                        raise RuntimeUnknown(f"Orca listed only {len(rows)} of {total} {noun}s")
                    return rows
        raise unexpected(f"{noun} list", reply)

    def on_terminal(self, verb: str, key: str, handle: str, *flags: str) -> dict[str, Any]:
        """Make a call on one terminal. The reply must name it, since Orca defaults to the active one."""
        reply = self.call(f"terminal {verb}", f"--terminal={handle}", *flags)
        if not isinstance(receipt := reply.get(key), dict) or receipt.get("handle") != handle:
            raise unexpected(f"terminal {verb}", reply)
        return receipt
