"""The verb for each of the runner's actions. None forces anything, and each names the task that it is for."""

from __future__ import annotations

from typing import Any

from controlplane.agents import speech
from controlplane.api.runner.deciding import Action
from controlplane.api.runner.facts import Known
from controlplane.context import Context
from controlplane.landing.obstacles import Mendable
from controlplane.store import accounts
from controlplane.store.titles import title_of
from controlplane.verbs.land import Land
from controlplane.verbs.premise import Premise
from controlplane.verbs.queue.starting import Start
from controlplane.verbs.relaunch import Relaunch
from controlplane.verbs.request import TaskRequest
from controlplane.verbs.send import Send
from controlplane.verbs.teardown import Teardown

_GO_ON = "The usage limit should be over now. Carry on with your task."
_LONGEST_QUOTE = 4000
#: The count in a task's account that each action adds to.
_COUNTS = {"hand back": "hand_backs", "resume": "resumes", "go on": "limits", "move": "limits"}


def verb_for(
    context: Context, action: Action, known: Known, obstacle: Mendable | None
) -> tuple[TaskRequest[Any], Premise | None]:
    if action.kind == "start":
        assert known.entry
        return Start.of(context.home, known.entry, action.harness), None
    assert known.view
    last_turn = (known.moment.began_at, known.moment.prompted_at)
    at_rest = Premise(instance=known.instance, no_turn=True, last_turn=last_turn)
    has_died = Premise(instance=known.instance, stopped=True, intent="running")
    match action.kind:
        case "land":
            return _CheckedLanding(commit=True, teardown=True), at_rest
        case "tear down":
            return Teardown(), Premise(instance=known.instance, no_turn=True)
        case "resume":
            return Relaunch(resume=True), has_died
        case "move":
            return Relaunch(harness=action.harness, note=_handing_over(context, known)), at_rest
    text = obstacle.for_the_agent if obstacle and action.kind == "hand back" else _GO_ON
    return (Send(text), at_rest) if known.can_be_told else (Relaunch(resume=True, note=text), has_died)


def count(context: Context, action: Action, known: Known, by: int = 1) -> None:
    """Before the action, so that not even a runner that is killed each time retries without end."""
    if name := _COUNTS.get(action.kind):
        accounts.update(
            context.home,
            action.task,
            known.instance,
            lambda account: account.but(**{name: getattr(account, name) + by}),
        )


class _CheckedLanding(Land):
    needs_check = True


def _handing_over(context: Context, known: Known) -> str:
    assert known.view
    title = title_of(context.home, known.job.task)
    about = f": {title}" if title else "."
    lines = [f"{known.job.harness} reached its usage limit in the middle of this task{about}"]
    for reply in speech.replies(context, known.view):
        lines += [
            "Its last message was:",
            "",
            *(f"> {line}" for line in reply.text[-_LONGEST_QUOTE:].splitlines()),
        ]
    return "\n".join(lines)
