"""`fm-fleet --host`: the same command on each host at once, and one report of them all."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from controlplane.cli.parsing import Parser
from controlplane.cli.running import describe_error
from controlplane.errors import ControlError
from controlplane.fleet import bulk, doctor, relay, status
from controlplane.fleet.entries import Diagnostic
from controlplane.fleet.ssh import HERE, Host
from controlplane.fleet.survey import in_parallel
from controlplane.outcome import Outcome

if TYPE_CHECKING:
    from controlplane.context import Context

T = TypeVar("T")
Reply = dict[str, Any]

#: The lists in each command's JSON that are joined, and how the joined report is worded.
_MERGED: dict[str, tuple[Sequence[str], Callable[[Mapping[str, Any], argparse.Namespace], list[str]]]] = {
    "status": (["tasks"], status.lines),
    "doctor": (["findings", "fixed"], doctor.lines),
    **dict.fromkeys(("exit", "relaunch", "teardown", "recover"), (["results"], bulk.lines)),
}


def run(context: Context, parser: Parser, arguments: argparse.Namespace) -> Outcome:
    hosts = [Host(name, context.trusted_setting("hosts", {})) for name in dict.fromkeys(arguments.host)]
    if arguments.command not in _MERGED:
        return _side_by_side(context, hosts, parser, arguments)
    if arguments.command == "teardown" and not (arguments.yes or arguments.dry_run):
        replies = _tear_down_if_confirmed(hosts, parser, arguments)
    else:
        replies = _on_each(hosts, lambda host: _ask(host, parser, arguments))
    keys, wording = _MERGED[arguments.command]
    data = _merge(replies, keys)
    for name, reply in replies.items():
        for warning in () if isinstance(reply, ControlError) else reply.get("warnings") or ():
            context.warn(f"{name}: {warning}")
    if "results" in data:
        data["summary"] = bulk.summary(data["results"])
        data["fresh"] = bulk.started_fresh(data["results"])
        for result in () if "json" in arguments else data["results"]:
            bulk.announce(result)
    return Outcome(wording(data, arguments), data, _exit_code(data))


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


def _words(parser: Parser, arguments: argparse.Namespace, *options: str) -> list[str]:
    words = [arguments.command, *parser.spell(arguments, without=["note", "watch"]), *options]
    if getattr(arguments, "note", None) is not None:
        words.append("--note-file=-")
    if tasks := getattr(arguments, "tasks", None):
        return [*words, "--", *tasks]
    return [*words, *(getattr(arguments, name) for name in ("task", "action") if name in arguments)]


def _changes(arguments: argparse.Namespace) -> bool:
    return getattr(arguments, "fix", arguments.command not in ("status", "plugins"))


def _ask(host: Host, parser: Parser, arguments: argparse.Namespace) -> Reply:
    words, note = _words(parser, arguments, "--json"), getattr(arguments, "note", None)
    reply = host.ask("fm-fleet", words, changes=_changes(arguments), stdin=note or "")
    keys = [*_MERGED[arguments.command][0], "diagnostics"] if arguments.command in _MERGED else []
    listed = all(isinstance(reply.get(key), list) for key in keys)
    if keys and listed and all(isinstance(item, dict) for key in keys for item in reply[key]):
        return reply
    if isinstance(error := reply.get("error"), dict):
        raise ControlError(str(error.get("code")), str(error.get("message")), next_step=error.get("next"))
    if keys:
        raise host.unknown("its answer is not in a form that this release reads")
    return reply


def _tear_down_if_confirmed(
    hosts: Sequence[Host], parser: Parser, arguments: argparse.Namespace
) -> dict[str, Reply | ControlError]:
    """Each host plans; the question is asked here; then each removes the tasks that were shown, no more."""

    def variant(**changes: object) -> argparse.Namespace:
        return argparse.Namespace(**{**vars(arguments), **changes})

    plans = _on_each(hosts, lambda host: _ask(host, parser, variant(dry_run=True)))
    results = _merge(plans, ["results"])["results"]
    doomed = [result for result in results if result.get("outcome") != "skipped"]
    if doomed:
        bulk.require_consent([line for each in results for line in bulk.told(each)], len(doomed), arguments)

    def carry_out(host: Host) -> Reply:
        if isinstance(plan := plans[host.name], ControlError):
            raise plan
        if not (tasks := [str(result.get("task")) for result in doomed if result["host"] == host.name]):
            return plan
        stopped = arguments.stopped or not arguments.tasks  # naming them must not expose a live agent
        reply = _ask(host, parser, variant(yes=True, all=False, tasks=tasks, stopped=stopped))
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
        return {"host": name, "ok": False, "error": describe_error(reply)}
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
    context: Context, hosts: Sequence[Host], parser: Parser, arguments: argparse.Namespace
) -> Outcome:
    """For the commands whose reports have no rows in common: each host's own, under its name."""
    if "json" in arguments:
        rows = [
            {**_host_row(name, reply), "result": None if isinstance(reply, ControlError) else reply}
            for name, reply in _on_each(hosts, lambda host: _ask(host, parser, arguments)).items()
        ]
        return Outcome([], {"hosts": rows}, _exit_code({"hosts": rows}))
    words, lines, failed = _words(parser, arguments), [], False
    for name, done in _on_each(
        hosts, lambda host: host.run("fm-fleet", words, changes=_changes(arguments))
    ).items():
        if isinstance(done, ControlError):
            context.say(f"{name}: error: {done.message}")
        else:
            relay.repeat_errors(context, name, done, prefix=f"{name}: ")
            lines += [f"{name}: {line}" for line in done.text.splitlines()]
        failed |= isinstance(done, ControlError) or done.status != 0
    return Outcome(lines, {}, int(failed))
