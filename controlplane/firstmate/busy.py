"""The busy state: a generation token, and the last event that the agent's hooks reported under it."""

from __future__ import annotations

import contextlib
import re
import time
from pathlib import Path

from controlplane.errors import ControlError, as_control_error
from controlplane.firstmate import checkout
from controlplane.harnesses.harness import Activity
from controlplane.hookspecs import Call
from controlplane.store.config import seconds
from controlplane.store.home import Home
from controlplane.waiting import wait_for

SCRIPT = "fm-busy-event.sh"
#: The harnesses whose hooks can settle a busy state, and the source that each one reports.
SOURCES = {"claude": "claude-hook", "opencode": "opencode-plugin", "pi": "pi-ext", "pi-signed": "pi-ext"}
_SUPERVISOR_SOURCES = ("fm-spawn", "fm-interrupt", "fm-recovery")
_TOKEN = r"[A-Za-z0-9._-]+"
_LINE = rf"v1 gen=({_TOKEN}) seq=[0-9]+ state=(busy|idle) source=({_TOKEN}) event={_TOKEN} ts=[0-9]+\n?"


def paths(home: Home, task: str) -> tuple[Path, Path]:
    return home.state / f"{task}.busy-gen", home.state / f"{task}.busy-state"


def activity(home: Home, task: str, harness: str) -> Activity | None:
    own = next((source for name, source in SOURCES.items() if harness.startswith(name)), None)
    generation, state = paths(home, task)
    try:
        line, current = re.fullmatch(_LINE, checkout.text_of(state)), checkout.first_line(generation)
    except (OSError, ControlError):
        return None
    if not own or not line or line[1] != current or line[3] not in (own, *_SUPERVISOR_SOURCES):
        return None
    return "working" if line[2] == "busy" else "idle"


def arm(call: Call, script: Path, *, prompted: bool) -> str | None:
    """Start a generation. The old agent is gone by now, so a failure only leaves the state unknown."""
    # With no prompt there is no turn whose end would settle a busy state.
    seed = () if prompted else ("--state", "idle")
    try:
        done = checkout.run(call.home, script, "arm", call.home.state.resolve(), call.task, *seed)
        if not done.status and re.fullmatch(_TOKEN, done.text.strip()):
            return done.text.strip()
        cause = done.complaint
    except ControlError as error:
        cause = error.message
    call.warn(f"{SCRIPT} did not arm the busy state, which stays unknown: {cause}")
    retire_or_warn(call)
    return None


def retire(home: Home, task: str) -> None:
    """Remove both files, under the lock that their writers share: a bare folder with no owner."""
    lock, stale_after = home.state / f"{task}.busy-state.lock", seconds("FM_BUSY_LOCK_STALE_SECS", 5)

    def take() -> bool:
        with contextlib.suppress(FileNotFoundError):
            if abs(time.time() - lock.lstat().st_mtime) >= stale_after:
                lock.rmdir()
        try:
            lock.mkdir()
        except FileExistsError:
            return False
        return True

    if not wait_for(take, stale_after + 1):
        raise ControlError("lock_busy", f"the busy state of task {task} stayed locked: {lock}")
    try:
        for path in paths(home, task):
            path.unlink(missing_ok=True)
    finally:
        lock.rmdir()


def retire_or_warn(call: Call) -> None:
    try:
        retire(call.home, call.task)
    except (OSError, ControlError) as error:
        call.warn(f"the busy state was not retired: {as_control_error(error).message}")
