"""`fm-control <task> status`: what is true of one task now. It takes no lock and writes nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from controlplane.agents import leftovers
from controlplane.endpoints.observe import observe
from controlplane.endpoints.resolve import read_record
from controlplane.endpoints.subject import Subject
from controlplane.endpoints.validate import Verdict, validate
from controlplane.errors import RuntimeUnknown
from controlplane.outcome import Outcome
from controlplane.store.journal import Journal
from controlplane.store.record import instance_of

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.hookspecs import Snapshot


def run(context: Context, task: str) -> Outcome:
    context.home.require()
    record = read_record(context.home, task, "status")
    checked = validate(context, task, record)
    if checked.backend is None:
        assert checked.refusal
        raise checked.refusal
    journal = Journal(context.home.journal_path(task), instance_of(record))
    snapshot: Snapshot | RuntimeUnknown | None
    try:
        snapshot = checked.backend.snapshot(checked.address.server) if checked.address else None
    except RuntimeUnknown as error:
        snapshot = error
    subject = Subject(context.home, task, record, journal, checked.backend, checked.address)
    seen = observe(subject, snapshot, context.census())
    facts = {
        "backend": checked.backend.name,
        "harness": record.get("harness"),
        "record": "unbound" if checked.verdict is Verdict.UNBOUND else "valid",
        "endpoint": seen.endpoint,
        "agent": seen.agent,
        "pid": seen.agents[0].pid if seen.agents else None,
        "worktree": record["worktree"],
    }
    more = {
        "unfinished": journal.unfinished,
        "failure": journal.get("failure"),
        "leftovers": leftovers.describe(journal),
        "worker": journal.get("worker"),
    }
    line = " ".join([task, *(f"{key}={value}" for key, value in facts.items() if value is not None)])
    return Outcome(
        [line, *(f"{key}: {value}" for key, value in more.items() if value)], {"task": task, **facts, **more}
    )
