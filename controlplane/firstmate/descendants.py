"""A secondmate's own tasks. Each gets the ordinary teardown, by the one path, in its own home."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.firstmate import checkout
from controlplane.hookspecs import Call
from controlplane.results import (
    Done,
)
from controlplane.store import link_lock
from controlplane.store.home import Home
from controlplane.verbs.request import option
from controlplane.verbs.teardown import Teardown

_IN_FLIGHT = {
    "control": "a lifecycle action in flight (control lock is held)",
    "spawn": "a lifecycle action in flight (spawn lock is held)",
    "meta": "a metadata update in flight (metadata lock is held)",
}


@dataclass(frozen=True, kw_only=True)
class Descendant(Teardown):
    #: The state folders of the homes above it.
    descendant: Sequence[str] = option(None, "PATH", many=True)

    @property
    def goes_with_its_home(self) -> bool:
        return True


def children(place: Path) -> list[str]:
    """Return the name of every record in the home at `place`, even one that is no valid task id."""
    return [
        name.removesuffix(".meta") for name in checkout.names_in(place / "state") if name.endswith(".meta")
    ]


def check(call: Call, place: Path) -> list[str]:
    """Refuse unless every descendant could be torn down now. Return the steps that this would take."""
    home, steps = Home.at(place), []
    for child in children(place):
        with _about(call, child):
            for kind, state in _IN_FLIGHT.items():
                require_free(call, home.lock_path(kind, child), f"descendant task {child} has {state}")
            outcome = _teardown(call, home, child, dry_run=True)
        steps += [f"in {place}, task {child}: {step}" for step in outcome.steps or ["retire it"]]
    return steps


def require_free(call: Call, lock: Path, state: str) -> None:
    """Refuse in firstmate's words if somebody else holds a lock in a secondmate's home."""
    if not call.holds_lock(lock) and link_lock.has_live_owner(lock):
        holder, untouched = link_lock.owner_pid(lock), call.force and not call.has_changed_anything
        raise Refusal(
            "lock_busy",
            f"{state}; forced teardown changed nothing" if untouched else state,
            details=[f"{lock} is held by pid {holder}"] if holder else [],
            next_step="let that finish, then run this command again",
        )


def tear_down(call: Call, place: Path) -> None:
    for child in children(place):
        with _about(call, child):
            _teardown(call, Home.at(place), child, dry_run=False)
        call.changed(f"tore down task {child} of secondmate {call.task}")


def _teardown(call: Call, home: Home, child: str, *, dry_run: bool) -> Done:
    ancestors = [*call.options.get("descendant", ()), str(call.home.state.resolve())]
    if str(home.state.resolve()) in ancestors:
        raise ControlError("secondmate_unfit", f"{home.path} is the home of one of its own ancestors")
    outcome = call.run_in(home, Descendant(force=True, dry_run=dry_run, descendant=ancestors), child)
    if outcome.exit_code:
        raise ControlError(
            "script_failed", "firstmate's script did not retire it", exit_code=outcome.exit_code
        )
    return outcome


@contextlib.contextmanager
def _about(call: Call, child: str) -> Iterator[None]:
    try:
        yield
    except (ControlError, OSError) as error:
        failure = as_control_error(error)
        failure.details.append(f"task {child} belongs to secondmate {call.task}")
        if failure.next_step and "FM_HOME=" not in failure.next_step:
            failure.next_step = f"with FM_HOME={call.record.worktree}: {failure.next_step}"
        raise failure from None
