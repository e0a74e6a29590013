"""`fm-fleet <command>`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from controlplane.cli.parsing import Parser
from controlplane.cli.running import run_command

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

#: Each command, and the function that takes `(context, arguments)` and does it.
_HANDLERS = {
    "plugins": "controlplane.fleet.plugins:run",
    "rescued": "controlplane.fleet.rescues:rescued",
    "restore": "controlplane.fleet.rescues:restore",
    "shims": "controlplane.firstmate.shims:run",
}


def build_parser(command: str) -> Parser:
    parser = Parser(f"fm-fleet {command}")
    if command == "rescued":
        parser.add_argument("--prune", metavar="TASK", help="delete this task's rescues")
        parser.add_dry_run()
    elif command == "restore":
        parser.add_argument("task")
        parser.add_argument("--to", metavar="PATH", help="where to put the worktree")
        parser.add_dry_run()
    elif command == "shims":
        parser.add_argument("action", choices=("install", "remove", "status"))
        parser.add_dry_run()
    return parser


def interpret(argv: Sequence[str]) -> Callable[[Context], Outcome]:
    if not argv or argv[0] not in _HANDLERS:
        Parser("fm-fleet").error(f"a command is needed: {', '.join(_HANDLERS)}")
    arguments = build_parser(argv[0]).parse(argv[1:])
    module, _, function = _HANDLERS[argv[0]].partition(":")
    return lambda context: getattr(import_module(module), function)(context, arguments)


def main() -> None:
    run_command("fm-fleet", interpret)
