"""Every task's state, with the screens read in one batch for each server."""

from __future__ import annotations

from collections.abc import Mapping

from controlplane.agents.activity import Reading, reading
from controlplane.harnesses.harness import Activity
from controlplane.hookspecs import Pane
from controlplane.survey.entries import Entry
from controlplane.survey.survey import Server, Survey, in_parallel


def readings(survey: Survey, *, thorough: bool = False) -> dict[str, Reading]:
    """By task, for every entry. `thorough` also reads the screens that cannot be had quickly."""
    live = [entry for entry in survey.entries if entry.view and survey.agents_of(entry)]
    screens = _screens(survey, live)
    for entry in live if thorough else ():
        pane = survey.seen[entry.task].where.pane
        unread = pane and not pane.activity and entry.task not in screens
        if entry.view and unread and (screen := entry.view.screen(pane)) is not None:
            screens[entry.task] = screen
    return {entry.task: _reading(survey, entry, screens.get(entry.task)) for entry in survey.entries}


def activities(survey: Survey, *, thorough: bool = False) -> dict[str, Activity]:
    """By task, where it is known."""
    found = readings(survey, thorough=thorough)
    return {task: each.activity for task, each in found.items() if each.activity}


def _reading(survey: Survey, entry: Entry, screen: str | None) -> Reading:
    found = Reading("unknown")
    if entry.view:
        found = reading(survey.context, entry.view, survey.seen[entry.task], screen)
    if entry.journal and entry.journal.unfinished and survey.is_busy(entry.task):
        return found._replace(state="busy", since=None, since_is_exact=False)
    return found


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
