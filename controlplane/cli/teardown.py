"""`fm-teardown <task>`."""

from __future__ import annotations

from collections.abc import Sequence

from controlplane.cli.parsing import Parser, build, parser_for
from controlplane.cli.running import Work, run_command, task_work
from controlplane.errors import ControlError, misuse
from controlplane.store.home import check_task_id
from controlplane.verbs.teardown import Teardown


def build_parser() -> Parser:
    return parser_for(Teardown, "fm-teardown", "fm-teardown <task>")


def interpret(argv: Sequence[str]) -> Work:
    parser = build_parser()
    try:
        words, argv = parser.task_first(argv)
        given = parser.parse(argv)
        if not (words := [*words, *given["words"]]):
            raise misuse("a task id is needed: fm-teardown <task>")
        check_task_id(words[0])
        return task_work(
            ["fm-teardown"], words[0], build(Teardown, parser.bind(given, words[1:])), given["host"]
        )
    except ControlError as error:
        error.message, error.details = "invalid teardown request", [error.message, *error.details]
        raise


def main() -> None:
    run_command("fm-teardown", interpret)
