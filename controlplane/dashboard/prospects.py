"""What git says of the tasks: how much work each has, and what it will conflict with.

git is dear, so each step is small, and the tasks on the screen come first.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controlplane.api.fleet import Fleet
from controlplane.errors import ControlError
from controlplane.survey.rows import TaskRow, Unlanded
from controlplane.verbs.conflicts import UNFINISHED, Conflict
from controlplane.verbs.request import Pathlike

#: In seconds, for one step of a forecast.
_TRIALS_AT_ONCE = 2


class Work(NamedTuple):
    """What a task has to show for itself. None is unknown."""

    at: float
    lines: tuple[int, int] | None = None
    unlanded: Unlanded | None = None


class Clash(NamedTuple):
    """What a task will conflict with: its base, or another task."""

    other: str
    files: Sequence[str]


class Prospects:
    """One thread takes the steps. The public attributes are replaced whole, never changed."""

    def __init__(self, fleet: Fleet, project: Pathlike | None) -> None:
        self.work: Mapping[str, Work] = {}
        self.clashes: Mapping[str, Sequence[Clash]] = {}
        #: Why a task's conflicts are not all known.
        self.doubts: Mapping[str, str] = {}
        self._fleet, self._project = fleet, project
        self._conflicts: list[Conflict] = []
        self._changed_at: dict[str, float] = {}
        self._forecast_at: dict[str, float] = {}

    def note_change(self, task: str) -> None:
        self._changed_at[task] = time.monotonic()

    def step(
        self,
        rows: Mapping[str, TaskRow],
        in_sight: Sequence[str],
        *,
        count_every: float,
        forecast_every: float,
    ) -> float:
        """Do what is most due, and return the time until more is. Of `in_sight`, the first counts most."""
        tasks = [task for task, row in rows.items() if row.record not in ("queued", "remote")]
        shown, now = [task for task in in_sight if task in tasks], time.monotonic()
        self._keep_only(set(tasks))
        counted_at = {task: work.at for task, work in self.work.items()}
        next_count = max(counted_at.values(), default=0) + count_every - now if shown else count_every
        if due := self._out_of_date(shown, counted_at):
            self._count(due[0])
        elif next_count <= 0:
            weights = {task: 10 if task == shown[0] or rows[task].state == "working" else 1 for task in shown}
            self._count(max(shown, key=lambda task: (now - counted_at[task]) * weights[task]))
        elif self._out_of_date(shown, self._forecast_at) and not self._forecast_at.keys() >= set(tasks):
            self._forecast(shown)
        elif self._out_of_date(tasks, self._forecast_at) or (
            now - min(self._forecast_at.values(), default=now) >= forecast_every
        ):
            self._forecast(tasks, is_all=True)
        else:
            return next_count
        return 0

    def _out_of_date(self, tasks: Sequence[str], done_at: Mapping[str, float]) -> list[str]:
        return [task for task in tasks if done_at.get(task, -1) < self._changed_at.get(task, 0)]

    def _keep_only(self, tasks: set[str]) -> None:
        for times in (self._changed_at, self._forecast_at):
            for gone in set(times) - tasks:
                del times[gone]
        self.work = {task: work for task, work in self.work.items() if task in tasks}
        self._publish([each for each in self._conflicts if _parties(each) <= tasks])

    def _count(self, task: str) -> None:
        found = Work(time.monotonic())
        with contextlib.suppress(ControlError):
            total = self._fleet.diff(task, stat=True).diff.rstrip().rpartition("\n")[2]
            counts = {sign: int(count) for count, sign in re.findall(r"(\d+) \w+\(([+-])\)", total)}
            found = found._replace(lines=(counts.get("+", 0), counts.get("-", 0)))
            found = found._replace(unlanded=self._fleet.status(task, unlanded=True).unlanded)
        self.work = {**self.work, task: found}

    def _forecast(self, tasks: Sequence[str], *, is_all: bool = False) -> None:
        began, asked = time.monotonic(), set(tasks)
        try:
            forecast = self._fleet.conflicts(
                () if is_all else tasks, among=True, project=self._project, timeout=_TRIALS_AT_ONCE
            )
        except ControlError as error:
            found, doubts, is_finished = [], dict.fromkeys(tasks, error.message), True
        else:
            found, doubts = list(forecast.conflicts), {}
            for each in forecast.diagnostics:
                doubts |= dict.fromkeys([each.task] if each.task else tasks, each.message)
            is_finished = all(each.code != UNFINISHED for each in forecast.diagnostics)
        renewed = {(each.task, each.other) for each in found}
        kept = [
            each
            for each in self._conflicts
            if (each.task, each.other) not in renewed and not (is_finished and _parties(each) <= asked)
        ]
        self._publish([*kept, *found])
        self.doubts = {
            task: why for task, why in self.doubts.items() if task not in asked and not is_all
        } | doubts
        if is_finished:
            self._forecast_at |= dict.fromkeys(tasks, began)

    def _publish(self, conflicts: list[Conflict]) -> None:
        if conflicts == self._conflicts:
            return
        clashes: dict[str, list[Clash]] = {}
        for each in sorted(conflicts, key=lambda each: (each.other is not None, each.task, each.other)):
            clashes.setdefault(each.task, []).append(Clash(each.other or each.base or "its base", each.files))
            if each.other:
                clashes.setdefault(each.other, []).append(Clash(each.task, each.files))
        self._conflicts, self.clashes = conflicts, clashes


def _parties(conflict: Conflict) -> set[str]:
    return {conflict.task, conflict.other or conflict.task}
