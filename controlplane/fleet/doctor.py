"""`fm-fleet doctor`: list what is wrong, and with `--fix` repair what is proven safe and look again."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane.cli.terminal import paint
from controlplane.errors import ControlError, Unproven, as_control_error
from controlplane.fleet import rebuild
from controlplane.fleet.findings import AUTOMATIC, Finding, about_task
from controlplane.fleet.orphans import about_home
from controlplane.fleet.status import incomplete_lines, name_of
from controlplane.fleet.survey import Server, Survey
from controlplane.outcome import Outcome
from controlplane.store import locks
from controlplane.store.record import Record
from controlplane.task import Task
from controlplane.verbs import perform
from controlplane.verbs.spawn import defaults as spawn_defaults

if TYPE_CHECKING:
    from controlplane.context import Context

_PLANS = {
    "stale_lock": "remove the lock",
    "record_invalid": "rebuild the record and keep the damaged bytes",
    "binding_missing": "bind the record",
    **{f"{what}_moved": f"follow the {what}" for what in ("home", "project", "worktree")},
}


def run(context: Context, arguments: argparse.Namespace) -> Outcome:
    findings, survey = examine(context)
    fixable = [finding for finding in findings if finding.fix == AUTOMATIC and arguments.fix]
    # Locks come first: every other repair would take them over unreported.
    fixable.sort(key=lambda finding: list(_PLANS).index(finding.code))
    if arguments.dry_run:
        fixed = [_fixed(finding, f"would {_PLANS[finding.code]}") for finding in fixable]
    else:
        if fixable:
            context.plugins.call("fm_admit", verb="rebind")
        fixed = [_fixed(finding, done) for finding in fixable if (done := _try_repair(context, finding))]
        if fixable:
            findings, survey = examine(context)
    diagnostics = [diagnostic._asdict() for diagnostic in survey.diagnostics]
    data = {
        "complete": not diagnostics,
        "findings": [finding._asdict() for finding in findings],
        "fixed": fixed,
        "diagnostics": diagnostics,
    }
    return Outcome(lines(data, arguments), data, int(bool(findings or diagnostics)))


def examine(context: Context) -> tuple[list[Finding], Survey]:
    survey = Survey(context, also=_usual_server(context))
    by_task = [finding for entry in survey.entries for finding in about_task(survey, entry)]
    return [*by_task, *about_home(survey)], survey


def _usual_server(context: Context) -> list[Server]:
    """Where a new task would go, since the panes of lost records may be there."""
    with contextlib.suppress(ControlError):
        backend = spawn_defaults.backend(context, None)
        return [Server(backend, backend.server_for(Record(context.home.state)))]
    return []


def _fixed(finding: Finding, message: str) -> dict[str, Any]:
    return {"code": finding.code, "task": finding.task, "message": message, "path": finding.path}


def _try_repair(context: Context, finding: Finding) -> str | None:
    try:
        return _repair(context, finding)
    except (ControlError, OSError, Unproven) as error:
        cause = str(error) if isinstance(error, Unproven) else as_control_error(error).message
        context.warn(f"could not {_PLANS[finding.code]} ({finding.path}): {cause}")
        return None


def _repair(context: Context, finding: Finding) -> str | None:
    """Each repair proves its case again under the locks, since the finding was made without them."""
    assert finding.path
    if finding.code == "stale_lock":
        with locks.held(Path(finding.path), "it has a holder now"):
            return f"removed the lock {finding.path}"
    assert finding.task
    if finding.code == "binding_missing":
        return f"bound the record to {perform(context, 'rebind', finding.task).data.get('endpoint')}"
    if finding.code.endswith("_moved"):
        perform(context, "rebind", finding.task)
        return f"followed it to {finding.path}"
    with Task(context, "rebind", finding.task) as task:
        task.take_control()
        with task.meta_lock():
            survey = Survey(context)
            entry = next((each for each in survey.entries if each.task == finding.task), None)
            if entry is None or not entry.damaged:
                return None
            kept = rebuild.carry_out(survey, entry)
    task.changed(f"rebuilt the record of {finding.task}")
    return f"rebuilt the record from its live agent; the damaged bytes are in {kept}"


def lines(data: Mapping[str, Any], arguments: argparse.Namespace) -> list[str]:
    found: list[str] = []
    for each in data["fixed"]:
        verdict = "dry run:" if arguments.dry_run else "fixed"
        found.append(paint([(verdict, "green"), (f" {each.get('code')}{_about(each)}", None)]))
    for each in data["findings"]:
        found += [paint([(str(each.get("code")), "red"), (_about(each), None)]), f"  fix: {each.get('fix')}"]
    told = {(name_of(each), each.get("code")) for each in data["findings"]}
    found += incomplete_lines(
        [each for each in data["diagnostics"] if (name_of(each), each.get("code")) not in told]
    )
    count = len(data["findings"])
    total = f"{count or 'no'} finding{'s' * (count != 1)}"
    return [*found, total if data["complete"] else f"{total}, and not everything could be seen"]


def _about(item: Mapping[str, Any]) -> str:
    return f"{' ' + name_of(item) if name_of(item) else ''}: {item.get('message')}"
