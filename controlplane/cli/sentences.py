"""Results for a person: a sentence and the next step, from the same data as the JSON."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from controlplane.text import duration

_RELAUNCH = "fm-control {task} relaunch --resume"
_WAIT = "fm-control {task} wait"
_SAID = {
    "spawned": ("Started {task}: {harness} is in {worktree}.", _WAIT),
    "relaunched": ("Relaunched {task} with {harness}.", _WAIT),
    "stopped": ("The agent of {task} has stopped. Its work is kept.", _RELAUNCH),
    "already-stopped": ("The agent of {task} had already stopped.", _RELAUNCH),
    "endpoint-gone": ("{task} has no agent, and its pane has gone. Its work is kept.", _RELAUNCH),
    "interrupt-delivered": ("Interrupted the agent of {task}.", "fm-control {task} send TEXT"),
    "sent": ("Sent the message to {task}.", _WAIT),
    "already-sent": ("{task} had the message already. The same command now sends it anew.", _WAIT),
    "queued": ("Queued the message for {task}, which is in the middle of a turn.", _WAIT),
    "answered": ("Answered the question of {task}.", _WAIT),
    "pressed": ("Pressed the keys, and {task} still asks a question.", "fm-control {task} answer"),
    "idle": ("{task} is idle.", "fm-control {task} peek, diff or land"),
    "blocked": ("{task} asks a question.", "fm-control {task} answer"),
    "failed": ("The turn of {task} ended in an error.", "fm-control {task} peek"),
    "limited": ("{task} has reached a usage limit.", "fm-control {task} status"),
    "stalled": ("{task} is silent on a screen that is not recognised.", "fm-control {task} attach"),
    "asleep": ("{task} is asleep. A message wakes it, and so does attaching.", ""),
    "already-asleep": ("{task} was already asleep.", ""),
    "landed": ("Landed {task} in {into}, as {commit:.9}.", "fm-teardown {task}"),
    "already-landed": ("All the work of {task} is in {into} already.", "fm-teardown {task}"),
    "pull-request": ("The pull request of {task} is {pr}", "once it is merged, fm-teardown {task}"),
    "passed": ("The check passes on {task} as it stands.", "fm-control {task} land"),
    "updated": ("Merged {base} into {task}.", ""),
    "up-to-date": ("{task} has all of {base} already.", ""),
    "restored": ("Restored the work of {task} to {worktree}.", ""),
    "bound": ("The pane of {task} is proven to be its own.", "fm-control {task}"),
    "already-bound": ("The pane of {task} was known already.", "fm-control {task}"),
    "abandoned": ("{task} has given up its pane, which was not touched.", _RELAUNCH),
    "complete": ("Tore down {task}.", ""),
}
_STATES = {"blocked": "asking", "busy": "changing"}


def reworded(lines: Sequence[str], data: Mapping[str, Any], *, advice: bool = True) -> Sequence[str]:
    """`lines` themselves, where the data is no result that is known here."""
    if "attention" in data:
        return _status(lines, data)
    parts = [data, data.get("teardown"), data.get("state") and {**data, "result": data["state"]}]
    results = data.get("results") or list(filter(None, parts))
    with contextlib.suppress(LookupError, TypeError):
        said = [(_SAID[each["result"]], each) for each in results]
        notes = [line for each in results for line in each.get("notes", ()) if line[:8] != "Backlog:"]
        (_, step), last = said[-1]
        steps = [f"Next: {step.format_map(last)}"] if step and advice else []
        return [*(sentence.format_map(each) for (sentence, _), each in said), *notes, *steps]
    return lines


def state_word(state: str) -> str:
    return _STATES.get(state, state)


def time_in_state(row: Mapping[str, Any]) -> str:
    """Empty where nothing shows it."""
    return duration(max(int(time.time() - row["since"]), 0)) if row.get("since") else ""


def trouble(row: Mapping[str, Any]) -> str | None:
    """What is wrong with a task's record or pane, if anything is."""
    if row.get("record") not in ("valid", "remote"):
        return f"its record is {row.get('record')}; see fm-fleet doctor"
    lost = {"gone": "its pane has gone", "foreign": "its pane is no longer its own"}
    return lost.get(str(row.get("endpoint"))) if row["state"] not in ("asleep", "stopped") else None


def _status(lines: Sequence[str], row: Mapping[str, Any]) -> list[str]:
    since = time_in_state(row)
    state = f"{'state':<11}{state_word(row['state'])}{f', for {since}' * bool(since)}"
    sound = {"activity": True, "record": row["record"] == "valid", "endpoint": row["endpoint"] == "present"}
    return [lines[0], state, *(line for line in lines[1:] if not sound.get(line[:11].strip()))]
