"""In a firstmate home, a task's delivery mode decides how it may land."""

from __future__ import annotations

from controlplane.errors import Refusal
from controlplane.hookspecs import Call


def check(call: Call) -> None:
    mode, kind, given = (
        call.record.mode or "no-mistakes",
        call.record.kind or "ship",
        call.options,
    )
    if kind != "ship":
        cause, step = f"it is a {kind}, which delivers no commits", "tear it down"
    elif mode == "direct-PR":
        cause, step = "" if "pr" in given else "its mode is direct-PR", f"fm-control {call.task} land --pr"
    elif mode == "local-only":
        # firstmate's own teardown takes only a true merge for landed.
        rewrites = given.keys() & {"pr", "squash", "rebase"}
        cause, step = "its mode is local-only" if rewrites else "", f"fm-control {call.task} land --merge"
    else:
        cause, step = f"its mode is {mode}", "let its pipeline deliver it"
    if cause:
        raise Refusal("delivery_mode", f"task {call.task} cannot land that way: {cause}", next_step=step)
