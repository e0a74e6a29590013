"""`fm-control <task> relaunch`: replace the agent, in the same worktree and if possible the same pane."""

from __future__ import annotations

from dataclasses import dataclass, field

from controlplane.agents import brief, reporting
from controlplane.agents.activity import was_cut_off
from controlplane.agents.moving import plan_move
from controlplane.agents.placement import place_for_launch, require_launchable, wake_runtime
from controlplane.agents.plan import LaunchPlan, can_resume, plan_launch, recorded_choice
from controlplane.agents.rerun import is_rerun, killed_launch, request_of
from controlplane.agents.start import launch
from controlplane.agents.stop import describe_stop, lingering_script, stop_processes
from controlplane.agents.turns import turns_of
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Choice
from controlplane.outcome import Outcome, success_line
from controlplane.processes.table import Process
from controlplane.store import files
from controlplane.store.journal import NO_RUN, State
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import EFFORTS, Done, Option, option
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

    def check(self, task: Transaction) -> Plan:
        return _check(task, self)


@dataclass(frozen=True, kw_only=True)
class Wake(Relaunch):
    """Bring back an agent that is asleep, with its conversation, and tell it nothing."""

    waking: bool = field(default=True, metadata={"option": Option(None)})

    def check(self, task: Transaction) -> Plan:
        if (seen := task.observe()).agents and not is_rerun(task):
            # A person has started it by hand, or a sleep did not get as far as the stop.
            def apply() -> Outcome:
                task.journal.put(**(NO_RUN | State(intent="running", stopping=None)))
                return success_line("awake", task.task, {}, pid=seen.agents[0].pid)

            return Plan(list, apply)
        return _check(task, self, silent=True)


@dataclass(frozen=True, kw_only=True)
class Revive(Relaunch):
    """Bring back an agent that has died. It is told to go on only if it was cut off in a turn."""

    reviving: bool = field(default=True, metadata={"option": Option(None)})

    def check(self, task: Transaction) -> Plan:
        return _check(task, self, untold=not was_cut_off(task.context, task.view))


def _check(task: Transaction, request: Relaunch, *, silent: bool = False, untold: bool = False) -> Plan:
    """`silent` wakes the agent. `untold` gives it no prompt, unless it never got as far as its brief."""
    task.reserve_worktree()
    choice = _choose(task)
    _require_relaunchable(task)
    note = request.note
    old_text = brief.read_brief(choice.brief, task.task)
    text = brief.with_note(old_text, note)
    rewrites_brief = choice.notes_in_brief and text != old_text
    if rewrites_brief:
        files.require_real_folder(choice.brief.parent)
        if choice.brief.is_symlink():
            task.warn(f"{choice.brief} is a link; a copy with the note takes its place")

    seen = task.observe()
    previous = (task.journal.state["request"] if is_rerun(task) else None) or request_of(task)
    if finish := killed_launch(task, seen):
        return Plan(list, lambda: _report(task, previous["from"], finish(), resumed=None))
    resume_with = f"{brief.RELAUNCH_NOTICE}\n\n{note or ''}".strip() if request.resume else None
    nearby = [*seen.agents, *filter(None, [seen.where.root])]
    opening = brief.with_notice(text)
    if silent or (untold and can_resume(task, choice, nearby)):
        resume_with = ""
    elif untold and _may_have_begun(task, choice):
        task.warn(f"nothing to resume for task {task.task}; its agent starts fresh, and is told nothing")
        opening, resume_with = "", None
    plan = plan_launch(task, choice, opening, resume_with=resume_with, nearby=nearby)
    move = plan_move(task, seen, request.backend)
    if move is None:
        require_launchable(task, seen)

    def apply() -> Outcome:
        with task.journalled(
            seen,
            intent="asleep" if silent else "running",
            request={**request_of(task), "from": previous["from"]},
        ):
            before = seen if move else wake_runtime(task, seen)
            reporting.signal(task, "stopping")
            after = stop_processes(task, before, may_kill=task.force)
            task.context.plugins.call("fm_stopped", call=task)
            if script := lingering_script(before):
                raise Refusal(
                    "foreground_busy",
                    f"{script}, which had started the agent of task {task.task}, still runs in its pane",
                    next_step="end that script, then run this command again",
                )
            if rewrites_brief:
                task.stage("note")
                # Read again: the agent may have written there as it stopped.
                brief.write_brief(
                    choice.brief, brief.with_note(brief.read_brief(choice.brief, task.task), note)
                )
                task.changed("added the note")
            agent = launch(task, plan, place_for_launch(task, move() if move else after))
            task.journal.put(intent="running")
        return _report(task, previous["from"], agent, resumed=plan.command.resumed)

    noting = [f"add the note to {choice.brief}"] if rewrites_brief else []
    return Plan(lambda: _steps(task, seen, noting, plan, request.backend if move else None), apply)


def _may_have_begun(task: Transaction, choice: Choice) -> bool:
    """For an agent with nothing to resume. One that saves its turns and has saved none has done nothing."""
    turns = turns_of(task.view)
    saves_turns = task.context.harnesses.named(choice.harness).resume
    return not (saves_turns and turns.is_of(task.view)) or turns.began_at is not None


def _choose(task: Transaction) -> Choice:
    record, options = task.record, task.options
    recorded, family = record.get("harness", ""), task.recorded_harness()
    choice = recorded_choice(record, task.home.brief_path(task.task))
    choice.harness = family.name if family else recorded
    if family and family.name != recorded and "harness" not in options:
        raise ControlError(
            "harness_ambiguous",
            f"task {task.task} was started as '{recorded}', and its original launch command cannot be "
            f"reconstructed from its recorded basename: a relaunch would substitute the canonical adapter "
            f"'{family.name}'. Pass an explicit --harness",
            next_step=f"fm-control {task.task} relaunch --harness {family.name}",
        )
    task.context.plugins.call("fm_choose", call=task, choice=choice)
    if options.get("harness", choice.harness) != choice.harness:
        choice.harness, choice.model, choice.effort = options["harness"], None, None
    for name in ("model", "effort"):
        if name in options:
            setattr(choice, name, None if options[name] == "default" else options[name])
    return choice


def _require_relaunchable(task: Transaction) -> None:
    if (kind := task.record.get("kind") or "ship") not in _KINDS:
        raise ControlError("unknown_kind", f"task {task.task} has the unknown kind '{kind}'")
    if task.journal.state["releasing"]:
        raise Refusal(
            "unfinished_transaction",
            f"a teardown of task {task.task} had begun to remove its worktree",
            next_step=f"fm-teardown {task.task}",
        )
    require_usable(task)


def _steps(
    task: Transaction, seen: Observation, noting: list[str], plan: LaunchPlan, moving_to: str | None
) -> list[str]:
    if moving_to:
        closing = [f"close pane {pane.id} ({task.view.target})" for pane in [seen.where.pane] if pane]
        return [*describe_stop(task, seen), *noting, *closing, f"open a {moving_to} pane", plan.describe()]
    waking = [] if seen.server_running else [f"start {task.backend.name} and reuse what it restores"]
    opening = [] if seen.where.pane else [f"open a pane labelled {task.view.labels[0]}: {seen.where.why}"]
    return [*waking, *describe_stop(task, seen), *noting, *opening, plan.describe()]


def _report(task: Transaction, previous: str, agent: Process, *, resumed: bool | None) -> Outcome:
    record = task.record
    facts = {
        "harness": record["harness"],
        "from": previous,
        "model": record["model"],
        "effort": record["effort"],
        "backend": task.backend.name,
        "endpoint": task.view.target,
        "worktree": record["worktree"],
    }
    return success_line("relaunched", task.task, facts, pid=agent.pid, resumed=resumed)
