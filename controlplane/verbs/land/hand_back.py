"""Giving a conflict, a failed check or a hook's refusal to the task's own agent."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from controlplane import next_steps
from controlplane.effects import Effect
from controlplane.errors import ControlError
from controlplane.landing.obstacles import Mendable
from controlplane.verbs.premise import Premise

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.verbs.land import Land
    from controlplane.verbs.update import Update

HAND_BACK = "send a conflict, a failed check or a hook's refusal to the task's agent"


@contextlib.contextmanager
def handing_back(context: Context, verb: Land | Update, task: str, premise: Premise) -> Iterator[None]:
    """Around a whole verb. Without `--hand-back`, the same command with it is the refusal's next step."""
    try:
        yield
    except Mendable as obstacle:
        if verb.hand_back and not verb.dry_run:
            _hand_back(context, task, Premise(instance=premise.instance), obstacle)
        else:
            options = [word for word in verb.words()[0] if word not in ("--dry-run", "--hand-back")]
            obstacle.next_step = next_steps.control(task, verb.name, *options, "--hand-back")
        raise


def _hand_back(context: Context, task: str, premise: Premise, obstacle: Mendable) -> None:
    """An agent that is asleep is woken, and one that has stopped is resumed."""
    from controlplane.endpoints.resolve import look, read_view
    from controlplane.verbs.relaunch import Relaunch
    from controlplane.verbs.send import Send

    try:
        view = read_view(context, task)
        if look(context, view).agents or view.journal.state["intent"] == "asleep":
            Send(obstacle.for_the_agent).run(context, task, premise)
        else:
            Relaunch(resume=True, note=obstacle.for_the_agent).run(context, task, premise)
    except ControlError as error:
        obstacle.details.append(f"it could not be handed back: {error.message}")
        obstacle.next_step = error.next_step
    else:
        context.changed(Effect.HANDED_BACK)
        obstacle.next_step = f"fm-control {task} wait, then run this command again"
