"""Shell completion. The scripts are thin: they pass the words so far to `fm-fleet __complete`.

Its answer is one candidate a line, or `:files` for the shell's own completion of paths. The candidates
come from the commands' parsers, so they cannot fall behind.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from controlplane.cli import fleet
from controlplane.cli.parsing import EFFORTS, Parser

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

_FILES = ":files"


def script(context: Context, arguments: argparse.Namespace) -> Outcome:
    from importlib.resources import files

    from controlplane.outcome import Outcome

    text = (files(__package__) / "completions" / f"fm.{arguments.shell}").read_text("utf-8")
    return Outcome(text.splitlines(), {"shell": arguments.shell, "script": text})


def answer(words: Sequence[str]) -> NoReturn:
    """`words` begin with the command and end with the one being typed. An error must not reach the prompt."""
    with contextlib.suppress(Exception):
        program, *before, typed = words
        found = candidates(os.path.basename(program), before, typed)
        fitting = [
            each for each in found if each == _FILES or (each.startswith(typed) and each.isprintable())
        ]
        sys.stdout.write("".join(f"{each}\n" for each in fitting))
        sys.stdout.flush()
    os._exit(0)


def candidates(program: str, before: Sequence[str], typed: str) -> Iterable[str]:
    command = None
    if program == "fm-fleet":
        command, before = fleet.split_command(before)
        parser = fleet.build_parser(command)
    else:
        parser = import_module(f"controlplane.cli.{program.removeprefix('fm-')}").build_parser()
    valued = [name for name, action in parser.options.items() if action.nargs is None]
    if before and before[-1] in valued:
        return _values(before[-1], parser)
    if "=" in typed and (option := typed.partition("=")[0]) in valued:
        return [f"{option}={value}" for value in _values(option, parser) if value != _FILES]
    given = [
        word
        for previous, word in zip(["", *before], before, strict=False)
        if not word.startswith("-") and previous not in valued
    ]
    if typed.startswith("-"):
        return _options(program, parser, given)
    # The ids of another host's tasks are not worth a connection for each Tab.
    here = not any(word.partition("=")[0] == "--host" for word in before)
    return _arguments(program, command, given, here)


def _options(program: str, parser: Parser, given: Sequence[str]) -> Iterable[str]:
    if program != "fm-control" or len(given) < 2:
        return parser.options
    from controlplane.cli.control import VERBS

    foreign = {name for _, names in VERBS.values() for name in names} - set(VERBS[given[1]][1])
    return [name for name, action in parser.options.items() if action.dest not in foreign]


def _arguments(program: str, command: str | None, given: Sequence[str], here: bool) -> Iterable[str]:
    if program == "fm-spawn":
        return [_FILES] if len(given) == 1 else []
    if program == "fm-control" and given:
        from controlplane.cli.control import VERBS

        return VERBS if len(given) == 1 else []
    if program == "fm-fleet" and command not in fleet.BULK_VERBS:
        if command == "restore" and here and not given:
            return _rescued()
        return [] if given else fleet.CHOICES.get(command, ()) if command else fleet.COMMANDS
    if not here or (given and program != "fm-fleet"):
        return []
    from controlplane.store.home import Home

    return [task for task in Home.find().tasks() if task not in given]


def _values(option: str, parser: Parser) -> Iterable[str]:
    if parser.options[option].metavar in ("FILE", "PATH"):
        return [_FILES]
    if option == "--effort":
        return EFFORTS
    if option == "--prune":
        return _rescued()
    if option == "--host":
        return list(_context().config.get("hosts", ()))
    if option == "--backend":
        return _context().plugins.backend_names
    return [harness.name for harness in _context().harnesses] if option == "--harness" else []


def _rescued() -> list[str]:
    from controlplane.fleet.rescues import rescued

    listing = rescued(_context(), argparse.Namespace(prune=None)).data
    return sorted({rescue["task"] for rescue in listing["rescues"]})


def _context() -> Context:
    from controlplane.context import Context
    from controlplane.store.home import Home

    return Context(Home.find())
