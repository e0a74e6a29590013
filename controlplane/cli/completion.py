"""Shell completion. The scripts are thin: they pass the words so far to `fm-fleet __complete`.

Its answer is one candidate a line, or `:files` for the shell's own completion of paths. The candidates
come from the commands' parsers, so they cannot fall behind.
"""

from __future__ import annotations

import contextlib
import os
import sys
from argparse import Action
from collections.abc import Iterable, Sequence
from typing import NoReturn

from controlplane.api.table import ON_A_TASK
from controlplane.cli import commands
from controlplane.store.home import Home

_FILES = ":files"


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
    places: list[str] = []
    if program == "fm-fleet":
        name, before = commands.split_command(before)
        if name is None and not typed.startswith("-") and before[-1:] != ["--host"]:
            return commands.FLEET_COMMANDS
        takes_tasks = name in ON_A_TASK and name != "spawn"
        if takes_tasks and not any(word.startswith("-") for word in (*before, typed)):
            return [each for each in _values("task") if each not in before]  # with no verb imported
        parser = commands.fleet_parser(name or "status")
    elif own := commands.own_verb(program):
        parser, places = commands.task_parser(program, own), ["new" if own.request.makes_task else "task"]
    else:
        verb = next((ON_A_TASK[word] for word in before[1:] if word in ON_A_TASK), None)
        parser = commands.task_parser(program, verb) if verb else commands.overview_parser(program)
        places = ["task", "verb"]
    valued: dict[str, Action] = {
        name: action for name, action in parser.options.items() if action.nargs is None
    }
    option, equals, _ = typed.partition("=")
    if action := valued.get(option if equals else "".join(before[-1:])):
        values = map(str, getattr(vars(action).get("about"), "choices", ()) or _values(str(action.metavar)))
        return [f"{option}={value}" for value in values if value != _FILES] if equals else values
    if typed.startswith("-"):
        return list(parser.options)
    pairs = zip(["", *before], before, strict=False)
    given = [word for previous, word in pairs if not word.startswith("-") and previous not in valued]
    if len(given) < len(places):
        metavar = places[len(given)]
    else:
        rest = [
            about
            for at, (_, about) in enumerate(parser.positionals, len(places))
            if at == len(given) or about.many
        ]
        if not rest or rest[0].choices:
            return rest[0].choices if rest else []
        metavar = rest[0].metavar or ""
    # The ids of another host's tasks are not worth a connection for each Tab.
    if metavar != "verb" and any(word.partition("=")[0] == "--host" for word in before):
        return []
    return [each for each in _values(metavar) if each not in given or metavar == "verb"]


def _values(metavar: str) -> Iterable[str]:
    if metavar in ("FILE", "PATH", "project", "PROJECT"):
        return [_FILES]
    if metavar in ("verb", "task"):
        return ON_A_TASK if metavar == "verb" else Home.find().tasks()
    if metavar in ("TASK", "REF|TASK"):
        return Home.find().tasks()
    from controlplane.context import Context

    context = Context(Home.find())
    if metavar == "RESCUE":
        from controlplane.worktrees.rescue import list_rescues

        return sorted({rescue.task for rescue in list_rescues(context.home)})
    if metavar == "B":
        return context.plugins.backend_names
    if metavar == "H":
        return [harness.name for harness in context.harnesses]
    return list(context.config.get("hosts", ())) if metavar == "HOST" else []
