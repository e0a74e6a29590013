"""A request on other hosts. It travels as a command line, and its result comes back as JSON."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from controlplane import __version__
from controlplane.api.bulk import Asking
from controlplane.api.many import Each, Results
from controlplane.api.ssh import HERE, Host
from controlplane.api.table import Verb
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.events import Event
from controlplane.programs import Finished
from controlplane.results import Failure, Fields, HostRow, Report, Result
from controlplane.survey.attention import ORDER
from controlplane.survey.entries import Diagnostic
from controlplane.survey.survey import in_parallel
from controlplane.verbs.attach import Attachment
from controlplane.verbs.premise import Premise, from_text
from controlplane.verbs.request import HomeRequest, TaskRequest

T = TypeVar("T")
Reply = dict[str, Any]


class Relayed(Result):
    """What a command has printed on another host: its `lines`, or its JSON as `reply`."""

    status: int
    lines: Sequence[str] = ()
    reply: Mapping[str, Any] | None = None
    attach: Sequence[str] = ()

    @property
    def exit_code(self) -> int:
        return self.status

    @property
    def hands_over_to(self) -> Sequence[str]:
        return self.attach

    def as_json(self) -> dict[str, Any]:
        return dict(self.reply or {})


class HostResult(HostRow):
    result: Fields | None


class SideBySide(Result):
    """Each host's own result, for a command whose results have no rows in common."""

    hosts: Sequence[HostResult]

    @property
    def exit_code(self) -> int:
        return int(not all(each.ok for each in self.hosts))


def on_host(
    context: Context,
    name: str,
    verb: Verb,
    task: str,
    request: TaskRequest[Any],
    *,
    as_json: bool,
    premise: Premise | None = None,
) -> Relayed | Attachment:
    """What the command says there is repeated here."""
    host = Host(name, context.trusted_setting("hosts", {}), {task: premise} if premise else None)
    program, named = (f"fm-{verb.name}", []) if verb.own_command else ("fm-control", [verb.name])
    if request.interactive:
        argv = host.command(program, ["--", task, *named], terminal=True)
        return Attachment(task=task, command=argv, dry_run=request.is_dry)
    options, arguments, text = request.words()
    if as_json:
        options.append("--json")
    words = ["--", task, *named, *options, *_after_dashes(arguments)]
    if as_json:
        reply = host.ask(program, words, changes=request.may_take_long, stdin=text)
        return Relayed(status=reply.pop("status"), reply={**reply, "host": name})
    if request.verbatim:
        shown = context.caller.show(
            host.command(program, words, terminal=os.isatty(1)), context.caller.environment
        )
        return Relayed(status=int(bool(shown)))
    done = host.run(program, words, changes=request.may_take_long, stdin=text)
    _repeat_errors(context, name, done)
    attaches = "attach" in request.given() and not done.status and not request.is_dry
    attach = host.command("fm-control", ["--", task, "attach"], terminal=True) if attaches else ()
    return Relayed(status=done.status, lines=done.text.splitlines(), attach=attach)


def _after_dashes(arguments: Sequence[str]) -> list[str]:
    return ["--", *arguments] if arguments else []


def on_hosts(
    context: Context, names: Sequence[str], command: str, request: HomeRequest[Any], *, as_json: bool
) -> Result:
    """The same `fm-fleet` command on each host at once, and one report of them all."""
    hosts = [Host(name, context.trusted_setting("hosts", {})) for name in dict.fromkeys(names)]
    if own := request.across(context, [host.name for host in hosts]):
        return own
    if not _merged_lists(request):
        return _side_by_side(context, hosts, command, request, as_json)
    if isinstance(request, Asking) and request.needs_consent:
        replies = _if_confirmed(context, hosts, command, request)
    else:
        replies = _on_each(hosts, lambda host: _ask(host, command, request))
    report: Report = request.result_type().from_json(_merge(replies, _merged_lists(request)))
    for name, reply in replies.items():
        if not isinstance(reply, ControlError):
            for warning in reply.get("warnings") or ():
                context.warn(f"{name}: {warning}")
    if not isinstance(report, Results):
        return report
    for each in report.results:
        context.listener(Event("result", "\n".join(each.told), each.as_json()))
    return Results.of(report.results, report.diagnostics).but(hosts=report.hosts)


def _merged_lists(request: HomeRequest[Any]) -> Sequence[str]:
    kind = request.result_type()
    return kind.merged if issubclass(kind, Report) else ()


def _on_each(hosts: Sequence[Host], work: Callable[[Host], T]) -> dict[str, T | ControlError]:
    def attempt(host: Host) -> T | ControlError:
        try:
            return work(host)
        except ControlError as error:
            if error.exit_code == 130:
                raise KeyboardInterrupt from None
            return error

    try:
        return {host.name: result for host, result in in_parallel(attempt, hosts).items()}
    except KeyboardInterrupt:
        error = hosts[0].interrupted()
        error.details = [f"the same holds for {host.name}" for host in hosts[1:]]
        raise error from None


def _words(command: str, request: HomeRequest[Any], *more: str) -> tuple[list[str], str]:
    options, arguments, text = request.words()
    return [command, *options, *more, *_after_dashes(arguments)], text


def _ask(host: Host, command: str, request: HomeRequest[Any]) -> Reply:
    words, text = _words(command, request, "--json")
    reply = host.ask("fm-fleet", words, changes=request.may_take_long, stdin=text)
    keys = [*lists, "diagnostics"] if (lists := _merged_lists(request)) else []
    listed = all(isinstance(reply.get(key), list) for key in keys)
    if keys and listed and all(isinstance(item, dict) for key in keys for item in reply[key]):
        if "tasks" in keys and any(row.get("state") not in ORDER for row in reply["tasks"]):
            raise ControlError(
                "release_mismatch",
                f"{host.name} runs a release whose states are not those of this one, {__version__}",
                next_step="install the same release on both",
            )
        return reply
    if isinstance(error := reply.get("error"), dict):
        raise ControlError(str(error.get("code")), str(error.get("message")), next_step=error.get("next"))
    if keys:
        raise host.unknown("its answer is not in a form that this release reads")
    return reply


def _if_confirmed(
    context: Context, hosts: Sequence[Host], command: str, request: Asking
) -> dict[str, Reply | ControlError]:
    """Each host plans; the question is asked here; then each acts on the tasks that were shown, no more."""
    dry = replace(request, verb=request.verb.as_dry_run())
    plans = _on_each(hosts, lambda host: _ask(host, command, dry))
    planned = [Each.from_json(each) for each in _merge(plans, ["results"])["results"]]
    if picked := [each for each in planned if each.outcome != "skipped"]:
        request.require_consent(context.caller, [line for each in planned for line in each.told], len(picked))

    def carry_out(host: Host) -> Reply:
        if isinstance(plan := plans[host.name], ControlError):
            raise plan
        if not (own := [each for each in picked if each.host == host.name]):
            return plan
        wanted = request.wanted
        # Naming them must not expose a live agent to a teardown that a filter had picked them for.
        stopped = wanted.stopped or (request.verb.removes_task and not (wanted.tasks or wanted.landed))
        shown = replace(wanted, all=False, tasks=[each.task for each in own], stopped=stopped)
        premises = from_text(json.dumps({each.task: each.premise.as_json() for each in own if each.premise}))
        told = Host(host.name, context.trusted_setting("hosts", {}), premises)
        reply = _ask(told, command, replace(request, yes=True, wanted=shown))
        skipped = [result for result in plan["results"] if result.get("outcome") == "skipped"]
        return {**reply, "results": [*reply["results"], *skipped]}

    return _on_each(hosts, carry_out)


def _merge(replies: Mapping[str, Reply | ControlError], keys: Sequence[str]) -> dict[str, Any]:
    data: dict[str, Any] = {key: [] for key in (*keys, "diagnostics", "hosts")}
    for name, reply in replies.items():
        data["hosts"].append(_host_row(name, reply).as_json())
        if isinstance(reply, ControlError):
            data["diagnostics"].append(
                {"host": name, **Diagnostic(reply.code, None, reply.message)._asdict()}
            )
            continue
        for key in (*keys, "diagnostics"):
            data[key] += [_on_host(name, item) for item in reply[key]]
    return {"complete": not data["diagnostics"], **data}


def _host_row(name: str, reply: Reply | ControlError) -> HostRow:
    if isinstance(reply, ControlError):
        return HostRow(host=name, ok=False, error=Failure.from_json(reply.describe()))
    return HostRow(host=name, ok=reply["status"] == 0, error=None)


def _on_host(name: str, item: Mapping[str, Any]) -> dict[str, Any]:
    """A fix is a command, so it has to be run where the finding is."""
    fix = item.get("fix")
    if not isinstance(fix, str) or name == HERE:
        return {**item, "host": name}
    # An editor, or a multiplexer's client, needs a terminal there.
    through_ssh = shlex.join(["ssh", "-t", name, fix])
    there = f"{fix} --host {shlex.quote(name)}" if fix.startswith("fm-") else through_ssh
    return {**item, "host": name, "fix": there}


def _side_by_side(
    context: Context, hosts: Sequence[Host], command: str, request: HomeRequest[Any], as_json: bool
) -> Result:
    if as_json:
        rows = []
        for name, reply in _on_each(hosts, lambda host: _ask(host, command, request)).items():
            row, result = (
                _host_row(name, reply),
                None if isinstance(reply, ControlError) else Fields.from_json(reply),
            )
            rows.append(HostResult(host=name, ok=row.ok, error=row.error, result=result))
        return SideBySide(hosts=rows)
    words, text = _words(command, request)
    lines, failed = [], False
    for name, done in _on_each(
        hosts, lambda host: host.run("fm-fleet", words, changes=request.may_take_long, stdin=text)
    ).items():
        if isinstance(done, ControlError):
            context.say(f"{name}: error: {done.message}")
        else:
            _repeat_errors(context, name, done, prefix=f"{name}: ")
            lines += [f"{name}: {line}" for line in done.text.splitlines()]
        failed |= isinstance(done, ControlError) or done.status != 0
    return Relayed(status=int(failed), lines=lines)


def _repeat_errors(context: Context, name: str, done: Finished, prefix: str = "") -> None:
    for line in done.stderr.decode("utf-8", "replace").splitlines():
        advice = line.startswith(("Next: ", "attach with: ")) and name != HERE
        context.say(f"{prefix}{line} (on {name})" if advice else f"{prefix}{line}")
