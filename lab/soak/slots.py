"""A task id, which one task after another may have, and what the soak knows of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import psutil

from controlplane.testing import Sandbox
from lab.soak.commands import STRUCK, Command, Ending
from lab.soak.gates import Gate
from lab.soak.invariants import Agents, read_record
from lab.soak.stages import Stage


class Slot:
    def __init__(self, sandbox: Sandbox, stage: Stage, task: str, agents: Agents) -> None:
        self.task = task
        self.stage = stage
        self.worktree = sandbox.home / "worktrees" / task
        #: Steps share it, and so race. A rerun has it alone, so that its outcome can be judged.
        self.turn = Gate()
        #: Shared by commands that may remove the worktree. Nothing can save a file made during a removal.
        self.removal = Gate()
        self.unfinished: list[Command] = []
        self.stripped = False  # of the pins of an agent that may still run
        self.teardown_was_cut_short = False
        self._home = sandbox.home
        self._agents = agents

    @property
    def record(self) -> dict[str, str] | None:
        return read_record(self._home / "state" / f"{self.task}.meta")

    @property
    def journal(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return (self._home / "state" / f"{self.task}.journal").read_text()
        return ""

    @property
    def is_queued(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return f'"task": "{self.task}"' in (self._home / "data/.queue.json").read_text()
        return False

    @property
    def agents(self) -> list[psutil.Process]:
        return self._agents.working_in(self.worktree)

    def learn(self, command: Command, ending: Ending) -> None:
        if "--dry-run" in command.words:
            return
        if command.name == "teardown" and ending.code == "ok":
            self.teardown_was_cut_short = self.stripped = False
        elif command.name == "teardown" and not command.among:
            self.teardown_was_cut_short |= ending.code in STRUCK or bool(ending.reply.get("changes"))
        elif command.may_remove:
            self.teardown_was_cut_short |= '"verb": "teardown"' in self.journal or '"undoing"' in self.journal


@contextlib.contextmanager
def holding(slots: Sequence[Slot], *, alone: bool = False, removes: bool = False) -> Iterator[None]:
    """Every step takes its slots in the same order, so that no two wait for each other."""
    with contextlib.ExitStack() as gates:
        for slot in sorted(slots, key=lambda slot: slot.task):
            gates.enter_context(slot.turn.alone() if alone else slot.turn.shared())
            if removes:
                gates.enter_context(slot.removal.shared())
        yield
