"""Pressing an agent's interrupt keys."""

from __future__ import annotations

import time
from typing import Literal

from controlplane.agents.daemon import daemon_turns, turn_goes_on
from controlplane.agents.settling import Idleness
from controlplane.effects import Effect
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.panes import require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.harnesses.harness import KEYS, Harness, shows
from controlplane.hookspecs import Capability, Pane
from controlplane.processes.table import Process
from controlplane.processes.terminal import Terminal
from controlplane.waiting import wait_for

#: What a turn that goes on in a shared daemon means for a stop.
Outliving = Literal["refuse", "warn"]
_REACTION_TIME = 0.5


def can_press(txn: Transaction, keys: bytes) -> bool:
    backend = txn.backend
    return backend.can(Capability.SEND) and not set(keys) & set(backend.unsendable)


def press_interrupt(
    txn: Transaction, seen: Observation, agent: Process, harness: Harness, screen: str
) -> bool:
    """Interrupt an agent that shows `screen`. Return whether a running turn was seen to end."""
    from controlplane.agents.reporting import own_keys

    with own_keys(txn, agent):
        return _interrupt(txn, seen, agent, harness, screen)


def _interrupt(txn: Transaction, seen: Observation, agent: Process, harness: Harness, screen: str) -> bool:
    pane = seen.where.pane
    assert pane
    readers = [process for process in seen.census.family([agent]) if process.group == agent.group]
    if shows(harness.popup, screen) and can_press(txn, KEYS["escape"]):
        _press(txn, pane, agent, readers, KEYS["escape"])
        wait_for(
            lambda: not shows(harness.popup, txn.view.screen(pane) or ""), txn.context.limits.settle_wait
        )
        screen = txn.view.screen(pane) or ""
    for position, key in enumerate(harness.interrupt_keys):
        if position:
            time.sleep(harness.interrupt_gap)  # sent together, they would read as one escape sequence
        _press(txn, pane, agent, readers, key)
    if not harness.is_working(screen):
        if harness.is_ready(screen):
            # Until it has made up its mind about a lone Escape, the next key would be read as Alt+key.
            wait_for(Idleness(agent).lasted, min(_REACTION_TIME, txn.context.limits.settle_wait))
        return False

    def turn_ended() -> bool:
        now = txn.view.screen(pane)
        return now is not None and not harness.is_working(now)

    return wait_for(turn_ended, txn.context.limits.settle_wait)


def end_turn_that_would_outlive(txn: Transaction, seen: Observation, outliving: Outliving) -> bool:
    """Interrupt an agent whose turn runs in a shared daemon. Return whether a key was sent."""
    pressed = False
    for agent in seen.agents:
        family = seen.census.family([agent])
        harness = next(filter(None, map(seen.census.harness_of, family)), None)
        if not harness or not harness.standalone_flag or harness.standalone_flag in agent.argv:
            continue
        if seen.census.serves(harness):
            pressed |= _end_turn_in_daemon(txn, seen, agent, harness, outliving)
    return pressed


def _end_turn_in_daemon(
    txn: Transaction, seen: Observation, agent: Process, harness: Harness, outliving: Outliving
) -> bool:
    pressed = False
    try:
        if not (seen.where.pane and agent.in_foreground and can_press(txn, b"".join(harness.interrupt_keys))):
            raise ControlError("unsupported", "its pane cannot take keys now")
        screen = txn.view.screen(seen.where.pane) or ""
        if not harness.dialog_on(screen):
            pressed = True
            press_interrupt(txn, seen, agent, harness, screen)
    except ControlError as error:
        doubt = f"a turn of {agent} may go on in the shared {harness.name} daemon: {error.message}"
        if outliving == "refuse" and not txn.force:
            raise ControlError(
                "turn_may_outlive", doubt, next_step="bring it to the foreground, or add --force"
            ) from error
        txn.warn(doubt)
    if pressed:
        wait_for(lambda: not daemon_turns(txn, seen.census, harness), txn.context.limits.settle_wait)
    for conversation in daemon_turns(txn, seen.census, harness):
        refusal = turn_goes_on(txn, harness, conversation)
        if outliving == "refuse":
            raise refusal
        txn.warn(refusal.message)
    return pressed


def _press(txn: Transaction, pane: Pane, agent: Process, readers: list[Process], key: bytes) -> None:
    now = agent.again()
    if now is None or not now.in_foreground:
        raise ControlError("agent_lost", f"{agent} left the foreground before its interrupt key was sent")
    before = sum(reader.wakeups for reader in readers)
    txn.backend.send(txn.view.server, pane, key)
    txn.changed(Effect.INTERRUPT_SENT)
    terminal = Terminal(agent.tty)

    def taken_in() -> bool:
        if (now := agent.again()) is None:
            return True
        return now.asleep and not terminal.unread_bytes and sum(each.wakeups for each in readers) != before

    wait_for(taken_in, min(_REACTION_TIME, txn.context.limits.settle_wait))


def listening_agent(txn: Transaction, seen: Observation, otherwise: str) -> Process:
    """The agent that keys sent to the pane would reach."""
    require_known(txn, seen)
    relaunch = f"fm-control {txn.task_id} relaunch"
    if not seen.agents:
        require_no_other_agent(txn.view, seen)
        message = f"task {txn.task_id} has no running agent; {otherwise}"
        raise ControlError("no_agent", message, next_step=relaunch, stage="observe")
    on_pane = seen.census.family(seen.census.on_terminal(seen.where.root)) if seen.where.root else []
    for agent in seen.agents:
        if agent in on_pane and agent.in_foreground and not agent.suspended:
            return agent
    message = f"the agent of task {txn.task_id}, {seen.agents[0]}, is not in the foreground of its pane"
    raise ControlError("agent_not_listening", message, next_step=relaunch, stage="observe")
