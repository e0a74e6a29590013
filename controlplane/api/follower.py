"""The history as it grows. Whoever follows it also writes down the changes of state that it sees."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from controlplane.context import Context
from controlplane.processes.terminal import Terminal
from controlplane.store import history, locks
from controlplane.survey.past import WATCH, WORDS, whole_history
from controlplane.survey.rows import intent_of
from controlplane.survey.watch import Watch

#: A state that lasts less long is a flicker.
_MUST_LAST = 0.4
_ANSWERS = ("answered", "pressed")


class Follower:
    def __init__(self, context: Context) -> None:
        self._home, self._watch = context.home, Watch(context)
        self._settled: dict[str, str] = {}
        self._logged: dict[str, str] = {}
        self._ended_at: dict[str, float] = {}
        self._logged_at: dict[str, float] = {}
        self._began: dict[tuple[str, str], float] = {}

    def batches(self) -> Iterator[Iterable[dict[str, Any]]]:
        """What there is already, and then every moment whatever is new, which may be nothing."""
        with contextlib.closing(history.Tail(self._home, back=0)) as tail:
            yield self._past(tail)
            for turn, states in enumerate(self._watch.states()):
                now, found = time.monotonic(), self._noted(tail.read())
                self._began = {pair: self._began.get(pair, now) for pair in states.items()}
                self._settled = {
                    task: self._settled.get(task, "") if turn else states[task] for task in states
                }
                self._note_quick_turns(states)
                for (task, state), since in list(self._began.items()):
                    if state in WORDS and state != self._settled[task] and now - since >= _MUST_LAST:
                        found += self._write(tail, task, state)
                yield found

    def _past(self, tail: history.Tail) -> Iterator[dict[str, Any]]:
        latest: deque[dict[str, Any]] = deque(maxlen=100)
        for entry in whole_history(self._home):
            latest.append(entry)
            yield entry
        # Whatever came between the two reads is in both.
        yield from (entry for entry in tail.read() if entry not in latest)

    def ring(self, task: str) -> None:
        seen = self._watch.survey.seen.get(task)
        if seen and seen.where.pane and seen.where.root and seen.where.root.again():
            Terminal(seen.where.root.tty).ring()

    def _note_quick_turns(self, states: Mapping[str, str]) -> None:
        """A turn can be over before it is seen to run. Its end is a change all the same."""
        for task, reading in self._watch.readings.items():
            state = "idle" if reading.state == "finished" else reading.state
            if not (reading.turn_ended and reading.since_is_exact and reading.since):
                self._ended_at.setdefault(task, 0)
            elif state == states.get(task) and state != "stopped":
                if self._ended_at.get(task, reading.since) != reading.since:
                    self._settled[task] = "working"
                    if self._logged_at.get(task, 0) < reading.since:
                        self._logged[task] = ""
                self._ended_at[task] = reading.since

    def _write(self, tail: history.Tail, task: str, state: str) -> list[dict[str, Any]]:
        before, self._settled[task] = self._settled[task], state
        if state == "idle" and before != "working" and self._watch.readings[task].state != "finished":
            return []  # no turn has ended, as after a start with no prompt
        entry = next(each for each in self._watch.survey.entries if each.task == task)
        if state == "stopped" and intent_of(entry) != "running":
            return []  # a verb has said so itself, or its user has quit it
        with locks.folder_held(self._home.data, "another follower holds the history", wait=5):
            found = self._noted(tail.read())
            is_news = self._logged.get(task) != state  # or another follower was first
            if is_news and (unwritten := history.append(self._home, task, WATCH, state, WORDS[state])):
                found += self._noted([unwritten])  # the disk is full, and the person is told all the same
        return found + self._noted(tail.read())

    def _noted(self, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for entry in entries:
            if entry["verb"] == WATCH or entry["event"] in ("spawned", "relaunched", *_ANSWERS):
                self._logged[entry["task"]] = entry["event"]
                self._logged_at[entry["task"]] = entry["at"]
            if entry["event"] in _ANSWERS:  # so a question that follows at once is another one
                self._settled[entry["task"]] = ""
                self._began.pop((entry["task"], "blocked"), None)
        return entries
