"""The steps that give a command to `fm-fleet`: looks, verbs on named tasks, and verbs with filters."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial

from lab.soak import reruns
from lab.soak.commands import FLEET, STRUCK, Command, Ending
from lab.soak.invariants import Breach
from lab.soak.scenes import Scene
from lab.soak.slots import Slot, holding
from lab.soak.spans import FULL_DISK

_EFFECTS, _STRUCK = 110, 0.4


def _look(verb: str, scene: Scene) -> None:
    """Beside whatever else goes on. It has to answer, if only that it could not see everything."""
    world = scene.world
    began = time.time()
    (ending,) = world.run(scene.runner, [scene.varied(Command(FLEET, verb), 30, 0.1)])
    if ending.code not in ("ok", *STRUCK) and not world.spans.since(began, FULL_DISK):
        raise Breach("rerun", None, f"fm-fleet {verb} ends in {ending.code}: {ending.message}")


def _on_named(verb: str, scene: Scene) -> None:
    world, _, slot, dice = scene
    others = [each for each in world.slots if each is not slot and each.record and not each.turn.is_reserved]
    slots = [slot, *dice.sample(others, min(len(others), dice.randint(1, 2)))]
    tasks = [each.task for each in slots]
    own = world.day.arguments(tasks, verb, dice)
    options = [f"--message={own[0]}"] if verb == "send" else own
    agreed = ["--yes"] if verb.startswith(("land", "teardown")) else []
    command = Command(FLEET, verb, [*options, *agreed, *tasks], among=tasks)
    # After another command on the task, the same words are a new message.
    endings = _see_through(scene, command, slots, alone=verb == "send" or dice.random() < 0.5)
    for each, ending in zip(slots, endings, strict=False):
        single = Command(each.task, verb, own)
        if ending.code != "skipped" and not reruns.is_settled(single, ending):
            reruns.finish(world, scene.runner, each, single)


def _on_filtered(verb: str, scene: Scene) -> None:
    world = scene.world
    if not world.whole_fleet.acquire(blocking=False):
        _on_named(verb.split()[0].replace("recover", "relaunch"), scene)
        return
    try:
        options = world.day.arguments([], verb.split()[0], scene.dice)
        command = Command(FLEET, verb, options, among=list(world.slot_of))
        _see_through(scene, command, list(world.slot_of.values()), alone=False)
    finally:
        world.whole_fleet.release()


def _see_through(scene: Scene, command: Command, slots: Sequence[Slot], *, alone: bool) -> list[Ending]:
    """Run it, and again if it is cut short. Return what it has said of each task in the end."""
    world, runner = scene.world, scene.runner
    command = scene.varied(command, _EFFECTS, _STRUCK)
    with world.wishing([command]), holding(slots, alone=alone, removes=command.may_remove):
        began = time.time()
        (ending,) = world.run(runner, [command])
        if "--dry-run" in command.words:
            return []
        if ending.code in STRUCK:
            with reruns.left_unfinished(slots, command):
                (ending,) = world.run(runner, [command._replace(blow=None)], "rerun")
        endings = [ending.for_task(slot.task) for slot in slots]
        if alone and not world.spans.since(began, *reruns.UPSETS):
            for slot, each in zip(slots, endings, strict=True):
                if each.code == "ok" and not reruns.is_done(slot, command):
                    raise Breach("rerun", slot.task, f"{command.verb} is said to be done, and is not: {each}")
    return endings


_LOOKS = {
    "status": 0.5,
    "status --unlanded": 0.3,
    "conflicts": 0.7,
    "report": 0.5,
    "doctor": 0.3,
    "events": 0.2,
}
_NAMED = {
    "exit": 0.5,
    "interrupt": 0.4,
    "relaunch": 0.6,
    "sleep": 0.4,
    "send": 0.8,
    "check": 0.3,
    "update": 0.3,
    "land": 1.5,
    "teardown": 0.3,
    "teardown --force": 0.3,
}
_FILTERED = {
    "recover": 0.3,
    "land --ready --yes": 0.2,
    "sleep --all": 0.1,
    "exit --idle-for=1s": 0.1,
    "teardown --landed --yes": 0.2,
    "teardown --stopped --yes": 0.1,
}
#: Each step, and its weight among all steps.
STEPS: dict[str, tuple[Callable[[Scene], None], float]] = {
    f"fleet {verb}": (partial(step, verb), weight)
    for step, weights in ((_look, _LOOKS), (_on_named, _NAMED), (_on_filtered, _FILTERED))
    for verb, weight in weights.items()
}
