"""All that the dashboard reads. Each host has four threads, and the screen never waits for any of them."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import psutil

from controlplane.api.fleet import Fleet
from controlplane.cli.wording.failures import explained
from controlplane.cli.wording.states import incomplete_lines
from controlplane.errors import ControlError, as_control_error
from controlplane.events import Event
from controlplane.survey.rows import TaskRow
from controlplane.verbs.request import Pathlike
from controlplane.waiting import wait_for

# In seconds. Events announce whatever is urgent, so a fleet at rest needs few looks; see `Feed._resting`.
_LIST_AT_REST, _COUNT_AT_REST, _PREVIEW_AT_REST, _EVENTS_AT_REST = 60, 60, 15, 0.9
_COUNT_EVERY, _PREVIEW_SOONEST, _FOLLOW_AGAIN, _SLOW = 10, 0.5, 10, 3
_LARGE_FLEET = 50


class Work(NamedTuple):
    """What a task has to show for itself. None is unknown."""

    at: float
    lines: tuple[int, int] | None = None
    unlanded: Any = None


class Subject(NamedTuple):
    task: str
    diff: bool


class Sight(NamedTuple):
    subject: Subject
    text: str
    kind: str  #: `live`, `saved`, `diff` or `error`.


class Feed:
    """One host's tasks, or with no `host` this home's. Its attributes are replaced whole, never changed."""

    def __init__(self, host: str | None, project: Pathlike | None) -> None:
        self.host, self._project = host, project
        self.fleet = Fleet(host=host or ())
        self.rows: Mapping[str, TaskRow] | None = None
        self.work: Mapping[str, Work] = {}
        self.sight: Sight | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._problems: Sequence[str] = ()
        self._asked_at: float | None = None
        self._subject: Subject | None = None
        self._stale_at: dict[str, float] = {}
        self._preview_pause = _PREVIEW_SOONEST
        self._deaf = self._closed = False
        steps = (self._list, self._follow, self._count, self._preview)
        self._alarms = {step: threading.Event() for step in steps}
        self.threads = [threading.Thread(target=self._repeat, args=[step], daemon=True) for step in steps]
        for thread in self.threads:
            thread.start()
        self._alarms[self._list].set()

    @property
    def problems(self) -> list[str]:
        asked = self._asked_at
        waited = int(time.monotonic() - asked) if asked else 0
        late = [f"no answer for {waited} s, so this may be out of date"] * (waited >= _SLOW)
        return [f"{self.host}: {line}" if self.host else line for line in (*self._problems, *late)]

    def show(self, subject: Subject | None) -> None:
        """Keep `sight` on this."""
        if subject != self._subject:
            self._subject = subject
            self._alarms[self._preview].set()

    def refresh(self, task: str) -> None:
        """Something has happened to the task."""
        self._stale_at[task] = time.monotonic()
        self._alarms[self._list].set()
        if self._subject and self._subject.task == task:
            self._preview_pause = _PREVIEW_SOONEST
            self._alarms[self._preview].set()

    def begin(self) -> None:
        """Start on what the first screen can do without."""
        self._alarms[self._follow].set()
        self._alarms[self._count].set()

    def close(self) -> None:
        self._closed = True
        for alarm in self._alarms.values():
            alarm.set()

    def _repeat(self, step: Callable[[], float | None]) -> None:
        """A step returns the time until its next turn, which an alarm cuts short."""
        alarm, pause = self._alarms[step], None
        while True:
            alarm.wait(pause)
            alarm.clear()
            if self._closed:
                return
            try:
                pause = step()
            except (Exception, KeyboardInterrupt) as error:
                self._problems, pause = [as_control_error(error).message], _SLOW
            self.on_change()

    def _resting(self, seconds: float, otherwise: float) -> float:
        """A pause for when no agent works. Each look costs less in a small fleet, so there it is shorter."""
        rows = self.rows or {}
        if any(row.state == "working" for row in rows.values()):
            return otherwise
        return seconds * min(max(len(rows) / _LARGE_FLEET, 0.25), 1)

    def _list(self) -> float:
        self._asked_at, before = time.monotonic(), self.rows
        try:
            status = self.fleet.status(project=self._project)
        except ControlError as error:
            self.rows, self._problems = {}, [error.message]
            return _SLOW
        finally:
            self._asked_at = None
        self.rows = {row.task: row for row in status.tasks}
        unseen = [each.but(host=None) for each in status.diagnostics]
        self._problems = [*incomplete_lines(unseen), *status.warnings]
        if before is not None:
            self._alarms[self._count].set()
        settled = status.complete and not self._deaf and all(row.state != "busy" for row in status.tasks)
        return self._resting(_LIST_AT_REST, _COUNT_EVERY) if settled else _SLOW

    def _follow(self) -> float:
        self._deaf, turns = False, itertools.count()

        def listen(event: Event) -> None:
            if event.data and event.data.get("live"):
                self.refresh(event.data["task"])
            elif event.kind == "waiting" and not self.host:
                # A follower looks again when this returns.
                self._alarms[self._follow].wait(self._resting(_EVENTS_AT_REST, 0))
                # It does not announce what changed while it was starting.
                if next(turns) == 1:
                    self._alarms[self._list].set()
            if self._closed:
                raise ControlError("closed", "the dashboard has ended")

        with contextlib.suppress(ControlError):  # the list says what is wrong, and is polled meanwhile
            Fleet(host=self.host or (), on_event=listen).events(follow=True)
        self._deaf = True
        self._alarms[self._list].set()
        return _FOLLOW_AGAIN

    def _count(self) -> float:
        """git is dear, so this takes one task: one that has changed, else the one that has waited longest."""
        rows, work, now = self.rows or {}, self.work, time.monotonic()
        ages = {task: now - work[task].at if task in work else now for task in rows}
        due = [task for task in rows if task not in work or work[task].at < self._stale_at.get(task, 0)]
        pause = self._resting(_COUNT_AT_REST, _COUNT_EVERY)
        if not due and min(ages.values(), default=0) < pause:
            return pause
        watched = self._subject and self._subject.task
        weights = {task: 10 if task == watched or rows[task].state == "working" else 1 for task in rows}
        task = max(due or rows, key=lambda task: (ages[task] * weights[task], -rows[task].attention))
        found = Work(now)
        with contextlib.suppress(ControlError):
            total = self.fleet.diff(task, stat=True).diff.rstrip().rpartition("\n")[2]
            counts = {sign: int(count) for count, sign in re.findall(r"(\d+) \w+\(([+-])\)", total)}
            found = Work(now, (counts.get("+", 0), counts.get("-", 0)))
            found = found._replace(unlanded=self.fleet.status(task, unlanded=True).unlanded)
        self.work = {**{name: work[name] for name in rows if name in work}, task: found}
        for gone in set(self._stale_at) - set(rows):
            del self._stale_at[gone]
        return 0 if due else pause

    def _preview(self) -> float | None:
        if not (subject := self._subject):
            return None
        try:
            if subject.diff:
                sight = Sight(subject, self.fleet.diff(subject.task).diff, "diff")
            else:
                screen = self.fleet.peek(subject.task, colour=True, unseen=True)
                sight = Sight(subject, screen.screen, screen.source)
        except ControlError as error:
            sight = Sight(subject, "\n".join(explained(error)), "error")
        slower = min(self._preview_pause * 1.5, self._resting(_PREVIEW_AT_REST, 2))
        self._preview_pause = slower if sight == self.sight else _PREVIEW_SOONEST
        self.sight = sight
        return self._preview_pause * (3 if subject.diff else 1)


@contextlib.contextmanager
def feeding(hosts: Sequence[str], project: Pathlike | None = None) -> Iterator[list[Feed]]:
    """Leaving the block ends the threads, and any client of theirs that waits for a hung server."""
    process = psutil.Process()
    inherited = set(process.children())
    feeds = [Feed(host, project) for host in hosts] or [Feed(None, project)]

    def ended() -> bool:
        for child in set(process.children()) - inherited:
            with contextlib.suppress(psutil.Error, OSError):
                # Clients are given a session of their own. One that has none yet is still being started.
                if os.getsid(child.pid) == child.pid:
                    for each in (*child.children(recursive=True), child):
                        each.terminate()
        return not any(thread.is_alive() for feed in feeds for thread in feed.threads)

    try:
        yield feeds
    finally:
        for feed in feeds:
            feed.close()
        wait_for(ended, 3)
