"""Everything that only a firstmate home needs. Every command imports this, so each hook imports its own."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from controlplane.hookspecs import hookimpl

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from controlplane.harnesses.harness import Activity
    from controlplane.hookspecs import Call, Choice, Launch, Workspace
    from controlplane.store.home import Home
    from controlplane.store.record import Record


@hookimpl
def fm_admit() -> None:
    from controlplane.firstmate.gate_agent import refuse_gate_agent

    refuse_gate_agent()


@hookimpl
def fm_delegate(call: Call) -> int | None:
    record = call.record
    if call.verb != "teardown" or not (record.remote_host or record.kind == "secondmate"):
        return None
    from controlplane.firstmate import remote

    return remote.retire(call) if record.remote_host or remote.is_far_side(call) else None


@hookimpl
def fm_check(call: Call) -> None:
    if os.environ.get("FM_SUPERVISION_ACTOR") or os.path.lexists(call.home.state / f".lease-{call.task}"):
        from controlplane.firstmate.lease import require_ours

        require_ours(call)
    if call.verb == "teardown":
        from controlplane.firstmate import teardown

        teardown.check(call)
    elif call.verb == "spawn":
        from controlplane.firstmate import slots

        slots.check_spawn(call)
    elif call.verb == "land":
        from controlplane.firstmate import checkout, delivery

        if checkout.is_supervised(call):
            delivery.check(call)


@hookimpl
def fm_provide_worktree(call: Call) -> Path | None:
    from controlplane.firstmate import slots

    return slots.provide(call)


@hookimpl
def fm_choose(call: Call, choice: Choice) -> None:
    if call.record.kind == "secondmate":
        from controlplane.firstmate import secondmate_launch

        secondmate_launch.choose(call, choice)


@hookimpl
def fm_plan_launch(call: Call, launch: Launch) -> None:
    from controlplane.firstmate.checkout import wants_wiring

    if wants_wiring(call):
        from controlplane.firstmate.launch import plan

        plan(call, launch)


@hookimpl
def fm_wire_launch(call: Call, launch: Launch) -> None:
    from controlplane.firstmate.checkout import is_supervised, wants_wiring

    if wants_wiring(call):
        from controlplane.firstmate.launch import wire

        wire(call, launch)
    elif is_supervised(call):
        from controlplane.firstmate.wiring import clear

        clear(call)


@hookimpl
def fm_stopped(call: Call) -> None:
    if _has_busy_state(call.home, call.task):
        from controlplane.firstmate import busy

        busy.retire_or_warn(call)


@hookimpl
def fm_wired_files(call: Call) -> Iterable[str]:
    from controlplane.firstmate.wired_files import in_worktree

    return in_worktree(call.record.worktree)


@hookimpl
def fm_pane_variables(task: str, record: Record) -> dict[str, str] | None:
    folder = record.get("tasktmp", "")
    return {"GOTMPDIR": f"{folder}/gotmp"} if os.path.basename(folder) == f"fm-{task}" else None


@hookimpl
def fm_workspace(call: Call) -> Workspace | None:
    if call.record.kind != "secondmate":
        return None
    from controlplane.firstmate.retirement import Retirement

    return Retirement(call)


@hookimpl
def fm_begin_teardown(call: Call) -> None:
    from controlplane.firstmate import teardown

    teardown.begin(call)


@hookimpl
def fm_returning_slot(worktree: Path) -> None:
    from controlplane.firstmate import index_lock

    index_lock.clear(worktree)


@hookimpl
def fm_state_files(call: Call) -> Iterable[Path]:
    from controlplane.firstmate import state, tasktmp

    return [*tasktmp.removable(call), *state.listed(call)]


@hookimpl
def fm_clean_up(call: Call) -> None:
    from controlplane.firstmate import teardown

    teardown.clean_up(call)


@hookimpl
def fm_torn_down(call: Call) -> Iterable[str]:
    from controlplane.firstmate import teardown

    return teardown.finish(call)


@hookimpl
def fm_activity(home: Home, task: str, record: Record) -> Activity | None:
    if not _has_busy_state(home, task):
        return None
    from controlplane.firstmate import busy

    return busy.activity(home, task, record.harness)


def _has_busy_state(home: Home, task: str) -> bool:
    return any(os.path.lexists(f"{home.state}/{task}.busy-{name}") for name in ("gen", "state"))
