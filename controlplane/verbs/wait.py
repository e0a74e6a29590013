"""`fm-control <task> wait` and `fm-fleet wait`. No wait holds a lock."""

from __future__ import annotations

import gc
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from controlplane import next_steps
from controlplane.agents.activity import harness_of
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.events import Event
from controlplane.results import (
    Done,
)
from controlplane.store.record import read_record
from controlplane.survey.rows import intent_of
from controlplane.survey.watch import Watch
from controlplane.text import parse_duration
from controlplane.verbs.request import TaskRequest, option

NEEDS_YOU = ("idle", "blocked", "failed", "limited", "stalled", "stopped")


class Reached(Done):
    """`result` is the state."""

    shown_if_given: ClassVar[Sequence[str]] = ("ok",)

    @property
    def next_step(self) -> next_steps.Command | None:
        return after_reaching(self.task, self.result)


def after_reaching(task: str, state: str) -> next_steps.Command:
    words = {"idle": ["diff"], "blocked": ["answer"], "stopped": ["relaunch", "--resume"]}
    return next_steps.control(task, *words.get(state, ["peek"]))


@dataclass(frozen=True, kw_only=True)
class Wait(TaskRequest[Reached]):
    """Wait until the agent needs you: it is idle, blocked, failed, limited, stalled or stopped."""

    name = "wait"
    until: Sequence[str] = option(
        "this state only; repeatable, and finished stands for idle",
        "STATE",
        many=True,
        choices=(*NEEDS_YOU, "finished"),
        spelling="--for",
    )
    timeout: float | str | None = option(
        "give up after this long, such as 90 or 30m", "S", convert=parse_duration
    )

    @property
    def may_take_long(self) -> bool:
        return True

    def run(self, context: Context, task: str) -> Reached:
        return Reached(result=self.on_all(context, [task], each=True)[task], task=task)

    def on_all(
        self, context: Context, tasks: Collection[str], *, each: bool, hold: float = 0
    ) -> dict[str, str]:
        """The first tasks to get there, or `each` of them. `idle` must last `hold` seconds."""
        context.home.require()
        for task in tasks:
            read_record(context.home, task)
        wanted = ["idle" if state == "finished" else state for state in self.until or NEEDS_YOU]
        started, watch = time.monotonic(), Watch(context, tasks)
        reached: dict[str, str] = {}
        idle_since: dict[str, float] = {}
        for turn, states in enumerate(watch.states()):
            now, hopeless = time.monotonic(), []
            for task in (each for each in tasks if each not in reached):
                state = states.get(task, "stopped")
                at_rest = task in watch.readings and watch.readings[task].activity == "idle"
                if state in ("failed", "limited") and state not in wanted and at_rest:
                    state = "idle"
                idle_since[task] = idle_since.get(task, now) if state == "idle" else now
                if state in wanted and (state != "idle" or now - idle_since[task] >= hold):
                    reached[task] = state
                elif error := _cannot_come(context, watch, task, state, wanted):
                    hopeless.append(error)
            if len(reached) == len(tasks) or (reached and not each):
                break
            if hopeless and (each or len(hopeless) == len(tasks)):
                raise hopeless[0]
            if self.timeout is not None and now - started >= float(self.timeout):
                raise _timed_out(
                    {task: states[task] for task in states if task not in reached}, wanted, self.timeout
                )
            left = (f"{task} ({states.get(task)})" for task in tasks if task not in reached)
            context.listener(Event("waiting", f"waiting for {', '.join(left)}"))
            if turn % 100 == 99:
                gc.collect()
        return reached


def _cannot_come(
    context: Context, watch: Watch, task: str, state: str, wanted: Sequence[str]
) -> ControlError | None:
    entry = next((each for each in watch.survey.entries if each.task == task), None)
    cause, step = None, f"fm-control {task} status"
    if state == "stopped" and not entry:
        cause, step = "it has been torn down", "fm-fleet status"
    elif state == "stopped" and entry and intent_of(entry) == "asleep":
        cause, step = "it is asleep", f"wake it with fm-control {task} send or attach"
    elif state == "stopped":
        cause, step = "its agent has stopped", f"fm-control {task} relaunch --resume"
    elif entry and (entry.damaged or entry.state == "remote"):
        cause = "its record is damaged" if entry.damaged else "it runs on another host"
    elif state == "unknown" and entry and entry.view and (seen := watch.survey.seen[task]).agents:
        harness = harness_of(context, entry.view, seen)
        tells = harness and (harness.hook_format or (harness.working and harness.ready))
        if not tells and "idle" in wanted:
            blind = (
                f"nothing shows when the agent of task {task} is idle: its harness lacks `ready` or `working`"
            )
            cause = blind if list(wanted) == ["idle"] else None
            if not cause:
                context.warn(blind)
    if not cause:
        return None
    return ControlError(
        "unreachable_state",
        f"task {task} cannot become {' or '.join(wanted)}: {cause}",
        next_step=step,
        stage="wait",
    )


def _timed_out(states: Mapping[str, str], wanted: Sequence[str], timeout: Any) -> ControlError:
    still = ", ".join(f"{task} is {state}" for task, state in states.items())
    message = f"not {' or '.join(wanted)} within {timeout:g} s: {still}"
    return ControlError(
        "timeout", message, next_step="wait again, or look with fm-fleet status", stage="wait"
    )
