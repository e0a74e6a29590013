"""Delivering a held prompt after a person has answered its dialog in the pane, where no command sees it.

The courier is the rest of one launch, in a worker. It presses no key at a dialog, holds no lock while it
waits, and ends with the prompt's delivery or with that agent.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field
from functools import partial

from controlplane.agents.held import release_prompt
from controlplane.agents.settling import Idleness
from controlplane.agents.traffic import STAMP_SECONDS, Traffic
from controlplane.context import Context
from controlplane.endpoints.resolve import look, read_view
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError
from controlplane.processes.table import find_pinned
from controlplane.results import Done
from controlplane.store import link_lock
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import Option
from controlplane.verbs.send import open_console
from controlplane.verbs.worker import Worker
from controlplane.waiting import wait_for

_PAUSE = 0.5
_SETTLING = 1
_MOST_FAILURES = 3


def dispatch(context: Context, txn: Transaction) -> None:
    if txn.view.held_prompt and (pin := txn.view.pin("fm_agent")):
        with Worker(context.caller) as worker:
            worker.leave(context, Courier(agent_pin=pin), txn.task_id, Premise(instance=txn.journal.instance))


@dataclass(frozen=True, kw_only=True)
class Courier(Change[Done]):
    name, needs_agent = "send", True
    agent_pin: str = field(metadata={"option": Option(None, "PIN")})

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Done:
        context.caller.step_out()  # or it might count as working in a worktree
        failures, at_a_dialog = 0, False
        while failures < _MOST_FAILURES and (agent := find_pinned(self.agent_pin)):
            time.sleep(_PAUSE)
            # Taking the lock from under a command that is about to deliver would only refuse the next one.
            is_busy = link_lock.has_live_owner(context.home.lock_path("control", task))
            view = read_view(context, task)
            if not view.held_prompt or view.pin("fm_agent") != self.agent_pin:
                break
            traffic = Traffic.of(agent)
            if is_busy or (at_a_dialog and traffic and traffic.quiet_for > 2 * STAMP_SECONDS):
                continue
            try:
                at_a_dialog, is_open = _look(context, view)
                # A program that is still loading drops text. The wait for that is outside the lock.
                is_at_rest = is_open and wait_for(partial(Idleness(agent).lasted, _SETTLING), 3 * _SETTLING)
                if is_at_rest and agent.in_foreground:
                    super().run(context, task, premise)
            except ControlError as error:
                failures += error.code != "lock_busy"
        return Done(result="ended", task=task)

    def check(self, txn: Transaction) -> Plan[Done]:
        console = open_console(txn, txn.observe(), "its prompt was not typed")

        def apply() -> Done:
            release_prompt(console, has_settled=True)
            return Done(result="sent" if txn.context.effects else "ended", task=txn.task_id)

        return Plan(list, apply)


def _look(context: Context, view: TaskView) -> tuple[bool, bool]:
    """Return whether a dialog shows, and whether the box is free for the prompt."""
    harness, screen = context.harnesses.named(view.record.harness), ""
    with contextlib.suppress(ControlError):
        screen = view.screen(look(context, view).where.pane) or ""
    context.release()
    if harness.activity(screen) == "blocked":
        return True, False
    has_begun = "before" in (view.held_prompt or {})
    return False, harness.has_empty_box(screen) or (has_begun and bool(screen))
