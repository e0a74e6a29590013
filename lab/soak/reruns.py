"""The invariant that a command which was killed or failed finishes when it is run again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import psutil

from lab.soak import day
from lab.soak.commands import Command, Ending, Runner
from lab.soak.invariants import Breach, is_alive
from lab.soak.slots import Slot
from lab.soak.spans import FULL_DISK, SERVER_KILL, STOP, USER
from lab.soak.world import World

_SETTLED = ("ok", "lock_busy", "no_task", "task_exists", "no_agent", "agent_alive", "no_question", "timeout")
#: While one of these is under way, a command may fail for a reason that is gone by the time we look.
UPSETS = (SERVER_KILL, FULL_DISK)
_MOST_RACES = 10


def is_settled(command: Command, ending: Ending) -> bool:
    """Whether it has left nothing to finish, and no reason to check. If not, the command is run again."""
    is_refused = command.name in day.VERBS and ending.code in day.REFUSALS
    return ending.code in _SETTLED or is_refused or "--dry-run" in command.words


@contextlib.contextmanager
def left_unfinished(slots: Sequence[Slot], command: Command) -> Iterator[None]:
    for slot in slots:
        slot.unfinished.append(command)
    yield
    for slot in slots:
        slot.unfinished.remove(command)


def finish(world: World, runner: Runner, slot: Slot, command: Command) -> None:
    """Run it undisturbed. It must do its job, or refuse for a reason that we can see to be true."""
    command, races = command._replace(delay=0, blow=None), 0
    with world.wishing([command]), slot.turn.alone(), left_unfinished([slot], command):
        while True:
            began = world.spans.after(*UPSETS)
            fault = _attempt(world, runner, slot, command)
            if fault is None:
                return
            # The user's git and a landing's may each meet the other's lock.
            if command.name == "land" and world.spans.since(began, USER) and races < _MOST_RACES:
                races += 1
            elif not world.spans.since(began, *UPSETS):
                raise Breach("rerun", slot.task, f"{command.verb}, run again, {fault}\n{_files(world, slot)}")


def _attempt(world: World, runner: Runner, slot: Slot, command: Command) -> str | None:
    def run(command: Command, role: str) -> Ending:
        return world.run(runner, [command], role)[0]

    ending = Ending("killed", "")
    while ending.code == "killed":  # at a journalled step that no rerun had reached before
        if world.day.had_finished(slot, command):
            return None
        paste_was_open = '"by_line": true' in slot.journal
        ending = run(command, "rerun")
        if ending.code == "message_undelivered" and paste_was_open:
            # It may refuse once, to end that paste.
            ending = run(command, "way out")
    if _needs_a_person(slot, ending):
        # The way out that these refusals name.
        with world.spans.during((STOP, slot.task)):
            for agent in slot.agents:
                with contextlib.suppress(psutil.NoSuchProcess):
                    agent.kill()
        world.sandbox.eventually(lambda: not any(map(is_alive, slot.agents)))
        if (freed := run(Command(slot.task, "rebind --abandon"), "way out")).code != "ok":
            return f"was refused, and so was its way out: {freed.message}"
        ending = run(command, "way out")
    if ending.code == "ok":
        return None if is_done(slot, command) else f"says that it is done, and is not: {ending.reply}"
    return (
        None
        if _is_true(world, slot, command, ending.code)
        else f"ends in {ending.code}: {ending.message}\n{ending.said}"
    )


def _needs_a_person(slot: Slot, ending: Ending) -> bool:
    """Only a record that was stripped of what proves its pane may be stuck."""
    if (record := slot.record) is None:
        return False
    if ending.code == "binding_missing":
        return "endpoint_task_id" not in record
    return (
        ending.code == "duplicate_agent"
        and "fm_agent" not in record
        and "spawn_gen" in record
        and slot.stripped
    )


def is_done(slot: Slot, command: Command) -> bool:
    record, agents = slot.record, len(slot.agents)
    if command.name == "teardown" or "--teardown" in command.words:
        return record is None and not agents and not slot.worktree.exists()
    if record is None:
        return command.name in day.OUTLIVING or (command.name == "status" and slot.is_queued)
    if command.verb == "rebind --abandon":
        return not agents and "window" not in record
    moves = command.name == "relaunch" and not command.among and command.arguments
    if moves and f"--backend={record.get('backend', 'tmux')}" not in command.arguments:
        return False
    if command.name in ("spawn", "relaunch", "interrupt", "send", "answer"):
        return agents == 1
    if command.name == "rebind":
        # A tmux record names its task in its window, and needs no binding.
        return "endpoint_task_id" in record or "window" not in record or "backend" not in record
    return command.name not in ("exit", "sleep") or not agents


def _is_true(world: World, slot: Slot, command: Command, code: str) -> bool:
    exists, verb = slot.record is not None, command.verb
    if exists and command.name in day.VERBS and code in day.REFUSALS:
        return True
    if code in ("uncommitted_work", "unlanded_work") and (
        verb == "teardown" or "--teardown" in command.words
    ):
        return world.work.is_in_worktree_of(slot.task) or (
            # A stripped record no longer names its base, whose commits then count as its own.
            code == "unlanded_work" and (slot.teardown_was_cut_short or slot.stripped)
        )
    # A spawn that fails takes its worktree away as a teardown does.
    undoing = any(each.name == "spawn" for each in slot.unfinished)
    half_removed = exists and command.name == "relaunch" and (slot.teardown_was_cut_short or undoing)
    return {
        # Only a spawn or a teardown has to deal with the worktree of a spawn that never wrote its record.
        "no_task": not exists
        and verb != "spawn"
        and not (command.name == "teardown" and slot.worktree.exists()),
        "task_exists": (exists or slot.is_queued) and verb == "spawn",
        "task_queued": slot.is_queued and not exists,
        "no_agent": verb == "interrupt" and not slot.agents,
        "agent_alive": verb == "rebind --abandon" and bool(slot.agents),
        "unfinished_transaction": half_removed,
        "worktree_unusable": half_removed,
    }.get(code, False)


def _files(world: World, slot: Slot) -> str:
    paths = sorted((world.sandbox.home / "state").glob(f"{slot.task}.*"))
    return "\n".join(f"{path.name}: {path.read_text()}" for path in paths if path.is_file())
