"""The wording of `fm-fleet`'s reports, from the same data as their JSON."""

from __future__ import annotations

import gc
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from controlplane.cli import terminal
from controlplane.cli.sentences import state_word, trouble
from controlplane.cli.table import clipped, table
from controlplane.cli.terminal import paint
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.outcome import Outcome, incomplete_lines, name_of, some_of
from controlplane.survey.attention import NEEDS_YOU, by_urgency
from controlplane.survey.rows import has_died
from controlplane.text import printable

_WATCH_EVERY = 2


def lines(command: str, data: Mapping[str, Any], options: Collection[str], *, plain: bool) -> list[str]:
    if "results" in data:
        return _after_results(command, data, "dry_run" in options)
    if "findings" in data:
        return _findings(data, "dry_run" in options)
    return [_in_one_line(data)] if "short" in options else _tasks(data, "waiting" in options, plain)


def _in_one_line(data: Mapping[str, Any]) -> str:
    counts = Counter(row["state"] for row in sorted(data["tasks"], key=by_urgency))
    parts = [f"{count} {state_word(state)}" for state, count in counts.items()]
    return ", ".join([*parts, *["not all seen"] * (not data["complete"])])


def _tasks(data: Mapping[str, Any], waiting: bool, plain: bool) -> list[str]:
    rows, size = data["tasks"], terminal.size_of(sys.stdout)
    rows = sorted(rows, key=by_urgency) if plain else rows
    notes = [f"{name_of(row)}: {note}" for row in rows if (note := _note(row) or (plain and trouble(row)))]
    if rows:
        body = table(rows, size.columns - 1 if size else None, plain=plain)
    elif not data["complete"]:
        body = ["no task that could be seen is waiting" if waiting else "no task could be seen"]
    else:
        body = ["no task is waiting" if waiting else "no tasks; start one with fm-spawn <task>"]
    needed = plain and any(row["state"] in NEEDS_YOU and row["endpoint"] == "present" for row in rows)
    return [
        *body,
        *notes,
        *_fallen(rows),
        *incomplete_lines(data["diagnostics"]),
        *["Next: fm-fleet next"] * needed,
    ]


def _fallen(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The table shows `stopped` both after `exit` and after a crash or a reboot."""
    names = [name_of(row) for row in rows if has_died(row) and not row.get("unfinished")]
    return [f"meant to be running: {some_of(names)}; see fm-fleet recover"] if names else []


def _note(row: Mapping[str, Any]) -> str | None:
    if verb := row.get("unfinished"):
        return f"{verb} is running now" if row.get("busy") else f"{verb} did not finish; see fm-fleet doctor"
    if row.get("other_agents"):
        return "an agent that is not proven to be its own runs there; see fm-fleet doctor"
    return None


def _findings(data: Mapping[str, Any], dry_run: bool) -> list[str]:
    found: list[str] = []
    for each in data["fixed"]:
        verdict = "dry run:" if dry_run else "fixed"
        found.append(paint([(verdict, "green"), (f" {each.get('code')}{_about(each)}", None)]))
    for each in data["findings"]:
        found += [paint([(str(each.get("code")), "red"), (_about(each), None)]), f"  fix: {each.get('fix')}"]
    told = {(name_of(each), each.get("code")) for each in data["findings"]}
    found += incomplete_lines(
        [each for each in data["diagnostics"] if (name_of(each), each.get("code")) not in told]
    )
    count = len(data["findings"])
    total = f"{count or 'no'} finding{'s' * (count != 1)}"
    return [*found, total if data["complete"] else f"{total}, and not everything could be seen"]


def _about(item: Mapping[str, Any]) -> str:
    return f"{' ' + name_of(item) if name_of(item) else ''}: {item.get('message')}"


def _after_results(command: str, data: Mapping[str, Any], dry_run: bool) -> list[str]:
    counts = [f"{count} {outcome.replace('_', ' ')}" for outcome, count in data["summary"].items() if count]
    failed = [name_of(result) for result in data["results"] if result.get("outcome") == "failed"]
    title = f"{command}{' (dry run)' if dry_run else ''}"
    nothing = "no task was selected" if data["complete"] else "no task is known to have been selected"
    return [
        *incomplete_lines(data["diagnostics"]),
        *(
            [f"started fresh, with no conversation to resume: {' '.join(data['fresh'])}"]
            * bool(data["fresh"])
        ),
        f"{title}: {', '.join(counts) or nothing}" + (f"; failed: {' '.join(failed)}" if failed else ""),
    ]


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
