"""Pressing an agent's interrupt keys."""

from __future__ import annotations

import time
from typing import Literal

from controlplane.agents.daemon import daemon_turns, turn_goes_on
from controlplane.agents.settling import Idleness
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


def can_press(task: Transaction, keys: bytes) -> bool:
    backend = task.backend
    return Capability.SEND in backend.capabilities and not set(keys) & set(backend.unsendable)


def press_interrupt(
    task: Transaction, seen: Observation, agent: Process, harness: Harness, screen: str
) -> bool:
    """Interrupt an agent that shows `screen`. Return whether a running turn was seen to end."""
    pane = seen.where.pane
    assert pane
    readers = [process for process in seen.census.family([agent]) if process.group == agent.group]
    if shows(harness.popup, screen) and can_press(task, KEYS["escape"]):
        _press(task, pane, agent, readers, KEYS["escape"])
        wait_for(
            lambda: not shows(harness.popup, task.view.screen(pane) or ""), task.context.limits.settle_wait
        )
        screen = task.view.screen(pane) or ""
    for position, key in enumerate(harness.interrupt_keys):
        if position:
            time.sleep(harness.interrupt_gap)  # sent together, they would read as one escape sequence
        _press(task, pane, agent, readers, key)
    if not harness.is_working(screen):
        if harness.is_ready(screen):
            # Until it has made up its mind about a lone Escape, the next key would be read as Alt+key.
            wait_for(Idleness(agent).lasted, min(_REACTION_TIME, task.context.limits.settle_wait))
        return False

    def turn_ended() -> bool:
        now = task.view.screen(pane)
        return now is not None and not harness.is_working(now)

    return wait_for(turn_ended, task.context.limits.settle_wait)


def end_turn_that_would_outlive(task: Transaction, seen: Observation, outliving: Outliving) -> bool:
    """Interrupt an agent whose turn runs in a shared daemon. Return whether a key was sent."""
    pressed = False
    for agent in seen.agents:
        family = seen.census.family([agent])
        harness = next(filter(None, map(seen.census.harness_of, family)), None)
        if not harness or not harness.standalone_flag or harness.standalone_flag in agent.argv:
            continue
        if seen.census.serves(harness):
            pressed |= _end_turn_in_daemon(task, seen, agent, harness, outliving)
    return pressed


def _end_turn_in_daemon(
    task: Transaction, seen: Observation, agent: Process, harness: Harness, outliving: Outliving
) -> bool:
    pressed = False
    try:
        if not (
            seen.where.pane and agent.in_foreground and can_press(task, b"".join(harness.interrupt_keys))
        ):
            raise ControlError("unsupported", "its pane cannot take keys now")
        screen = task.view.screen(seen.where.pane) or ""
        if not harness.dialog_on(screen):
            pressed = True
            press_interrupt(task, seen, agent, harness, screen)
    except ControlError as error:
        doubt = f"a turn of {agent} may go on in the shared {harness.name} daemon: {error.message}"
        if outliving == "refuse" and not task.force:
            raise ControlError(
                "turn_may_outlive", doubt, next_step="bring it to the foreground, or add --force"
            ) from error
        task.warn(doubt)
    if pressed:
        wait_for(lambda: not daemon_turns(task, seen.census, harness), task.context.limits.settle_wait)
    for conversation in daemon_turns(task, seen.census, harness):
        refusal = turn_goes_on(task, harness, conversation)
        if outliving == "refuse":
            raise refusal
        task.warn(refusal.message)
    return pressed


def _press(task: Transaction, pane: Pane, agent: Process, readers: list[Process], key: bytes) -> None:
    now = agent.again()
    if now is None or not now.in_foreground:
        raise ControlError("agent_lost", f"{agent} left the foreground before its interrupt key was sent")
    before = sum(reader.wakeups for reader in readers)
    task.backend.send(task.view.server, pane, key)
    task.changed("sent the interrupt key")
    terminal = Terminal(agent.tty)

    def taken_in() -> bool:
        if (now := agent.again()) is None:
            return True
        return now.asleep and not terminal.unread_bytes and sum(each.wakeups for each in readers) != before

    wait_for(taken_in, min(_REACTION_TIME, task.context.limits.settle_wait))


def listening_agent(task: Transaction, seen: Observation, otherwise: str) -> Process:
    """The agent that keys sent to the pane would reach."""
    require_known(task, seen)
    relaunch = f"fm-control {task.task} relaunch"
    if not seen.agents:
        require_no_other_agent(task.view, seen)
        message = f"task {task.task} has no running agent; {otherwise}"
        raise ControlError("no_agent", message, next_step=relaunch, stage="observe")
    on_pane = seen.census.family(seen.census.on_terminal(seen.where.root)) if seen.where.root else []
    for agent in seen.agents:
        if agent in on_pane and agent.in_foreground and not agent.suspended:
            return agent
    message = f"the agent of task {task.task}, {seen.agents[0]}, is not in the foreground of its pane"
    raise ControlError("agent_not_listening", message, next_step=relaunch, stage="observe")
