"""`fm-fleet doctor`: list what is wrong, and with `--fix` repair what is proven safe and look again."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Unproven, as_control_error
from controlplane.results import (
    Done,
    Fields,
    Report,
)
from controlplane.store import files, locks
from controlplane.store.journal import Journal
from controlplane.store.record import Record, instance_of
from controlplane.survey import rebuild
from controlplane.survey.findings import AUTOMATIC, Finding, about_task
from controlplane.survey.orphans import about_home
from controlplane.survey.survey import Server, Survey
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.premise import Premise
from controlplane.verbs.rebind import Bound, Rebind
from controlplane.verbs.request import DRY_RUN, HomeRequest, option
from controlplane.verbs.spawn import defaults as spawn_defaults

_PLANS = {
    "stale_lock": "remove the lock",
    "record_invalid": "rebuild the record and keep the damaged bytes",
    "binding_missing": "bind the record",
    **{f"{what}_moved": f"follow the {what}" for what in ("home", "project", "worktree")},
}


class Fault(Fields):
    code: str
    task: str | None
    message: str
    fix: str | None
    path: str | None
    host: str | None = None


class Diagnosis(Report):
    findings: Sequence[Fault]
    fixed: Sequence[Fault]

    merged: ClassVar[Sequence[str]] = ("findings", "fixed")

    @property
    def exit_code(self) -> int:
        return int(bool(self.findings or self.diagnostics))


@dataclass(frozen=True, kw_only=True)
class Doctor(HomeRequest[Diagnosis]):
    """Find what is wrong, and say how to put it right."""

    fix: bool = option("repair what is proven safe to repair")
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return self.fix

    def run(self, context: Context) -> Diagnosis:
        findings, survey = examine(context)
        fixable = [finding for finding in findings if finding.fix == AUTOMATIC and self.fix]
        # Locks come first: every other repair would take them over unreported.
        fixable.sort(key=lambda finding: list(_PLANS).index(finding.code))
        if self.dry_run:
            fixed = [_fixed(finding, f"would {_PLANS[finding.code]}") for finding in fixable]
        else:
            if fixable:
                context.plugins.call_past_crashes("fm_admit", verb="rebind")
            fixed = [
                _fixed(finding, done)
                for finding in fixable
                if (done := _try_repair(context, survey, finding))
            ]
            if fixable:
                findings, survey = examine(context)
        unseen = [each.as_unseen() for each in survey.diagnostics]
        faults = [Fault(**finding._asdict()) for finding in findings]
        return Diagnosis(complete=not unseen, findings=faults, fixed=fixed, diagnostics=unseen)


def examine(context: Context) -> tuple[list[Finding], Survey]:
    survey = Survey(context, also=_usual_server(context))
    by_task = [finding for entry in survey.entries for finding in about_task(survey, entry)]
    return [*by_task, *about_home(survey)], survey


def _usual_server(context: Context) -> list[Server]:
    """Where a new task would go, since the panes of lost records may be there."""
    with contextlib.suppress(ControlError):
        backend = spawn_defaults.backend(context)
        return [Server(backend, backend.server_for(Record(context.home.state)))]
    return []


def _fixed(finding: Finding, message: str) -> Fault:
    return Fault(code=finding.code, task=finding.task, message=message, fix=None, path=finding.path)


def _try_repair(context: Context, survey: Survey, finding: Finding) -> str | None:
    try:
        return _repair(context, survey, finding)
    except (ControlError, OSError, Unproven) as error:
        cause = str(error) if isinstance(error, Unproven) else as_control_error(error).message
        context.warn(f"could not {_PLANS[finding.code]} ({finding.path}): {cause}")
        return None


def _repair(context: Context, survey: Survey, finding: Finding) -> str:
    """Each repair proves its case again under the locks, since the finding was made without them."""
    assert finding.path
    if finding.code == "stale_lock":
        with locks.held(Path(finding.path), "it has a holder now"):
            return f"removed the lock {finding.path}"
    assert finding.task
    if finding.code == "record_invalid":
        rebuilt = _Rebuild().run(context, finding.task)
        assert isinstance(rebuilt, _Rebuilt)
        return f"rebuilt the record from its live agent; the damaged bytes are in {rebuilt.damaged}"
    examined = next(entry.record for entry in survey.entries if entry.task == finding.task)
    bound = Rebind().run(context, finding.task, Premise(instance=instance_of(examined)))
    if "moved" in finding.code or not isinstance(bound, Bound):
        return f"followed it to {finding.path}"
    return f"bound the record to {bound.endpoint}"


class _Rebuilt(Done):
    damaged: str  #: Where the damaged bytes are kept.

    on_line: ClassVar[Sequence[str]] = ("damaged",)


@dataclass(frozen=True)
class _Rebuild(Change[_Rebuilt]):
    """Write a damaged record anew from its live agent, and keep the damaged bytes."""

    name, is_a_way_out = "rebind", True

    def open(self, txn: Transaction) -> None:
        txn.releases.enter_context(txn.meta_lock())
        survey = Survey(txn.context)
        entry = next((each for each in survey.entries if each.task == txn.task_id and each.damaged), None)
        if entry is None:
            raise Unproven("it is no longer damaged")
        record = rebuild.propose(survey, entry)
        txn.journal = Journal(txn.home.journal_path(txn.task_id), instance_of(record))
        txn.adopt(record)

    def check(self, txn: Transaction) -> Plan[_Rebuilt]:
        def apply() -> _Rebuilt:
            kept = files.private_folder(txn.home.data / txn.task_id) / f"damaged-record.{time.time_ns()}"
            files.write_private(kept, files.read_bytes(txn.record.path))
            txn.record.write()
            txn.changed(Effect.RECORD_REBUILT, txn.task_id)
            return _Rebuilt(result="rebuilt", task=txn.task_id, damaged=str(kept))

        return Plan(list, apply)
