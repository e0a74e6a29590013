"""Following tasks' states cheaply: a survey only when files change, and screens only when agents run."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Iterator, Sequence

from controlplane.context import Context
from controlplane.survey.activity import readings
from controlplane.survey.survey import Survey

_PAUSE = 0.18
_SECOND_LOOK = 0.04
_SURVEY_EVERY = 15
_UNSETTLED_EVERY = 1


class Watch:
    """A state is one of a row's, but `idle` also for `finished`, and `stopped` whenever no agent runs."""

    def __init__(self, context: Context, tasks: Collection[str] | None = None) -> None:
        self._context, self._tasks = context, tasks
        self._changing: bool
        self._last_wakeups: list[object]
        self._survey_anew()

    def states(self) -> Iterator[dict[str, str]]:
        """The tasks' states, at once and then every moment. A change counts when it is seen twice."""
        believed: dict[str, str] | None = None
        last = self._look()
        while True:
            time.sleep(_PAUSE if last == believed else _SECOND_LOOK)
            now = self._look()
            known = believed or dict.fromkeys(now, "unknown")
            believed = {
                task: state if last.get(task) == state else known.get(task, "unknown")
                for task, state in now.items()
            }
            last = now
            yield believed

    def state_of(self, task: str) -> str | None:
        """At the very last look. `states` gives it only once a second look agrees."""
        return self._states.get(task)

    def _look(self) -> dict[str, str]:
        agents = [agent for seen in self.survey.seen.values() for agent in seen.agents]
        told = any(seen.where.pane and seen.where.pane.activity for seen in self.survey.seen.values())
        age, unsure = time.monotonic() - self._surveyed_at, "busy" in self._states.values()
        if (
            age > (_UNSETTLED_EVERY if unsure else _SURVEY_EVERY)
            or self._files() != self._stamps
            or not all(each.again() for each in agents)
        ):
            self._survey_anew()
        elif (wakeups := self._wakeups()) != self._last_wakeups or self._changing or self._time_may_tell():
            if told:
                self.survey.ask_runtimes_again()
            # The screen may lag behind the program, so one more look follows its last run.
            self._changing, self._last_wakeups = wakeups != self._last_wakeups, wakeups
            self._read_states()
        return self._states

    def _survey_anew(self) -> None:
        self._stamps, self._surveyed_at = self._files(), time.monotonic()
        self.survey = Survey(self._context, self._tasks)
        census = self.survey.census
        families = (census.family(seen.agents) for seen in self.survey.seen.values())
        self._readers = [each for family in families for each in family if each.group == family[0].group]
        self._changing, self._last_wakeups = True, self._wakeups()
        self._read_states()

    def _read_states(self) -> None:
        self.readings, self._read_at = readings(self.survey, thorough=True), time.monotonic()
        self._states: dict[str, str] = {}
        for entry in self.survey.entries:
            state: str = self.readings[entry.task].state
            if state != "busy" and self.survey.agent_state(entry) == "stopped":
                state = "stopped"
            self._states[entry.task] = "idle" if state == "finished" else state

    def _wakeups(self) -> list[object]:
        return [(each.wakeups, each.detail("cpu_times")) for each in self._readers]

    def _time_may_tell(self) -> bool:
        """A hook yields to the screen, and silence becomes a stall, with nothing running."""
        unsure = any(state in ("working", "unknown") for state in self._states.values())
        return unsure and time.monotonic() - self._read_at > _UNSETTLED_EVERY / 2

    def _files(self) -> Sequence[object]:
        """Records, journals and plugins' busy states are all replaced by a rename, which the folder shows."""
        with contextlib.suppress(OSError):
            return [os.stat(self._context.home.state).st_mtime_ns]
        return []
