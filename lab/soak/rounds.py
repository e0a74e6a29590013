"""A round: seeded steps from several threads in one sandbox, and then a teardown of every task."""

from __future__ import annotations

import contextlib
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple, Self

from lab.soak import faults, fleet, night, reruns
from lab.soak.commands import Command, Runner
from lab.soak.faults import FAULTS
from lab.soak.scenes import Scene
from lab.soak.slots import Slot, holding
from lab.soak.world import Setting, World


class Verb(NamedTuple):
    weight: float  # among all steps
    effects: int  # a little more than it has, so that a kill can come at any of them
    struck: float  # the share of its runs that get a blow


VERBS = {
    "spawn": Verb(3, 140, 0.5),
    "interrupt": Verb(9, 40, 0.2),
    "exit": Verb(9, 60, 0.3),
    "relaunch": Verb(10, 125, 0.4),
    "teardown": Verb(3, 110, 0.5),
    "teardown --force": Verb(4, 150, 0.6),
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
    "reply": Verb(0.5, 5, 0),
    "check": Verb(3, 50, 0.3),
    "land": Verb(10, 170, 0.4),
    "update": Verb(2, 70, 0.4),
    "relaunch --backend": Verb(3, 160, 0.5),
}
_RACE, _FULL_DISK, _NIGHT = "race", "full disk", "night"
_WEIGHTS = {name: verb.weight for name, verb in VERBS.items()}
STEPS = {
    **_WEIGHTS,
    **{name: weight for name, (_, weight) in (*FAULTS.items(), *fleet.STEPS.items())},
    _RACE: 3,
    _FULL_DISK: 1.5,
    _NIGHT: 0.8,
}


class Round:
    def __init__(self, setting: Setting, steps: Sequence[str], seed: int) -> None:
        self._steps = {name: STEPS[name] for name in steps}
        self._world, self._seed = World(setting), seed
        self._lock = threading.Lock()
        self._next = self._end = setting.log.operations
        self._deadline = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._world.close()

    def play(self, runners: Sequence[Runner], operations: int, deadline: float) -> None:
        """Raise `Breach` as soon as an invariant is broken. No step begins after the monotonic `deadline`."""
        world, slots = self._world, list(self._world.slot_of.values())
        self._end, self._deadline = self._end + operations, deadline

        def take_steps(runner: Runner) -> None:
            while step := self._draw(runner):
                self._take(*step)

        def clear_away(runner: Runner) -> None:
            while slot := slots and slots.pop():
                reruns.finish(world, runner, slot, Command(slot.task, "teardown --force"))

        for stage in world.stages:
            faults.start_namesake(world, runners[0], stage, "spawn")
        self._in_parallel(runners, take_steps)
        world.user.finish()
        self._in_parallel(runners, clear_away)
        world.user.check()
        world.work.check(afresh=True)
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

    def _draw(self, runner: Runner) -> tuple[Scene, str] | None:
        """The seed fixes the order of the steps. Which task is free for each is up to the machine."""
        with self._lock:
            if self._next >= self._end or time.monotonic() > self._deadline:
                return None
            dice = random.Random(f"{self._seed} {self._next}")
            step = _weighted(dice, self._steps)
            self._next += 3 if step == _RACE else 1
        world = self._world
        stage = dice.choice(world.stages)
        slots = [*world.slots, *(slot for slot in world.night_slots if slot.worktree.exists())]
        # Most steps look for an idle task, or nearly all that they would meet is its lock.
        wants_idle = dice.random() < 0.75

        def drawbacks(slot: Slot) -> tuple[bool, ...]:
            return slot.turn.is_reserved, wants_idle and slot.turn.holders > 0, slot.stage is not stage

        slot = min(dice.sample(slots, len(slots)), key=drawbacks)
        return Scene(world, runner, slot, dice), step

    def _take(self, scene: Scene, step: str) -> None:
        world, _, slot, dice = scene
        operations = 3 if step == _RACE else 1
        if step == _NIGHT:
            operations = night.play(scene)
        elif slot.record is None and slot in world.slots and dice.random() < 0.8:
            self._command(scene, ["spawn"] * operations)
        elif step in VERBS:
            self._command(scene, [step])
        elif step in fleet.STEPS:
            fleet.STEPS[step][0](scene)
        elif step == _FULL_DISK:
            operations = self._on_a_full_disk(scene)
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

    def _on_a_full_disk(self, scene: Scene) -> int:
        """The other steps go on meanwhile, and meet it wherever they have got to."""
        world, runner, slot, dice = scene
        if not world.disk.can_fill:
            world.log.tally(f"fault {_FULL_DISK}", "cannot mount one")
            return 0
        commands = [world.command(slot, verb, dice) for verb in ("land", _weighted(dice, _WEIGHTS))]
        dice.shuffle(commands)
        with contextlib.ExitStack() as step:
            with (
                holding([slot], removes=True),
                world.disk.full(but_for=4096 * dice.choice([0, 0, 1, 3, 8, 20])),
            ):
                began = world.log.now()
                cut_short = [
                    each for command in commands for each in _run(scene, step, [command], _FULL_DISK)
                ]
            world.log.step(began, slot.task, f"fault {_FULL_DISK}", "done")
            for command in cut_short:
                reruns.finish(world, runner, slot, command)
        return 1 + len(commands)

    def _command(self, scene: Scene, verbs: Sequence[str]) -> None:
        world, runner, slot, dice = scene

        def run(verbs: Sequence[str], role: str = "") -> list[Command]:
            commands = [
                scene.varied(world.command(slot, verb, dice), *VERBS[verb][1:], in_a_race=len(verbs) > 1)
                for verb in verbs
            ]
            commands[1:] = [
                each._replace(delay=dice.choice([0, dice.uniform(0, 0.3)])) for each in commands[1:]
            ]
            with holding([slot], removes=any(command.may_remove for command in commands)):
                return _run(scene, step, commands, role)

        with contextlib.ExitStack() as step:
            cut_short = run(verbs)
            # A person does not always go on with the same command.
            if cut_short and dice.random() < 0.4:
                cut_short += run([_weighted(dice, _WEIGHTS)], "in between")
            for command in cut_short:
                reruns.finish(world, runner, slot, command)


def _run(scene: Scene, step: contextlib.ExitStack, commands: Sequence[Command], role: str) -> list[Command]:
    """Return those that have to be run again. Until the end of the `step` they count as unfinished."""
    world, runner, slot, _ = scene
    with world.wishing(commands):
        endings = zip(commands, world.run(runner, commands, role), strict=True)
        cut_short = [command for command, ending in endings if not reruns.is_settled(command, ending)]
        step.enter_context(world.wishing(cut_short))
    for command in cut_short:
        step.enter_context(reruns.left_unfinished([slot], command))
    return cut_short


def _weighted(dice: random.Random, weights: Mapping[str, float]) -> str:
    return dice.choices(list(weights), list(weights.values()))[0]
