"""What each live agent is doing, from its runtime, a plugin's busy state, or its screen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

from controlplane.errors import as_control_error
from controlplane.harnesses.harness import Harness
from controlplane.hookspecs import Activity, Pane
from controlplane.survey.entries import Entry
from controlplane.survey.survey import Server, Survey, in_parallel

#: The activities in which an agent needs a person.
WAITING = ("idle", "blocked")


def activities(survey: Survey) -> dict[str, Activity]:
    """By task, where it is known. A dialog outranks the rest, since its turn still counts as busy."""
    live = [entry for entry in survey.entries if entry.view and survey.agents_of(entry)]
    live = [entry for entry in live if not survey.agents_of(entry)[0].suspended]
    screens, found = _screens(survey, live), {}
    for entry in live:
        pane, harness = survey.seen[entry.task].where.pane, _harness(survey, entry)
        shown = harness.activity(screens[entry.task]) if harness and entry.task in screens else None
        answers = [pane.activity if pane else None, _busy_state(survey, entry), shown]
        if known := [answer for answer in answers if answer and answer in get_args(Activity)]:
            found[entry.task] = "blocked" if "blocked" in known else known[0]
    return found


def _harness(survey: Survey, entry: Entry) -> Harness | None:
    running = survey.census.harness_of(survey.agents_of(entry)[0])
    return running or survey.context.harnesses.family(entry.record.get("harness", ""))


def _busy_state(survey: Survey, entry: Entry) -> Activity | None:
    context = survey.context
    try:
        state: Activity | None = context.plugins.call(
            "fm_activity", home=context.home, task=entry.task, record=entry.record
        )
    except Exception as error:
        context.warn(as_control_error(error).message)
        return None
    return state


def _screens(survey: Survey, entries: list[Entry]) -> dict[str, str]:
    """One call for each server, and none for panes whose runtime has said what they are doing."""
    wanted: dict[Server, dict[str, Pane]] = {}
    for entry in entries:
        pane, server = survey.seen[entry.task].where.pane, Server.of(entry.view)
        if server and pane and not pane.activity:
            wanted.setdefault(server, {})[entry.task] = pane

    def glance(server: Server) -> Mapping[str, str]:
        try:
            return server.backend.glance(server.name, list(wanted[server].values()))
        except Exception:
            return {}  # the activity is then unknown, which the row says

    return {
        task: screens[pane.id]
        for server, screens in in_parallel(glance, wanted).items()
        for task, pane in wanted[server].items()
        if pane.id in screens
    }
