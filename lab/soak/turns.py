"""The agents' diary, and the invariant that no turn is stopped that the user did not ask to stop."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import psutil

from lab.soak.growing import GrowingFile
from lab.soak.invariants import Breach, is_alive
from lab.soak.spans import SERVER_KILL, START, STOP, Spans


class _Turn(NamedTuple):
    task: str
    began: float
    is_first: bool  # of its agent, and so part of the start, which may be undone
    agent: psutil.Process | None


class Turns:
    def __init__(self, diary: Path, spans: Spans) -> None:
        self._diary, self._spans = GrowingFile(diary), spans
        self._open: dict[int, _Turn] = {}
        self._new_agents: set[int] = set()
        self._latest: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def check(self) -> None:
        # Deaths first, so that the diary has all that those agents wrote.
        dead = [pid for pid, turn in self._open.items() if not (turn.agent and is_alive(turn.agent))]
        for pid, folder, event, moment in map(json.loads, self._diary.new_lines()):
            task = folder.rpartition("/")[2]
            self._latest[task][event] = moment
            if event == "start":
                self._new_agents.add(pid)
            elif event == "began":
                self._open[pid] = _Turn(task, moment, pid in self._new_agents, _process(pid))
                self._new_agents.discard(pid)
            elif event == "ended":
                self._open.pop(pid, None)
            elif event in ("escape", "signal"):
                self._judge_stop(pid, event)
        for pid in dead:
            self._judge_stop(pid, "its death")

    def events(self, task: str, kinds: Collection[str], since: float) -> list[str]:
        """Those kinds of event that the task's agents have noted since then, as of the last check."""
        return [kind for kind in kinds if self._latest[task].get(kind, 0) > since]

    def has_worked(self, task: str, since: float) -> bool:
        is_working = any(turn.task == task for turn in self._open.values())
        return is_working or bool(self.events(task, ["began", "ended", "escape"], since))

    def _judge_stop(self, pid: int, cause: str) -> None:
        if turn := self._open.pop(pid, None):
            wishes = [SERVER_KILL, (STOP, turn.task), *[(START, turn.task)] * turn.is_first]
            if not self._spans.since(turn.began, *wishes):
                message = f"the turn of agent {pid} was ended by {cause}, and nobody had asked for that"
                raise Breach("turns", turn.task, message)


def _process(pid: int) -> psutil.Process | None:
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid)
    return None
