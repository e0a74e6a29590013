"""`fm-fleet next`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from controlplane.api.hosts import on_host, on_hosts
from controlplane.api.table import VERBS
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.results import (
    Result,
)
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.survey.attention import NEEDS_YOU, by_urgency
from controlplane.survey.rows import FleetStatus, TaskRow
from controlplane.verbs.attach import Attach, Attachment
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import HomeRequest, Pathlike, option
from controlplane.verbs.status import Overview

_VISITS, _VERSION = ".next", "version=1"


class NextUp(Result):
    """All are None if no task needs you."""

    task: str | None
    state: str | None
    command: Sequence[str] | None
    dry_run: bool = False

    @property
    def hands_over_to(self) -> Sequence[str]:
        return () if self.dry_run else self.command or ()


@dataclass(frozen=True, kw_only=True)
class Next(HomeRequest[NextUp]):
    """Go to the first task that needs you: its agent has died, asks a question, or has finished unseen."""

    project: Pathlike | None = option("only the tasks of this project", "PROJECT", short="-p")
    dry_run: bool = option("print the command and do not run it")

    def run(self, context: Context) -> NextUp:
        return self.across(context, ())

    def across(self, context: Context, hosts: Sequence[str]) -> NextUp:
        look, attach = Overview(project=self.project), Attach(dry_run=self.dry_run)
        status = on_hosts(context, hosts, "status", look, as_json=True) if hosts else look.run(context)
        assert isinstance(status, FleetStatus)
        for each in status.diagnostics:
            context.warn(each.line)
        waiting = sorted((row for row in status.tasks if row.state in NEEDS_YOU), key=by_urgency)
        # Those that were gone to, and still need you, come last: the earliest first.
        visited = [each for each in _read_visits(context.home) if each in map(_visit, waiting)]
        waiting.sort(key=lambda row: visited.index(_visit(row)) if _visit(row) in visited else -1)
        for row in waiting:
            if row.endpoint != "present":
                context.say(f"{row.name} needs you, and has no pane to go to; see fm-fleet recover")
                continue
            premise = Premise(instance=row.instance)
            if row.host:
                done = on_host(
                    context, row.host, VERBS["attach"], row.task, attach, as_json=True, premise=premise
                )
            else:
                done = attach.run_as_picked(context, row.task, premise)
            assert isinstance(done, Attachment)
            if not self.dry_run:
                _write_visits(context.home, [*(each for each in visited if each != _visit(row)), _visit(row)])
            return NextUp(task=row.task, state=row.state, command=done.command, dry_run=self.dry_run)
        if not waiting:
            context.say(f"no task {'needs' if status.complete else 'is seen to need'} you")
        return NextUp(task=None, state=None, command=None)


def _visit(row: TaskRow) -> str:
    return f"{row.name} {row.instance} {row.state}"


def _read_visits(home: Home) -> list[str]:
    with contextlib.suppress(ControlError, OSError):
        first, _, visits = files.read_text(home.data / _VISITS).partition("\n")
        return visits.splitlines() if first == _VERSION else []
    return []


def _write_visits(home: Home, visits: Sequence[str]) -> None:
    """A home that cannot be written to can still be looked at."""
    with contextlib.suppress(ControlError, OSError):
        path = home.data / _VISITS
        home.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write_private(path, "\n".join([_VERSION, *visits, ""]), durable=False)
