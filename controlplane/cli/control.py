"""`fm-control <task> <verb>`."""

from __future__ import annotations

from collections.abc import Sequence

from controlplane.cli.parsing import Parser, build, parser_for, split_dashed_task
from controlplane.cli.running import Work, run_command, task_work
from controlplane.errors import ControlError, misuse
from controlplane.verbs import CONTROL, load

_ALLOWED = ["allowed verbs:", *(f"  {verb}" for verb in CONTROL)]


def build_parser(verb: str | None = None) -> Parser:
    if verb:
        return parser_for(load(CONTROL[verb][0]), "fm-control", f"fm-control <task> {verb}")
    verbs = "\n".join(f"  {verb:<11}{summary}" for verb, (_, summary) in CONTROL.items())
    return Parser(
        "fm-control",
        "fm-control <task> [<verb>] [options]",
        f"verbs, each with its --help (default: status):\n{verbs}",
    )


def interpret(argv: Sequence[str]) -> Work:
    from_dash, argv = split_dashed_task(argv)
    verb = _verb_in([*from_dash, *argv], len(from_dash))
    parser = build_parser(verb)
    try:
        given = parser.parse(argv)
        words: list[str] = [*from_dash, *given["words"]]
        task, words = words[0], words[2:]
        from controlplane.store.home import check_task_id

        check_task_id(task, new=task != ".")
        request = build(load(CONTROL[verb][0]), parser.bind(given, words))
        return task_work(["fm-control", verb], task, request, given["host"])
    except ControlError as error:
        error.exit_code = 1  # as in firstmate
        flag = error.message.removeprefix("unexpected argument '").rstrip("'").partition("=")[0]
        if flag[:2] == "--" and (
            takers := [repr(each) for each in CONTROL if flag in build_parser(each).options]
        ):
            error.message, error.details = f"options such as {flag} apply to {' and '.join(takers)} only", []
        raise


def _verb_in(argv: Sequence[str], dashed: int) -> str:
    if argv[1:2] and argv[1] in CONTROL and (dashed or argv[0][:1] != "-"):
        return argv[1]
    parser = build_parser()
    if {"-h", "--help"} & set(argv):
        build_parser(next((word for word in argv if word in CONTROL), None)).print_help()
    for place, _ in CONTROL.values():
        parser.add_request(load(place))  # to tell the values of options that come first from the words
    try:
        words = [*argv[:dashed], *parser.parse(argv[dashed:])["words"]]
    except ControlError as error:
        error.exit_code = 1
        raise
    if not words or (len(words) == 1 and words[0] in CONTROL):
        raise misuse("a task and a verb are needed: fm-control <task> <verb>", *_ALLOWED)
    verb = {"stop": "exit"}.get(named := [*words, "status"][1], named)
    if verb not in CONTROL:
        raise misuse(_not_a_verb(*words[:2]), *_ALLOWED)
    return str(verb)


def _not_a_verb(task: str, verb: str) -> str:
    from controlplane.text import suggestion

    message = f"'{verb}' is not a control verb"
    if verb == "resume":
        return f"{message}: resuming is not deterministic across the verified adapters; use relaunch --resume"
    if task in (*CONTROL, "stop"):
        return f"{message}; the task comes first: fm-control {verb} {task}"
    return message + suggestion(verb, CONTROL)


def main() -> None:
    run_command("fm-control", interpret)
