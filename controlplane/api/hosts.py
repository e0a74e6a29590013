"""A request on other hosts. It travels as a command line, so that any release there understands it."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from controlplane.api import bulk
from controlplane.api.recover import Recover
from controlplane.api.ssh import HERE, Host
from controlplane.context import Context
from controlplane.errors import ControlError
from controlplane.outcome import Event, Outcome
from controlplane.programs import Finished
from controlplane.survey.attention import ORDER, ranked, state_of
from controlplane.survey.entries import Diagnostic
from controlplane.survey.survey import in_parallel
from controlplane.verbs.doctor import Doctor
from controlplane.verbs.premise import Premise, from_text
from controlplane.verbs.request import HomeRequest, TaskRequest
from controlplane.verbs.status import Overview

T = TypeVar("T")
Reply = dict[str, Any]

#: The lists in a command's JSON that are joined into one report.
_MERGED = {
    Overview: ["tasks"],
    Doctor: ["findings", "fixed"],
    bulk.Bulk: ["results"],
    Recover: ["results"],
}


def on_host(
    context: Context,
    name: str,
    command: Sequence[str],
    task: str,
    request: TaskRequest[Any],
    *,
    as_json: bool,
    premise: Premise | None = None,
) -> Outcome:
    """`command` is the program, and the verb if it takes one. What it says there is repeated here."""
    host = Host(name, context.trusted_setting("hosts", {}), {task: premise} if premise else None)
    program, *verb = command
    if request.interactive:
        argv = host.command(program, ["--", task, *verb], terminal=True)
        then = () if "dry_run" in request.given() else argv
        return Outcome([shlex.join(argv)], {"task": task, "command": argv}, then=then)
    options, arguments, text = request.words()
    words = ["--", task, *verb, *arguments, *options]
    if request.verbatim and not as_json:
        shown = context.caller.show(
            host.command(program, words, terminal=os.isatty(1)), context.caller.environment
        )
        return Outcome([], {}, int(bool(shown)))
    if as_json:
        reply = host.ask(program, [*words, "--json"], changes=request.may_take_long, stdin=text)
        status = reply.pop("status")
        return Outcome([], {**reply, "host": name}, status)
    done = host.run(program, words, changes=request.may_take_long, stdin=text)
    _repeat_errors(context, name, done)
    if "attach" in request.given() and not done.status and "dry_run" not in request.given():
        then = host.command("fm-control", ["--", task, "attach"], terminal=True)
        return Outcome(done.text.splitlines(), {"result": "spawned"}, then=then)
    return Outcome(done.text.splitlines(), {}, done.status)


def is_merged(request: HomeRequest[Any]) -> bool:
    return type(request) in _MERGED


def on_hosts(
    context: Context, names: Sequence[str], command: str, request: HomeRequest[Any], *, as_json: bool
) -> Outcome:
    """The same `fm-fleet` command on each host at once, and one report of them all."""
    hosts = [Host(name, context.trusted_setting("hosts", {})) for name in dict.fromkeys(names)]
    if own := request.across(context, [host.name for host in hosts]):
        return own
    if not is_merged(request):
        return _side_by_side(context, hosts, command, request, as_json)
    if isinstance(request, bulk.Bulk) and request.needs_consent:
        replies = _tear_down_if_confirmed(context, hosts, command, request)
    else:
        replies = _on_each(hosts, lambda host: _ask(host, command, request))
    keys = _MERGED[type(request)]
    data = _merge(replies, keys)
    for row in data.get("tasks", ()):
        if row.get("state") not in ORDER:  # an older release's
            row |= ranked(state_of(row))
    for name, reply in replies.items():
        for warning in () if isinstance(reply, ControlError) else reply.get("warnings") or ():
            context.warn(f"{name}: {warning}")
    if "results" in data:
        data |= bulk.summarised(data["results"])
        for result in data["results"]:
            context.listener(Event("result", "\n".join(bulk.told(result)), result))
    return Outcome([], data, _exit_code(data))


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
    return [command, *options, *more, *["--"] * bool(arguments), *arguments], text


def _ask(host: Host, command: str, request: HomeRequest[Any]) -> Reply:
    words, text = _words(command, request, "--json")
    reply = host.ask("fm-fleet", words, changes=request.may_take_long, stdin=text)
    keys = [*_MERGED[type(request)], "diagnostics"] if is_merged(request) else []
    listed = all(isinstance(reply.get(key), list) for key in keys)
    if keys and listed and all(isinstance(item, dict) for key in keys for item in reply[key]):
        return reply
    if isinstance(error := reply.get("error"), dict):
        raise ControlError(str(error.get("code")), str(error.get("message")), next_step=error.get("next"))
    if keys:
        raise host.unknown("its answer is not in a form that this release reads")
    return reply


def _tear_down_if_confirmed(
    context: Context, hosts: Sequence[Host], command: str, request: bulk.Bulk
) -> dict[str, Reply | ControlError]:
    """Each host plans; the question is asked here; then each removes the tasks that were shown, no more."""
    dry = replace(request, verb=replace(request.verb, dry_run=True))
    plans = _on_each(hosts, lambda host: _ask(host, command, dry))
    results = _merge(plans, ["results"])["results"]
    doomed = [result for result in results if result.get("outcome") != "skipped"]
    if doomed:
        request.require_consent(
            context.caller, [line for each in results for line in bulk.told(each)], len(doomed)
        )

    def carry_out(host: Host) -> Reply:
        if isinstance(plan := plans[host.name], ControlError):
            raise plan
        own = {str(each.get("task")): each.get("premise") for each in doomed if each["host"] == host.name}
        if not own:
            return plan
        # Naming them must not expose a live agent, even where the host's release knows no premises.
        stopped = request.wanted.stopped or not (request.wanted.tasks or request.wanted.landed)
        shown = replace(request.wanted, all=False, tasks=list(own), stopped=stopped)
        premises = from_text(json.dumps({task: fields for task, fields in own.items() if fields}))
        told = Host(host.name, context.trusted_setting("hosts", {}), premises)
        reply = _ask(told, command, replace(request, yes=True, wanted=shown))
        skipped = [result for result in plan["results"] if result.get("outcome") == "skipped"]
        return {**reply, "results": [*reply["results"], *skipped]}

    return _on_each(hosts, carry_out)


def _merge(replies: Mapping[str, Reply | ControlError], keys: Sequence[str]) -> dict[str, Any]:
    data: dict[str, Any] = {key: [] for key in (*keys, "diagnostics", "hosts")}
    for name, reply in replies.items():
        data["hosts"].append(_host_row(name, reply))
        if isinstance(reply, ControlError):
            data["diagnostics"].append(
                {"host": name, **Diagnostic(reply.code, None, reply.message)._asdict()}
            )
            continue
        for key in (*keys, "diagnostics"):
            data[key] += [_on_host(name, item) for item in reply[key]]
    return {"complete": not data["diagnostics"], **data}


def _host_row(name: str, reply: Reply | ControlError) -> dict[str, Any]:
    if isinstance(reply, ControlError):
        return {"host": name, "ok": False, "error": reply.describe()}
    return {"host": name, "ok": reply["status"] == 0, "error": None}


def _on_host(name: str, item: Mapping[str, Any]) -> dict[str, Any]:
    """A fix is a command, so it has to be run where the finding is."""
    fix = item.get("fix")
    if not isinstance(fix, str) or name == HERE:
        return {**item, "host": name}
    # An editor, or a multiplexer's client, needs a terminal there.
    through_ssh = shlex.join(["ssh", "-t", name, fix])
    there = f"{fix} --host {shlex.quote(name)}" if fix.startswith("fm-") else through_ssh
    return {**item, "host": name, "fix": there}


def _exit_code(data: Mapping[str, Any]) -> int:
    return 0 if all(host["ok"] for host in data["hosts"]) else 1


def _side_by_side(
    context: Context, hosts: Sequence[Host], command: str, request: HomeRequest[Any], as_json: bool
) -> Outcome:
    """For the commands whose reports have no rows in common: each host's own, under its name."""
    if as_json:
        rows = [
            {**_host_row(name, reply), "result": None if isinstance(reply, ControlError) else reply}
            for name, reply in _on_each(hosts, lambda host: _ask(host, command, request)).items()
        ]
        return Outcome([], {"hosts": rows}, _exit_code({"hosts": rows}))
    words, lines, failed = _words(command, request)[0], [], False
    for name, done in _on_each(
        hosts, lambda host: host.run("fm-fleet", words, changes=request.may_take_long)
    ).items():
        if isinstance(done, ControlError):
            context.say(f"{name}: error: {done.message}")
        else:
            _repeat_errors(context, name, done, prefix=f"{name}: ")
            lines += [f"{name}: {line}" for line in done.text.splitlines()]
        failed |= isinstance(done, ControlError) or done.status != 0
    return Outcome(lines, {}, int(failed))


def _repeat_errors(context: Context, name: str, done: Finished, prefix: str = "") -> None:
    for line in done.stderr.decode("utf-8", "replace").splitlines():
        advice = line.startswith(("Next: ", "attach with: ")) and name != HERE
        context.say(f"{prefix}{line} (on {name})" if advice else f"{prefix}{line}")
