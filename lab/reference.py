"""`fm-lab reference`: the manual's pages that are made from the parsers, the harnesses and the contract."""

from __future__ import annotations

import argparse
import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from controlplane import hookspecs, sdk, testing
from controlplane.api.selection import Filter
from controlplane.cli import control, fleet, spawn, teardown
from controlplane.cli.parsing import Parser
from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.harness import Harness
from controlplane.mcp.tools import offered
from controlplane.verbs import CONTROL, load
from controlplane.verbs.request import Done, Request, Result, TaskRequest
from controlplane.verbs.spawn import Spawn
from controlplane.verbs.status import TaskRow
from controlplane.verbs.teardown import Teardown
from lab.agents.programs import PROGRAMS
from lab.setup import CHECKOUT

FOLDER = CHECKOUT / "docs/reference"
MARK = "<!-- Made by `bin/fm-lab reference`. Change the source, and run that again. -->"
_EVERYWHERE = ("--help", "--version", "--json", "--host")


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    made = {"commands.md": _commands(), "harnesses.md": _harnesses(), "plugin-api.md": _plugin_api()}
    return {name: "\n\n".join([MARK, *filter(None, blocks)]) + "\n" for name, blocks in made.items()}


def main(argv: Sequence[str]) -> int:
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
        print((FOLDER / name).relative_to(CHECKOUT))
    return 0


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "This is what `--help` says, with the keys that each command adds to the "
        "[usual JSON](../how-to/script.md#read-json). Every command takes these options, and an unknown "
        "one is an error:"
    )
    yield _options(control.build_parser(), only=_EVERYWHERE)
    yield from _command("## fm-spawn", spawn.build_parser(), Spawn)

    yield "## fm-control"
    yield "`fm-control <task> [<verb>]` acts on one task. The default verb is `status`, and `stop` is `exit`."
    yield _index("fm-control", CONTROL)
    for verb, (place, _) in CONTROL.items():
        yield from _command(f"### fm-control {verb}", control.build_parser(verb), load(place))
    yield from _command("## fm-teardown", teardown.build_parser(), Teardown)

    yield "## fm-fleet"
    yield "`fm-fleet [<command>]` acts on a whole home. `ls` and `list` are `status`, and `stop` is `exit`."
    yield _index("fm-fleet", fleet.COMMANDS)
    selector = Parser("", "", None)
    selector.add_request(Filter)
    yield "### Choosing tasks"
    yield "The commands that take `<task>... | --all | <filter>...` share these options:"
    yield _options(selector)
    for name, (place, _) in fleet.COMMANDS.items():
        heading, parser = f"### fm-fleet {name}", fleet.build_parser(name)
        if issubclass(kind := load(place), TaskRequest):
            yield from (heading, f"`{parser.usage}`")
            yield f"{_sentence(parser.description or '')} See [Choosing tasks](#choosing-tasks)."
            yield _options(parser, without=[*selector.options, "task"])
        else:
            yield from _command(heading, parser, kind)

    yield "## A task's row"
    yield "Each of `tasks` in `fm-fleet status --json`. [Status](status.md) says what the values mean."
    rows = ((name, kind.replace("Literal", ""), about) for name, kind, _, about in _attributes(TaskRow))
    yield _table(("Key", "Type", "Note"), ((_code(name), _code(kind), about) for name, kind, about in rows))

    yield "## MCP tools"
    tools = offered(allow_changes=True).values()
    yield _table(
        ("Tool", "Needs `--allow-changes`", "Arguments"),
        ((_code(each.name), "yes" * each.changes, _codes(each.schema["properties"])) for each in tools),
    )


def _command(heading: str, parser: Parser, kind: type[Request[Any]]) -> Iterator[str]:
    yield from (heading, f"`{parser.usage}`", parser.description or "", _options(parser))
    result = kind.result_type()
    if isinstance(result, type):
        own = [each for each in reversed(result.__mro__) if each not in (Result, Done, TaskRow)]
        keys = [key.rstrip("_") for each in own for key in inspect.get_annotations(each)]
        row = ["the keys of [a task's row](#a-tasks-row)"] * issubclass(result, TaskRow)
        if parts := [*map(_code, keys), *row]:
            yield f"JSON: {', '.join(parts)}."


def _index(command: str, entries: dict[str, tuple[str, str]]) -> str:
    return "\n".join(f"- [`{name}`](#{command}-{name}): {about}" for name, (_, about) in entries.items())


def _options(parser: Parser, *, only: Sequence[str] = (), without: Sequence[str] = _EVERYWHERE) -> str:
    rows = [(f"`<{about.metavar}>`", about.help or "") for _, about in parser.positionals]
    rows = [row for row in rows if row[0].strip("`<>") not in without]
    for flag, action in parser.options.items():
        if flag in only if only else flag not in without:
            rows.append((_spelling(action), (action.help or "").replace("%%", "%")))
    return _table(("Option", "Meaning"), rows) if rows else ""


def _spelling(action: argparse.Action) -> str:
    value = f" {action.metavar}{'...' * (action.nargs == '+')}" if action.metavar else ""
    return _codes([*action.option_strings[:-1], action.option_strings[-1] + value])


def _harnesses() -> Iterator[str]:
    yield "# Harnesses"
    yield (
        "A harness describes one agent program. [Choose or add an agent](../how-to/add-an-agent.md) "
        "has their quirks, and shows how to declare another."
    )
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
    yield "## Variables taken from the caller"
    yield "\n".join(f"- `{each.name}`: {_codes(each.variables)}" for each in BUILT_IN if each.variables)
    yield "## Keys"
    yield "These are the keys of a `[harnesses.<name>]` table, besides `like`."
    yield _table(
        ("Key", "Default", "Meaning"),
        ((_code(key), _default(key), about) for key, _, _, about in _attributes(Harness) if key != "name"),
    )


def _effort(harness: Harness, name: str) -> str:
    return f"{name} (as {harness.effort_names[name]})" if name in harness.effort_names else name


def _default(key: str) -> str:
    """As TOML writes it."""
    if key not in Harness._field_defaults:
        return "required"
    value = Harness._field_defaults[key]
    return _code("{}" if hasattr(value, "keys") else json.dumps(value))


def _plugin_api() -> Iterator[str]:
    yield "# Plugin API"
    yield (
        f"This is contract {hookspecs.CONTRACT}. Import these names from `controlplane.sdk`; hooks are "
        "functions marked with `hookimpl`. [Add a backend](../how-to/add-a-backend.md) shows them in use."
    )
    kinds = ("Backend", "Address", "Pane", "Snapshot", "OwnedWorktree")
    for name in (*kinds, "Hooks", "Call", "Choice", "Launch", "Workspace"):
        yield from _class(getattr(hookspecs, name))
    yield "## Helpers"
    helpers = (getattr(sdk, name) for name in sdk.__all__)
    yield "\n".join(_function(each) for each in helpers if inspect.isfunction(each))
    yield "## For tests"
    yield "Import these from `controlplane.testing`."
    for kind in (testing.Runtime, testing.Sandbox, testing.Agent):
        yield from _class(kind, "###")


def _class(kind: type, level: str = "##") -> Iterator[str]:
    yield from (f"{level} {kind.__name__}", inspect.cleandoc(kind.__doc__ or ""))
    items = [
        _item(f"{name}: {hint}" + f" = {default}" * bool(default), about)
        for name, hint, default, about in _attributes(kind)
    ]
    for name, member in vars(kind).items():
        if name[0] != "_" and isinstance(member, property):
            items.append(_item(name, member.__doc__))
        elif name[0] != "_" and inspect.isfunction(member):
            items.append(_function(member))
    yield "\n".join(items)


def _function(function: Any) -> str:
    """Its signature is taken from the source, which reads the same on every Python."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(node, ast.FunctionDef)
    arguments = re.sub(r"^self(, )?", "", ast.unparse(node.args))
    returns = ast.unparse(node.returns) if node.returns else "None"
    return _item(f"{node.name}({arguments})" + f" -> {returns}" * (returns != "None"), function.__doc__)


def _item(code: str, about: str | None) -> str:
    return f"- `{code}`" + (f"<br>{' '.join(about.split())}" if about else "")


def _attributes(kind: type) -> Iterator[tuple[str, str, str, str]]:
    """The name, type and default of each, and the `#:` comment above or beside it."""
    lines = inspect.getsource(kind).splitlines()
    node = ast.parse("\n".join(lines)).body[0]
    assert isinstance(node, ast.ClassDef)
    for each in node.body:
        if isinstance(each, ast.AnnAssign):
            first = each.lineno - 1
            while lines[first - 1].lstrip().startswith("#:"):
                first -= 1
            about = " ".join(line.partition("#: ")[2] for line in lines[first : each.lineno]).strip()
            hint = re.sub(r"^ClassVar\[(.*)\]$", r"\1", ast.unparse(each.annotation))
            yield ast.unparse(each.target), hint, ast.unparse(each.value) if each.value else "", about


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _cell(text: str) -> str:
    """Outside backticks, `<task>` would be taken for HTML."""
    parts = text.replace("|", r"\|").split("`")
    return "`".join(part if at % 2 else part.replace("<", r"\<") for at, part in enumerate(parts))


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _code(text: str) -> str:
    return f"`{text}`"


def _codes(texts: Iterable[str]) -> str:
    return ", ".join(map(_code, texts))
