"""`fm-fleet status`: what is true of every task now."""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from controlplane.cli import terminal
from controlplane.errors import ControlError
from controlplane.fleet.activity import WAITING
from controlplane.fleet.entries import Diagnostic
from controlplane.fleet.rows import report
from controlplane.fleet.survey import Survey
from controlplane.fleet.table import clipped, table
from controlplane.outcome import Outcome
from controlplane.text import printable

if TYPE_CHECKING:
    from controlplane.context import Context

_WATCH_EVERY = 2
_NAMES_SHOWN = 3


def run(context: Context, arguments: argparse.Namespace) -> Outcome:
    data = report(Survey(context), unlanded=arguments.unlanded)
    if arguments.waiting:
        data = _only_waiting(data)
    return Outcome([] if "json" in arguments else lines(data, arguments), data)


def _only_waiting(data: Mapping[str, Any]) -> dict[str, Any]:
    """An agent whose activity is unknown may be waiting too, so the list is then not complete."""
    diagnostics = data["diagnostics"] + [
        Diagnostic("activity_unknown", row["task"], "nothing shows whether the agent is waiting")._asdict()
        for row in data["tasks"]
        if row["activity"] == "unknown" and (row["agent"] == "alive" or row["other_agents"])
    ]
    rows = [row for row in data["tasks"] if row["activity"] in WAITING or _has_died(row)]
    return {"complete": not diagnostics, "tasks": rows, "diagnostics": diagnostics}


def _has_died(row: Mapping[str, Any]) -> bool:
    return (row.get("agent"), row.get("intent")) == ("stopped", "running") and not row.get("busy")


def lines(data: Mapping[str, Any], arguments: argparse.Namespace) -> list[str]:
    rows, size = data["tasks"], terminal.size_of(sys.stdout)
    notes = [f"{name_of(row)}: {note}" for row in rows if (note := _note(row))]
    if rows:
        body = table(rows, size.columns - 1 if size else None)
    elif not data["complete"]:
        body = ["no task that could be seen is waiting" if arguments.waiting else "no task could be seen"]
    else:
        body = ["no task is waiting" if arguments.waiting else "no tasks; start one with fm-spawn <task>"]
    return [*body, *notes, *_fallen(rows), *incomplete_lines(data["diagnostics"])]


def name_of(item: Mapping[str, Any]) -> str:
    """`host:task`, or as much of that as a row, result or diagnostic has."""
    return ":".join(str(item[key]) for key in ("host", "task") if item.get(key))


def incomplete_lines(diagnostics: Sequence[Mapping[str, Any]]) -> list[str]:
    """One line for each cause, however many tasks it hides."""
    causes: dict[str, list[str]] = {}
    for each in diagnostics:
        causes.setdefault(f"{each.get('code')}: {each.get('message')}", []).append(name_of(each))
    found = []
    for cause, names in causes.items():
        whose = f" ({_some_of(names)})" if any(names) else ""
        found.append(f"incomplete{whose}: {cause}")
    return found


def _some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _fallen(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The table shows `stopped` both after `exit` and after a crash or a reboot."""
    names = [name_of(row) for row in rows if _has_died(row) and not row.get("unfinished")]
    return [f"meant to be running: {_some_of(names)}; see fm-fleet recover"] if names else []


def _note(row: Mapping[str, Any]) -> str | None:
    if verb := row.get("unfinished"):
        return f"{verb} is running now" if row.get("busy") else f"{verb} did not finish; see fm-fleet doctor"
    if row.get("other_agents"):
        return "an agent that is not proven to be its own runs there; see fm-fleet doctor"
    return None


def watch(context: Context, look: Callable[[], Outcome]) -> Outcome:
    """Show `look` again and again, until Ctrl+C or the reader leaves."""
    gc.enable()
    try:
        while True:
            seen = look()
            # The reasons are the last lines, which a small window cuts off.
            doubt = "" if seen.data["complete"] else " (incomplete)"
            shown = [f"fm-fleet status at {time.strftime('%X')}{doubt}; Ctrl+C ends it", *seen.lines]
            context.release()
            if not _show(shown):
                break
            time.sleep(_WATCH_EVERY)
    except KeyboardInterrupt:
        pass
    except ControlError as error:
        if error.exit_code != 130:  # Ctrl+C while a host is being asked
            raise
    return Outcome([], {})


def _show(shown: list[str]) -> bool:
    size = terminal.size_of(sys.stdout)
    if size is None or not terminal.is_screen(sys.stdout):
        return terminal.write_lines(sys.stdout, [*shown, ""])
    room = max(size.lines - 1, 3)
    if len(shown) > room:
        shown = [*shown[: room - 1], f"and {len(shown) - room + 1} more lines"]
    return terminal.redraw(
        [
            line if isinstance(line, terminal.Painted) else clipped(printable(line), size.columns - 1)
            for line in shown
        ]
    )
