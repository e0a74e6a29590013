"""`fm-control <task> interrupt`: end the agent's turn, and keep the agent."""

from __future__ import annotations

from dataclasses import dataclass

from controlplane.agents import reporting
from controlplane.agents.activity import harness_of
from controlplane.agents.keys import can_press, listening_agent, press_interrupt
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.harnesses.harness import Harness
from controlplane.outcome import Outcome, success_line
from controlplane.processes.table import Process
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import Done


class Interrupted(Done):
    harness: str
    backend: str
    verified: str
    cancel: str


@dataclass(frozen=True)
class Interrupt(Change[Interrupted]):
    """End the agent's turn, and keep the agent."""

    name, is_a_way_out = "interrupt", True

    def check(self, task: Transaction) -> Plan:
        task.recorded_harness()
        seen = task.observe()
        agent = listening_agent(task, seen, "nothing to interrupt")
        harness = harness_of(task.context, task.view, seen._replace(agents=[agent]))
        if harness is None or not harness.interrupt or not can_press(task, b"".join(harness.interrupt_keys)):
            raise ControlError(
                "unsupported",
                f"{task.backend.name} cannot deliver the interrupt key of {task.record.get('harness')}",
                next_step=f"fm-control {task.task} exit",
            )
        screen = (task.view.screen(seen.where.pane) or "") if harness.dialogs or harness.working else ""
        if dialog := harness.dialog_on(screen):
            raise ControlError(
                "agent_blocked",
                f"task {task.task} is blocked on a prompt: {dialog}; an interrupt key would answer it",
                next_step=f"fm-control {task.task} attach",
            )
        step = f"send {', '.join(harness.interrupt)} to {agent} in {task.view.target}"
        return Plan(lambda: [step], lambda: _press(task, seen, agent, harness, screen))


def _press(task: Transaction, seen: Observation, agent: Process, harness: Harness, screen: str) -> Outcome:
    cancelled = press_interrupt(task, seen, agent, harness, screen)
    if agent.again() is None:
        raise ControlError(
            "agent_died",
            f"task {task.task}'s agent is 'dead' after its interrupt key",
            next_step=f"fm-control {task.task} relaunch",
            stage="confirm",
        )
    if cancelled:  # which not every agent has a hook for
        reporting.signal(task, "interrupted")
    facts = {
        "harness": harness.name,
        "backend": task.backend.name,
        "verified": "agent-alive",
        "cancel": "confirmed" if cancelled else "unconfirmed",
    }
    return success_line("interrupt-delivered", task.task, facts)
