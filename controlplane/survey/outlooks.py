"""How tasks stand towards their landing: what will conflict, and what the last check said."""

from __future__ import annotations

from collections.abc import Iterable

from controlplane.context import Context
from controlplane.endpoints.calls import ReadingCall
from controlplane.errors import ControlError
from controlplane.landing import checks
from controlplane.landing.forecast import Outlook, Recall, forecast
from controlplane.survey.entries import Entry
from controlplane.worktrees import layout, project_file


def outlooks(
    context: Context,
    entries: Iterable[Entry],
    *,
    pairs: bool = True,
    seconds: float | None = None,
    recall: Recall | None = None,
) -> dict[str, Outlook]:
    """For those of the entries that deliver commits."""
    views = (entry.view for entry in entries if entry.view and entry.record.kind in (None, "ship"))
    wired = {view.task: ReadingCall(context, view).wired_files() for view in views}
    return forecast(context.home, wired, pairs=pairs, seconds=seconds, recall=recall)


def check_verdict(context: Context, entry: Entry, outlook: Outlook) -> checks.Verdict | None:
    if (last := checks.last(context.home, entry.record)) is None:
        return None
    try:
        command = project_file.setting(
            context.home,
            context.config,
            layout.physical(entry.record.project),
            "check",
            entry.record.base_branch,
        )
    except (ControlError, OSError):
        command = None
    return last.verdict(outlook.tree, command)
