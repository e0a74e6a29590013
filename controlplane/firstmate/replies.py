"""Replies that a task still owes: in public through the relay, or as a secondmate to its parent."""

from __future__ import annotations

import os
import re
from pathlib import Path

from controlplane.errors import ControlError, Refusal
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.worktrees.layout import physical

_SCRIPT = "fm-public-followup.sh"
_TOKEN = "FMX_PAIRING_TOKEN"


def check_public(call: Call) -> None:
    task, home = call.task, call.home
    if (home.path / checkout.MARKER).is_file():
        mate = checkout.first_line(home.path / checkout.MARKER)
        owner, work_home = _parent(call, mate), f"secondmate:{mate}"
    else:
        owner, work_home = home, f"secondmate:{task}" if call.record.kind == "secondmate" else "main"
    promises = _files_in(owner.state / "public-followup/registry") if owner else []
    if not owner or not promises or not _relay_is_on(owner):
        return
    owed = f"task {task} still owes a public reply through the myfirstmate relay"
    if script := checkout.script(home, _SCRIPT):
        done = checkout.ask_gate(
            owner._replace(root=script.parent.parent), "public replies", script, "guard-work", work_home, task
        )
        if done.status:
            raise Refusal(
                "public_reply_owed",
                f"{owed}.",
                details=done.text.splitlines() or [done.complaint],
                next_step=f"bin/{_SCRIPT} deliver <obligation>, or give it up: fm-teardown {task} --force",
            )
    elif matching := [
        path for path in promises if {f"work_id={task}", f"work_home={work_home}"} <= _lines(path)
    ]:
        raise checkout.missing_script(_SCRIPT, owed, *map(str, matching))


def check_pending(call: Call) -> None:
    for path in _files_in(call.home.state / "pending-replies"):
        phases = re.findall(r"(?m)^phase=(\S*)", checkout.text_of(path))
        if f"task_id={call.task}" in _lines(path) and phases[-1:] != ["resolved"]:
            raise Refusal(
                "reply_pending",
                f"secondmate {call.task} still has an unresolved routed reply: {path}",
                next_step=f"wait for its answer, or give it up: fm-teardown {call.task} --force",
            )


def _files_in(folder: Path) -> list[Path]:
    paths = (folder / name for name in checkout.names_in(folder) if not name.startswith("."))
    return [path for path in paths if not path.is_dir()]


def _lines(path: Path) -> set[str]:
    return {line.strip() for line in checkout.text_of(path).split("\n")}


def _relay_is_on(home: Home) -> bool:
    return bool(os.environ[_TOKEN] if _TOKEN in os.environ else _stored_token(home))


def _stored_token(home: Home) -> str:
    path = home.path / ".env"
    values = re.findall(
        rf"(?m)^\s*(?:export\s+)?{_TOKEN}=(.*)$", checkout.text_of(path) if path.is_file() else ""
    )
    return values[-1].strip().strip("'\"") if values else ""


def _parent(call: Call, mate: str) -> Home | None:
    """The local home that answers for this secondmate's public replies, or None if there is none."""
    home, record = call.home, call.home.path / checkout.PARENT_RECORD
    unresolved = Refusal(
        "parent_unresolved",
        f"cannot resolve the primary home for marked secondmate {mate}; "
        "refusing cleanup without its durable parent binding.",
        next_step=f"correct {record}, or go without: fm-teardown {call.task} --force",
    )
    named = os.environ.get("FM_PUBLIC_FOLLOWUP_PRIMARY_HOME")
    try:
        link = Record.read(record)
    except FileNotFoundError:
        if not _relay_is_on(Home.at(Path(named)) if named else home):
            return None
    except ControlError:
        raise unresolved from None
    else:
        route = link.exact("route") if link.exact("schema") == "fm-secondmate-parent.v1" else None
        if route == "remote" and "parent_home" not in link and not _stored_token(home):
            return None
        durable = link.exact("parent_home") if route == "local" and "parent_host" not in link else None
        named = durable if durable and physical(named or durable) == physical(durable) else None
    if not named or not os.path.isabs(named) or not _confirms(Home.at(physical(named)), mate, home):
        raise unresolved
    return Home.at(physical(named))


def _confirms(parent: Home, mate: str, home: Home) -> bool:
    from controlplane.firstmate import registry

    try:
        record, listed = Record.read(parent.record_path(mate)), registry.local_homes(parent).get(mate)
    except (OSError, ControlError):
        return False
    places = {physical(record.secondmate_home or "/"), listed, physical(home.path)}
    return record.kind == "secondmate" and len(places) == 1 and parent.path not in places
