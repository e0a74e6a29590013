"""The runner's loop: look, decide, and hand each action to a worker."""

from __future__ import annotations

import contextlib
import gc
import math
import queue as threads_queue
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from controlplane.api.batch import succeeded
from controlplane.api.events import notify
from controlplane.api.runner import Night, Run, Undone, acting, spending
from controlplane.api.runner.deciding import Action, Decision, Job, Rules, decide
from controlplane.api.runner.facts import Facts, Known
from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.errors import ControlError, as_control_error
from controlplane.events import Event
from controlplane.landing.obstacles import Mendable
from controlplane.results import DryRun
from controlplane.store import accounts, history, locks, queue
from controlplane.store.config import seconds
from controlplane.survey.watch import Watch
from controlplane.verbs.premise import STALE
from controlplane.verbs.worker import Worker

_USUAL_JOBS = 4
#: These may well be gone in a moment.
_PASSING = (
    STALE,
    "lock_busy",
    "agent_working",
    "task_moved",
    "target_moved",
    "scan_incomplete",
    "outcome_unknown",
    "runtime_unreachable",
    "endpoint_lost",
)
_MOST_TRIES = 5
#: With `keep_going`, what a person may have mended is tried again after so many seconds, doubling.
_FIRST_RETRY, _MOST_RETRIES = 15, 10
_REST = 0.4
#: A change that shows in no state, such as a task's landing by hand, is noticed within this many seconds.
_LOOK_ANYWAY = 20
_SAID = {
    "start": ("started", "started {task} with {harness}"),
    "land": ("landed", "landed {task}"),
    "tear down": ("removed", "finished the teardown of {task}"),
    "resume": ("resumed", "resumed {task}, whose agent had died"),
    "go on": ("prompted", "told {task} to go on after the usage limit"),
    "move": ("moved", "moved {task} to {harness}"),
    "hand back": ("handed-back", "handed the failure back to {task}"),
}


class _Ended(NamedTuple):
    action: Action
    known: Known
    error: ControlError | None


@dataclass
class _Setback:
    """What has gone wrong with a task. It is forgotten when the task moves on, or the runner ends."""

    moment: object
    tries: int = 0
    not_before: float = 0
    failure: str | None = None
    failure_holds_until: float = math.inf
    obstacle: Mendable | None = None


class Runner:
    def __init__(self, context: Context, request: Run) -> None:
        self._context, self._request = context, request
        self._facts, self._ledger = Facts(context), spending.Ledger(context)
        self._ended: threads_queue.SimpleQueue[_Ended] = threads_queue.SimpleQueue()
        self._under_way: dict[str, tuple[Action, Worker]] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._decision = Decision()
        self._cost: float | None = None
        self._landed: list[str] = []
        self._limited_at: dict[str, float] = {}  #: When each harness was last seen to meet a limit.
        self._told: dict[
            str, tuple[object, str]
        ] = {}  #: Each task's last notice, which a retry does not repeat.

    def run(self) -> Night | DryRun:
        context, home = self._context, self._context.home
        context.require_sound()
        context.plugins.call("fm_admit", verb="run")
        home.require()
        watch = Watch(context)
        if self._request.budget:
            known = self._facts.gather(watch.survey, watch.readings)
            spending.require_known_costs(context, known.values())
        if self._request.dry_run:
            actions = self._decide(watch, {})[1].actions
            return DryRun.of("run", str(home.path), [f"{each.kind} {each.task}" for each in actions])
        home.make()
        home.data.mkdir(mode=0o700, exist_ok=True)
        gc.enable()
        with locks.held(home.state / ".runner.lock", f"another runner is at work in {home.path}"):
            try:
                self._loop(watch)
            except KeyboardInterrupt:
                if self._request.keep_going and not self._decision.moving:  # which is how such a run ends
                    self._ledger.close()
                return self._night().but(interrupted=True)
            finally:
                self._wind_down()
            self._ledger.close()
        return self._night()

    def _loop(self, watch: Watch) -> None:
        states, seen_before, decided_at = watch.states(), None, 0.0
        while True:
            has_news = self._take_in_endings()
            believed = next(states)
            seen = (believed, dict(watch.readings), self._queue_stamp())
            due = self._decision.look_again_at or float("inf")
            if has_news or seen != seen_before or time.time() >= min(due, decided_at + _LOOK_ANYWAY):
                seen_before, decided_at = seen, time.time()
                known, decision = self._decide(watch, believed)
                self._carry_out(known, decision)
                if not (decision.moving or self._under_way or self._request.keep_going):
                    return
            elif not self._under_way:
                time.sleep(_REST)
            self._context.listener(Event("waiting", self._progress()))

    def _queue_stamp(self) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return queue.path(self._context.home).stat().st_mtime_ns
        return None

    # Deciding.

    def _decide(self, watch: Watch, believed: Mapping[str, str]) -> tuple[dict[str, Known], Decision]:
        now = time.time()  # first, so that whatever is due by then has been looked into
        known = self._facts.gather(watch.survey, watch.readings)
        self._cost, has_unpriced = self._ledger.cost(watch.survey, known)
        budget = self._request.budget
        is_spent = budget is not None and (has_unpriced or (self._cost or 0) >= budget)
        rules = Rules(self._request.jobs or _USUAL_JOBS, is_spent, seconds("FM_CONTROL_LIMIT_PAUSE", 60))
        flickering = {task for task, state in believed.items() if state != watch.state_of(task)}
        jobs = [self._with_our_own(each, task in flickering) for task, each in known.items()]
        # A task whose record has just gone is still being worked on.
        jobs += [
            Job(task, "", "", "busy", now, doing=action.kind)
            for task, (action, _) in self._under_way.items()
            if task not in known
        ]
        return known, decide(jobs, rules, self._pauses_in_force(jobs), now)

    def _pauses_in_force(self, jobs: Sequence[Job]) -> dict[str, float]:
        """A turn that has ended well since a limit shows that it is over, whatever its reset was to be."""
        pauses = dict(self._decision.pauses)
        for job in sorted(jobs, key=lambda job: job.since):
            if job.state == "limited":
                self._limited_at[job.harness] = job.since
            elif job.ending == "ended" and job.since > self._limited_at.get(job.harness, math.inf):
                pauses.pop(job.harness, None)
        return pauses

    def _with_our_own(self, known: Known, is_flickering: bool) -> Job:
        job = known.job._replace(state="busy") if is_flickering else known.job
        if job.task in self._under_way:
            return job._replace(doing=self._under_way[job.task][0].kind)
        setback = self._setbacks.get(job.task)
        if setback is None or setback.moment != (known.instance, known.moment):
            self._setbacks.pop(job.task, None)
            return job
        obstacle = setback.obstacle.message if setback.obstacle else None
        failure = setback.failure if time.time() < setback.failure_holds_until else None
        return job._replace(not_before=setback.not_before, failure=failure, obstacle=obstacle)

    # Acting.

    def _carry_out(self, known: Mapping[str, Known], decision: Decision) -> None:
        started = {each.instance: task for task, each in known.items() if each.view and each.job.managed}
        self._ledger.note(started | {known[each.task].instance: each.task for each in decision.actions})
        earlier, self._decision = self._decision, decision
        held = {known[task].instance: decision.waiting[task] for task in decision.held}
        queue.note_held(self._context.home, held)
        for task, reason in decision.left.items():
            self._leave(known[task], reason, is_new=earlier.left.get(task) != reason)
        for task in decision.finished:
            if task not in earlier.finished:
                self._tell(task, "finished", f"{task} has finished, and is yours to review")
        for harness, until in decision.pauses.items():
            if earlier.pauses.get(harness) != until:
                end = time.strftime("%Y-%m-%d %H:%M", time.localtime(until))
                self._context.say(f"{harness} is at a usage limit until {end}")
        for task in (*decision.working, *(each.task for each in decision.actions)):
            if task in known and known[task].job.managed and known[task].question is None:
                self._note_reason(known[task], None)
        for action in decision.actions:
            self._begin(action, known[action.task])

    def _leave(self, known: Known, reason: str, *, is_new: bool) -> None:
        task, notice = known.job.task, ((known.instance, known.moment), reason)
        if is_new or known.job.state == "blocked":  # a question's hook may come before its words show
            self._note_reason(known, reason)
        is_a_retry = task in self._setbacks and self._told.get(task) == notice
        if is_new and not is_a_retry:
            self._told[task] = notice
            self._tell(task, "left", f"{task} needs you: {reason}")
            threading.Thread(target=notify, args=(self._context, task, reason), daemon=True).start()

    def _note_reason(self, known: Known, reason: str | None) -> None:
        """For the report and for status, which may run long after the runner has ended."""
        origin = {"origin": known.entry.origin} if known.entry else {}
        at, question = (time.time(), known.question) if reason else (0, None)
        accounts.update(
            self._context.home,
            known.job.task,
            known.instance,
            lambda account: account.but(left_because=reason, left_at=at, question=question, **origin),
        )

    def _begin(self, action: Action, known: Known) -> None:
        setback, worker = self._setbacks.get(action.task), Worker(self._context.caller)
        self._under_way[action.task] = (action, worker)
        self._context.changed(Effect.RUNNER_ACTED)

        def work() -> None:
            context, error = Context(self._context.home, self._context.caller), None
            try:
                with worker:
                    request, premise = acting.verb_for(
                        context, action, known, setback.obstacle if setback else None
                    )
                    acting.count(context, action, known)
                    succeeded(worker.run(context, request, action.task, premise))
            except Exception as raised:
                error = as_control_error(raised)
                if error.code in _PASSING and not context.effects:
                    with contextlib.suppress(OSError, ControlError):
                        acting.count(context, action, known, by=-1)
            has_landed = Effect.BASE_MOVED in context.effects or (
                known.job.has_landed and not known.job.has_work
            )
            is_teardowns = error and action.kind == "land" and has_landed and not isinstance(error, Mendable)
            self._ended.put(
                _Ended(action._replace(kind="tear down") if is_teardowns else action, known, error)
            )

        threading.Thread(target=work, daemon=True).start()

    def _take_in_endings(self) -> bool:
        if self._ended.empty():
            return False
        while not self._ended.empty():
            self._take_in(*self._ended.get())
        return True

    def _take_in(self, action: Action, known: Known, error: ControlError | None) -> None:
        task = action.task
        del self._under_way[task]
        if error is None:
            self._setbacks.pop(task, None)
            event, sentence = _SAID[action.kind]
            if action.kind in ("land", "tear down"):
                self._landed.append(task)
            message = sentence.format(task=task, harness=action.harness)
            self._tell(task, event, message, is_news=action.kind not in ("start", "land", "tear down"))
            return
        setback = self._setbacks.setdefault(task, _Setback((known.instance, known.moment)))
        setback.tries += 1
        if isinstance(error, Mendable) and action.kind == "land":
            setback.obstacle = error
            self._tell(task, "not-landed", f"{task} did not land: {error.message}")
        elif error.code in _PASSING and setback.tries < _MOST_TRIES:
            setback.not_before = time.time() + 2**setback.tries / 2
        elif error.code != "interrupted":
            failed = (
                "it has landed, but was not torn down"
                if action.kind == "tear down"
                else f"could not {action.kind}"
            )
            about = f" ({'; '.join(error.details[:3])})" if error.details else ""
            setback.failure = f"{failed}: {error.message}{about}"
            may_retry = (
                self._request.keep_going
                and setback.tries <= _MOST_RETRIES
                and action.kind in ("start", "land", "tear down")
            )
            setback.failure_holds_until = (
                time.time() + _FIRST_RETRY * 2 ** (setback.tries - 1) if may_retry else math.inf
            )

    def _wind_down(self) -> None:
        """A landing can wait for the next run. A launch that has begun is seen through."""
        with contextlib.suppress(KeyboardInterrupt):
            for action, worker in self._under_way.values():
                if action.kind == "land":
                    worker.interrupt()
            while self._under_way:
                self._take_in(*self._ended.get())

    # Telling.

    def _tell(self, task: str, event: str, message: str, *, is_news: bool = True) -> None:
        """What is no news is in the history already, from the verb that did it."""
        if is_news:
            history.append(self._context.home, task, "run", event, message)
        entry = {"task": task, "event": event, "at": round(time.time(), 3), "verb": "run", "message": message}
        self._context.listener(Event("history", f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {message}", entry))

    def _progress(self) -> str:
        decision = self._decision
        landing = [task for task, (action, _) in self._under_way.items() if action.kind == "land"]
        parts = [
            f"{len(decision.waiting)} waiting",
            f"{len(self._landed)} landed",
            f"{len(decision.left)} for you",
        ]
        if self._cost is not None:
            parts.append(f"about ${self._cost:.2f}")
        parts += [
            f"{doing}: {' '.join(tasks)}"
            for doing, tasks in (("landing", landing), ("working", decision.working))
            if tasks
        ]
        return ", ".join(parts)

    def _night(self) -> Night:
        left, waiting = (
            [Undone(task=task, reason=reason) for task, reason in each.items()]
            for each in (self._decision.left, self._decision.waiting)
        )
        return Night(
            landed=self._landed, finished=self._decision.finished, left=left, waiting=waiting, cost=self._cost
        )
