"""`fm-fleet <command>`."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from controlplane.cli import terminal
from controlplane.cli.parsing import Parser, build, parser_for
from controlplane.cli.running import Ended, Work, run_command, speaks_plainly
from controlplane.errors import ControlError, misuse
from controlplane.verbs import load

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Event, Outcome
    from controlplane.verbs.request import HomeRequest

#: Where each command's request is, and what it does. A verb on one task stands for its bulk form.
COMMANDS = {
    "status": ("verbs.status:Overview", "say what is true of every task (the default)"),
    "top": ("dashboard:Top", "watch and steer every task on one screen"),
    "next": ("api.next:Next", "go to the first task that needs you"),
    "events": ("api.events:Events", "print the fleet's history, follow it, or be notified"),
    "doctor": ("verbs.doctor:Doctor", "find what is wrong, and say how to put it right"),
    "recover": ("api.recover:Recover", "after a reboot, bring back the tasks that were running"),
    "send": ("verbs.send:Send", "give several agents one message"),
    "wait": ("verbs.wait:Wait", "wait until one of several agents needs you"),
    "sleep": ("verbs.sleep:Sleep", "stop idle agents until they are sent a message"),
    "exit": ("verbs.exit:Exit", "stop several tasks' agents"),
    "relaunch": ("verbs.relaunch:Relaunch", "replace several tasks' agents"),
    "teardown": ("verbs.teardown:Teardown", "remove several tasks"),
    "rescued": ("verbs.rescues:Rescued", "list the work that teardowns have rescued"),
    "restore": ("verbs.rescues:Restore", "bring rescued work back into a worktree"),
    "init": ("verbs.init:Init", "set a project up from its own files"),
    "accept": ("verbs.accept:Accept", "let the commands in a project's .fm.toml run"),
    "plugins": ("verbs.plugins:Plugins", "list the installed backends and plugins"),
    "mcp": ("mcp:Serve", "offer the verbs as tools to a supervising agent"),
    "shims": ("firstmate.shims:Shims", "have a firstmate checkout call these commands"),
    "completion": ("cli.scripts:Completion", "print the completion script for bash, zsh or fish"),
}
_ALIASES = {"ls": "status", "list": "status", "stop": "exit"}
_HOSTS = "run on that host through ssh instead of here; repeatable, and '.' is this machine"


def build_parser(command: str) -> Parser:
    from controlplane.verbs.request import TaskRequest

    kind, prog = load(COMMANDS[command][0]), f"fm-fleet {command}"
    if not issubclass(kind, TaskRequest):
        parser = parser_for(kind, prog, prog, _HOSTS)
        if command == "status":
            parser.add_argument("--watch", action="store_true", help="look again every two seconds")
            parser.add_argument("--short", action="store_true", help="one line, for a status bar or a prompt")
        return parser
    from controlplane.api.selection import Filter
    from controlplane.verbs.change import Change

    parser = Parser(prog, f"{prog} <task>... | --all | <filter>... [options]", COMMANDS[command][1], _HOSTS)
    parser.add_request(Filter)
    parser.add_request(
        kind, without=[name for name, about in kind.options() if not about.in_bulk], as_options=True
    )
    if not issubclass(kind, Change):
        parser.add_argument("--each", action="store_true", help="wait for all of them, not for the first")
    if getattr(kind, "removes_task", False):
        parser.add_argument("--yes", action="store_true", help="do not ask first")
    return parser


def split_command(argv: Sequence[str]) -> tuple[str | None, list[str]]:
    """The first word that is neither an option nor its value, and all the others."""
    for at, word in enumerate(argv):
        if not word.startswith("-") and (at == 0 or argv[at - 1] not in ("--host", "--project", "-p")):
            return _ALIASES.get(word, word), [*argv[:at], *argv[at + 1 :]]
    return None, list(argv)


def interpret(argv: Sequence[str]) -> Work:
    named, argv = split_command(argv)
    if named is None and {"-h", "--help"} & set(argv):
        listing = "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
        usage = "fm-fleet [<command>] [options]"
        Parser("fm-fleet", usage, f"commands, each with its --help:\n{listing}", _HOSTS).print_help()
    if (command := named or "status") not in COMMANDS:
        from controlplane.text import suggestion

        message = f"'{command}' is not a fleet command{suggestion(command, COMMANDS)}"
        raise misuse(message, f"commands: {', '.join(COMMANDS)}")
    parser = build_parser(command)
    try:
        given = parser.parse(argv)
        options = {name for name, value in parser.bind(given, given["words"]).items() if value}
        request = _request(command, given)
        if options >= {"short", "json"}:
            raise misuse("argument --short: not allowed with argument --json")
        if options >= {"watch", "json"}:
            raise misuse("--json prints one object, so it cannot go with --watch")
    except ControlError as error:
        error.next_step = f"{parser.prog if named else 'fm-fleet'} --help"
        raise

    def once(context: Context, as_json: bool) -> Outcome:
        plain = not as_json and speaks_plainly(context.home)
        wants_work = command == "status" and plain and not options & {"watch", "short"}
        asked = replace(request, unlanded=True) if wants_work else request  # type: ignore[call-arg]
        if given["host"]:
            from controlplane.api.hosts import on_hosts

            outcome = on_hosts(context, given["host"], command, asked, as_json=as_json)
        else:
            outcome = asked.run(context)
        if as_json or outcome.lines or "diagnostics" not in outcome.data:
            return outcome
        from controlplane.cli import reports

        return outcome._replace(lines=reports.lines(command, outcome.data, options, plain=plain))

    def streaming(context: Context, as_json: bool) -> Outcome:
        gc.enable()
        tell, status = context.listener, 0

        def tell_while_read(event: Event) -> None:
            tell(event)
            if terminal.reader_has_left():
                raise KeyboardInterrupt

        context.listener = tell_while_read
        with contextlib.suppress(KeyboardInterrupt):
            status = once(context, as_json).exit_code
        raise Ended(status)

    def watching(context: Context, as_json: bool) -> Outcome:
        from controlplane.cli.reports import watch

        return watch(context, lambda: once(context, as_json))

    return streaming if request.streams else watching if "watch" in options else once


def _request(command: str, given: dict[str, Any]) -> HomeRequest[Any]:
    from controlplane.verbs.request import TaskRequest

    if not issubclass(kind := load(COMMANDS[command][0]), TaskRequest):
        request: HomeRequest[Any] = build(kind, given)
        return request
    from controlplane.api.bulk import Bulk, WaitForMany
    from controlplane.api.selection import Filter

    wanted = build(Filter, given)  # first, since a filter may have the name of an option
    if "each" in given:
        return WaitForMany(build(kind, given), wanted, given["each"])
    return Bulk(build(kind, given), wanted, yes=given.get("yes", False))


def main() -> None:
    if sys.argv[1:2] == ["__complete"]:
        from controlplane.cli.completion import answer

        answer(sys.argv[2:])
    run_command("fm-fleet", interpret)
