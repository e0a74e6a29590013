"""Which tasks a bulk verb acts on, and why it leaves each of the others that were asked for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

from controlplane.agents.traffic import Traffic
from controlplane.context import Context
from controlplane.endpoints.calls import ReadingCall
from controlplane.errors import ControlError, misuse
from controlplane.store import history, queue
from controlplane.store.attempts import Attempt
from controlplane.store.home import Home, check_task_id
from controlplane.store.record import instance_of, named_task, read_record
from controlplane.survey.activity import activities
from controlplane.survey.entries import Diagnostic, Entry
from controlplane.survey.rows import intent_of
from controlplane.survey.survey import Survey, in_parallel, tasks_in
from controlplane.text import parse_duration
from controlplane.verbs.premise import Premise, current_instance, from_text
from controlplane.verbs.request import Pathlike, Request, TaskRequest, option
from controlplane.worktrees.landed import has_landed

_MOST_JOBS = 64
_GIT_AT_ONCE = 4


@dataclass(frozen=True)
class Filter(Request[Any]):
    """Which tasks a bulk verb is for, and how many it works on at a time."""

    tasks: Sequence[str] = option("task ids", "task", positional=True, many=True)
    _: KW_ONLY
    all: bool = option("every task")
    project: Pathlike | None = option(
        "filter: tasks of this project, by its name or a path in it", "PROJECT", short="-p"
    )
    backend: str | None = option("filter: tasks on this backend", "B")
    harness: str | None = option("filter: tasks with this harness", "H")
    stopped: bool = option("filter: tasks whose agent has stopped")
    gone: bool = option("filter: tasks whose agent has stopped and whose pane is gone or another's")
    landed: bool = option("filter: tasks whose commits are all merged, with nothing uncommitted")
    idle_for: float | str | None = option(
        "filter: agents that have been idle this long, such as 30m", "AGE", convert=parse_duration
    )
    jobs: int | None = option("how many at a time (default: 4)", "N", convert=int)

    def __post_init__(self) -> None:
        super().__post_init__()
        for task in self.tasks:
            check_task_id(task)
        if self.jobs not in (None, *range(1, _MOST_JOBS + 1)):
            raise misuse(f"--jobs must be from 1 to {_MOST_JOBS}")
        if self.all and self.tasks:
            raise misuse("give task ids or --all, not both")


class Selection(NamedTuple):
    chosen: list[str]
    skipped: dict[str, str]
    #: The chosen tasks whose stop may end this very command. They go last, one at a time.
    callers: set[str]
    #: A line about each chosen task, for a person who is asked to agree.
    plan: list[str]
    diagnostics: list[Diagnostic]
    #: Why each task was chosen, which its verb checks again when its turn comes.
    premises: dict[str, Premise]


def select(
    context: Context,
    wanted: Filter,
    verb: TaskRequest[Any] | None,
    *,
    fallen_only: bool,
    to_show: bool = False,
    attempt: Attempt | None = None,
) -> Selection:
    """`fallen_only` leaves out the agents that run, or were stopped on purpose.

    `to_show` says that a person will agree to the plan, so what it says of each agent has to stay true.
    A rerun's `attempt` finishes the tasks that it had begun, whether or not they still fit the filters.
    """
    named = list(
        dict.fromkeys(named_task(context.home, each, context.caller.directory) for each in wanted.tasks)
    )
    # These were picked, and agreed to, on the host that has sent the command.
    agreed = from_text(context.caller.premises)
    removed = [task for task in named if verb and verb.may_remove_task and _was_removed(context.home, task)]
    queued = _queued(context, wanted, named) if verb and verb.removes_task else []
    past = _with_remains(context, wanted, verb, named) if verb else []
    exempt = {*agreed, *removed, *queued, *past}
    _require_known(context, wanted, [task for task in named if task not in exempt])
    of_project = tasks_in(context.home, str(wanted.project)) if wanted.project else None
    survey = Survey(context, named or of_project)
    needs_activity = to_show or wanted.landed or wanted.idle_for is not None
    doing = activities(survey, thorough=True) if needs_activity else {}
    mismatches = in_parallel(
        lambda entry: _mismatch(survey, entry, wanted, of_project, doing.get(entry.task)),
        survey.entries,
        most=_GIT_AT_ONCE if wanted.landed else 1,
    )
    chosen, resumed, skipped = [], [], dict.fromkeys(removed, "it has been torn down already")
    for entry, mismatch in mismatches.items():
        at_rest = wanted.landed and doing.get(entry.task) == "idle"
        was_begun = attempt and attempt.had_begun(entry.journal)
        may_be_live = named or not (verb and verb.removes_task)
        is_cut_short = was_begun and entry.journal and entry.journal.unfinished
        if is_cut_short and (may_be_live or survey.agent_state(entry) == "stopped"):
            chosen.append(entry)
            resumed.append(entry.task)
            continue
        if mismatch and (was_begun or entry.task in agreed):
            skipped[entry.task] = mismatch
            continue
        if mismatch and named:
            raise _filtered_out(entry.task, mismatch)
        if mismatch:
            continue
        if not (named or at_rest) and (reason := _reason_to_leave(survey, entry, verb, fallen_only)):
            skipped[entry.task] = reason
        else:
            chosen.append(entry)
    plan = [_described(survey, entry, doing.get(entry.task)) for entry in chosen]
    # A teardown that was killed at its very end has a journal and no record, and is finished by name.
    unlisted = [
        task
        for task in dict.fromkeys([*named, *queued])
        if task not in {*removed, *(entry.task for entry in survey.entries)}
    ]
    tasks = [*(entry.task for entry in chosen), *unlisted]
    callers = {entry.task for entry in chosen if verb and verb.stops_caller(context, entry.task)}
    unseen = [each for each in survey.diagnostics if each.task not in (*tasks, *removed)]
    premises = {task: Premise(instance=current_instance(context.home, task)) for task in unlisted}
    for entry in chosen:
        premise = _premise(entry, wanted)
        if entry.task in resumed:  # the filters were put to it when it was begun
            premise = Premise(instance=premise.instance)
        elif fallen_only:
            premise = replace(premise, stopped=True, intent="running")
        if verb and verb.removes_task and (to_show or not named):
            at_work = to_show and doing.get(entry.task) in ("working", "blocked")
            premise = replace(premise, stopped=survey.agent_state(entry) == "stopped", no_turn=not at_work)
        premises[entry.task] = premise
    premises |= agreed
    if attempt:
        premises = {task: replace(premise, attempt=attempt.id) for task, premise in premises.items()}
    in_order = sorted(tasks, key=callers.__contains__)
    return Selection(in_order, skipped, callers, [*plan, *unlisted], unseen, premises)


def _queued(context: Context, wanted: Filter, named: Sequence[str]) -> list[str]:
    """The queued tasks that a teardown is for: those that it names, or with --all alone every one."""
    if wanted.given().keys() - {"jobs"} == {"all"}:
        return list(queue.read(context.home))
    return [task for task in named if queue.find(context.home, task)]


def _with_remains(
    context: Context, wanted: Filter, verb: TaskRequest[Any], named: Sequence[str]
) -> list[str]:
    """The named tasks that have no record, and of which the verb can show something all the same."""
    unrecorded = (task for task in named if not os.path.lexists(context.home.record_path(task)))
    found = [task for task in unrecorded if verb.has_remains(context, task)]
    if found and wanted.given().keys() - {"tasks", "jobs"}:
        raise _filtered_out(found[0], "it has no record for a filter to go by")
    return found


def _filtered_out(task: str, cause: str) -> ControlError:
    message = f"task {task} is named, and a filter leaves it out: {cause}"
    return ControlError("filtered_out", message, next_step="leave out that task, or the filter")


def _was_removed(home: Home, task: str) -> bool:
    """Whether there has been such a task, and nothing is left of it. Any other missing name is a slip."""
    if any(
        map(os.path.lexists, (home.record_path(task), home.journal_path(task), queue.prompt_path(home, task)))
    ):
        return False
    return home.ended_path(task).exists() or any(
        each["verb"] == "teardown" for each in history.read(home, task)
    )


def _premise(entry: Entry, wanted: Filter) -> Premise:
    """What the filters ask of a task. Its project comes with its instance."""
    return Premise(
        instance=instance_of(entry.record) if entry.record else None,
        backend=wanted.backend,
        harness=wanted.harness,
        landed=wanted.landed,
        pane_gone=wanted.gone,
        stopped=wanted.stopped or wanted.gone,
        idle_for=None if wanted.idle_for is None else float(wanted.idle_for),
    )


def _described(survey: Survey, entry: Entry, doing: str | None) -> str:
    """After a reboot every task is stopped, so the plan says which of them nobody stopped."""
    agent: str = survey.agent_state(entry)
    if agent == "stopped" and intent_of(entry) == "running":
        agent += " but meant to be running"
    if doing in ("working", "blocked"):
        agent += " and in the middle of a turn"
    return f"{entry.task}: agent {agent}, worktree {entry.record.get('worktree', 'unknown')}"


def _require_known(context: Context, wanted: Filter, named: list[str]) -> None:
    """A slip in one name stops the command before it has touched any task."""
    home = context.home
    home.require()
    for task in named:
        if not os.path.lexists(home.record_path(task)) and not os.path.lexists(home.journal_path(task)):
            read_record(home, task)
    if wanted.backend and wanted.backend not in context.plugins.backend_names:
        context.backend(wanted.backend)
    if wanted.harness and not context.harnesses.family(wanted.harness):
        context.harnesses.named(wanted.harness)


def _mismatch(
    survey: Survey, entry: Entry, wanted: Filter, of_project: list[str] | None, doing: str | None
) -> str | None:
    recorded, agent = entry.record.harness, survey.agent_state(entry)
    family = survey.context.harnesses.family(recorded)
    if of_project is not None and entry.task not in of_project:
        return f"it is not in {wanted.project}"
    if wanted.backend not in (None, entry.backend_name):
        return f"it is not on {wanted.backend}"
    if wanted.harness not in (None, recorded, family and family.name):
        return f"its harness is not {wanted.harness}"
    if (wanted.stopped or wanted.gone) and agent != "stopped":
        return f"its agent is {agent}"
    if wanted.gone and survey.seen[entry.task].endpoint not in ("gone", "foreign"):
        return "its pane is still there"
    if wanted.idle_for is not None:
        traffic = Traffic.of(survey.agents_of(entry)[0]) if doing == "idle" else None
        if not traffic or traffic.quiet_for < float(wanted.idle_for):
            return "it has not been idle that long"
    if wanted.landed and not (
        entry.view and has_landed(entry.record, ReadingCall(survey.context, entry.view).wired_files())
    ):
        return "its work has not all landed"
    return None


def _reason_to_leave(
    survey: Survey, entry: Entry, verb: TaskRequest[Any] | None, fallen_only: bool
) -> str | None:
    """Why a task that was not named is none of this command's business."""
    agent = survey.agent_state(entry)
    if entry.state == "remote":
        return f"it runs on {entry.record['remote_host']}"
    if (
        verb
        and verb.needs_agent
        and agent == "stopped"
        and not (verb.wakes_agent and intent_of(entry) == "asleep")
    ):
        return "it is asleep" if intent_of(entry) == "asleep" else "its agent is stopped"
    if verb and verb.removes_task and agent != "stopped":
        return f"its agent is {agent}; name the task to tear it down all the same"
    if not fallen_only:
        return None
    if agent == "alive":
        return "its agent is running"
    if entry.journal and entry.journal.unfinished == "teardown":
        return f"it was being torn down; fm-teardown {entry.task} finishes that"
    return {"stopped": "it was stopped on purpose", "asleep": "it is asleep"}.get(intent_of(entry))
