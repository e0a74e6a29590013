"""Watching an agent that has taken the terminal until it has finished starting."""

from __future__ import annotations

import time

from controlplane.endpoints.transaction import Transaction
from controlplane.harnesses.harness import Harness, shows
from controlplane.hookspecs import Pane
from controlplane.processes.table import Process, children_of
from controlplane.waiting import wait_for

_SHORTEST_IDLE = 0.06
_IDLE_WHEN_READY = 0.25
_LONGEST_IDLE = 1
_BLANK_SECONDS = 3
# An idle program's timers and spinners take less of a processor than this.
_IDLE_SHARE = 0.2


class Idleness:
    """For how long an agent, and the program under it if it is a wrapper, has been doing next to nothing."""

    def __init__(self, agent: Process) -> None:
        self._agent = agent
        self._since = time.monotonic()
        self._used = self._look()[0]

    def lasted(self, longest: float = _IDLE_WHEN_READY) -> bool:
        """Return whether the agent has been idle long enough.

        One that used more processor time to start must be idle for longer, up to `longest` seconds.
        """
        used, asleep = self._look()
        now, needed = time.monotonic(), min(max(used, _SHORTEST_IDLE), longest)
        # On a busy machine a program gets little time, but is seen waiting for more.
        if not asleep or abs(used - self._used) > _IDLE_SHARE * max(needed, now - self._since):
            self._since, self._used = now, used
        return now - self._since >= needed

    def _look(self) -> tuple[float, bool]:
        processes = list(filter(None, [self._agent.again()]))
        for process in processes:
            processes += [child for child in children_of(process) if child.group == process.group]
        used = sum(sum((process.detail("cpu_times") or ())[:2]) for process in processes)
        return used, all(process.every_thread_sleeps for process in processes)


def dialog_at_start(txn: Transaction, harness: Harness, pane: Pane, agent: Process) -> str | None:
    """Wait for a new agent to settle, and return the dialog that it shows, if any.

    A program may take the terminal, and even paint its box, before a dialog comes.
    """
    idleness, dialog, began = Idleness(agent), None, time.monotonic()

    def settled() -> bool:
        nonlocal dialog
        wait_for(idleness.lasted, _SHORTEST_IDLE * 2)
        if (screen := txn.view.screen(pane)) is None or agent.again() is None:
            return True
        if (dialog := harness.dialog_on(screen)) or harness.is_working(screen):
            return True
        # The launcher cleared the screen, so a blank one means that its first paint is still to come.
        if shows(harness.starting, screen) or (
            not screen.strip() and time.monotonic() < began + _BLANK_SECONDS
        ):
            return False
        return idleness.lasted(_IDLE_WHEN_READY if harness.is_ready(screen) else _LONGEST_IDLE)

    wait_for(settled, txn.context.limits.settle_wait * 3, longest_pause=0.1)
    return dialog
