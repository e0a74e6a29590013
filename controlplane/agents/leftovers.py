"""What a killed or failed launch leaves behind. Every verb deals with it before anything new."""

from __future__ import annotations

import os
import signal

from controlplane.agents.launcher import Launcher, clear_folder
from controlplane.agents.stop import return_terminal, stop_tools, wait_until_gone
from controlplane.effects import Effect
from controlplane.endpoints.membership import task_processes
from controlplane.endpoints.panes import recover_created_pane
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, as_control_error
from controlplane.processes.table import Process, find_pinned, read_process, started_since

_CLOCK_SLACK = 2


def retry(txn: Transaction, *, must_succeed: bool = False) -> None:
    """Retry the cleanup that an earlier command left.

    If it fails again it stays in the journal, with a warning, or with an error if it `must_succeed`.
    """
    if txn.dry_run:
        return
    return_terminal(txn.journal)
    try:
        if (state := txn.journal.state)["creating"] or state["launching"] or state["half_started"]:
            txn.changed(Effect.LEFTOVERS_SETTLED)
        if txn.published and txn.journal.unwritten_record:
            txn.journal.keep_unwritten_record(None)
        if txn.journal.state["creating"]:
            recover_created_pane(txn)
        if txn.journal.state["launching"] or txn.home.launch_folder(txn.task_id).exists():
            settle_launcher(txn)
            txn.journal.put(launching=None)
        if txn.journal.state["half_started"]:
            _stop_half_started(txn)
        if txn.journal.state["stage"] == "close":
            _finish_closing(txn)
    except (ControlError, OSError) as error:
        cause = f"an earlier command's cleanup failed again: {as_control_error(error).message}"
        if not must_succeed:
            txn.warn(cause)
            return
        raise ControlError(
            "cleanup_pending",
            cause,
            details=[f"left over: {thing}" for thing in txn.journal.leftovers()],
            next_step="mend the failure named here, then run this command again to finish the cleanup",
            stage="cleanup",
        ) from error


def end_orphaned_program(txn: Transaction) -> None:
    """Let the program that a killed command was running finish, or else end it. The control lock is held."""
    ledger = txn.home.ledger_path(txn.task_id)
    pid, noted_at = os.readlink(ledger), ledger.lstat().st_ctime

    def running() -> list[Process]:
        census = txn.context.census()
        session = census.table.in_session(int(pid)) if pid.isdecimal() else []
        # A session's id is not given out again while it has a member, so one of that age proves it.
        proven = any(abs(each.started_at - noted_at) <= _CLOCK_SLACK for each in session)
        return census.family(each for each in session if proven and not census.is_shared(each))

    if processes := running():
        txn.context.say(f"waiting for {processes[0]}, which an interrupted command had started")
        wait_until_gone(txn, processes, txn.context.limits.settle_wait)
        stop_tools(txn, running() or [each for each in processes if each.again()])
    ledger.unlink()


def settle_launcher(txn: Transaction) -> Process | None:
    """Revoke the launcher if it is unclaimed. If it was claimed, pin its process in the record."""
    folder = txn.home.launch_folder(txn.task_id)
    agent = None
    if (launching := txn.journal.state["launching"]) and not folder.is_symlink():
        launcher = Launcher(folder, launching["launch"])
        launcher.revoke()
        if claim := launcher.claim():
            agent = _claimant(*claim, root_pin=launching["root"], after=launching["after"])
        if agent and txn.record.launch == launching["launch"]:
            txn.rewrite({"fm_agent": agent.pin})
    clear_folder(folder)
    return agent


def abort_launch(txn: Transaction) -> None:
    """Make sure that a launch which failed starts nothing later, and leaves nothing running."""
    settle_launcher(txn)
    txn.journal.put(launching=None, half_started=txn.view.pin("fm_agent") or "no process")
    _stop_half_started(txn)


def _stop_half_started(txn: Transaction) -> None:
    census = txn.context.census()
    process = census.table.pinned(txn.journal.state["half_started"])
    stop_tools(txn, task_processes(txn.view, census, [process] if process else []))
    txn.call_hook("fm_stopped")
    txn.journal.put(half_started=None)


def _finish_closing(txn: Transaction) -> None:
    """Some runtimes drop a pane and leave us to hang up on its shell. A kill can fall between the two."""
    seen = txn.observe()
    shell = seen.where.unlisted
    if shell and seen.server_running and not seen.agents and seen.census.on_terminal(shell) == [shell]:
        txn.changed(Effect.LEFTOVERS_SETTLED)
        shell.signal(signal.SIGHUP)
        wait_until_gone(txn, [shell], txn.context.limits.settle_wait)


def _claimant(pid: int, claimed_at: float, *, root_pin: str, after: str) -> Process | None:
    """The process that claimed a launcher, unless it has ended and its pid has gone to another."""
    process = read_process(pid)
    if process is None or not started_since(process.pin, after) or not find_pinned(root_pin):
        return None
    return process if process.started_at <= claimed_at + _CLOCK_SLACK else None
