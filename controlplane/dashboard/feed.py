"""All that the dashboard reads. Each host has four threads, and the screen never waits for any of them."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import psutil

from controlplane.api.fleet import Fleet
from controlplane.cli.wording.failures import explained
from controlplane.cli.wording.states import incomplete_lines
from controlplane.dashboard.pace import Pace, processor_time
from controlplane.dashboard.prospects import Prospects
from controlplane.errors import ControlError, as_control_error
from controlplane.events import Event
from controlplane.survey.rows import TaskRow
from controlplane.verbs.request import Pathlike
from controlplane.waiting import wait_for

# In seconds. Events announce whatever is urgent, so a fleet at rest needs few looks; see `Feed._resting`.
_LIST_AT_REST, _COUNT_AT_REST, _PREVIEW_AT_REST, _EVENTS_AT_REST = 60, 60, 15, 0.9
_COUNT_EVERY, _PREVIEW_SOONEST, _FOLLOW_AGAIN, _SLOW = 10, 0.5, 10, 3
_FORECAST_AT_REST, _FORECAST_EVERY = 180, 30
_LARGE_FLEET = 50
#: The share of a core that each thread may use for long, and the seconds that it may use at once.
_SHARE, _BURST = 0.12, 6

View = Literal["screen", "reply", "diff"]


class Subject(NamedTuple):
    task: str
    view: View


class Sight(NamedTuple):
    subject: Subject
    text: str
    kind: str  #: `live`, `saved`, `reply`, `diff` or `note`.


class Feed:
    """One host's tasks, or with no `host` this home's. Its attributes are replaced whole, never changed."""

    def __init__(self, host: str | None, project: Pathlike | None) -> None:
        self.host, self._project = host, project
        self.fleet = Fleet(host=host or ())
        self.rows: Mapping[str, TaskRow] | None = None
        self.prospects = Prospects(self.fleet, project)
        self.sight: Sight | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._problems: Sequence[str] = ()
        self._asked_at: float | None = None
        self._subject: Subject | None = None
        self._in_sight: Sequence[str] = ()
        self._preview_pause = _PREVIEW_SOONEST
        self._deaf, self._closed = False, threading.Event()
        steps = (self._list, self._follow, self._ask_git, self._preview)
        self._alarms = {step: threading.Event() for step in steps}
        self.threads = [threading.Thread(target=self._repeat, args=[step], daemon=True) for step in steps]
        for thread in self.threads:
            thread.start()
        self._alarms[self._list].set()

    @property
    def problems(self) -> list[str]:
        asked = self._asked_at
        waited = int(time.monotonic() - asked) if asked else 0
        late = [f"no answer for {waited} s, so this may be out of date"] if waited >= _SLOW else []
        return [f"{self.host}: {line}" if self.host else line for line in (*self._problems, *late)]

    def show(self, subject: Subject | None, in_sight: Sequence[str]) -> None:
        """Keep `sight` on the subject, and the prospects of the tasks in sight up to date."""
        before, self._in_sight = self._in_sight, in_sight
        if set(in_sight) - set(before):
            self._alarms[self._ask_git].set()
        if subject != self._subject:
            self._subject = subject
            self._alarms[self._preview].set()

    def refresh(self, task: str) -> None:
        """Something has happened to the task."""
        self.prospects.note_change(task)
        self._alarms[self._list].set()
        if self._subject and self._subject.task == task:
            self._preview_pause = _PREVIEW_SOONEST
            self._alarms[self._preview].set()

    def begin(self) -> None:
        """Start on what the first screen can do without."""
        self._alarms[self._follow].set()

    def close(self) -> None:
        self._closed.set()
        for alarm in self._alarms.values():
            alarm.set()

    def _repeat(self, step: Callable[[], float | None]) -> None:
        """A step returns the time until its next turn, which an alarm cuts short, but not below its pace."""
        alarm, pause = self._alarms[step], None
        # What another host spends on git shows here only as time.
        is_far = self.host and step == self._ask_git
        pace = Pace(_SHARE, _BURST, time.monotonic if is_far else processor_time)
        while True:
            alarm.wait(pause)
            alarm.clear()
            if self._closed.is_set():
                return
            pace.begin()
            try:
                pause = step()
            except (Exception, KeyboardInterrupt) as error:
                self._problems, pause = [as_control_error(error).message], _SLOW
            self.on_change()
            # The follower keeps its own pace, and the preview goes at a person's.
            if step in (self._list, self._ask_git):
                self._closed.wait(pace.end())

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
            self._alarms[self._ask_git].set()
        settled = status.complete and not self._deaf and all(row.state != "busy" for row in status.tasks)
        return self._resting(_LIST_AT_REST, _COUNT_EVERY) if settled else _SLOW

    def _follow(self) -> float:
        self._deaf, turns, pace = False, itertools.count(), Pace(_SHARE * 2, _BURST)

        def listen(event: Event) -> None:
            if event.data and event.data.get("live"):
                self.refresh(event.data["task"])
            elif event.kind == "waiting" and not self.host:
                # A follower looks again when this returns.
                self._closed.wait(max(self._resting(_EVENTS_AT_REST, 0), pace.end()))
                pace.begin()
                # It does not announce what changed while it was starting.
                if next(turns) == 1:
                    self._alarms[self._list].set()
            if self._closed.is_set():
                raise ControlError("closed", "the dashboard has ended")

        with contextlib.suppress(ControlError):  # the list says what is wrong, and is polled meanwhile
            Fleet(host=self.host or (), on_event=listen).events(follow=True)
        self._deaf = True
        self._alarms[self._list].set()
        return _FOLLOW_AGAIN

    def _ask_git(self) -> float:
        return self.prospects.step(
            self.rows or {},
            self._in_sight,
            count_every=self._resting(_COUNT_AT_REST, _COUNT_EVERY),
            forecast_every=self._resting(_FORECAST_AT_REST, _FORECAST_EVERY),
        )

    def _preview(self) -> float | None:
        if not (subject := self._subject):
            return None
        try:
            sight = self._look_at(subject)
        except ControlError as error:
            sight = Sight(subject, "\n".join(explained(error)), "note")
        slower = min(self._preview_pause * 1.5, self._resting(_PREVIEW_AT_REST, 2))
        self._preview_pause = slower if sight == self.sight else _PREVIEW_SOONEST
        self.sight = sight
        return self._preview_pause * (3 if subject.view == "diff" else 1)

    def _look_at(self, subject: Subject) -> Sight:
        if subject.view == "diff":
            return Sight(subject, self.fleet.diff(subject.task).diff, "diff")
        if subject.view == "reply":
            return Sight(subject, self.fleet.reply(subject.task, unseen=True).reply, "reply")
        screen = self.fleet.peek(subject.task, colour=True, unseen=True)
        return Sight(subject, screen.screen, screen.source)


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
