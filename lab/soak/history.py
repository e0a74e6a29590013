"""The invariant that the history tells what the commands reported: no result is missing, and none made up."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from lab.soak.commands import STRUCK, Command, Ending
from lab.soak.invariants import Breach

#: The results that mean a change, and the verb of each.
_RESULTS = {
    "spawned": "spawn",
    "relaunched": "relaunch",
    "interrupt-delivered": "interrupt",
    "stopped": "exit",
    "asleep": "sleep",
    "sent": "send",
    "queued": "send",
    "answered": "answer",
    "landed": "land",
    "updated": "update",
    "complete": "teardown",
}
#: The verbs that a command or an option may give on its way.
_GIVEN_BY = {
    "send": ("relaunch",),
    "attach": ("relaunch",),
    "recover": ("relaunch",),
    "--hand-back": ("send", "relaunch"),
    "--teardown": ("teardown",),
    "run": ("spawn", "send", "relaunch", "land", "teardown"),
}
_ROUNDING = 0.001


class _Run(NamedTuple):
    began: float
    ended: float
    result: str  # "killed" if it was cut short, and "unreported" for a verb that another gave
    had_room: bool

    def spans(self, moment: float) -> bool:
        return self.began - _ROUNDING <= moment <= self.ended + _ROUNDING


class History:
    def __init__(self, home: Path) -> None:
        self._files = [home / "data/.history.1.jsonl", home / "data/.history.jsonl"]
        self._runs: defaultdict[tuple[str, str], list[_Run]] = defaultdict(list)
        self._had_room = True

    def learn(self, task: str, command: Command, ending: Ending, began: float, *, had_room: bool) -> None:
        result = "killed" if ending.code in STRUCK else ending.reply.get("result", ending.code)
        if "--teardown" in command.words and result != "killed" and ending.reply.get("error"):
            result = "unreported"  # it may be the teardown that has refused
        run = _Run(began, time.time(), result, had_room)
        self._runs[task, command.name].append(run)
        self._had_room &= had_room
        for word in (command.name, *command.words):
            for verb in _GIVEN_BY.get(word, ()):
                self._runs[task, verb].append(
                    run if result == "killed" else run._replace(result="unreported")
                )

    def check(self) -> None:
        """Check the history against the commands that were run. Call it only while none is running."""
        lines = [line for path in self._files if path.exists() for line in path.read_text().splitlines()]
        if not self._had_room:  # a line may have been cut, and the next one glued to it
            lines = [line[line.rfind('{"task":') :] for line in lines if line.endswith("}")]
        entries = list(map(json.loads, lines))
        kept_since = entries[0]["at"] if self._files[0].exists() else 0
        told = defaultdict(list)
        for entry in entries:
            task, event, moment = entry["task"], entry["event"], entry["at"]
            if _RESULTS.get(event) == (verb := entry["verb"]):
                told[task, event].append(moment)
                makers = (
                    run for run in self._runs[task, verb] if run.result in (event, "killed", "unreported")
                )
                if not any(run.spans(moment) for run in makers):
                    raise Breach("history", task, f"no command reported this: {entry}")
        for (task, verb), runs in self._runs.items():
            for run in runs:
                owed = _RESULTS.get(run.result) == verb and run.began > kept_since and run.had_room
                if (
                    owed
                    and not any(map(run.spans, told[task, run.result]))
                    and not _follows_a_kill(run, runs)
                ):
                    raise Breach("history", task, f"{verb} reported '{run.result}', and the history lacks it")


def _follows_a_kill(run: _Run, runs: list[_Run]) -> bool:
    """Return whether a killed command came just before this run, and so may have done its job unreported."""
    last = max((each.began for each in runs if each.result in _RESULTS and each.ended < run.began), default=0)
    return any(each.result == "killed" and last <= each.ended and each.began < run.ended for each in runs)
