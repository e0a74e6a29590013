"""`fm-control <task> relaunch`: replace the agent, in the same worktree and if possible the same pane."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from controlplane import next_steps
from controlplane.agents import brief, reporting
from controlplane.agents.activity import was_cut_off
from controlplane.agents.moving import plan_move
from controlplane.agents.placement import place_for_launch, require_launchable, wake_runtime
from controlplane.agents.plan import LaunchPlan, can_resume, plan_launch, recorded_choice
from controlplane.agents.rerun import is_rerun, killed_launch, request_of
from controlplane.agents.start import launch
from controlplane.agents.stop import describe_stop, lingering_script, stop_processes
from controlplane.agents.turns import turns_of
from controlplane.effects import Effect
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Choice
from controlplane.processes.table import Process
from controlplane.results import (
    Done,
)
from controlplane.store import files
from controlplane.store.journal import NO_RUN, State
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import EFFORTS, Option, option
from controlplane.worktrees.provision import require_usable

_KINDS = ("ship", "scout", "secondmate")


class Relaunched(Done):
    harness: str
    from_: str
    model: str
    effort: str
    backend: str
    endpoint: str
    worktree: str
    pid: int
    resumed: bool | None

    on_line: ClassVar[Sequence[str]] = (
        "harness",
        "from_",
        "model",
        "effort",
        "backend",
        "endpoint",
        "worktree",
    )

    @property
    def next_step(self) -> next_steps.Command | None:
        return next_steps.control(self.task, "wait")


@dataclass(frozen=True, kw_only=True)
class Relaunch(Change[Relaunched]):
    """Replace the agent, in the same worktree and if possible the same pane."""

    name, starts_agent, stops_agent = "relaunch", True, True
    force: bool = option("kill an agent that ignores SIGTERM")
    backend: str | None = option("close the task's pane, and open one in this runtime", "B", in_bulk=False)
    harness: str | None = option(
        "change the agent program, which resets the model and the effort", "H", in_bulk=False
    )
    model: str | None = option("the agent's model, or 'default'", "M")
    effort: str | None = option(", ".join(EFFORTS), "E", choices=EFFORTS)
    note: str | None = option(
        "a progress note for the new agent, added to the end of the brief",
        "TEXT",
        from_file=("--note-file", 1 << 20),
    )
    resume: bool = option("carry on the task's own conversation")

    def check(self, txn: Transaction) -> Plan[Relaunched]:
        return _check(txn, self)


@dataclass(frozen=True, kw_only=True)
class Wake(Relaunch):
    """Bring back an agent that is asleep, with its conversation, and tell it nothing."""

    waking: bool = field(default=True, metadata={"option": Option(None)})

    def check(self, txn: Transaction) -> Plan[Relaunched]:
        if (seen := txn.observe()).agents and not is_rerun(txn):
            # A person has started it by hand, or a sleep did not get as far as the stop.
            def apply() -> Relaunched:
                txn.journal.put(**(NO_RUN | State(intent="running", stopping=None)))
                return _report(txn, txn.record.harness, seen.agents[0], resumed=None).but(result="awake")

            return Plan(list, apply)
        return _check(txn, self, silent=True)


@dataclass(frozen=True, kw_only=True)
class Revive(Relaunch):
    """Bring back an agent that has died. It is told to go on only if it was cut off in a turn."""

    reviving: bool = field(default=True, metadata={"option": Option(None)})

    def check(self, txn: Transaction) -> Plan[Relaunched]:
        return _check(txn, self, untold=not was_cut_off(txn.context, txn.view))


def _check(
    txn: Transaction, request: Relaunch, *, silent: bool = False, untold: bool = False
) -> Plan[Relaunched]:
    """`silent` wakes the agent. `untold` gives it no prompt, unless it never got as far as its brief."""
    txn.reserve_worktree()
    choice = _choose(txn, request)
    _require_relaunchable(txn)
    note = request.note
    old_text = brief.read_brief(choice.brief, txn.task_id)
    text = brief.with_note(old_text, note)
    rewrites_brief = choice.notes_in_brief and text != old_text
    if rewrites_brief:
        files.require_real_folder(choice.brief.parent)
        if choice.brief.is_symlink():
            txn.warn(f"{choice.brief} is a link; a copy with the note takes its place")

    seen = txn.observe()
    previous = (txn.journal.state["request"] if is_rerun(txn) else None) or request_of(txn)
    if finish := killed_launch(txn, seen):
        return Plan(list, lambda: _report(txn, previous["from"], finish(), resumed=None))
    resume_with = f"{brief.RELAUNCH_NOTICE}\n\n{note or ''}".strip() if request.resume else None
    nearby = [*seen.agents, *filter(None, [seen.where.root])]
    opening = brief.with_notice(text)
    if silent or (untold and can_resume(txn, choice, nearby)):
        resume_with = ""
    elif untold and _may_have_begun(txn, choice):
        txn.warn(f"nothing to resume for task {txn.task_id}; its agent starts fresh, and is told nothing")
        opening, resume_with = "", None
    elif (
        request.resume
        and seen.agents
        and not can_resume(txn, choice, nearby)
        and _may_have_begun(txn, choice)
    ):
        raise Refusal(
            "not_resumable",
            f"nothing to resume for task {txn.task_id}, and its running agent's conversation would be lost",
            next_step="leave out --resume to start fresh, with the whole brief",
        )
    if resume_with is not None and (held := txn.view.held_prompt):  # the conversation has never seen it
        resume_with = f"{held['text']}\n\n{note or ''}".strip()
    plan = plan_launch(txn, choice, opening, resume_with=resume_with, nearby=nearby)
    move = plan_move(txn, seen, request.backend)
    if move is None:
        require_launchable(txn, seen)

    def apply() -> Relaunched:
        with txn.journalled(
            seen,
            intent="asleep" if silent else "running",
            request={**request_of(txn), "from": previous["from"]},
        ):
            before = seen if move else wake_runtime(txn, seen)
            reporting.signal(txn, "stopping")
            after = stop_processes(txn, before, may_kill=txn.force)
            txn.call_hook("fm_stopped")
            if script := lingering_script(before):
                raise Refusal(
                    "foreground_busy",
                    f"{script}, which had started the agent of task {txn.task_id}, still runs in its pane",
                    next_step="end that script, then run this command again",
                )
            if rewrites_brief:
                txn.stage("note")
                # Read again: the agent may have written there as it stopped.
                brief.write_brief(
                    choice.brief, brief.with_note(brief.read_brief(choice.brief, txn.task_id), note)
                )
                txn.changed(Effect.NOTE_ADDED)
            agent = launch(txn, plan, place_for_launch(txn, move() if move else after))
            txn.journal.put(intent="running")
        return _report(txn, previous["from"], agent, resumed=plan.command.resumed)

    noting = [f"add the note to {choice.brief}"] if rewrites_brief else []
    return Plan(lambda: _steps(txn, seen, noting, plan, request.backend if move else None), apply)


def _may_have_begun(txn: Transaction, choice: Choice) -> bool:
    """For an agent with nothing to resume. One that saves its turns and has saved none has done nothing."""
    turns = turns_of(txn.view)
    saves_turns = txn.context.harnesses.named(choice.harness).resume
    return not (saves_turns and turns.is_of(txn.view)) or turns.began_at is not None


def _choose(txn: Transaction, request: Relaunch) -> Choice:
    record = txn.record
    recorded, family = record.harness, txn.recorded_harness()
    choice = recorded_choice(record, txn.home.brief_path(txn.task_id))
    choice.harness = family.name if family else recorded
    if family and family.name != recorded and not request.harness:
        raise ControlError(
            "harness_ambiguous",
            f"task {txn.task_id} was started as '{recorded}', and its original launch command cannot be "
            f"reconstructed from its recorded basename: a relaunch would substitute the canonical adapter "
            f"'{family.name}'. Pass an explicit --harness",
            next_step=f"fm-control {txn.task_id} relaunch --harness {family.name}",
        )
    txn.call_hook("fm_choose", choice=choice)
    if request.harness and request.harness != choice.harness:
        choice.harness, choice.model, choice.effort = request.harness, None, None
    if request.model:
        choice.model = None if request.model == "default" else request.model
    if request.effort:
        choice.effort = None if request.effort == "default" else request.effort
    return choice


def _require_relaunchable(txn: Transaction) -> None:
    if (kind := txn.record.kind or "ship") not in _KINDS:
        raise ControlError("unknown_kind", f"task {txn.task_id} has the unknown kind '{kind}'")
    if txn.journal.state["releasing"]:
        raise Refusal(
            "unfinished_transaction",
            f"a teardown of task {txn.task_id} had begun to remove its worktree",
            next_step=next_steps.teardown(txn.task_id),
        )
    require_usable(txn.call)


def _steps(
    txn: Transaction, seen: Observation, noting: list[str], plan: LaunchPlan, moving_to: str | None
) -> list[str]:
    if moving_to:
        closing = [f"close pane {pane.id} ({txn.view.target})" for pane in [seen.where.pane] if pane]
        return [*describe_stop(txn, seen), *noting, *closing, f"open a {moving_to} pane", plan.describe()]
    waking = [] if seen.server_running else [f"start {txn.backend.name} and reuse what it restores"]
    opening = [] if seen.where.pane else [f"open a pane labelled {txn.view.labels[0]}: {seen.where.why}"]
    return [*waking, *describe_stop(txn, seen), *noting, *opening, plan.describe()]


def _report(txn: Transaction, previous: str, agent: Process, *, resumed: bool | None) -> Relaunched:
    record = txn.record
    return Relaunched(
        result="relaunched",
        task=txn.task_id,
        harness=record.harness,
        from_=previous,
        model=record.get("model", "default"),
        effort=record.get("effort", "default"),
        backend=txn.backend.name,
        endpoint=txn.view.target,
        worktree=record.worktree,
        pid=agent.pid,
        resumed=resumed,
    )
