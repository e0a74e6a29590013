"""A later firstmate has two supervising actors, and a lease says which of them has a task."""

from __future__ import annotations

import os

from controlplane.errors import ControlError
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call
from controlplane.processes.table import read_process

_OTHER_ACTOR = 6


def require_ours(call: Call) -> None:
    actor, state = os.environ.get("FM_SUPERVISION_ACTOR") or "main", call.home.state
    if actor not in ("main", "branch"):
        raise _refusal(f"FM_SUPERVISION_ACTOR must be main or branch, not '{actor}'")
    if actor == "branch" and call.verb == "teardown":
        if call.force:
            raise _refusal(f"the branch actor may not force the teardown of task {call.task}")
        if call.record.kind == "secondmate":
            raise _refusal(f"the branch actor may not retire secondmate {call.task}")
    checkout.hold(call, state / ".fm-lease-command.lock", "the task leases stayed locked", patient=True)
    holder, pid, *_ = [*checkout.first_line(state / f".lease-{call.task}").split("\t"), ""]
    live = pid.isdecimal() and pid == checkout.first_line(state / ".lock") and read_process(int(pid))
    if live and holder != actor:
        raise _refusal(f"task {call.task} is leased to the {holder} supervision actor (pid {pid})")


def _refusal(message: str) -> ControlError:
    step = "leave it to the other actor, or run this again once it has let go"
    return ControlError("task_leased", message, next_step=step, exit_code=_OTHER_ACTOR)
