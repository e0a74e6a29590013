"""What goes wrong beside the commands. Each fault returns whether it found anything to act on."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable
from functools import partial

import psutil

from controlplane.waiting import wait_for
from lab.soak.commands import Command, Runner
from lab.soak.decoys import PANE_KINDS
from lab.soak.invariants import Breach, is_alive
from lab.soak.scenes import Scene
from lab.soak.slots import Slot
from lab.soak.spans import SERVER_KILL, STOP
from lab.soak.stages import Stage
from lab.soak.work import KINDS, TROUBLES
from lab.soak.world import World


def start_namesake(world: World, runner: Runner, stage: Stage, verb: str) -> None:
    """Spawn or relaunch the other home's task, which has one of our ids and shares our server."""
    slot = next(slot for slot in world.slots if slot.stage is stage)
    command = Command(slot.task, verb)
    if verb == "spawn":
        how = [f"--backend={stage.backend}", "--harness=claude", "--prompt=Work."]
        command = command._replace(arguments=[str(world.decoys.project), *how])
    # The first try may meet a server that one of our tasks has started and is just ending with its pane.
    for _ in range(3):
        if (ending := world.run(runner, [command], "other home")[0]).code == "ok":
            world.decoys.watch_namesake(stage.backend, slot.task, ending.reply["pid"])
            return
    raise Breach("rerun", slot.task, f"the other home's {verb} ends in {ending.code}: {ending.said}")


def close_pane(scene: Scene) -> bool:
    """End the shell under the agent, or the one that the agent has left behind."""
    with scene.slot.turn.shared(), scene.world.spans.during((STOP, scene.slot.task)):
        shells = [each for each in _named("bash") if _stands_in(each, scene.slot)]
        _end(shells, signal.SIGKILL)
        return bool(shells)


def _kill_agent(scene: Scene) -> bool:
    with scene.slot.turn.shared(), scene.world.spans.during((STOP, scene.slot.task)):
        agents = scene.slot.agents
        _end(agents, signal.SIGKILL)
        return bool(agents)


def _kill_server(scene: Scene) -> bool:
    world, stage = scene.world, scene.slot.stage
    with world.disk.room.shared(), stage.steady, world.spans.during(SERVER_KILL):
        world.decoys.dismiss(stage.backend)
        server = stage.server()
        panes = server.children(recursive=True)
        _end(
            [server],
            scene.dice.choice([signal.SIGKILL, signal.SIGTERM])
            if stage.backend == "tmux"
            else signal.SIGKILL,
        )
        _end(panes, signal.SIGKILL)
        start_namesake(world, scene.runner, stage, "relaunch")
        # The new server gives out the old ids again.
        return world.decoys.open_pane(stage, scene.slot.task, scene.dice.choice(PANE_KINDS))


def _rename(scene: Scene) -> bool:
    """Give the task's container another label, which may be that of another task."""
    slot, stage = scene.slot, scene.slot.stage
    neighbour = scene.dice.choice([each for each in scene.world.slots if each.stage is stage])
    label = scene.dice.choice(["renamed", stage.label(neighbour.task)])
    with slot.turn.shared(), stage.steady:
        return stage.rename(slot.record or {}, label)


def _reuse_label(scene: Scene) -> bool:
    """Open a decoy with the task's label: beside the task's pane, or in its place."""
    slot = scene.slot
    if scene.dice.random() < 0.6:
        close_pane(scene)
    with slot.turn.shared(), scene.world.disk.room.shared(), slot.stage.steady:
        return scene.world.decoys.open_pane(slot.stage, slot.task, scene.dice.choice(PANE_KINDS))


def _strip_binding(scene: Scene) -> bool:
    """Take out the binding, and perhaps all else that a record of firstmate's would not have."""
    slot, sandbox = scene.slot, scene.world.sandbox
    with slot.turn.alone(), scene.world.disk.room.shared():
        if "window" not in (slot.record or {}):
            return False
        # An unfinished command's journal is not ours to take away.
        if (
            scene.dice.random() < 0.5
            or slot.unfinished
            or slot.teardown_was_cut_short
            or '"verb"' in slot.journal
        ):
            sandbox.edit_record(slot.task, endpoint_task_id=None)
        else:
            sandbox.make_legacy(slot.task)
            sandbox.edit_record(slot.task, mode="local-only")  # or only firstmate's pipeline could land it
            slot.stripped = True
        return True


def _write(kind: str, scene: Scene) -> bool:
    slot, world = scene.slot, scene.world
    if slot in world.night_slots:  # the runner may remove them all through the night
        return False
    with slot.turn.shared(), slot.removal.alone(), world.disk.room.shared():
        if slot.teardown_was_cut_short or slot.unfinished:
            # The git of a teardown that was killed may still be removing the worktree.
            removing = [each for each in _named("git") if _mentions(each, slot)]
            world.sandbox.eventually(lambda: not any(map(is_alive, removing)))
        write = world.work.write if kind in KINDS else world.work.make_trouble
        return slot.record is not None and write(slot.task, kind)


def _start_stranger(scene: Scene) -> bool:
    return scene.world.decoys.start_stranger(scene.slot.task)


def _named(name: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).name() == name:
                found.append(process)
    return found


def _stands_in(process: psutil.Process, slot: Slot) -> bool:
    try:
        return process.cwd() == str(slot.worktree)
    except psutil.Error:
        return False


def _mentions(process: psutil.Process, slot: Slot) -> bool:
    try:
        return str(slot.worktree) in process.cmdline()
    except psutil.Error:
        return False


def _end(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    if not wait_for(lambda: not any(map(is_alive, processes)), 10):
        _end(processes, signal.SIGKILL)


#: Each fault, and its weight among all steps.
FAULTS: dict[str, tuple[Callable[[Scene], bool], float]] = {
    "kill agent": (_kill_agent, 3),
    "close pane": (close_pane, 2),
    "kill server": (_kill_server, 0.7),
    "rename label": (_rename, 3),
    "reuse label": (_reuse_label, 4),
    "strip binding": (_strip_binding, 4),
    "stranger in worktree": (_start_stranger, 1.5),
    "user edits": (lambda scene: scene.world.user.edit(scene.dice), 1.5),
    "user commits": (lambda scene: scene.world.user.commit(scene.dice), 3),
    "user rebases": (lambda scene: scene.world.user.rebase(scene.dice), 0.5),
    "colleague pushes": (lambda scene: scene.world.user.have_a_colleague_push(scene.dice), 1),
    **{f"work: {kind}": (partial(_write, kind), 1.5) for kind in TROUBLES},
    **{f"work: {kind}": (partial(_write, kind), 6 if kind == "commit" else 3) for kind in KINDS},
}
