"""A round: seeded steps from several threads in one sandbox, and then a teardown of every task."""

from __future__ import annotations

import contextlib
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple, Self

from controlplane.testing import Sandbox
from lab.soak import faults, reruns
from lab.soak.commands import Command, Runner
from lab.soak.faults import FAULTS, Scene
from lab.soak.journal_kills import Sweep
from lab.soak.log import Log
from lab.soak.world import Slot, World


class Verb(NamedTuple):
    weight: float  # among all steps
    effects: int  # a little more than it has, so that a kill can come at any of them
    killed: float  # the share of its runs that are set to die


VERBS = {
    "spawn": Verb(3, 140, 0.5),
    "interrupt": Verb(9, 40, 0.2),
    "exit": Verb(9, 60, 0.3),
    "relaunch": Verb(13, 125, 0.4),
    "teardown": Verb(4, 110, 0.5),
    "teardown --force": Verb(7, 150, 0.6),
    "rebind": Verb(5, 28, 0.2),
    "rebind --abandon": Verb(4, 40, 0.3),
    "status": Verb(5, 10, 0.1),
    "send": Verb(12, 70, 0.4),
    "answer": Verb(3, 40, 0.3),
    "wait": Verb(1, 10, 0.1),
    "sleep": Verb(4, 60, 0.3),
    "diff": Verb(1, 15, 0.1),
    "attach": Verb(2, 40, 0.2),
    "peek": Verb(1, 15, 0.1),
    "path": Verb(1, 1, 0),
    "log": Verb(1, 1, 0),
    "land": Verb(5, 80, 0.4),
    "update": Verb(2, 70, 0.4),
    "relaunch --backend": Verb(4, 160, 0.5),
}
_RACE, _RACE_WEIGHT = "race", 4
_WEIGHTS = {name: verb.weight for name, verb in VERBS.items()}
STEPS = {**_WEIGHTS, **{name: weight for name, (_, weight) in FAULTS.items()}, _RACE: _RACE_WEIGHT}


class Round:
    def __init__(
        self, backends: Sequence[str], tasks: int, steps: Sequence[str], log: Log, sweep: Sweep | None
    ) -> None:
        self._steps = {name: STEPS[name] for name in steps}
        self._world = World(Sandbox(), backends, tasks, log, sweep)
        self._lock = threading.Lock()
        self._next = self._end = log.operations

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._world.sandbox.__exit__()

    def play(self, runners: Sequence[Runner], seed: int, operations: int) -> None:
        """Raise `Breach` as soon as an invariant is broken."""
        world, slots = self._world, list(self._world.slots)
        self._end += operations

        def take_steps(runner: Runner) -> None:
            while step := self._draw(runner, seed):
                self._take(*step)

        def clear_away(runner: Runner) -> None:
            while slot := slots and slots.pop():
                reruns.finish(world, runner, slot, world.command(slot, "teardown --force"))

        for stage in world.stages:
            faults.start_namesake(world, runners[0], stage, "spawn")
        self._in_parallel(runners, take_steps)
        self._in_parallel(runners, clear_away)
        world.work.check(afresh=True)
        world.day.check_landings()
        world.history.check()

    def _in_parallel(self, runners: Sequence[Runner], job: Callable[[Runner], None]) -> None:
        with ThreadPoolExecutor(len(runners)) as pool:
            try:
                for ended in wait([pool.submit(job, each) for each in runners], None, FIRST_EXCEPTION).done:
                    ended.result()
            except BaseException:
                self._end = 0
                for runner in runners:
                    runner.abort()
                raise

    def _draw(self, runner: Runner, seed: int) -> tuple[Scene, str, int] | None:
        """The seed fixes the order of the steps. Which task is free for each is up to the machine."""
        with self._lock:
            if self._next >= self._end:
                return None
            dice = random.Random(f"{seed} {self._next}")
            step = _weighted(dice, self._steps)
            operations = min(3 if step == _RACE else 1, self._end - self._next)
            self._next += operations
        stage, slots = dice.choice(self._world.stages), self._world.slots
        # Most steps look for an idle task, or nearly all that they would meet is its lock.
        wants_idle = dice.random() < 0.75

        def drawbacks(slot: Slot) -> tuple[bool, ...]:
            return slot.turn.is_reserved, wants_idle and slot.turn.is_shared, slot.stage is not stage

        slot = min(dice.sample(slots, len(slots)), key=drawbacks)
        return Scene(self._world, runner, slot, dice), step, operations

    def _take(self, scene: Scene, step: str, operations: int) -> None:
        world, _, slot, dice = scene
        if slot.record is None and dice.random() < 0.8:
            self._command(scene, ["spawn"] * operations)
        elif step in VERBS:
            self._command(scene, [step])
        elif step == _RACE:
            if dice.random() < 0.5:
                self._fault(scene, "close pane")  # so that each may open one of its own
            world.log.step(world.log.now(), slot.task, _RACE, "started")
            rivals = [dice.choice(["relaunch", _weighted(dice, _WEIGHTS)]) for _ in range(operations - 1)]
            self._command(scene, ["relaunch", *rivals])
        else:
            self._fault(scene, step)
        world.log.count(slot.stage.backend, operations)

    def _fault(self, scene: Scene, name: str) -> None:
        log = scene.world.log
        with log.under_way(scene.slot.task, f"fault {name}") as began:
            done = FAULTS[name][0](scene)
        log.step(began, scene.slot.task, f"fault {name}", "done" if done else "nothing there")
        scene.world.check()

    def _command(self, scene: Scene, verbs: Sequence[str]) -> None:
        world, runner, slot, dice = scene
        commands = [_perhaps_doomed(world.command(slot, verb), dice) for verb in verbs]
        commands[1:] = [each._replace(delay=dice.choice([0, dice.uniform(0, 0.3)])) for each in commands[1:]]
        cut_short = self._run(scene, commands)
        # A person does not always go on with the same command.
        if cut_short and dice.random() < 0.4:
            other = world.command(slot, _weighted(dice, _WEIGHTS))
            cut_short += self._run(scene, [_perhaps_doomed(other, dice)], "in between")
        for command in cut_short:
            reruns.finish(world, runner, slot, command)
            slot.unfinished.remove(command)

    def _run(self, scene: Scene, commands: Sequence[Command], role: str = "") -> list[Command]:
        """Return those that have to be run again."""
        world, runner, slot, _ = scene
        removes = any(command.name in ("spawn", "teardown") for command in commands)
        with slot.turn.shared(), slot.removal.shared() if removes else contextlib.nullcontext():
            endings = world.run(runner, commands, role)
            cut_short = [c for c, e in zip(commands, endings, strict=True) if e.code not in reruns.SETTLED]
            slot.unfinished += cut_short
        return cut_short


def _weighted(dice: random.Random, weights: Mapping[str, float]) -> str:
    return dice.choices(list(weights), list(weights.values()))[0]


def _perhaps_doomed(command: Command, dice: random.Random) -> Command:
    """A timer mostly strikes during a wait, so most of the kills come between two effects instead."""
    _, effects, killed = VERBS[command.verb]
    if dice.random() >= killed:
        return command
    if dice.random() < 0.7:
        return command._replace(kill_at=dice.randint(1, effects))
    return command._replace(kill_after=round(dice.uniform(0.01, 0.1 + effects / 100), 3))
