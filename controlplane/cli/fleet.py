"""`fm-fleet <command>`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from controlplane.cli.parsing import Parser, check_task_id, note_text
from controlplane.cli.running import run_command
from controlplane.errors import USAGE

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

#: Each command, what it does, and the function that takes `(context, arguments)` and does it.
COMMANDS = {
    "status": ("say what is true of every task (the default)", "fleet.status:run"),
    "doctor": ("find what is wrong, and say how to put it right", "fleet.doctor:run"),
    "recover": ("after a reboot, bring back the tasks that were running", "fleet.bulk:run"),
    "exit": ("stop several tasks' agents", "fleet.bulk:run"),
    "relaunch": ("replace several tasks' agents", "fleet.bulk:run"),
    "teardown": ("remove several tasks", "fleet.bulk:run"),
    "rescued": ("list the work that teardowns have rescued", "fleet.rescues:rescued"),
    "restore": ("bring rescued work back into a worktree", "fleet.rescues:restore"),
    "plugins": ("list the installed backends and plugins", "fleet.plugins:run"),
    "shims": ("have a firstmate checkout call these commands", "firstmate.shims:run"),
    "completion": ("print the completion script for bash, zsh or fish", "cli.completion:script"),
}
BULK_VERBS = ("exit", "relaunch", "teardown")
#: The commands whose one argument is a word from a list.
CHOICES = {"shims": ("install", "remove", "status"), "completion": ("bash", "zsh", "fish")}
_MOST_JOBS = 64


def build_parser(command: str | None) -> Parser:
    """With no command it is that of `status`, under a list of all the commands."""
    if command is None:
        listing = "\n".join(f"  {name:<12}{summary}" for name, (summary, _) in COMMANDS.items())
        usage = "fm-fleet [<command>] [options]"
        parser = Parser("fm-fleet", usage=usage, description=f"commands, each with its --help:\n{listing}")
    else:
        usage = f"fm-fleet {command} <task>... | --all | <filter>... [options]"
        parser = Parser(
            f"fm-fleet {command}",
            usage=usage if command in BULK_VERBS else None,
            description=COMMANDS[command][0],
        )
    _add_arguments(parser, command or "status")
    if command != "completion":
        parser.add_host("run on that host through ssh instead of here; repeatable, and '.' is this machine")
    return parser


def _add_arguments(parser: Parser, command: str) -> None:
    if command == "status":
        parser.add_argument(
            "--waiting", action="store_true", help="only agents that are idle, blocked or have died"
        )
        parser.add_argument(
            "--unlanded", action="store_true", help="add a column for work that has not landed"
        )
        parser.add_argument("--watch", action="store_true", help="look again every two seconds")
    elif command == "doctor":
        parser.add_argument("--fix", action="store_true", help="repair what is proven safe to repair")
    elif command == "rescued":
        parser.add_argument("--prune", metavar="TASK", help="delete this task's rescues")
    elif command == "restore":
        parser.add_argument("task")
        parser.add_argument("--to", metavar="PATH", help="where to put the worktree")
    elif command in CHOICES:
        parser.add_argument("action" if command == "shims" else "shell", choices=CHOICES[command])
    elif command in (*BULK_VERBS, "recover"):
        _add_bulk_arguments(parser, command)
    if command not in ("status", "plugins", "completion"):
        parser.add_dry_run()


def _add_bulk_arguments(parser: Parser, command: str) -> None:
    parser.add_argument("--backend", metavar="B", help="filter: tasks on this backend")
    parser.add_argument("--harness", metavar="H", help="filter: tasks with this harness")
    parser.add_argument("--jobs", type=int, metavar="N", help="how many at a time (default: 4)")
    if command == "recover":
        return
    parser.add_argument("tasks", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--all", action="store_true", help="every task")
    parser.add_argument("--stopped", action="store_true", help="filter: tasks whose agent has stopped")
    parser.add_argument("--gone", action="store_true", help="filter: tasks that have lost their pane")
    if command == "teardown":
        parser.add_argument("--force", action="store_true", help="go on although work has not landed")
        parser.add_argument("--legacy-record", action="store_true", help="accept records with no spawn_gen")
        parser.add_argument("--yes", action="store_true", help="do not ask first")
    else:
        parser.add_argument("--force", action="store_true", help="kill an agent that ignores SIGTERM")
    if command == "relaunch":
        parser.add_model_options()
        parser.add_note_options()


def split_command(argv: Sequence[str]) -> tuple[str | None, list[str]]:
    """The first word that is neither an option nor a host's name, and all the others."""
    for at, word in enumerate(argv):
        if not word.startswith("-") and (at == 0 or argv[at - 1] != "--host"):
            return word, [*argv[:at], *argv[at + 1 :]]
    return None, list(argv)


def interpret(argv: Sequence[str]) -> Callable[[Context], Outcome]:
    given, argv = split_command(argv)
    if given is not None and given not in COMMANDS:
        from controlplane.text import suggestion

        message = f"'{given}' is not a fleet command{suggestion(given, COMMANDS)}"
        raise Parser("fm-fleet").misuse(message, details=[f"commands: {', '.join(COMMANDS)}"])
    parser, command = build_parser(given), given or "status"
    arguments = _parse(parser, command, argv)
    module, _, function = COMMANDS[command][1].partition(":")

    def once(context: Context) -> Outcome:
        if getattr(arguments, "host", None):
            from controlplane.fleet import hosts

            return hosts.run(context, parser, arguments)
        outcome: Outcome = getattr(import_module(f"controlplane.{module}"), function)(context, arguments)
        return outcome

    def watching(context: Context) -> Outcome:
        from controlplane.fleet.status import watch

        return watch(context, lambda: once(context))

    return watching if getattr(arguments, "watch", False) else once


def _parse(parser: Parser, command: str, argv: list[str]) -> argparse.Namespace:
    # Before Python 3.12, argparse loses the `--` that lets a task id begin with a dash.
    end = argv.index("--") if "--" in argv and command in BULK_VERBS else len(argv)
    arguments = parser.parse(argv[:end])
    arguments.command = command
    if command == "status" and arguments.watch and "json" in arguments:
        parser.error("--json prints one object, so it cannot go with --watch")
    if getattr(arguments, "jobs", None) not in (None, *range(1, _MOST_JOBS + 1)):
        parser.error(f"--jobs must be from 1 to {_MOST_JOBS}")
    if command in BULK_VERBS:
        arguments.tasks = list(dict.fromkeys([*arguments.tasks, *argv[end + 1 :]]))
        _check_selection(parser, arguments)
    if command == "relaunch":
        arguments.note = note_text(parser, arguments.note)
    return arguments


def _check_selection(parser: Parser, arguments: argparse.Namespace) -> None:
    for task in arguments.tasks:
        check_task_id(parser, task, USAGE, capped=False)
    if arguments.all and arguments.tasks:
        parser.error("give task ids or --all, not both")
    if not any(
        getattr(arguments, name) for name in ("tasks", "all", "backend", "harness", "stopped", "gone")
    ):
        parser.error("say which tasks: their ids, --all, or --backend, --harness, --stopped or --gone")


def main() -> None:
    if sys.argv[1:2] == ["__complete"]:
        from controlplane.cli.completion import answer

        answer(sys.argv[2:])
    run_command("fm-fleet", interpret)
