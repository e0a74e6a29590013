"""One sandbox with its tasks, in which every command is run and judged."""

from __future__ import annotations

import contextlib
import itertools
import random
import shutil
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane.testing import Sandbox
from lab.doubles.chat import HARNESS, HOOKS, install_chat
from lab.soak import claims, supervisor
from lab.soak.bases import BASES, CLASH, SHARED, Bases
from lab.soak.commands import STRUCK, Command, Ending, Runner
from lab.soak.day import HANDED_BACK, Day
from lab.soak.decoys import Decoys
from lab.soak.disk import Disk
from lab.soak.history import History
from lab.soak.invariants import Agents, Breach, check_records
from lab.soak.journal_kills import Sweep
from lab.soak.log import Log
from lab.soak.nursery import Nursery
from lab.soak.slots import Slot
from lab.soak.spans import COMMIT, COPY, FULL_DISK, LAND, LANDING, START, STOP, Spans
from lab.soak.stages import STAGES
from lab.soak.turns import Turns
from lab.soak.user import User
from lab.soak.work import Work

#: The double of a chat agent with only its screen to go by, and the same with hooks.
HARNESSES = ("chat", "hooked")
# Long enough for a busy machine, where a slow answer must not pass for a command that cannot finish.
_PATIENCE = {f"FM_CONTROL_{name}_WAIT": "20" for name in ("LAUNCH", "RUNTIME", "SETTLE")}
_NIGHT_TASKS = 3


class Setting(NamedTuple):
    """What all the rounds of a run have in common."""

    backends: Sequence[str]
    tasks: int
    log: Log
    sweep: Sweep | None
    nursery: Nursery
    own_mounts: bool


class World:
    def __init__(self, setting: Setting) -> None:
        self.sandbox = sandbox = Sandbox()
        self.log, self._sweep, self.spans = setting.log, setting.sweep, Spans()
        self.disk = Disk(sandbox, self.spans, own_mounts=setting.own_mounts)
        sandbox.env.update(_PATIENCE, FM_DEBUG="1")
        for program in filter(None, map(shutil.which, ("git", "tmux"))):
            (sandbox.bin / Path(program).name).symlink_to(program)  # which spares each run a search of PATH
        self.stages = [STAGES[name](sandbox) for name in setting.backends]
        self.bases = Bases(sandbox)
        self.user = User(sandbox, self.bases, self.disk, self.spans)
        self.work, self.day = Work(sandbox, self.bases, self.spans), Day(sandbox)
        self.history, self.decoys = History(sandbox.home), Decoys(sandbox)
        self._turns = Turns(sandbox.root / "diary", self.spans)
        self._install_agents()
        self._supervisor = supervisor.Supervisor(sandbox, setting.nursery)
        self._destinations, self._numbers = itertools.cycle(setting.backends), itertools.count()
        self._agents = Agents(sandbox.bin / "agents")
        self._checking = threading.RLock()
        #: Held by a step that may touch tasks which it does not name.
        self.whole_fleet = threading.Lock()
        # Each id begins with the one before, as a careless match on names would not survive.
        self.slots = [
            Slot(sandbox, stage, stage.backend[0] + "1" * length, self._agents)
            for stage in self.stages
            for length in range(1, setting.tasks + 1)
        ]
        #: Only these are ever queued, so the runner has no business with the others.
        self.night_slots = [
            Slot(sandbox, stage, "n" + "1" * length, self._agents)
            for length, stage in zip(range(1, _NIGHT_TASKS + 1), itertools.cycle(self.stages))
        ]
        self.slot_of = {slot.task: slot for slot in (*self.slots, *self.night_slots)}

    def _install_agents(self) -> None:
        sandbox = self.sandbox
        hooked = (HARNESS + HOOKS).replace("harnesses.chat", "harnesses.hooked").replace('"chat"', '"hooked"')
        install_chat(sandbox, f"[projects.app]\ncheck = '{self.bases.check_command}'\n{hooked}")
        shutil.copy(sandbox.bin / "chat", sandbox.bin / "hooked")
        sandbox.behave(
            on_term=self.work.last_words,
            inbox=str(self.day.inbox),
            diary=str(sandbox.root / "diary"),
            turn=0.1,
            script={HANDED_BACK: [f"!rm -f {CLASH}.*; cp {sandbox.project / SHARED} ."]},
        )

    def close(self) -> None:
        self._supervisor.close()
        self.disk.close()
        self.sandbox.__exit__()

    def command(self, slot: Slot, verb: str, dice: random.Random) -> Command:
        if verb == "spawn":
            base = BASES[dice.random() < 0.15]
            how = [f"--harness={dice.choice(HARNESSES)}", f"--base={base}", "--prompt=Work."]
            return Command(slot.task, verb, [*self.spawning(slot), *how])
        if verb == "relaunch --backend":
            return Command(slot.task, "relaunch", [f"--backend={next(self._destinations)}"])
        return Command(slot.task, verb, self.day.arguments([slot.task], verb, dice))

    def spawning(self, slot: Slot) -> list[str]:
        return [str(self.sandbox.project), f"--backend={slot.stage.backend}"]

    def wishing(self, commands: Sequence[Command]) -> contextlib.AbstractContextManager[None]:
        """Inside the block, the user wants what these commands ask for."""
        return self.spans.during(*(wish for command in commands for wish in _wishes(command)))

    def run(self, runner: Runner, commands: Sequence[Command], role: str = "") -> list[Ending]:
        """Run commands at once, on tasks whose slots the caller holds. None may hang, crash or lie."""
        commands = [self._prepared(each, role) for each in commands]
        ours = role != "other home"
        slots = [self.slot_of[task] for task in commands[0].tasks if ours and len(commands) == 1]
        before = [claims.Before(self.sandbox, slot) for slot in slots]
        env = {**self.sandbox.env, "FM_HOME": str(self.sandbox.home if ours else self.decoys.home)}
        under_way = self.log.under_way(commands[0].task, ", ".join(map(_described, commands)))
        with self.wishing(commands if ours else ()), under_way as began:
            clock = time.time()
            is_a_tool = commands[0].route == "mcp"
            endings = [self._supervisor.call(commands[0])] if is_a_tool else runner.run(commands, env)
        for command, ending in zip(commands, endings, strict=True):
            self._note(command, ending, role, began)
            for task in command.tasks if ours else ():
                self._learn(self.slot_of[task], command, ending.for_task(task), clock)
        self.check()
        for command, ending in zip(commands, endings, strict=True):
            self._judge(command, ending, before, clock)
        return endings

    def check(self) -> None:
        self._agents.check()
        with self._checking:
            self.decoys.check()
            self.bases.check()
            self.work.check()
            self.day.check()
            self._turns.check()
            check_records(self.sandbox.home / "state")

    def _prepared(self, command: Command, role: str) -> Command:
        if command.route == "mcp":
            return command._replace(signature=supervisor.SIGNATURE)
        if self._sweep and role not in ("other home", "way out") and command.task in self.slot_of:
            command = command._replace(spared_steps=self._sweep.steps[self._sweep_key(command, role)])
        return command._replace(signature=f"command {next(self._numbers)}")

    def _sweep_key(self, command: Command, role: str) -> tuple[str, str, bool]:
        return command.verb, self.slot_of[command.task].stage.backend, role == "rerun"

    def _note(self, command: Command, ending: Ending, role: str, began: float) -> None:
        detail = ending.message or ending.reply.get("result", "")
        if self._sweep and "step" in ending.reply:
            detail = ending.reply["step"]
            self._sweep.steps[self._sweep_key(command, role)] |= {detail}
        elif "results" in ending.reply:
            detail = ", ".join(f"{task} {ending.for_task(task).code}" for task in command.among)
        elif "left" in ending.reply:
            detail = {key: ending.reply[key] for key in ("landed", "left", "waiting")}
        if ending.code in STRUCK and command.blow:
            detail = f"{command.blow}; {detail}"
        verb = command.verb if command.task in self.slot_of else f"fleet {command.verb}"
        what = f"({role})" if role else verb
        self.log.step(
            began, command.task, what, ending.code, f"[{_described(command)}] {detail}", command.among
        )
        self.log.tally("routes", command.route)

    def _learn(self, slot: Slot, command: Command, ending: Ending, began: float) -> None:
        slot.learn(command, ending)
        self.day.learn(slot.task, command, ending)
        self.history.learn(slot.task, command, ending, began, had_room=not self.spans.since(began, FULL_DISK))
        if command.name == "land" and ending.reply.get("result") == "landed":
            with self._checking:
                self.bases.require_landed(slot.task, ending.reply["commit"])

    def _judge(self, command: Command, whole: Ending, before: Sequence[claims.Before], began: float) -> None:
        for ending in (whole, *map(whole.for_task, command.among)):
            if ending.code in ("hung", "crashed"):
                cause = f"{ending.message} {ending.said}"
                raise Breach("rerun", command.task, f"{command.verb} {ending.code}: {cause}")
            # No fault touches these files while a command runs, so only another command can have.
            in_state = ending.code == "io_error" and str(self.sandbox.home / "state") in ending.message
            if in_state and not self.spans.since(began, FULL_DISK):
                cause = f"{command.verb} lost a file to another command: {ending.message}"
                raise Breach("records", command.task, cause)
        moved = command.route != "mcp" and self.bases.moved_by.get(command.signature)
        if moved and claims.says_unchanged(command, whole):
            raise claims.untrue(command, command.task, whole, f"it has moved {moved}")
        for task in before:
            if claims.says_unchanged(command, ending := whole.for_task(task.slot.task)):
                with self._checking:
                    was_judged = task.judge(command, ending, self._turns, self.spans)
                self.log.tally("'nothing was changed'", "judged" if was_judged else "not alone")
        if LANDING in _wishes(command):
            self.user.check()


def _wishes(command: Command) -> Iterator[Hashable]:
    words = command.words
    if "--dry-run" in words:
        return
    if command.name in ("land", "run"):
        yield LANDING
    for task in command.tasks:
        # A filter asks for tasks that are at rest.
        if command.name in ("interrupt", "exit", "relaunch", "teardown") and task in (command.task, *words):
            yield STOP, task
        if command.name in ("spawn", "run", "recover") or "--hand-back" in words:
            yield START, task
        if command.name in ("land", "run"):
            yield LAND, task
        if "--squash" in words or "--rebase" in words:
            yield COPY, task
        if "--commit" in words or command.name == "run":
            yield COMMIT, task


def _described(command: Command) -> str:
    words = (word if len(word) < 30 else f"...{word[-12:]!r}" for word in command.words)
    return " ".join([*[f"{command.route}:"] * (command.route != "shell"), command.name, *words])
