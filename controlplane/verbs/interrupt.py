"""`fm-control <task> interrupt`: end the agent's turn, and keep the agent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane import next_steps
from controlplane.agents import reporting
from controlplane.agents.activity import harness_of
from controlplane.agents.keys import can_press, listening_agent, press_interrupt
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.harnesses.harness import Harness
from controlplane.processes.table import Process
from controlplane.results import (
    Done,
)
from controlplane.verbs.change import Change, Plan


class Interrupted(Done):
    harness: str
    backend: str
    verified: str
    cancel: str

    on_line: ClassVar[Sequence[str]] = ("harness", "backend", "verified", "cancel")

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.control(self.task, "send", "TEXT")


@dataclass(frozen=True)
class Interrupt(Change[Interrupted]):
    """End the agent's turn, and keep the agent."""

    name, is_a_way_out = "interrupt", True

    def check(self, txn: Transaction) -> Plan[Interrupted]:
        txn.recorded_harness()
        seen = txn.observe()
        agent = listening_agent(txn, seen, "nothing to interrupt")
        harness = harness_of(txn.context, txn.view, seen._replace(agents=[agent]))
        if harness is None or not harness.interrupt or not can_press(txn, b"".join(harness.interrupt_keys)):
            raise ControlError(
                "unsupported",
                f"{txn.backend.name} cannot deliver the interrupt key of {txn.record.get('harness')}",
                next_step=next_steps.control(txn.task_id, "exit"),
            )
        screen = (txn.view.screen(seen.where.pane) or "") if harness.dialogs or harness.working else ""
        if dialog := harness.dialog_on(screen):
            raise ControlError(
                "agent_blocked",
                f"task {txn.task_id} is blocked on a prompt: {dialog}; an interrupt key would answer it",
                next_step=next_steps.control(txn.task_id, "attach"),
            )
        step = f"send {', '.join(harness.interrupt)} to {agent} in {txn.view.target}"
        return Plan(lambda: [step], lambda: _press(txn, seen, agent, harness, screen))


def _press(txn: Transaction, seen: Observation, agent: Process, harness: Harness, screen: str) -> Interrupted:
    cancelled = press_interrupt(txn, seen, agent, harness, screen)
    if agent.again() is None:
        raise ControlError(
            "agent_died",
            f"task {txn.task_id}'s agent is 'dead' after its interrupt key",
            next_step=next_steps.control(txn.task_id, "relaunch"),
            stage="confirm",
        )
    if cancelled:  # which not every agent has a hook for
        reporting.signal(txn, "interrupted")
    return Interrupted(
        result="interrupt-delivered",
        task=txn.task_id,
        harness=harness.name,
        backend=txn.backend.name,
        verified="agent-alive",
        cancel="confirmed" if cancelled else "unconfirmed",
    )
