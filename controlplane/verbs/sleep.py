"""`fm-control <task> sleep`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from controlplane.agents import reporting
from controlplane.agents.activity import harness_of, reading
from controlplane.agents.console import whole_screen
from controlplane.endpoints.panes import require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import Refusal
from controlplane.harnesses.conversation import NothingToResume
from controlplane.harnesses.harness import shows
from controlplane.results import (
    Done,
)
from controlplane.store import looks
from controlplane.verbs.change import Change, Plan


class Asleep(Done):
    harness: str

    on_line: ClassVar[Sequence[str]] = ("harness",)


@dataclass(frozen=True)
class Sleep(Change[Asleep]):
    """Stop an idle agent to free its memory. `send` and `attach` wake it with its conversation."""

    name, needs_agent, stops_agent, is_a_way_out = "sleep", True, True, True

    def check(self, txn: Transaction) -> Plan[Asleep]:
        from controlplane.agents.plan import resumable_conversation
        from controlplane.agents.stop import describe_stop, stop_processes

        def refuse(code: str, cause: str, step: str) -> Refusal:
            return Refusal(
                code,
                f"task {txn.task_id} cannot sleep: {cause}",
                next_step=f"fm-control {txn.task_id} {step}",
            )

        seen, recorded = txn.observe(), txn.record.harness
        require_known(txn, seen)
        began = txn.journal.state["intent"] == "asleep"
        if began and not seen.agents and txn.journal.unfinished != self.name:
            return Plan(list, lambda: Asleep(result="already-asleep", task=txn.task_id, harness=recorded))
        if not (seen.agents or began):
            raise refuse("no_agent", "it has no running agent", "relaunch --resume")
        found = None
        if seen.agents and not (began and txn.journal.unfinished == self.name):
            harness, pane = harness_of(txn.context, txn.view, seen), seen.where.pane
            screen = whole_screen(harness, lambda: txn.view.screen(pane) or "") if harness else ""
            if harness and shows(harness.draft, screen):
                raise refuse("draft_in_box", "the draft in its box would be lost", "attach")
            found = reading(txn.context, txn.view, seen, screen)
            if found.background:
                raise refuse("agent_working", "a job of its own still runs in the background", "wait")
            if (doing := found.activity) != "idle" or not harness:
                raise refuse(
                    "agent_working",
                    f"it is {doing or 'not shown to be idle'}",
                    "answer" if doing == "blocked" else "wait",
                )
            try:
                if txn.view.pin("fm_agent") != seen.agents[0].pin:
                    raise NothingToResume("another program started its agent")
                resumable_conversation(txn, harness, seen.agents)
            except NothingToResume as cause:
                raise refuse("not_resumable", f"it could not be woken, since {cause}", "exit") from None

        def apply() -> Asleep:
            with txn.journalled(seen, intent="asleep"):
                reporting.signal(txn, "stopping")
                if found:
                    looks.mark(txn.home, txn.task_id, idle=not found.unread)
                stop_processes(txn, seen, may_kill=False)
                txn.context.plugins.call_past_crashes("fm_stopped", call=txn.call)
            return Asleep(result="asleep", task=txn.task_id, harness=recorded)

        return Plan(lambda: describe_stop(txn, seen), apply)
