"""`fm-spawn <task> [<project>]`."""

from __future__ import annotations

from collections.abc import Sequence

from controlplane.cli.parsing import Parser, build, parser_for, split_dashed_task
from controlplane.cli.running import Work, run_command, task_work
from controlplane.errors import misuse
from controlplane.store.home import check_task_id
from controlplane.verbs.spawn import Spawn


def build_parser() -> Parser:
    return parser_for(Spawn, "fm-spawn", "fm-spawn <task>")


def interpret(argv: Sequence[str]) -> Work:
    parser, (words, argv) = build_parser(), split_dashed_task(argv)
    given = parser.parse(argv)
    if not (words := [*words, *given["words"]]):
        raise misuse("a task id is needed: fm-spawn <task> [<project>]")
    check_task_id(words[0], new=True)
    return task_work(["fm-spawn"], words[0], build(Spawn, parser.bind(given, words[1:])), given["host"])


def main() -> None:
    run_command("fm-spawn", interpret)
