"""What firstmate keeps about a task's place in herdr's layout."""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from pathlib import Path

from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call
from controlplane.store.record import Record

_LOCKS = Path("/tmp/firstmate-herdr-presentation")


def hold_layout_lock(call: Call) -> None:
    """Take the lock that every home in one herdr session holds while it changes the layout."""
    session = call.record.get("herdr_session")
    if not session or not os.path.lexists(_LOCKS):
        return
    status = _LOCKS.lstat()
    if (status.st_mode, status.st_uid) != (stat.S_IFDIR | 0o700, os.geteuid()):
        raise Refusal(
            "lock_unsafe",
            f"{_LOCKS} is not a private folder of yours, so herdr's layout cannot be locked",
            next_step="correct or delete it, then run this command again",
        )
    listing = checkout.ask_gate(call.home, "herdr's layout", "herdr", "session", "list", "--json")
    try:
        sessions = json.loads(listing.text)["sessions"]
        sockets = [
            Path(each["socket_path"]) for each in sessions if each["name"] == session and each["running"]
        ]
    except (ValueError, LookupError, TypeError):
        raise Refusal("gate_failed", f"herdr did not list its sessions: {listing.complaint}") from None
    for socket in sockets:
        key = hashlib.sha256(os.fsencode(f"{session}\0{socket.parent.resolve() / socket.name}")).hexdigest()
        busy = f"the layout of herdr session {session} stayed locked"
        checkout.hold(call, _LOCKS / f"order-{key[:32]}.lock", busy, patient=True)


def state_files(call: Call) -> list[Path]:
    """Return the task's herdr files that teardown removes.

    The presentation journal is among them only if it describes the recorded pane; firstmate needs any other
    for its own clean-up.
    """
    state, record = call.home.state, call.record
    found = [state / f".herdr-escalated-{re.sub('[:/.]', '_', record.get('window', ''))}"]
    if os.path.lexists(path := state / f"{call.task}.herdr-presentation"):
        wanted = {key: record.get(f"herdr_{key}") for key in ("session", "workspace_id", "pane_id")}
        try:
            matches = {**wanted, "task_id": call.task}.items() <= Record.read(path).items()
        except ControlError:
            matches = False
        if matches:
            found.append(path)
        else:
            call.warn(f"kept {path}: it does not describe the task's pane")
    return found
