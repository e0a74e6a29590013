"""What each of the four commands offers: the table of verbs, and `fm-fleet`'s front ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from controlplane.api.table import ON_A_TASK, VERBS, Verb
from controlplane.cli.parsing import Parser, parser_for

ALIASES = {"ls": "status", "list": "status", "stop": "exit"}
_HOSTS = "run on that host through ssh instead of here; repeatable, and '.' is this machine"


class FrontEnd(NamedTuple):
    """A command that stands above the API, and so is no method of `Fleet`."""

    load: Callable[[], type[Any]]
    summary: str


def _top() -> type[Any]:
    from controlplane.dashboard import Top

    return Top


def _mcp() -> type[Any]:
    from controlplane.mcp import Serve

    return Serve


def _shims() -> type[Any]:
    from controlplane.firstmate.shims import Shims

    return Shims


def _completion() -> type[Any]:
    from controlplane.cli.scripts import Completion

    return Completion


FRONT_ENDS = {
    "top": FrontEnd(_top, "watch and steer every task on one screen"),
    "mcp": FrontEnd(_mcp, "offer the verbs as tools to a supervising agent"),
    "shims": FrontEnd(_shims, "have a firstmate checkout call these commands"),
    "completion": FrontEnd(_completion, "print the completion script for bash, zsh or fish"),
}
FLEET_COMMANDS = [*VERBS, *FRONT_ENDS]


def fleet_request(command: str) -> type[Any]:
    return FRONT_ENDS[command].load() if command in FRONT_ENDS else VERBS[command].fleet_request


def own_verb(program: str) -> Verb | None:
    """The verb of `fm-spawn` or `fm-teardown`."""
    return VERBS.get(program.removeprefix("fm-"))


def task_parser(program: str, verb: Verb) -> Parser:
    usage = f"{program} <task>" if own_verb(program) else f"{program} <task> {verb.name}"
    return parser_for(verb.request, program, usage)


def fleet_parser(command: str) -> Parser:
    kind, prog = fleet_request(command), f"fm-fleet {command}"
    if not is_for_many(kind):
        parser = parser_for(kind, prog, prog, _HOSTS)
        if command == "status":
            parser.add_argument("--watch", action="store_true", help="look again every two seconds")
            parser.add_argument("--short", action="store_true", help="one line, for a status bar or a prompt")
        return parser
    from controlplane.api.selection import Filter

    verb = VERBS[command]
    which = "<task>... | --all | <filter>..." if kind.takes_filters else "<task>..."
    parser = Parser(prog, f"{prog} {which} [options]", verb.summary, _HOSTS)
    filters = [name for name, _ in Filter.options() if name not in ("tasks", "jobs")]
    parser.add_request(Filter, without=() if kind.takes_filters else filters)
    for_one = [name for name, about in verb.request.options() if not about.in_bulk]
    parser.add_request(verb.request, without=for_one, as_options=True)
    parser.add_request(kind)
    return parser


def is_for_many(kind: type[Any]) -> bool:
    """Whether the request wraps a verb on one task. Asking `issubclass` would import all that bulk needs."""
    return hasattr(kind, "takes_filters")


def overview_parser(program: str) -> Parser:
    """The parser whose help lists the verbs."""
    on_tasks = _listing([(name, verb.summary) for name, verb in ON_A_TASK.items()])
    if program == "fm-control":
        return Parser(
            program, "fm-control <task> [<verb>] [options]", f"verbs, each with its --help:\n{on_tasks}"
        )
    others = [(name, verb.summary) for name, verb in VERBS.items() if name not in ON_A_TASK]
    on_home = _listing([*others, *((name, each.summary) for name, each in FRONT_ENDS.items())])
    text = f"on the home:\n{on_home}\n\non tasks, by their ids, --all or a filter:\n{on_tasks}"
    return Parser(program, "fm-fleet [<command>] [<task>...] [options]", text, _HOSTS)


def _listing(rows: Sequence[tuple[str, str]]) -> str:
    return "\n".join(f"  {name:<12}{summary}" for name, summary in rows)


def split_command(argv: Sequence[str]) -> tuple[str | None, list[str]]:
    """`fm-fleet`'s first word that is neither an option nor its value, and all the others."""
    for at, word in enumerate(argv):
        if not word.startswith("-") and (at == 0 or argv[at - 1] not in ("--host", "--project", "-p")):
            return ALIASES.get(word, word), [*argv[:at], *argv[at + 1 :]]
    return None, list(argv)
