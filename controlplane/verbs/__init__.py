"""One module per verb. `perform` is the way in to all that change something."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

_STOPPING_VERBS = ("exit", "relaunch", "teardown")


def perform(context: Context, verb: str, task: str, **options: Any) -> Outcome:
    """Run spawn, rebind, interrupt, exit, relaunch or teardown on one task, or raise `ControlError`."""
    from controlplane import handoff
    from controlplane.errors import ControlError
    from controlplane.outcome import Outcome
    from controlplane.task import Task

    if verb in ("spawn", "relaunch", "teardown"):
        context.require_sound()
    context.plugins.call("fm_admit", verb=verb)
    call = Task(context, verb, task, **options)

    def run() -> Outcome:
        try:
            with call:
                outcome: Outcome = importlib.import_module(f"{__name__}.{verb}").run(call)
                return outcome
        finally:
            context.release()

    if verb == "spawn":
        return run()
    context.home.require()
    try:
        call.load()
    except ControlError:
        return run()  # which says what is wrong, under the lock
    if (status := context.plugins.call("fm_delegate", call=call)) is not None:
        return Outcome([], {"result": "delegated", "task": task}, status)
    if verb in _STOPPING_VERBS and not call.dry_run and handoff.caller_belongs_to(call):
        return handoff.run_detached(call, run)
    return run()
