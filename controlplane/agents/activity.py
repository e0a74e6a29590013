"""What a live agent is doing, from its runtime, a plugin's busy state, or its screen."""

from __future__ import annotations

from typing import get_args

from controlplane.context import Context
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.view import TaskView
from controlplane.errors import as_control_error
from controlplane.harnesses.harness import Activity, Harness
from controlplane.store import looks


def harness_of(context: Context, view: TaskView, seen: Observation) -> Harness | None:
    """A person may have started another harness in the pane than the recorded one."""
    recorded, agent = context.harnesses.family(view.record.get("harness", "")), seen.agents[0]
    return (
        recorded
        if recorded and view.pin("fm_agent") == agent.pin
        else seen.census.harness_of(agent) or recorded
    )


def activity(context: Context, view: TaskView, seen: Observation, screen: str | None) -> Activity | None:
    """A dialog outranks the rest, since its turn still counts as busy."""
    if not seen.agents or seen.agents[0].suspended:
        return None
    harness, pane = harness_of(context, view, seen), seen.where.pane
    shown = harness.activity(screen) if harness and screen is not None else None
    answers = [pane.activity if pane else None, _busy_state(context, view), shown]
    known = [answer for answer in answers if answer in get_args(Activity)]
    return "blocked" if "blocked" in known else next(iter(known), None)


def activity_now(context: Context, view: TaskView, seen: Observation) -> Activity | None:
    return activity(context, view, seen, view.screen(seen.where.pane) if seen.agents else None)


def mark_seen(context: Context, view: TaskView, seen: Observation, screen: str | None) -> None:
    """A person has looked. If a turn is under way, its end is still news."""
    if seen.agents:
        looks.mark(view.home, view.task, idle=activity(context, view, seen, screen) == "idle")


def _busy_state(context: Context, view: TaskView) -> Activity | None:
    try:
        state: Activity | None = context.plugins.call(
            "fm_activity", home=view.home, task=view.task, record=view.record
        )
    except Exception as error:
        context.warn(as_control_error(error).message)
        return None
    return state
