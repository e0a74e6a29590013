"""From the state of the fleet to the next verbs. It is a pure function, and every retry in it is bounded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MOST_HAND_BACKS, MOST_RESUMES, MOST_LIMITS = 3, 2, 12
#: A message that the agent has queued begins its turn within this long of the last one's end.
SETTLING = 1.5
#: How long a state may stay unclear before a person is asked to look.
PATIENCE = 60
#: How long a job may run in the background after its turn. A server would never end.
BACKGROUND_PATIENCE = 1800
_LONGEST_PAUSE = 3600
_TROUBLES = {
    "blocked": "its agent asks a question",
    "failed": "its agent's turn ended in an error",
    "stalled": "its agent is silent on a screen that is not recognised",
    "stopped": "its agent was stopped",
}
_OVER_BUDGET = "the budget is spent"

Kind = Literal["start", "land", "tear down", "resume", "go on", "move", "hand back"]


class Job(NamedTuple):
    """What is known of one task. One that is not `managed` only takes a slot, or shows a limit."""

    task: str
    project: str
    harness: str
    state: str  #: A status row's.
    since: float  #: When that state began.
    managed: bool = True
    land: bool = False
    waits_for: Sequence[str] = ()
    parent: str | None = None  #: The task that it is stacked on.
    fallback: str | None = None
    background: bool = False  #: Its turn is over, and it is `working` only because a job still runs.
    #: How its last turn ended, if it did so after the last prompt: `ended`, `interrupted` and so on.
    #: A turn or a background job that its agent's death cut off has no ending.
    ending: str | None = None
    resets_at: float | None = None
    has_work: bool = False
    asks: bool = False  #: Its last reply ends in a question.
    died_asking: bool = False  #: A question went with its agent, and nobody has prompted it since.
    has_landed: bool = False
    unfinished: str | None = None  #: A verb that was cut short.
    hand_backs: int = 0
    resumes: int = 0
    limits: int = 0
    obstacle: str | None = None  #: Why its last landing failed, if its agent can mend that.
    doing: Kind | None = None  #: An action of ours that is under way.
    not_before: float = 0  #: Set after an action that may well work in a moment.
    failure: str | None = None  #: Why our last action failed, for as long as the task has not moved since.


class Rules(NamedTuple):
    jobs: int
    budget_spent: bool = False
    first_pause: float = 60  #: At a limit with no known end. It doubles each time.


class Action(NamedTuple):
    kind: Kind
    task: str
    harness: str | None = None  #: For `start` and `move`.


@dataclass
class Decision:
    actions: list[Action] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  #: For a person, and why.
    waiting: dict[str, str] = field(default_factory=dict)
    #: Those of `waiting` that would start, but for a budget or a usage limit.
    held: list[str] = field(default_factory=list)
    working: list[str] = field(default_factory=list)
    finished: list[str] = field(default_factory=list)
    pauses: dict[str, float] = field(default_factory=dict)  #: Until when each harness is at its limit.
    look_again_at: float | None = None
    #: Whether anything can still happen without a person.
    moving: bool = False

    def wake_at(self, moment: float) -> None:
        self.look_again_at, self.moving = min(moment, self.look_again_at or moment), True


def decide(jobs: Sequence[Job], rules: Rules, pauses: Mapping[str, float], now: float) -> Decision:
    """`pauses` are the last decision's: a limit outlasts the task that met it."""
    decision = Decision(pauses=_pauses(jobs, rules, pauses, now))
    wanting_a_slot: list[Action] = []
    to_land: list[tuple[Job, Action]] = []
    by_task = {job.task: job for job in jobs}
    for job in jobs:
        if _takes_a_slot(job, now):
            decision.working.append(job.task)
        if not job.managed or not (action := _next_for(job, rules, decision, now)):
            continue
        if action.kind == "land" and (parent := by_task.get(job.parent or "")) and _goes_first(parent):
            decision.waiting[job.task] = parent.task
            decision.moving |= not parent.managed
        elif action.kind in ("land", "tear down"):
            to_land.append((job, action))
        else:
            wanting_a_slot.append(action)
    landing_in = {job.project for job in jobs if job.doing == "land"}
    for job, action in sorted(to_land, key=lambda each: each[0].since):
        if job.project not in landing_in:
            landing_in.add(job.project)
            decision.actions.append(action)
    free = rules.jobs - len(decision.working)
    wanting_a_slot.sort(key=lambda action: action.kind == "start")
    decision.actions += wanting_a_slot[: max(free, 0)]
    decision.waiting |= {action.task: "a free slot" for action in wanting_a_slot[max(free, 0) :]}
    decision.moving |= bool(decision.actions or wanting_a_slot)
    return decision


def _goes_first(parent: Job) -> bool:
    """Its child would land in its branch, under its turn or ahead of its own landing."""
    return parent.land or (parent.state in ("working", "busy") and not parent.background)


def _is_at_work(job: Job, now: float) -> bool:
    return job.state in ("working", "busy") and not (
        job.background and now >= job.since + BACKGROUND_PATIENCE
    )


def _takes_a_slot(job: Job, now: float) -> bool:
    if job.doing:
        return job.doing not in ("land", "tear down")
    is_about_to_begin = job.managed and job.state in ("unknown", "idle", "finished") and job.ending is None
    return _is_at_work(job, now) or (
        is_about_to_begin and not (job.failure or job.died_asking) and now < job.since + PATIENCE
    )


def _limit_ends(job: Job, rules: Rules) -> float:
    """A known reset is often given only to the minute, and the agent may resume by itself after it."""
    if job.resets_at and (end := job.resets_at + rules.first_pause) > job.since:
        return end
    return job.since + min(rules.first_pause * 2.0**job.limits, _LONGEST_PAUSE)


def _pauses(jobs: Sequence[Job], rules: Rules, earlier: Mapping[str, float], now: float) -> dict[str, float]:
    pauses = dict(earlier)
    for job in jobs:
        if job.state == "limited" and not job.doing:
            pauses[job.harness] = max(pauses.get(job.harness, 0), _limit_ends(job, rules))
    return {harness: until for harness, until in pauses.items() if until > now}


def _next_for(job: Job, rules: Rules, decision: Decision, now: float) -> Action | None:
    """Return the task's action, or note in `decision` why it has none."""
    if job.doing or _is_at_work(job, now):
        decision.moving = True
    elif job.background:
        decision.left[job.task] = "its turn has long ended, and a job that it began still runs"
    elif job.failure:
        decision.left[job.task] = job.failure
    elif now < job.not_before:
        decision.wake_at(job.not_before)
    elif job.unfinished == "teardown":
        if job.land and job.has_landed:
            return Action("tear down", job.task)
        decision.left[job.task] = "its teardown was cut short"
    elif job.state == "queued":
        return _start(job, rules, decision)
    elif job.state == "limited":
        return _after_a_limit(job, rules, decision)
    elif job.state in _TROUBLES:
        decision.left[job.task] = _TROUBLES[job.state]
    elif job.died_asking:
        decision.left[job.task] = "its agent died while it asked a question"
    elif job.ending == "ended" and job.state != "unknown":
        return _after_a_turn(job, rules, decision, now)
    elif job.state == "died" and not job.ending:
        return _after_a_death(job, rules, decision)
    elif job.ending:
        decision.left[job.task] = (
            "its turn was interrupted" if job.ending == "interrupted" else _TROUBLES["failed"]
        )
    elif now < job.since + PATIENCE:
        decision.wake_at(job.since + PATIENCE)
    else:
        decision.left[job.task] = "nothing shows that its agent has had a turn"
    return None


def _start(job: Job, rules: Rules, decision: Decision) -> Action | None:
    if job.waits_for:
        decision.waiting[job.task] = ", ".join(job.waits_for)
        return None
    action = _on_a_free_harness(Action("start", job.task, job.harness), "start", job, rules, decision)
    if action is None:
        decision.held.append(job.task)
    return action


def _after_a_limit(job: Job, rules: Rules, decision: Decision) -> Action | None:
    if job.limits >= MOST_LIMITS:
        decision.left[job.task] = f"it has met a usage limit {job.limits} times"
        return None
    return _on_a_free_harness(Action("go on", job.task), "move", job, rules, decision)


def _after_a_death(job: Job, rules: Rules, decision: Decision) -> Action | None:
    if job.resumes >= MOST_RESUMES:
        decision.left[job.task] = f"its agent has died {job.resumes + 1} times"
        return None
    return _on_a_free_harness(Action("resume", job.task), "move", job, rules, decision)


def _on_a_free_harness(
    action: Action, elsewhere: Kind, job: Job, rules: Rules, decision: Decision
) -> Action | None:
    """`action`; or, while the task's harness is at its limit, the kind `elsewhere` on its fallback."""
    if rules.budget_spent:
        (decision.waiting if job.state == "queued" else decision.left)[job.task] = _OVER_BUDGET
        return None
    if job.harness not in decision.pauses:
        return action
    if job.fallback and job.fallback not in decision.pauses:
        return Action(elsewhere, job.task, job.fallback)
    decision.waiting[job.task] = f"the usage limit of {job.harness}"
    decision.wake_at(min(decision.pauses[name] for name in (job.harness, job.fallback) if name))
    return None


def _after_a_turn(job: Job, rules: Rules, decision: Decision, now: float) -> Action | None:
    if now < job.since + SETTLING:
        decision.wake_at(job.since + SETTLING)
    elif job.asks:
        decision.left[job.task] = "its reply ends in a question"
    elif not job.land:
        decision.finished.append(job.task)
    elif not (job.has_work or job.has_landed):
        decision.left[job.task] = "its turn ended with no work"
    elif not job.obstacle:
        return Action("land", job.task)
    elif job.hand_backs >= MOST_HAND_BACKS:
        decision.left[job.task] = f"{job.obstacle}, after {job.hand_backs} hand-backs"
    elif rules.budget_spent:
        decision.left[job.task] = f"{job.obstacle}, and {_OVER_BUDGET}"
    else:
        return _on_a_free_harness(
            Action("hand back", job.task), "move", job._replace(fallback=None), rules, decision
        )
    return None
