"""`fm-fleet doctor`: list what is wrong, and with `--fix` repair what is proven safe and look again."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from controlplane.context import Context
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Unproven, as_control_error
from controlplane.outcome import Outcome
from controlplane.store import files, locks
from controlplane.store.journal import Journal
from controlplane.store.record import Record, instance_of
from controlplane.survey import rebuild
from controlplane.survey.findings import AUTOMATIC, Finding, about_task
from controlplane.survey.orphans import about_home
from controlplane.survey.survey import Server, Survey
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.premise import Premise
from controlplane.verbs.rebind import Rebind
from controlplane.verbs.request import DRY_RUN, Done, Fields, HomeRequest, option
from controlplane.verbs.spawn import defaults as spawn_defaults
from controlplane.verbs.status import Report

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


class Diagnosis(Report):
    findings: Sequence[Fault]
    fixed: Sequence[Fault]


@dataclass(frozen=True, kw_only=True)
class Doctor(HomeRequest[Diagnosis]):
    """Find what is wrong, and say how to put it right."""

    fix: bool = option("repair what is proven safe to repair")
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return self.fix

    def run(self, context: Context) -> Outcome:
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
        diagnostics = [diagnostic._asdict() for diagnostic in survey.diagnostics]
        data = {
            "complete": not diagnostics,
            "findings": [finding._asdict() for finding in findings],
            "fixed": fixed,
            "diagnostics": diagnostics,
        }
        return Outcome([], data, int(bool(findings or diagnostics)))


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


def _fixed(finding: Finding, message: str) -> dict[str, Any]:
    return {"code": finding.code, "task": finding.task, "message": message, "path": finding.path}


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
        return _Rebuild().run(context, finding.task).lines[0]
    examined = next(entry.record for entry in survey.entries if entry.task == finding.task)
    endpoint = (
        Rebind().run(context, finding.task, Premise(instance=instance_of(examined))).data.get("endpoint")
    )
    return f"followed it to {finding.path}" if "moved" in finding.code else f"bound the record to {endpoint}"


@dataclass(frozen=True)
class _Rebuild(Change[Done]):
    """Write a damaged record anew from its live agent, and keep the damaged bytes."""

    name, is_a_way_out = "rebind", True

    def open(self, task: Transaction) -> None:
        task.releases.enter_context(task.meta_lock())
        survey = Survey(task.context)
        entry = next((each for each in survey.entries if each.task == task.task and each.damaged), None)
        if entry is None:
            raise Unproven("it is no longer damaged")
        record = rebuild.propose(survey, entry)
        task.journal = Journal(task.home.journal_path(task.task), instance_of(record))
        task.adopt(record)

    def check(self, task: Transaction) -> Plan:
        def apply() -> Outcome:
            kept = files.private_folder(task.home.data / task.task) / f"damaged-record.{time.time_ns()}"
            files.write_private(kept, files.read_bytes(task.record.path))
            task.record.write()
            task.changed(f"rebuilt the record of {task.task}")
            line = f"rebuilt the record from its live agent; the damaged bytes are in {kept}"
            return Outcome([line], {"result": "rebuilt"})

        return Plan(list, apply)
