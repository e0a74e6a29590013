"""`fm-lab reference`: the manual's pages that are made from the parsers, the harnesses and the contract."""

from __future__ import annotations

import argparse
import ast
import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from controlplane import hookspecs, sdk, testing
from controlplane.api.selection import Filter
from controlplane.api.table import ON_A_TASK, VERBS
from controlplane.cli import commands
from controlplane.cli.parsing import Parser
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.harness import Harness
from controlplane.mcp.tools import offered
from controlplane.results import Done, Fields, Result
from controlplane.survey.rows import TaskRow
from controlplane.transcripts.formats import KNOWN
from controlplane.verbs.request import Request
from lab.agents.programs import PROGRAMS
from lab.agents.states import changes_for
from lab.setup import CHECKOUT

FOLDER = CHECKOUT / "docs/reference"
STUB = CHECKOUT / "controlplane/api/methods.pyi"
MARK = "<!-- Made by `bin/fm-lab reference`. Change the source, and run that again. -->"
_EVERYWHERE = ("--help", "--version", "--json", "--host", "--dry-run")


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    made = {"commands.md": _commands(), "harnesses.md": _harnesses(), "plugin-api.md": _plugin_api()}
    return {name: "\n\n".join([MARK, *filter(None, blocks)]) + "\n" for name, blocks in made.items()}


def typed_methods() -> str:
    """What `api/methods.py` does with the table of verbs, spelt out for type checkers."""
    places = {name: verb.place.split(":") for name, verb in VERBS.items()}
    imports = sorted(
        {
            "from controlplane.api.binding import on_each, on_home, on_task",
            *(f"import controlplane.{module}" for module, _ in places.values()),
        },
        key=lambda line: (line[0] == "f", line),
    )

    def method(name: str, binder: str) -> str:
        return f'    {name} = {binder}("{name}", controlplane.{".".join(places[name])})'

    fleet = [
        method(name, "on_task" if name in ON_A_TASK else "on_home") for name in VERBS if name != "status"
    ]
    tasks = [method(name, "on_each") for name in ON_A_TASK if name not in ("status", "wait", "land")]
    made_by = "# Made by `bin/fm-lab reference`. Change the table of verbs, and run that again."
    return "\n".join(
        [made_by, "", *imports, "", "class FleetMethods:", *fleet, "", "class TasksMethods:", *tasks, ""]
    )


def main(argv: Sequence[str]) -> int:
    STUB.write_text(typed_methods())
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
        print((FOLDER / name).relative_to(CHECKOUT))
    return 0


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Add `--help` to any command to see what its options mean. All take `--version`, `--json` and "
        "[`--host`](../how-to/hosts.md), and verbs that change something take `--dry-run`. An unknown option "
        "is an error. The JSON keys below come on top of the [usual ones](../how-to/script.md#read-json)."
    )
    yield "## Verbs on a task"
    yield (
        "Each is `fm-control <task> <verb>`, and `fm-fleet <verb> <task>...` for [several](#choosing-tasks). "
        "`fm-spawn <task>` and `fm-teardown <task>...` are short for two of them. The default verb is "
        "`status`, and `stop` is `exit`."
    )
    yield "\n".join(
        _command(commands.task_parser("fm-control", verb), verb.request, verb.summary)
        for verb in ON_A_TASK.values()
    )
    yield "## Commands on the home"
    yield "Each is `fm-fleet <command>`. The default is `status`, and so are `ls` and `list`."
    summaries = {
        name: verb.summary for name, verb in VERBS.items() if name == "status" or name not in ON_A_TASK
    }
    summaries |= {name: each.summary for name, each in commands.FRONT_ENDS.items()}
    yield "\n".join(
        _command(commands.fleet_parser(name), commands.fleet_request(name), about)
        for name, about in summaries.items()
    )
    yield "### Choosing tasks"
    selector = Parser("", "", None)
    selector.add_request(Filter)
    yield f"After `fm-fleet <verb>`, name the tasks, or use `{' '.join(_synopsis(selector))}`."
    yield "These verbs have options of their own there:"
    differences = []
    for name, verb in ON_A_TASK.items():
        alone = commands.task_parser("fm-control", verb).options
        if name != "status" and (more := _synopsis(commands.fleet_parser(name), [*selector.options, *alone])):
            differences.append(f"- `{' '.join([name, *more])}`")
    yield "\n".join(differences)
    yield "## A task's row"
    yield "Each of `tasks` in `fm-fleet status --json` has these keys, which [Status](status.md) explains:"
    yield f"{', '.join(_code(name) + _choices(hint) for name, hint in _attributes(TaskRow))}."

    yield "## MCP tools"
    tools = offered(allow_changes=True).values()
    yield (
        f"`fm-fleet mcp` offers {_codes(each.name for each in tools if not each.changes)}. "
        f"`--allow-changes` adds {_codes(each.name for each in tools if each.changes)}."
    )


def _command(parser: Parser, kind: type[Request[Any]], about: str = "") -> str:
    """One item of a list: how it is called, what it does, and the keys of its JSON."""
    usage = re.sub(r"^fm-(control <task>|fleet) | \[options]$", "", parser.usage or "")
    about = about or (parser.description or "").partition(".")[0]
    item = f"- `{' '.join([usage, *_synopsis(parser)])}`: {about[:1].lower()}{about[1:]}."
    result = kind.result_type()
    if isinstance(result, type):
        own = [each for each in reversed(result.__mro__) if each not in (Fields, Result, Done, TaskRow)]
        keys = [
            key.rstrip("_")
            for each in own
            for key in inspect.get_annotations(each)
            if key in result._defaults and key != "task"
        ]
        row = ["[a task's row](#a-tasks-row)"] if issubclass(result, TaskRow) else []
        if parts := [*map(_code, keys), *row]:
            item += f"\n  - JSON: {', '.join(parts)}"
    return item


def _synopsis(parser: Parser, without: Iterable[str] = ()) -> list[str]:
    shared = {*_EVERYWHERE, *without}
    return [f"[{_spelling(action)}]" for flag, action in parser.options.items() if flag not in shared]


def _spelling(action: argparse.Action) -> str:
    repeats = "..." if action.nargs == "+" else ""
    value = f" {action.metavar}{repeats}" if action.metavar else ""
    return action.option_strings[-1] + value


def _choices(hint: str) -> str:
    literal = re.match(r"Literal(\[.*])", hint)
    return f" ({', '.join(ast.literal_eval(literal[1]))})" if literal else ""


def _harnesses() -> Iterator[str]:
    yield "# Harnesses"
    yield "[Choose or add an agent](../how-to/add-an-agent.md) has their quirks, and shows how to add one."
    yield "## Built in"
    versions = {program.name: program.version for program in PROGRAMS.values()}
    yield _table(
        ("Harness", "Run for real", "Efforts", "`--unattended` adds", "Interrupt", "Resumes", "Queues"),
        (
            (
                _code(each.name),
                versions.get(each.name, "no"),
                ", ".join(_effort(each, name) for name in each.efforts if each.effort) or "none",
                _codes([*each.unattended, *each.unattended_environment]) or "nothing",
                ", ".join(each.interrupt),
                "yes" if each.resume else "no",
                "yes" if each.queues else "no",
            )
            for each in BUILT_IN
        ),
    )
    yield (
        '"Run for real" means that version, from npm or PyPI, on Linux, in tmux, against a mock model. '
        "The others are tested with a stand-in only. `sleep` needs a harness that resumes."
    )
    yield "## What is known of each agent's state"
    yield _table(
        ("Harness", "Hooks", "Transcript", "Screen", "Changes tried on the real program"),
        (
            (
                _code(each.name),
                "yes" if each.hook_format else "no",
                "yes" if each.history in KNOWN else "no",
                "yes" if each.ready and each.working else "dialogs only",
                ", ".join(changes_for(each.name)) or "none",
            )
            for each in BUILT_IN
        ),
    )
    yield (
        "`limited` and `failed` need hooks or a transcript; without them such a turn reads as `finished`. "
        "Following `/clear`, and telling an agent to go on in `recover`, need hooks. A background job is "
        "known for those where `background` was tried. The changes are scenarios of `bin/fm-lab agents`: "
        "`asks` is a permission, `question` a multiple choice, `error` a 500 and `limit` a 429."
    )
    yield "## Variables taken from the caller"
    yield "\n".join(_variables())
    yield "## Keys"
    yield (
        "A `[harnesses.<name>]` table takes `like` and these keys. "
        "[`harness.py`](../../controlplane/harnesses/harness.py) gives their meanings."
    )
    yield f"{', '.join(_code(key) + _default(key) for key in Harness._fields if key != 'name')}."


def _variables() -> Iterator[str]:
    """A line for each set of harnesses, so that each variable stands once."""
    takers: dict[str, list[str]] = {}
    for harness in BUILT_IN:
        for variable in harness.variables:
            takers.setdefault(variable, []).append(harness.name)
    for names in dict.fromkeys(map(tuple, takers.values())):
        yield f"- {', '.join(names)}: {_codes(each for each in takers if tuple(takers[each]) == names)}"


def _effort(harness: Harness, name: str) -> str:
    return f"{name} (as {harness.effort_names[name]})" if name in harness.effort_names else name


def _default(key: str) -> str:
    """As TOML writes it, unless it is empty."""
    if key not in Harness._field_defaults:
        return " (required)"
    value = Harness._field_defaults[key]
    return f" (default `{json.dumps(value)}`)" if value else ""


def _plugin_api() -> Iterator[str]:
    yield "# Plugin API"
    yield (
        f"This is contract {hookspecs.CONTRACT}. [`hookspecs.py`](../../controlplane/hookspecs.py) gives "
        "the types and duties of each method and field, and so does Python's `help()`. "
        "[Add a backend](../how-to/add-a-backend.md) shows them in use."
    )
    yield "## Backend"
    yield f"Its attributes are {_codes(name for name, _ in _attributes(sdk.Backend))}."
    yield "Its methods go by the capability that calls for them:"
    groups: dict[str, list[str]] = {}
    for method in _methods(sdk.Backend):
        needed_by = re.match(r"`[A-Z]+`(?=:)", method.__doc__ or "")
        groups.setdefault(needed_by[0] if needed_by else "Any backend", []).append(_signature(method))
    yield "\n".join(f"- {group}: {_codes(methods)}" for group, methods in groups.items())

    yield from ("## Hooks", inspect.cleandoc(hookspecs.Hooks.__doc__ or ""))
    yield "\n".join(f"- `{_signature(each)}`: {_summary(each)}" for each in _methods(hookspecs.Hooks))

    yield "## Public names"
    yield "\n".join(f"- `{module.__name__}`: {_codes(module.__all__)}" for module in (sdk, testing))


def _methods(kind: type) -> list[Callable[..., Any]]:
    return [member for name, member in vars(kind).items() if name[0] != "_" and inspect.isfunction(member)]


def _signature(method: Callable[..., Any]) -> str:
    return f"{method.__name__}({', '.join(list(inspect.signature(method).parameters)[1:])})"


def _summary(method: Callable[..., Any]) -> str:
    """The first sentence of its docstring."""
    return re.split(r"(?<=\.)\s", method.__doc__ or "")[0]


def _attributes(kind: type) -> Iterator[tuple[str, str]]:
    """The name and type of each. They are taken from the source, which reads the same on every Python."""
    node = ast.parse(inspect.getsource(kind)).body[0]
    assert isinstance(node, ast.ClassDef)
    for each in node.body:
        if isinstance(each, ast.AnnAssign):
            yield ast.unparse(each.target), ast.unparse(each.annotation)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _code(text: str) -> str:
    return f"`{text}`"


def _codes(texts: Iterable[str]) -> str:
    return ", ".join(map(_code, texts))
