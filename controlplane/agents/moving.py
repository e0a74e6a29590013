"""Leaving a pane for good: at a teardown, or for another runtime."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from controlplane.agents.stop import stop_processes, stop_tools, wait_until_gone
from controlplane.effects import Effect
from controlplane.endpoints.membership import pane_jobs, require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.panes import close_pane, require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND, abandon_hint
from controlplane.endpoints.view import PANE_PINS
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Capability
from controlplane.paths import canonical
from controlplane.processes.table import Process


def plan_move(txn: Transaction, seen: Observation, name: str | None) -> Callable[[], Observation] | None:
    """Return the step that takes the task off its runtime once its agent has stopped, or None if it stays.

    The step leaves a record with the new backend and no endpoint, so after a kill an ordinary relaunch
    finishes the job.
    """
    if name is None or name == txn.backend.name:
        return None
    target = txn.context.backend(name)
    if target.runtime_version() is None:
        raise ControlError("runtime_missing", f"{name} is not installed", next_step="install it")
    changes: dict[str, str | None] = {
        **dict.fromkeys(("window", *txn.backend.endpoint_keys, *PANE_PINS)),
        ABANDONED: txn.record.window or "none",
        "backend": None if name == UNNAMED_BACKEND else name,
    }
    there = replace(txn.view, record=txn.record.changed(changes), backend=target, address=None)
    there.require(txn.verb, Capability.CREATE, Capability.SEND)
    target.snapshot(there.server)  # a runtime that hangs refuses now
    if target.can(Capability.WORKTREE):
        owned = target.find_worktree(there.server, there.labels[0], there.record)
        if owned is None or canonical(owned.path) != there.worktree:
            raise ControlError(
                "unsupported", f"{name} opens terminals only in worktrees that it has made itself"
            )
        changes |= owned.fields
    require_known(txn, seen)
    require_no_other_agent(txn.view, seen)
    require_no_guest(txn, seen)
    if seen.where.pane or seen.where.dead_pane:
        txn.require(Capability.CLOSE)

    def move() -> Observation:
        txn.stage("close")
        require_known(txn, now := txn.observe())
        jobs = pane_jobs(txn.view, now, txn.context.caller).own
        close_own_pane(txn, stop_processes(txn, now, may_kill=txn.force, also=jobs))
        txn.rewrite(changes)
        txn.changed(Effect.RUNTIME_CHANGED, name)
        return txn.observe()

    return move


def require_no_guest(txn: Transaction, seen: Observation) -> None:
    """Refuse if closing the pane would end a job that a person runs there."""
    for job in pane_jobs(txn.view, seen, txn.context.caller).guests:
        outlives_the_pane = job.ignores_hangup and not (job.in_foreground or job.suspended)
        # A prompt's own helpers are gone in a moment.
        if not outlives_the_pane and not wait_until_gone(txn, [job], 1):
            place = f", in {job.cwd}" if job.cwd else ""
            raise Refusal(
                "foreground_busy",
                f"{job} runs in the pane of task {txn.task_id}, and works outside its worktree{place}",
                next_step=f"quit that program and run this again, or {abandon_hint(txn.task_id)}",
            )


def close_own_pane(txn: Transaction, seen: Observation) -> None:
    where = seen.where
    if pane := where.pane or where.dead_pane:
        there = seen.census.on_terminal(where.root) if where.root else []
        guests = pane_jobs(txn.view, seen, txn.context.caller).guests
        spared = seen.census.family([*guests, *(each for each in there if each.pid == os.getpid())])
        shells = [each for each in there if each not in spared and not seen.census.is_shared(each)]
        close_pane(txn, pane)
        for guest in filter(Process.again, guests):
            txn.warn(f"{guest} was started in the task's pane and works elsewhere; it was left running")
        if not wait_until_gone(txn, shells, txn.context.limits.settle_wait):
            stop_tools(txn, shells)
    elif where.state == "foreign":
        txn.warn(f"no pane was closed: {where.why}")
