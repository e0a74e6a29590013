"""`fm-spawn <task> [<project>]`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.cli.parsing import Parser, build, parser_for
from controlplane.cli.running import Work, run_command, task_work
from controlplane.errors import misuse
from controlplane.store.home import check_task_id
from controlplane.verbs.spawn import Spawn

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

_HOW = "give instructions with --prompt TEXT, or on standard input with --brief -"


def build_parser() -> Parser:
    return parser_for(Spawn, "fm-spawn", "fm-spawn <task>")


def interpret(argv: Sequence[str]) -> Work:
    parser = build_parser()
    words, argv = parser.task_first(argv)
    given = parser.parse(argv)
    if not (words := [*words, *given["words"]]):
        raise misuse("a task id is needed: fm-spawn <task> [<project>]")
    check_task_id(words[0], new=True)
    if words[2:]:
        raise misuse(f"unexpected argument '{words[2]}'", _HOW)
    request = build(Spawn, parser.bind(given, words[1:]))
    work = task_work(["fm-spawn"], words[0], request, given["host"])

    def warned(context: Context, as_json: bool) -> Outcome:
        # A loop that reads its tasks from a pipe looks the same, so this cannot refuse.
        if request.prompt is None and _input_waits():
            context.warn(f"the text on standard input is not read; {_HOW}")
        return work(context, as_json)

    return warned


def _input_waits() -> bool:
    import fcntl
    import termios

    with contextlib.suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def main() -> None:
    run_command("fm-spawn", interpret)
