"""The results that are documents or lists. They read the same in a pipe and at a terminal."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.api.table import VERBS
from controlplane.cli.terminal import paint, text_lines
from controlplane.cli.wording import ByResult, View, lines_for, next_step_of
from controlplane.cli.wording.states import counted, incomplete_lines
from controlplane.results import Done, Result, name_of
from controlplane.text import size

if TYPE_CHECKING:
    from controlplane.api.hosts import Relayed
    from controlplane.api.many import Each, Results
    from controlplane.api.next import NextUp
    from controlplane.api.runner import Night
    from controlplane.api.waiting import AllReached
    from controlplane.cli.scripts import Script
    from controlplane.firstmate.shims import ShimStates
    from controlplane.survey.installed import Plugin
    from controlplane.survey.rows import FleetStatus
    from controlplane.verbs.accept import Accepted
    from controlplane.verbs.answer import Answered
    from controlplane.verbs.attach import Attachment
    from controlplane.verbs.conflicts import Forecast
    from controlplane.verbs.diff import Difference
    from controlplane.verbs.doctor import Diagnosis, Fault
    from controlplane.verbs.init import Initialised
    from controlplane.verbs.log import History
    from controlplane.verbs.path import Located
    from controlplane.verbs.peek import Screen
    from controlplane.verbs.plugins import Installed
    from controlplane.verbs.queue import Plan
    from controlplane.verbs.reply import Replies
    from controlplane.verbs.report import Morning
    from controlplane.verbs.rescues import Rescues
    from controlplane.verbs.status import TaskStatus
    from controlplane.worktrees.rescue import Kept

_reports = ByResult()


def report_for(result: Result, view: View) -> Sequence[str]:
    if word := _reports.find(result):
        return list(word(result, view))
    return [f"{name}: {value}" for name, value in result.as_json().items()]


@_reports
def _fleet_status(result: FleetStatus, view: View) -> Sequence[str]:
    from controlplane.cli.wording.status import fleet_status

    return fleet_status(result, view)


@_reports
def _task_status(result: TaskStatus, view: View) -> Sequence[str]:
    from controlplane.cli.wording.status import task_status

    return task_status(result, view)


@_reports
def _relayed(result: Relayed, view: View) -> Sequence[str]:
    return result.lines


@_reports
def _question(result: Answered, view: View) -> Sequence[str]:
    return (result.question or "").split("\n")


@_reports
def _attachment(result: Attachment, view: View) -> Sequence[str]:
    return [shlex.join(result.command)]


@_reports
def _next_up(result: NextUp, view: View) -> Sequence[str]:
    return [shlex.join(result.command)] if result.command else []


@_reports
def _difference(result: Difference, view: View) -> Sequence[str]:
    return text_lines(result.diff)


@_reports
def _replies(result: Replies, view: View) -> Sequence[str]:
    if len(result.replies) == 1:
        return text_lines(result.reply)
    dated = (
        (time.strftime("--- %Y-%m-%d %H:%M:%S", time.localtime(each.at)), each.text)
        for each in result.replies
    )
    return [line for date, text in dated for line in (date, *text_lines(text))]


@_reports
def _forecast(result: Forecast, view: View) -> Sequence[str]:
    lines = []
    for each in result.conflicts:
        other = f"task {each.other}" if each.other else f"its base {each.base}"
        lines += [
            f"{name_of(each.task, each.host)} conflicts with {other}",
            *(f"  {path}" for path in each.files),
        ]
    nothing = "no conflicts" if result.complete else "no conflicts among the tasks that could be tried"
    return [*(lines or [nothing]), *incomplete_lines(result.diagnostics)]


@_reports
def _plan(result: Plan, view: View) -> Sequence[str]:
    from controlplane.cli.wording.night import plan_lines

    return [*plan_lines(result), *next_step_of(result, view)]


@_reports
def _night(result: Night, view: View) -> Sequence[str]:
    from controlplane.cli.wording.night import night_lines

    return [*night_lines(result), *next_step_of(result, view)]


@_reports
def _morning(result: Morning, view: View) -> Sequence[str]:
    from controlplane.cli.wording.night import morning_lines

    return list(morning_lines(result))


@_reports
def _located(result: Located, view: View) -> Sequence[str]:
    return [result.path]


@_reports
def _screen(result: Screen, view: View) -> Sequence[str]:
    return re.sub("\x1b\\[[0-9;:]*m", "", result.screen).rstrip().split("\n")


@_reports
def _script(result: Script, view: View) -> Sequence[str]:
    return result.script.splitlines()


@_reports
def _history(result: History, view: View) -> Sequence[str]:
    return [
        f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(each.at))}  {each.verb:<9}  "
        f"{'  ' if each.event == 'effect' else ''}{each.message}"
        for each in result.events
    ]


@_reports
def _accepted(result: Accepted, view: View) -> Sequence[str]:
    return [f"accepted {result.path}", *(f"  {line}" for line in result.commands)]


@_reports
def _initialised(result: Initialised, view: View) -> Sequence[str]:
    # Whoever was asked has just seen the steps.
    lines = [f"{result.result} {result.project}"]
    if "yes" in view.request.given():
        lines += [f"  {step}" for step in result.steps or ()]
    return [*lines, f"Commit {result.path} to share it."] if result.path in result.written else lines


@_reports
def _shims(result: ShimStates, view: View) -> Sequence[str]:
    return [
        *(f"{each.state} {each.path}" for each in result.shims),
        *(each.line for each in result.stranded or ()),
    ]


@_reports
def _installed(result: Installed, view: View) -> Sequence[str]:
    return [
        f"{each.name:<10} {each.kind:<8} {each.package} {each.version}  {_state_of(each)}"
        for each in result.plugins
    ]


def _state_of(plugin: Plugin) -> str:
    if plugin.error or not plugin.enabled:
        return plugin.error or "disabled"
    if plugin.kind == "backend":
        return f"runtime {plugin.runtime or 'not found'}; can {', '.join(plugin.capabilities) or 'only look'}"
    return f"hooks: {len(plugin.capabilities)}"


@_reports
def _rescues(result: Rescues, view: View) -> Sequence[str]:
    if result.result == "pruned":
        return [f"pruned {each.name}" for each in result.rescues] or ["no rescue is that old"]
    return [_rescue(each) for each in result.rescues] or ["no rescues"]


def _rescue(kept: Kept) -> str:
    if kept.problem:
        return f"{kept.name} unusable: {kept.problem}"
    counts = f"refs={len(kept.refs)} uncommitted={kept.uncommitted} private={kept.private_files}"
    counts += f" size={size(kept.size)}"
    if kept.set_aside:
        counts += f" set_aside={len(kept.set_aside)} until={kept.expires}"
    return f"{kept.name} created={kept.created} {counts} project={kept.project}"


@_reports
def _diagnosis(result: Diagnosis, view: View) -> Sequence[str]:
    verdict = "dry run:" if view.request.is_dry else "fixed"
    lines: list[str] = [
        paint([(verdict, "green"), (f" {each.code}{_about(each)}", None)]) for each in result.fixed
    ]
    for each in result.findings:
        lines += [paint([(each.code, "red"), (_about(each), None)]), f"  fix: {each.fix}"]
    told = {(each.host, each.task, each.code) for each in result.findings}
    lines += incomplete_lines(
        [each for each in result.diagnostics if (each.host, each.task, each.code) not in told]
    )
    total = counted(len(result.findings), "finding") if result.findings else "no findings"
    return [*lines, total if result.complete else f"{total}, and not everything could be seen"]


def _about(fault: Fault) -> str:
    name = name_of(fault.task, fault.host)
    return f" {name}: {fault.message}" if name else f": {fault.message}"


@_reports
def _all_reached(result: AllReached, view: View) -> Sequence[str]:
    *earlier, last = result.results
    return [*(lines_for(each, view)[0] for each in earlier), *lines_for(last, view)]


@_reports
def _results(result: Results, view: View) -> Sequence[str]:
    """The end of a bulk verb's output. Each task's own lines came as it ended."""
    counts = [
        f"{count} {name.replace('_', ' ')}" for name, count in result.summary.as_json().items() if count
    ]
    nothing = "no task was selected" if result.complete else "no task is known to have been selected"
    total = f"{view.command}{' (dry run)' if view.request.is_dry else ''}: {', '.join(counts) or nothing}"
    if failed := [each.name for each in result.results if each.outcome == "failed"]:
        total += f"; failed: {' '.join(failed)}"
    lines = incomplete_lines(result.diagnostics)
    if result.fresh:
        lines.append(f"started fresh, with no conversation to resume: {' '.join(result.fresh)}")
    return [*lines, total]


def one_of_many(each: Each, view: View) -> Sequence[str]:
    if each.error:
        more = list(each.error.details or ())
        if each.changes:
            more.append(f"Done before it stopped: {'; '.join(each.changes)}.")
        return [*each.told, *(f"  {line}" for line in (*more, f"Next: {each.error.next}"))]
    verb = VERBS["relaunch" if view.command == "recover" else view.command]
    if (
        not each.data
        or getattr(each.data, "result", None) in ("dry-run", "delegated")
        or view.command == "spawn"
    ):
        return each.told
    result = verb.request.result_type().from_json(each.data.as_json())
    if not isinstance(result, Done) or result.is_a_report:
        return [paint([(f"{each.name}:", "bold")]), *report_for(result, view)]
    if not view.for_a_person or each.host:
        return each.told
    from controlplane.cli.wording.sentences import sentences

    return sentences(result)
