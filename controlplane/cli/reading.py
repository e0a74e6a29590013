"""From the words of any of the four commands to one request."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from controlplane.api.table import ON_A_TASK, VERBS, Verb
from controlplane.cli import commands
from controlplane.cli.parsing import Parser, UnknownOption, build, split_dashed_task
from controlplane.errors import ControlError, misuse
from controlplane.next_steps import Command, control, fleet

if TYPE_CHECKING:
    from controlplane.verbs.request import Request

_ALLOWED = ["allowed verbs:", *(f"  {verb}" for verb in ON_A_TASK)]
HOW_TO_PROMPT = "give instructions with --prompt TEXT, or on standard input with --brief -"


class Invocation(NamedTuple):
    command: str  #: The verb, or the front end.
    request: Request[Any]
    hosts: Sequence[str]
    task: str | None = None  #: Set if the request is for one task.
    watch: bool = False
    short: bool = False


def read(program: str, argv: Sequence[str]) -> Invocation:
    if program == "fm-fleet":
        return _for_the_fleet(argv)
    verb = commands.own_verb(program)
    try:
        return _named_after_its_verb(program, verb, argv) if verb else _task_then_verb(argv)
    except ControlError as error:
        if program == "fm-teardown":  # firstmate's words
            error.message, error.details = "invalid teardown request", [error.message, *error.details]
        raise


def _on_one_task(
    verb: Verb, parser: Parser, given: dict[str, Any], task: str, words: Sequence[str]
) -> Invocation:
    from controlplane.store.home import check_task_id

    check_task_id(task, new=verb.request.makes_task)
    if verb.request.makes_task and words[1:]:
        raise misuse(f"unexpected argument '{words[1]}'", HOW_TO_PROMPT)
    request, hosts = build(verb.request, parser.bind(given, words)), given["host"]
    if hosts and task == ".":
        raise misuse("'.' names a task of this machine, so it cannot go with --host")
    if len(set(hosts)) > 1:
        raise misuse("a task lives on one host, so --host can be given only once")
    return Invocation(verb.name, request, hosts, task)


# fm-spawn and fm-teardown.


def _named_after_its_verb(program: str, verb: Verb, argv: Sequence[str]) -> Invocation:
    parser = commands.task_parser(program, verb)
    words, argv = parser.task_first(argv)
    given = parser.parse(argv)
    if not (words := [*words, *given["words"]]):
        raise misuse(f"a task id is needed: {(parser.usage or '').removesuffix(' [options]')}")
    if parser.positionals or len(words) == 1:
        return _on_one_task(verb, parser, given, words[0], words[1:])
    from controlplane.api.selection import Filter

    # Each is named, as one would be, so nothing is asked.
    many = verb.fleet_request(build(verb.request, given), Filter(words), yes=True)
    return Invocation(verb.name, many, given["host"])


# fm-control.


def _task_then_verb(argv: Sequence[str]) -> Invocation:
    dashed, argv = split_dashed_task(argv)
    verb = ON_A_TASK[_verb_in([*dashed, *argv], len(dashed))]
    parser = commands.task_parser("fm-control", verb)
    try:
        given = parser.parse(argv)
        words: list[str] = [*dashed, *given["words"]]
        from controlplane.store.home import check_task_id

        check_task_id(words[0], new=words[0] != ".")
        return _on_one_task(verb, parser, given, words[0], words[2:])
    except ControlError as error:
        error.exit_code = 1  # as in firstmate
        if isinstance(error, UnknownOption) and (takers := _verbs_with(error.flag)):
            error.message, error.details = (
                f"options such as {error.flag} apply to {' and '.join(takers)} only",
                [],
            )
        raise


def _verbs_with(flag: str) -> list[str]:
    """Those with a command of their own are left out, since their options were never expected here."""
    verbs = (verb for verb in ON_A_TASK.values() if not verb.own_command)
    return [repr(verb.name) for verb in verbs if flag in commands.task_parser("fm-control", verb).options]


def _verb_in(argv: Sequence[str], dashed: int) -> str:
    if argv[1:2] and argv[1] in ON_A_TASK and (dashed or argv[0][:1] != "-"):
        return argv[1]
    parser = commands.overview_parser("fm-control")
    if {"-h", "--help"} & set(argv):
        asked = next((ON_A_TASK[word] for word in argv if word in ON_A_TASK), None)
        (commands.task_parser("fm-control", asked) if asked else parser).print_help()
    if any(word.startswith("-") and word != "--json" for word in argv[dashed:]):
        for each in sorted(ON_A_TASK.values(), key=lambda each: each.own_command):
            parser.add_request(each.request)  # to tell the values of options that come first from the words
    try:
        words = [*argv[:dashed], *parser.parse(argv[dashed:])["words"]]
    except ControlError as error:
        error.exit_code = 1
        raise
    if not words or (len(words) == 1 and words[0] in ON_A_TASK):
        raise misuse("a task and a verb are needed: fm-control <task> <verb>", *_ALLOWED)
    named = words[1] if words[1:] else "status"
    if (verb := commands.ALIASES.get(named, named)) not in ON_A_TASK:
        raise misuse(_not_a_verb(*words[:2]), *_ALLOWED)
    return verb


def _not_a_verb(task: str, verb: str) -> str:
    from controlplane.text import suggestion

    message = f"'{verb}' is not a control verb"
    if verb == "resume":
        return f"{message}: resuming is not deterministic across the verified adapters; use relaunch --resume"
    if task in (*ON_A_TASK, "stop"):
        return f"{message}; the task comes first: fm-control {verb} {task}"
    if verb in commands.FLEET_COMMANDS:
        return f"{message}; it is for a whole home: fm-fleet {verb}"
    return message + suggestion(verb, ON_A_TASK)


# fm-fleet.


def _for_the_fleet(argv: Sequence[str]) -> Invocation:
    named, argv = commands.split_command(argv)
    if named is None and {"-h", "--help"} & set(argv):
        commands.overview_parser("fm-fleet").print_help()
    if (command := named or "status") not in commands.FLEET_COMMANDS:
        raise _not_a_command(command, argv)
    parser, kind = commands.fleet_parser(command), commands.fleet_request(command)
    try:
        given = parser.parse(argv)
        if commands.is_for_many(kind):
            return _on_many_tasks(VERBS[command], given, argv)
        parser.bind(given, given["words"])
        watch, short = given.get("watch", False), given.get("short", False)
        if short and given["json"]:
            raise misuse("argument --short: not allowed with argument --json")
        if watch and given["json"]:
            raise misuse("--json prints one object, so it cannot go with --watch")
        return Invocation(command, build(kind, given), given["host"], watch=watch, short=short)
    except ControlError as error:
        error.suggest(f"{parser.prog if named else 'fm-fleet'} --help")
        raise


def _not_a_command(word: str, rest: Sequence[str]) -> ControlError:
    from controlplane.text import suggestion

    listing = f"commands: {', '.join(commands.FLEET_COMMANDS)}"
    if next((each for each in rest if not each.startswith("-")), None) in ON_A_TASK:
        return misuse(
            f"'{word}' is not a fleet command; here the verb comes first", next_step=control(word, *rest)
        )
    return misuse(f"'{word}' is not a fleet command{suggestion(word, commands.FLEET_COMMANDS)}", listing)


def _on_many_tasks(verb: Verb, given: dict[str, Any], argv: Sequence[str]) -> Invocation:
    from controlplane.api.bulk import Bulk
    from controlplane.api.selection import Filter

    kind, words = verb.fleet_request, list(given["words"])
    has_filter = kind.takes_filters and any(name in given for name, _ in Filter.options() if name != "jobs")
    for name, about in verb.request.options():
        if about.positional and about.many and "--" in argv:
            after = list(argv[argv.index("--") + 1 :])
            if has_filter or len(words) > len(after):  # as in `diff a b -- src`
                given[name], words = after, words[: len(words) - len(after)]
        elif about.positional and not about.many and not given.keys() & {name, f"{name} file"}:
            could_be_it = len(words) > (0 if has_filter else 1)
            if could_be_it and (about.required or not _is_a_task(words[-1], given)):
                raise _argument_among_the_tasks(verb, about.flag(name), words, argv)
    given["tasks"] = words
    # The filters are taken out first, since one may have the name of an option.
    wanted = build(Filter, given) if kind.takes_filters else Filter(words, jobs=given.get("jobs"))
    request = build(verb.request, given)
    is_alone = kind is Bulk and wanted.given() == {"tasks": tuple(words[:1])} and len(set(given["host"])) < 2
    if is_alone and (request.interactive or not (request.changes or given["json"])):
        return Invocation(verb.name, request, given["host"], words[0])
    own = {name: given[name] for name, _ in kind.options() if name in given}
    return Invocation(verb.name, kind(request, wanted, **own), given["host"])


def _is_a_task(word: str, given: dict[str, Any]) -> bool:
    from controlplane.store.home import Home, is_task_id

    is_new = "prompt" in given or "prompt file" in given
    return word == "." or (
        is_task_id(word) and (is_new or bool(given["host"]) or os.path.lexists(Home.find().record_path(word)))
    )


def _argument_among_the_tasks(
    verb: Verb, flag: str, words: Sequence[str], argv: Sequence[str]
) -> ControlError:
    *tasks, argument = words
    at = len(argv) - 1 - list(reversed(argv)).index(argument)
    right: Command = fleet(verb.name, *argv[:at], flag, argument, *argv[at + 1 :])
    alone = [f"or, for one task: {control(tasks[0], verb.name, argument)}"] if len(tasks) == 1 else []
    return misuse(
        f"here every word is a task, so '{argument}' needs {flag} before it", *alone, next_step=right
    )
