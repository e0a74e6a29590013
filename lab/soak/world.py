"""One sandbox with its tasks, and what the soak knows of them."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator, Sequence

import psutil

from controlplane.testing import Sandbox
from lab.doubles.chat import install_chat
from lab.soak.commands import Command, Ending, Runner
from lab.soak.day import Day
from lab.soak.decoys import Decoys
from lab.soak.history import History
from lab.soak.invariants import Agents, Breach, check_records, read_record
from lab.soak.journal_kills import Sweep
from lab.soak.log import Log
from lab.soak.stages import STAGES, Stage
from lab.soak.work import Work

# Long enough for a busy machine, where a slow answer must not pass for a command that cannot finish.
_PATIENCE = {f"FM_CONTROL_{name}_WAIT": "20" for name in ("LAUNCH", "RUNTIME", "SETTLE")}


class Gate:
    """Any number of holders may share it, or one may have it alone."""

    def __init__(self) -> None:
        self._reserved = threading.Lock()
        self._holders = 0
        self._changed = threading.Condition()

    @property
    def is_reserved(self) -> bool:
        """Whether anyone has it alone, or waits for that."""
        return self._reserved.locked()

    @property
    def is_shared(self) -> bool:
        return bool(self._holders)

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._reserved, self._changed:
            self._holders += 1
        try:
            yield
        finally:
            with self._changed:
                self._holders -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._reserved:
            with self._changed:
                self._changed.wait_for(lambda: not self._holders)
            yield


class Slot:
    """A task id, which one task after another may have."""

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
        self._sandbox = sandbox
        self._agents = agents

    @property
    def record(self) -> dict[str, str] | None:
        return read_record(self._sandbox.home / "state" / f"{self.task}.meta")

    @property
    def agents(self) -> list[psutil.Process]:
        return self._agents.working_in(self.worktree)

    def learn(self, command: Command, ending: Ending) -> None:
        if command.name == "teardown" and (ending.code == "killed" or ending.reply.get("changes")):
            self.teardown_was_cut_short = True
        if command.name == "teardown" and ending.code == "ok":
            self.teardown_was_cut_short = self.stripped = False


class World:
    def __init__(
        self, sandbox: Sandbox, backends: Sequence[str], tasks: int, log: Log, sweep: Sweep | None
    ) -> None:
        self.sandbox = sandbox
        self._sweep = sweep
        self.log = log
        sandbox.env.update(_PATIENCE, FM_DEBUG="1")
        self.stages = [STAGES[name](sandbox) for name in backends]
        self.work, self.day, self.history = Work(sandbox), Day(sandbox), History(sandbox.home)
        install_chat(sandbox)
        sandbox.behave(on_term=self.work.last_words, inbox=str(self.day.inbox), turn=0.1)
        self._destinations = itertools.cycle(backends)
        self.decoys = Decoys(sandbox)
        self._agents = Agents(sandbox.bin / "agents")
        self._checking = threading.Lock()
        # Each id begins with the one before, as a careless match on names would not survive.
        self.slots = [
            Slot(sandbox, stage, stage.backend[0] + "1" * length, self._agents)
            for stage in self.stages
            for length in range(1, tasks + 1)
        ]

    def command(self, slot: Slot, verb: str) -> Command:
        spawning = [str(self.sandbox.project), f"--backend={slot.stage.backend}", "--prompt=Work."]
        own = {"spawn": [*spawning, "--harness=chat"], "relaunch --backend": [next(self._destinations)]}
        return Command(slot.task, verb, own.get(verb) or self.day.arguments(slot.task, verb))

    @property
    def server_kills(self) -> int:
        """On every runtime, since a task may have moved. It waits for a kill that is under way."""
        with contextlib.ExitStack() as stack:
            for stage in self.stages:
                stack.enter_context(stage.steady)
            return sum(stage.server_kills for stage in self.stages)

    def run(self, runner: Runner, commands: Sequence[Command], role: str = "") -> list[Ending]:
        """Run commands at once. Whatever happens beside it, none may hang or crash."""
        home = self.decoys.home if role == "other home" else self.sandbox.home
        slot = next(slot for slot in self.slots if slot.task == commands[0].task)
        where = (slot.record or {"backend": slot.stage.backend}).get("backend", "tmux"), role == "rerun"
        if self._sweep and role not in ("other home", "way out"):
            commands = [each._replace(spared_steps=self._sweep.steps[each.verb, *where]) for each in commands]
        with self.log.under_way(commands[0].task, ", ".join(each.verb for each in commands)) as began:
            clock = time.time()
            endings = runner.run(commands, {**self.sandbox.env, "FM_HOME": str(home)})
        for command, ending in zip(commands, endings, strict=True):
            detail = ending.reply.get("error", {}).get("message") or ending.reply.get("result", "")
            if self._sweep and ending.code == "killed" and ending.reply:
                detail = ending.reply["step"]
                self._sweep.steps[command.verb, *where] |= {detail}
            elif ending.code == "killed":
                detail = (
                    f"at effect {command.kill_at}" if command.kill_at else f"after {command.kill_after} s"
                )
            what, detail = (f"({role})", f"{command.verb}: {detail}") if role else (command.verb, detail)
            self.log.step(began, command.task, what, ending.code, detail)
            if home == self.sandbox.home:
                slot.learn(command, ending)
                self.day.learn(command, ending)
                self.history.learn(command, ending, clock, time.time())
        self.check()
        for command, ending in zip(commands, endings, strict=True):
            if ending.code in ("hung", "crashed"):
                raise Breach("rerun", command.task, f"{command.verb} {ending.code}: {ending.said}")
            # No fault touches these files while a command runs, so only another command can have.
            if ending.code == "io_error" and str(home / "state") in (
                cause := ending.reply["error"]["message"]
            ):
                raise Breach(
                    "records", command.task, f"{command.verb} lost a file to another command: {cause}"
                )
        return endings

    def check(self) -> None:
        self._agents.check()
        with self._checking:
            self.decoys.check()
            self.work.check()
            self.day.check()
            check_records(self.sandbox.home / "state")
