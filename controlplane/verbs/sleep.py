"""`fm-control <task> sleep`."""

from __future__ import annotations

from dataclasses import dataclass

from controlplane.agents import reporting
from controlplane.agents.activity import harness_of, reading
from controlplane.agents.console import whole_screen
from controlplane.endpoints.panes import require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import Refusal
from controlplane.harnesses.conversation import NothingToResume
from controlplane.harnesses.harness import shows
from controlplane.outcome import Outcome, success_line
from controlplane.store import looks
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import Done


class Asleep(Done):
    harness: str


@dataclass(frozen=True)
class Sleep(Change[Asleep]):
    """Stop an idle agent to free its memory. `send` and `attach` wake it with its conversation."""

    name, needs_agent, stops_agent, is_a_way_out = "sleep", True, True, True

    def check(self, task: Transaction) -> Plan:
        from controlplane.agents.plan import resumable_conversation
        from controlplane.agents.stop import describe_stop, stop_processes

        def refuse(code: str, cause: str, step: str) -> Refusal:
            return Refusal(
                code, f"task {task.task} cannot sleep: {cause}", next_step=f"fm-control {task.task} {step}"
            )

        seen, facts = task.observe(), {"harness": task.record.get("harness", "")}
        require_known(task, seen)
        began = task.journal.state["intent"] == "asleep"
        if began and not seen.agents and task.journal.unfinished != self.name:
            return Plan(list, lambda: success_line("already-asleep", task.task, facts))
        if not (seen.agents or began):
            raise refuse("no_agent", "it has no running agent", "relaunch --resume")
        found = None
        if seen.agents and not (began and task.journal.unfinished == self.name):
            harness, pane = harness_of(task.context, task.view, seen), seen.where.pane
            screen = whole_screen(harness, lambda: task.view.screen(pane) or "") if harness else ""
            if harness and shows(harness.draft, screen):
                raise refuse("draft_in_box", "the draft in its box would be lost", "attach")
            found = reading(task.context, task.view, seen, screen)
            if found.background:
                raise refuse("agent_working", "a job of its own still runs in the background", "wait")
            if (doing := found.activity) != "idle" or not harness:
                raise refuse(
                    "agent_working",
                    f"it is {doing or 'not shown to be idle'}",
                    "answer" if doing == "blocked" else "wait",
                )
            try:
                if task.view.pin("fm_agent") != seen.agents[0].pin:
                    raise NothingToResume("another program started its agent")
                resumable_conversation(task, harness, seen.agents)
            except NothingToResume as cause:
                raise refuse("not_resumable", f"it could not be woken, since {cause}", "exit") from None

        def apply() -> Outcome:
            with task.journalled(seen, intent="asleep"):
                reporting.signal(task, "stopping")
                if found:
                    looks.mark(task.home, task.task, idle=not found.unread)
                stop_processes(task, seen, may_kill=False)
                task.context.plugins.call_past_crashes("fm_stopped", call=task)
            return success_line("asleep", task.task, facts)

        return Plan(lambda: describe_stop(task, seen), apply)
