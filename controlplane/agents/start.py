"""Launching a planned agent in a proven pane, and seeing it come up."""

from __future__ import annotations

import contextlib
import time

from controlplane.agents import guard, leftovers, reporting
from controlplane.agents.console import Console, DialogShown
from controlplane.agents.daemon import require_no_daemon_turn
from controlplane.agents.placement import give_index, require_no_agent
from controlplane.agents.plan import LaunchPlan
from controlplane.agents.settling import dialog_at_start
from controlplane.agents.shell import PaneShell
from controlplane.effects import Effect
from controlplane.endpoints.panes import Place
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, as_control_error
from controlplane.harnesses.harness import TRUST, Harness, shows
from controlplane.hookspecs import Pane
from controlplane.processes.table import Process, own_lineage
from controlplane.processes.terminal import Terminal
from controlplane.store.journal import Typing
from controlplane.waiting import wait_for
from controlplane.worktrees import layout

_MUST_STAY_UP = 0.1
_RETYPE_AFTER = 2
_SCREEN_LINES = 12


def launch(txn: Transaction, plan: LaunchPlan, place: Place) -> Process:
    """Return the agent once it is up. A failure cleans up after itself, or journals what it could not."""
    require_no_daemon_turn(txn, plan.harness)
    give_index(txn)
    shell = PaneShell(txn, place.pane, place.root)
    if place.fresh:
        # Opening the pane may have started a server whose configuration brings back old agents.
        shell.wait_for_prompt()
        require_no_agent(txn)
    else:
        shell.clear_line()
    try:
        started = {"launch": plan.tag.launch, "root": place.root.pin, "after": own_lineage()[0].pin}
        typing = Typing(launch=plan.tag.launch, text=plan.command.typed) if plan.command.typed else None
        txn.stage("launch", launching=started, typing=typing)
        txn.call_hook("fm_wire_launch", launch=plan.launch)
        _ignore_own_files(txn, plan.harness)
        txn.rewrite({**place.fields, **plan.fields()})
        txn.publish()
        txn.changed(Effect.LAUNCH_RECORDED, txn.record.harness, txn.record["model"])
        reporting.install(txn, plan.harness, plan.hooks)
        if plan.launch.prompt and not plan.command.typed:
            reporting.signal(txn, "prompted")
        plan.launcher(txn).write(plan.script(txn))
        _run_launcher(txn, plan, place.pane, shell)
        agent = leftovers.settle_launcher(txn)
        txn.stage("confirm", launching=None)
        if agent is None:
            raise _died(txn, place.pane, plan.harness)
        confirm_up(txn, plan.harness, place.pane, agent)
    except Exception as error:
        failure = txn.note_failure(error)
        try:
            leftovers.abort_launch(txn)
        except Exception as second:
            failure.details.append(f"cleaning up failed too: {as_control_error(second).message}")
        failure.details += [f"left over: {thing}" for thing in txn.journal.leftovers()]
        raise failure from error
    return agent


def _ignore_own_files(txn: Transaction, harness: Harness) -> None:
    """Or a landing would commit the agent's conversation along with its work."""
    for rule in harness.own_files:
        layout.ignore(layout.physical(txn.record.worktree), rule)


def confirm_up(txn: Transaction, harness: Harness, pane: Pane, agent: Process) -> None:
    # The launch line is ours, and so are the terminal's replies to a program that is starting.
    with reporting.own_keys(txn, agent):
        _confirm_up(txn, harness, pane, agent)


def _confirm_up(txn: Transaction, harness: Harness, pane: Pane, agent: Process) -> None:
    limits = txn.context.limits

    def up_or_dead() -> bool:
        now = agent.again()
        return now is None or _is_up(txn, harness, pane, now)

    if not wait_for(up_or_dead, limits.launch_wait, longest_pause=limits.poll):
        meaning = ["it never took the terminal out of line mode; if it is not meant to, declare up = 'alive'"]
        raise ControlError(
            "launch_timeout",
            f"no running agent could be confirmed: {agent.again() or agent} was not up "
            f"within {limits.launch_wait:g} s",
            details=[*(meaning if harness.up == "raw" else ()), *_last_lines(txn, pane)],
        )
    up_at = time.monotonic()
    console, pending = Console(txn, harness, pane, agent), txn.journal.state["typing"] or {}
    typed = pending.get("launch") == (txn.record.launch or "")

    def start_up() -> str | None:
        if typed:
            return _type_prompt(console)
        return dialog_at_start(txn, harness, pane, agent) if harness.dialogs else None

    if (dialog := start_up()) == TRUST and txn.record.get("fm_trust") == "yes":
        try:
            console.say("yes")
            txn.changed(Effect.FOLDER_TRUSTED)
            dialog = start_up()
        except ControlError as error:
            txn.warn(error.message)
    if dialog and typed:
        txn.journal.put(typing={**(txn.journal.state["typing"] or {}), "held_by": dialog})
        txn.context.say(f"{harness.name} gets its prompt once its dialog is answered")
    if wait_for(lambda: agent.again() is None, max(up_at + _MUST_STAY_UP - time.monotonic(), 0)):
        raise _died(txn, pane, harness)
    txn.changed(Effect.AGENT_STARTED)
    if dialog:
        txn.warn(
            f"{harness.name} is blocked on a prompt: {dialog}; answer it: fm-control {txn.task_id} attach"
        )


def _type_prompt(console: Console) -> str | None:
    """Return the dialog that kept the prompt from being typed, if one did."""
    task, harness, pane, agent = console.txn, console.harness, console.pane, console.agent
    try:
        console.deliver(
            task.journal.state["typing"] or {}, lambda step: task.stage("prompt", typing=step), first=True
        )
    except DialogShown as shown:
        return str(shown)
    except ControlError as failure:
        if agent.again() is None:
            raise _died(task, pane, harness) from failure
        failure.details += _last_lines(task, pane)
        # Also in a rerun, so that the next one starts anew and does not find this agent again.
        with contextlib.suppress(ControlError, OSError):
            leftovers.abort_launch(task)
        raise
    task.journal.put(typing=None)
    return None


def _is_up(txn: Transaction, harness: Harness, pane: Pane, agent: Process) -> bool:
    if harness.up == "raw":
        shown = bool(Terminal(agent.tty).is_raw)
    else:
        shown = harness.up == "alive" or shows(harness.up, txn.view.screen(pane) or "")
    # Read again: had it just ended or been suspended, the raw terminal would be the shell's doing.
    now = agent.again()
    return shown and now is not None and now.in_foreground and not now.suspended


def _run_launcher(txn: Transaction, plan: LaunchPlan, pane: Pane, shell: PaneShell) -> None:
    launcher, limits = plan.launcher(txn), txn.context.limits
    shell.wait_for_prompt()
    deadline = time.monotonic() + limits.launch_wait
    txn.changed(Effect.LAUNCH_LINE_GIVEN)
    guarded = launcher.line_with(
        txn.home.guard_path(txn.task_id), reporting.quit_script(txn.home, txn.task_id)
    )

    def type_line() -> None:
        if guarded:
            guard.post(txn)
        txn.backend.send(txn.view.server, pane, guarded or launcher.line)

    type_line()
    while not wait_for(launcher.claim, min(_RETYPE_AFTER, limits.launch_wait), longest_pause=limits.poll):
        if time.monotonic() > deadline:
            raise ControlError(
                "launch_timeout",
                f"the shell in pane {pane.id} did not run the launcher within {limits.launch_wait:g} s",
                details=_last_lines(txn, pane),
            )
        # An rc file may have swallowed the line. Typing it again is safe, since a launcher runs once.
        if shell.has_dropped_input() and not launcher.claim():
            shell.clear_line()
            type_line()


def _died(txn: Transaction, pane: Pane, harness: Harness) -> ControlError:
    return ControlError(
        "agent_died",
        f"no running agent could be confirmed: {harness.name} ended as soon as it had started",
        details=_last_lines(txn, pane),
        next_step="mend what its screen reports, or try another --harness or --model; then run this again",
    )


def _last_lines(txn: Transaction, pane: Pane) -> list[str]:
    lines = [line.rstrip() for line in (txn.view.screen(pane) or "").splitlines() if line.strip()]
    return (
        ["the last lines of its screen:", *(f"| {line}" for line in lines[-_SCREEN_LINES:])] if lines else []
    )
