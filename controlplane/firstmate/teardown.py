"""firstmate's part in a teardown, step by step. Each subsystem's own files decide whether it applies."""

from __future__ import annotations

import os
import shutil

from controlplane.firstmate import backlog, checkout, replies, state, tasktmp
from controlplane.hookspecs import Call
from controlplane.worktrees import layout, pool


def check(call: Call) -> None:
    kind = call.record.kind
    if kind == "secondmate":
        lock = call.home.state / f".secondmate-liveness-{call.task}.lock"
        checkout.hold(
            call, lock, f"a liveness check of secondmate {call.task} is running; nothing was changed"
        )
    elif pool.find_slot(layout.physical(call.record.worktree)):
        from controlplane.firstmate import slots

        slots.hold_project_lock(call)
    state.check(call)
    if not call.force:
        if kind == "scout":
            from controlplane.firstmate import scouts

            scouts.check(call)
        replies.check_public(call)
        if kind == "secondmate":
            replies.check_pending(call)
    if backlog.is_closed_by_teardown(call):
        backlog.check(call)


def begin(call: Call) -> None:
    guarded = os.environ.get("FM_TEARDOWN_GUARD_DONE") == "1" or "descendant" in call.options
    if not guarded and (guard := checkout.script(call.home, "fm-guard.sh")):
        checkout.advise(call, "the watcher guard", guard)
    if call.record.get("backend") == "herdr" and checkout.is_supervised(call):
        from controlplane.firstmate import herdr

        herdr.hold_layout_lock(call)
    if _is_ship(call) and shutil.which("no-mistakes"):
        from controlplane.firstmate import parked_run

        parked_run.abort(call)


def clean_up(call: Call) -> None:
    tasktmp.remove(call)
    if call.verb == "teardown" and backlog.is_closed_by_teardown(call):
        backlog.close(call)
    state.remove(call)


def finish(call: Call) -> list[str]:
    if any(call.home.data.glob("*/retired")):
        from controlplane.firstmate import retired

        retired.convert(call.home)
    if call.record.kind == "secondmate" or "descendant" in call.options:
        return []
    sync = checkout.script(call.home, "fm-fleet-sync.sh")
    if sync and _is_ship(call) and call.record.mode != "local-only":
        # Its pruning deletes other tasks' branches without asking whether they landed.
        checkout.advise(call, "the fleet sync", sync, call.record.project, env={"FM_FLEET_PRUNE": "0"})
    if not checkout.is_supervised(call) and not (call.home.data / "backlog.md").exists():
        return []
    return [backlog.last_line(call, closed=backlog.is_closed_by_teardown(call))]


def _is_ship(call: Call) -> bool:
    return call.record.kind not in ("scout", "secondmate")
