"""A night as one step, and the invariant that the runner accounts for each task and keeps their order."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any

from lab.soak import blows, reruns
from lab.soak.bases import CLASH, SHARED
from lab.soak.commands import FLEET, STRUCK, Command
from lab.soak.invariants import Breach
from lab.soak.scenes import Scene
from lab.soak.slots import Slot, holding
from lab.soak.world import World

_EFFECTS = 160
#: Seconds after which the user loses patience: with a runner that nothing disturbs, and with any other.
_CALM, _TROUBLED = 30, 8
_CALM_RUNS = 6
_nights = itertools.count()


def play(scene: Scene) -> int:
    """Return the number of commands that were given, less reruns. There is one night at a time."""
    world, runner, _, dice = scene
    if not world.whole_fleet.acquire(blocking=False):
        return 0
    try:
        slots = world.night_slots[: dice.randint(2, len(world.night_slots))]
        left_over = [each for each in world.night_slots if each.record or each.is_queued or each.journal]
        for slot in left_over:
            reruns.finish(world, runner, slot, Command(slot.task, "teardown --force"))
        return len(left_over) + _queue_and_run(scene, slots, calm=dice.random() < 0.5)
    finally:
        world.whole_fleet.release()


def _queue_and_run(scene: Scene, slots: Sequence[Slot], *, calm: bool) -> int:
    """In a calm night no other step comes to its tasks, though the rest of the fleet goes on."""
    world, runner, _, dice = scene
    night = next(_nights)
    file_of = {slot.task: f"night{night}.{slot.task}" for slot in slots}
    after = {slots[-1].task: slots[0].task} if dice.random() < 0.7 else {}
    run = Command(FLEET, "run", ["--jobs=50"], among=[slot.task for slot in world.night_slots])
    with world.wishing([run]), holding(world.night_slots, alone=calm, removes=True):
        began = time.time()
        for slot in slots:
            first = after.get(slot.task)
            script = f"echo once >>{file_of[slot.task]}"
            script += f"; ls {file_of[first]} || echo early >>{file_of[slot.task]}" if first else ""
            script += dice.choice(
                ["", "", f"; touch {CLASH}.a {CLASH}.b", f"; echo {night}{slot.task} >{SHARED}"]
            )
            how = [
                f"--after={first}" if first else "--queue",
                "--land",
                "--harness=hooked",
                f"--prompt=!{script}",
            ]
            command = Command(slot.task, "spawn", [*world.spawning(slot), *how])
            if world.run(runner, [scene.varied(command, 30, 0.2)])[0].code != "ok" or not slot.is_queued:
                world.run(runner, [command], "rerun")
        queued = [slot for slot in slots if slot.is_queued]
        summary = _run_to_its_end(scene, run, calm=calm)
        if calm and not world.spans.since(began, *reruns.UPSETS):
            if queued != list(slots):
                raise Breach("night", None, f"of {list(file_of)}, not all could be queued")
            if summary is None:
                raise Breach("night", None, f"the runner has not ended in {_CALM * _CALM_RUNS} s")
            for slot in slots:
                _judge(world, slot, file_of[slot.task], summary)
    return len(slots) + 1


def _run_to_its_end(scene: Scene, run: Command, *, calm: bool) -> Mapping[str, Any] | None:
    """Return its summary, or None if the user has given up on it."""
    world, runner, _, dice = scene
    patience = blows.Blow("Ctrl+C", seconds=_CALM if calm else _TROUBLED)
    first = patience._replace(seconds=dice.uniform(0.5, 5), kind=dice.choice(["kill", "Ctrl+C"]))
    first = dice.choice([patience, first, blows.draw(dice, _EFFECTS, has_workers=True)])
    began, role = time.time(), ""
    for blow in [first, *[patience] * (_CALM_RUNS if calm else 1)]:
        command = run._replace(blow=blow, route="api" if dice.random() < 0.2 else "shell", patience=patience)
        (ending,), role = world.run(runner, [command], role), "rerun"
        if ending.code == "ok" and blow.kind != "kill of its worker":
            return ending.reply
        if world.spans.since(began, *reruns.UPSETS):
            break
        if ending.code not in ("ok", *STRUCK):
            raise Breach("night", None, f"the runner ends in {ending.code}: {ending.message}")
    return None


def _judge(world: World, slot: Slot, name: str, summary: Mapping[str, Any]) -> None:
    reasons = {each["task"]: each["reason"] for each in (*summary["left"], *summary["waiting"])}
    landed = world.sandbox.run("git", "show", f"main:{name}", cwd=world.sandbox.project).stdout
    world.log.tally("calm nights' tasks", "landed" if landed else "left")
    if landed not in ("", "once\n"):
        raise Breach("night", slot.task, f"it was started twice, or before the task it waits for: {landed!r}")
    if slot.task not in reasons and (not landed or slot.record or slot.is_queued):
        raise Breach("night", slot.task, f"it has not landed and gone, and the summary lacks it: {summary}")
