"""The mock model, playing each task's part of the script. Its log is the truth about the night."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator, Sequence

from controlplane.sdk import wait_for
from lab.agents.mock import MockModel, Served, Turn
from lab.agents.states import ASKING_TOOLS
from lab.night.script import Task

QUESTION = "Which colour?"
_LIMIT_SECONDS = 10
_LONGEST_HOLD = 600
_NAME = re.compile(r"This is task (\w+) of the night")
_HAND_BACK = "Your work could not land"


class Part:
    """One task's dealings with the model."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.turns: list[Turn] = []
        self.is_in_trouble = False  #: Whether its script has come to its trouble.
        self.needless: list[str] = []  #: What it was told after the end of its work, other than to mend it.
        self.steps = self._steps()

    @property
    def hand_backs(self) -> int:
        return self.turns[-1].body.count(_HAND_BACK) if self.turns else 0

    @property
    def is_kept_waiting(self) -> bool:
        return bool(self.turns) and self.turns[-1].open

    def _steps(self) -> Iterator[str]:
        """A step for each request: a trouble, `done`, or a shell command."""
        task, mended = self.task, 0
        if task.trouble:
            yield task.work("half")
            self.is_in_trouble = True
            if task.trouble != "runner killed":
                yield task.trouble
        yield task.work("whole")
        while True:
            yield "done"
            if self.hand_backs > mended and task.mend:
                mended += 1
                yield task.mend
            else:
                self.needless.append(self.turns[-1].said)


class ScriptedModel(MockModel):
    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__(tool_command="")
        self.parts = {task.name: Part(task) for task in tasks}
        #: While this is set no request is answered, ever: all the agents are about to be killed.
        self.is_silent = False
        self.runner_is_dead = threading.Event()

    def part_of(self, turn: Turn) -> Part | None:
        return self.parts[found[1]] if (found := _NAME.search(turn.body)) else None

    def served_to(self, name: str, *, asides: bool = False) -> list[Served]:
        part = self.parts[name]
        return [each for each in self.served if each.aside == asides and self.part_of(each.turn) is part]

    def meet(self, turn: Turn) -> None:
        self.turns.append(turn)
        if not (part := self.part_of(turn)):
            return
        part.turns.append(turn)
        task = part.task
        if beside := task.beside:
            wait_for(lambda: self.parts[beside].turns, _LONGEST_HOLD, longest_pause=0.25)
        step = "silence" if self.is_silent else next(part.steps)
        if task.trouble == "runner killed" and part.is_in_trouble:
            self.runner_is_dead.wait(_LONGEST_HOLD)
        match step:
            case "silence" | "agent killed" | "tmux killed":
                turn.reply = "silence"
            case "limit":
                turn.reply, turn.resets_at = "limit", int(time.time()) + _LIMIT_SECONDS
            case "asks" if "/responses" in turn.path:  # codex has a tool for it in plan mode only
                turn.answer = QUESTION
            case "asks":
                turn.reply, turn.answer, turn.tool = "tool", "I need a choice.", ASKING_TOOLS["claude"]
            case "done":
                turn.answer = f"I have done {task.name}."
            case command:
                turn.reply, turn.answer, turn.command = "tool", "I will run a command.", command
