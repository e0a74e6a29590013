"""What the keys that change something do. Each is about the task that was selected when it was pressed."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from controlplane.api.fleet import Fleet
from controlplane.api.many import Each
from controlplane.cli.wording.failures import explained
from controlplane.cli.wording.sentences import sentences
from controlplane.cli.wording.states import counted
from controlplane.dashboard.dialog import Dialog
from controlplane.dashboard.feed import Feed
from controlplane.dashboard.listing import Task
from controlplane.errors import ControlError, Refusal, as_control_error, misuse
from controlplane.events import Event
from controlplane.results import (
    Done,
    Result,
)
from controlplane.verbs.premise import Premise

T = TypeVar("T")
#: The options that a key turns on and off before the verb is agreed to.
_LANDING = {"c": "commit", "s": "squash", "u": "push", "h": "hand_back"}
_SWITCHES = {"relaunch": {"r": "resume"}, "land": {**_LANDING, "p": "pr"}}
_LINES_OF_A_CHECK = 200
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


async def confirm(dialog: Dialog, task: Task, verb: str, turned_on: Sequence[str] = ()) -> list[str]:
    """Show the dry run, and ask."""
    switches, method = _SWITCHES.get(verb, {}), getattr(_as_listed(task, agent_too=verb in _STOPPING), verb)
    options = {name: name in turned_on for name in switches.values()}
    while True:
        dialog.say(["Checking…"])
        keys = _switch_keys(switches, options)
        try:
            plan = await off_screen(partial(method, task.id, dry_run=True, **options))
            steps = [f"  • {step}" for step in plan.steps or ["change nothing"]]
            if options.get("hand_back"):
                steps.append("  • if that fails, tell its agent what to mend")
            lines, keys = ["This would", *steps, *_warnings(plan)], {"y": verb, "n": "do not", **keys}
        except ControlError as error:
            lines = explained(error)
            if options.get("hand_back") and error.mendable:
                lines, keys = _cause(error), {"y": "tell its agent", "n": "do not", **keys}
        if (key := await dialog.ask(lines, keys)) == "y":
            try:
                return await _change(dialog, partial(method, task.id, **options))
            except ControlError as error:
                if dialog.closed or not error.mendable or options.get("hand_back", True):
                    raise
                key = await _offer_to_hand_back(dialog, explained(error))
        if key == "n":
            return []
        options[switches[key]] ^= True


async def check(dialog: Dialog, task: Task) -> list[str]:
    """Show its output as it comes."""
    output: deque[str] = deque(["Checking… It goes on if you close this."], _LINES_OF_A_CHECK)

    def listen(event: Event) -> None:
        if event.line is not None:
            output.append(event.line)

    fleet = Fleet(host=task.feed.host or (), on_event=listen)._assuming(Premise(instance=task.row.instance))
    running = asyncio.ensure_future(off_screen(lambda: fleet.check(task.id)))
    while not running.done():
        if not dialog.closed:
            dialog.say(list(output))
            dialog.show_the_end()
        await asyncio.wait([running], timeout=0.3)
    try:
        return _told(running.result())
    except ControlError as error:
        if dialog.closed or not error.mendable:
            raise
        task.feed.refresh(task.id)
        await _offer_to_hand_back(dialog, [*list(output)[1:], *_cause(error)])
    return await confirm(dialog, task, "land", ["hand_back"])


async def land_ready(dialog: Dialog, tasks: Sequence[Task]) -> list[str]:
    """Show the order, and ask. Only the tasks that were shown land, and only as they were then."""
    options: dict[str, Any] = dict.fromkeys(_LANDING.values(), False)
    while True:
        dialog.say(["Checking…"])
        plan = await off_screen(partial(_landing_order, tasks, options))
        lines = [
            f"{number}. {each.name}: {each.error.message if each.error else 'land it'}"
            for number, (_, each) in enumerate(plan, 1)
        ]
        agreement = {"y": f"land {counted(len(plan), 'task')}", "n": "do not"}
        keys = {**agreement, **_switch_keys(_LANDING, options)} if plan else {}
        if (key := await dialog.ask(lines or ["No idle task has work to land."], keys)) == "n":
            return []
        if key == "y":
            break
        options[_LANDING[key]] ^= True
    said: list[str] = []
    failed = []
    for feed, each in plan:
        dialog.say([*said, f"Landing {each.name}… It goes on if you close this."])
        fleet = feed.fleet._assuming(Premise(**each.premise.as_json()))
        try:
            said += _told(await off_screen(partial(fleet.land, each.task, **options)))
        except ControlError as error:
            failed.append(each.name)
            said += [f"{each.name}: {error.message}", *(f"  {change}" for change in error.changes)]
        feed.refresh(each.task)
    if failed and not dialog.closed:
        await dialog.ask(said)
    return [f"Not landed: {', '.join(failed)}.", *said] if failed else said


def _landing_order(tasks: Sequence[Task], options: Mapping[str, Any]) -> list[tuple[Feed, Each]]:
    order = []
    for feed in dict.fromkeys(task.feed for task in tasks):
        if ids := [task.id for task in tasks if task.feed is feed and task.row.record != "queued"]:
            plan = feed.fleet.select(ids).land(ready=True, dry_run=True, **options)
            if not plan.results and plan.diagnostics:
                raise ControlError(plan.diagnostics[0].code, plan.diagnostics[0].line)
            order += [(feed, each) for each in plan.results if each.outcome != "skipped"]
    return order


async def _offer_to_hand_back(dialog: Dialog, lines: Sequence[str]) -> str:
    dialog.say(lines)
    dialog.show_the_end()
    return await dialog.ask(lines, {"h": "hand it back"})


def _switch_keys(switches: Mapping[str, str], options: Mapping[str, bool]) -> dict[str, str]:
    return {
        key: f"[{'x' if options[name] else ' '}] --{name.replace('_', '-')}" for key, name in switches.items()
    }


def _cause(error: ControlError) -> list[str]:
    return [error.message, *error.details]


async def send(dialog: Dialog, task: Task) -> list[str]:
    def deliver() -> Done:
        return _as_listed(task).send(task.id, dialog.values["message"])

    return await _submit(dialog, deliver, {"enter": "send"})


async def answer(dialog: Dialog, task: Task) -> list[str]:
    dialog.say(["Reading the question…"])
    fleet = _as_listed(task)
    asked = await off_screen(lambda: fleet.answer(task.id))
    replies = {reply[0]: reply for reply in asked.answers or ()}
    choices = {str(number): choice for number, choice in enumerate((asked.choices or ())[:9], 1)}
    numbers = dict.fromkeys(choices or "123456789", "")
    numbers[f"1-{len(numbers)}"] = "choose" if choices else "press that key"
    dialog.say(lines := (asked.question or "").split("\n"))
    dialog.show_the_end()  # where the question is
    key = await dialog.ask(lines, replies | numbers)

    def press() -> Done:
        if fleet.answer(task.id).question != asked.question:
            message = f"the screen of {task.name} has changed since you read it, so nothing was pressed"
            raise Refusal("question_changed", message, next_step="press a, and read it again")
        if key in replies or key in choices:
            return fleet.answer(task.id, replies.get(key, key))
        return fleet.answer(task.id, keys=[key])

    return await _change(dialog, press)


async def spawn(dialog: Dialog, feeds: Sequence[Feed]) -> list[str]:
    def start() -> Done:
        given: dict[str, Any] = {
            name: value.strip() or None if isinstance(value, str) else value
            for name, value in dialog.values.items()
        }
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
    return _told(await off_screen(work))


def _told(result: Done) -> list[str]:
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
