"""What the keys that change something do. Each is about the task that was selected when it was pressed."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from controlplane.api.fleet import Fleet
from controlplane.cli.wording.failures import explained
from controlplane.cli.wording.sentences import sentences
from controlplane.dashboard.dialog import Dialog
from controlplane.dashboard.feed import Feed
from controlplane.dashboard.listing import Task
from controlplane.errors import ControlError, Refusal, as_control_error, misuse
from controlplane.results import (
    Done,
    Result,
)
from controlplane.verbs.premise import Premise

T = TypeVar("T")
#: The options that a key turns on and off before the verb is agreed to.
_SWITCHES = {"relaunch": {"r": "resume"}, "land": {"c": "commit", "s": "squash", "p": "pr"}}
_ON_AT_FIRST = {"resume"}
_STOPPING = ("exit", "relaunch", "sleep", "teardown")


async def off_screen(work: Callable[[], T]) -> T:
    """In a thread that the dashboard's end does not wait for, as it would for one of Textual's."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except (Exception, KeyboardInterrupt) as error:
            outcome.set_exception(as_control_error(error))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def confirm(dialog: Dialog, task: Task, verb: str) -> list[str]:
    """Show the dry run, and ask."""
    switches, method = _SWITCHES.get(verb, {}), getattr(_as_listed(task, agent_too=verb in _STOPPING), verb)
    options = {name: name in _ON_AT_FIRST for name in switches.values()}
    while True:
        dialog.say(["Checking…"])
        keys = {key: f"[{'x' if options[name] else ' '}] --{name}" for key, name in switches.items()}
        try:
            plan = await off_screen(partial(method, task.id, dry_run=True, **options))
            steps = [f"  • {step}" for step in plan.steps or ["change nothing"]]
            lines, keys = ["This would", *steps, *_warnings(plan)], {"y": verb, "n": "do not", **keys}
        except ControlError as error:
            lines = explained(error)
        if (key := await dialog.ask(lines, keys)) == "y":
            return await _change(dialog, partial(method, task.id, **options))
        if key == "n":
            return []
        options[switches[key]] ^= True


async def send(dialog: Dialog, task: Task) -> list[str]:
    def deliver() -> Done:
        return _as_listed(task).send(task.id, dialog.values["message"])

    return await _submit(dialog, deliver, {"enter": "send"})


async def answer(dialog: Dialog, task: Task) -> list[str]:
    dialog.say(["Reading the question…"])
    fleet = _as_listed(task)
    asked = await off_screen(lambda: fleet.answer(task.id))
    replies = {reply[0]: reply for reply in asked.answers or ()}
    digits = {**dict.fromkeys("123456789", ""), "1-9": "press that key"}
    dialog.say(lines := (asked.question or "").split("\n"))
    dialog.show_the_end()  # where the question is
    key = await dialog.ask(lines, replies | digits)

    def press() -> Done:
        if fleet.answer(task.id).question != asked.question:
            message = f"the screen of {task.name} has changed since you read it, so nothing was pressed"
            raise Refusal("question_changed", message, next_step="press a, and read it again")
        return fleet.answer(task.id, replies[key]) if key in replies else fleet.answer(task.id, keys=[key])

    return await _change(dialog, press)


async def spawn(dialog: Dialog, feeds: Sequence[Feed]) -> list[str]:
    def start() -> Done:
        given: dict[str, Any] = {name: value.strip() or None for name, value in dialog.values.items()}
        host, task = given.pop("host", None), given.pop("task") or ""
        if not (feed := next((each for each in feeds if each.host == host), None)):
            raise misuse(f"the host must be one of {', '.join(str(each.host) for each in feeds)}")
        try:
            return feed.fleet.spawn(task, **given)
        finally:
            feed.refresh(task)

    return await _submit(dialog, start, {"enter": "start", "tab": "next field"})


async def _submit(dialog: Dialog, work: Callable[[], Done], keys: Mapping[str, str]) -> list[str]:
    """After a refusal, what was typed is still there."""
    lines: list[str] = []
    while True:
        await dialog.ask(lines, keys)
        try:
            return await _change(dialog, work)
        except ControlError as error:
            if dialog.closed:
                raise
            lines = explained(error)


async def _change(dialog: Dialog, work: Callable[[], Done]) -> list[str]:
    dialog.say(["Working… It goes on if you close this."])
    result = await off_screen(work)
    return [*sentences(result), *_warnings(result)]


def _as_listed(task: Task, *, agent_too: bool = False) -> Fleet:
    """A dialog may stand open for long, so its verb is only for the task as the list showed it."""
    row = task.row
    premise = Premise(
        instance=row.instance,
        stopped=agent_too and row.agent == "stopped",
        no_turn=agent_too and row.activity not in ("working", "blocked"),
    )
    return task.feed.fleet._assuming(premise)


def _warnings(result: Result) -> list[str]:
    return [f"warning: {each}" for each in result.warnings]
