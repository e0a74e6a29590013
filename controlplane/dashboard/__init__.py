"""`fm-fleet top`. Only running it imports Textual."""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from controlplane import next_steps
from controlplane.errors import ControlError
from controlplane.results import (
    Result,
)
from controlplane.verbs.request import HomeRequest, Pathlike, option

if TYPE_CHECKING:
    from controlplane.context import Context


@dataclass(frozen=True, kw_only=True)
class Top(HomeRequest[Result]):
    """Every task, the most urgent first, with the selected one's screen, reply or diff. ? lists the keys."""

    streams = True
    project: Pathlike | None = option("only the tasks of this project", "PROJECT", short="-p")

    def run(self, context: Context) -> Result:
        return self.across(context, ())

    def across(self, context: Context, hosts: Sequence[str]) -> Result:
        if not (os.isatty(0) and os.isatty(1)):
            raise ControlError(
                "no_terminal", "the dashboard needs a terminal", next_step=next_steps.fleet("status")
            )
        for number in (signal.SIGHUP, signal.SIGTERM):  # so that no client is left behind
            signal.signal(number, signal.default_int_handler)
        gc.disable()  # until the first tasks are on the screen
        from controlplane.dashboard.feed import feeding

        with feeding(hosts, self.project) as feeds:
            # The first look at the fleet is under way during this import.
            from controlplane.dashboard.app import Dashboard

            (app := Dashboard(feeds)).run()
        if app.return_code:
            raise ControlError(
                "internal_error", "the dashboard has crashed", next_step="report what it printed"
            )
        return Result()
