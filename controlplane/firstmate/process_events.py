"""A secondmate's process events: runners and machine-wide claims that would outlive its home."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.firstmate import checkout
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.worktrees.layout import physical

_SCRIPT = "fm-procevent.sh"
_NOT_RESTORED = 4


def exist(place: Path) -> bool:
    if any(name.endswith((".source", ".runner")) for name in checkout.names_in(place / "state/procevent")):
        return True
    user_state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    claims = Path(os.environ.get("FM_PROCEVENT_CLAIM_ROOT") or user_state / "firstmate/procevent-claims")
    paths = (claims / name for name in checkout.names_in(claims) if name.endswith(".claim"))
    owners = (checkout.first_line(path) for path in paths if path.is_file())
    return any(owner.startswith("/") and physical(owner) == place for owner in owners)


def check(place: Path) -> None:
    if exist(place):
        _run(place, "sweep-home", "--preflight")


@contextlib.contextmanager
def swept(place: Path, kept: Path) -> Iterator[None]:
    """Sweep the home's process events, and arm them again if the block fails.

    `kept` is the copy of the home.
    """
    if not exist(place):
        yield
        return
    try:
        _run(place, "sweep-home")
        if exist(place):
            raise _refusal(place, "some remain after the sweep")
        yield
    except (ControlError, OSError) as error:
        _restore(place, kept / "state/procevent", as_control_error(error))
        raise


def _restore(place: Path, saved: Path, cause: ControlError) -> None:
    try:
        for source in saved.glob("*.source"):
            folder = files.private_folder(place / "state/procevent")
            files.write_private(folder / source.name, files.read_bytes(source))
        _run(place, "reconcile")
    except (ControlError, OSError) as error:
        raise ControlError(
            "events_not_restored",
            f"the process events of {place} could not be armed again; recover registrations from {saved}",
            details=[cause.message, as_control_error(error).message],
            exit_code=_NOT_RESTORED,
        ) from error


def _run(place: Path, *arguments: str) -> None:
    script = place / "bin" / _SCRIPT
    if script.is_symlink() or not script.is_file():
        raise Refusal(
            "script_missing",
            f"secondmate home {place} has process-event state but no sweep-capable bin/{_SCRIPT}",
            next_step="restore that script, then run this command again",
        )
    if (done := checkout.ask_gate(Home.at(place), "process events", script, *arguments)).status:
        raise _refusal(place, f"{_SCRIPT} {' '.join(arguments)} failed: {done.complaint}")


def _refusal(place: Path, cause: str) -> Refusal:
    return Refusal(
        "process_events",
        f"the process events of secondmate home {place} cannot be cleared: {cause}",
        next_step="put that right, then run this command again",
    )
