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
_PIPE_WAIT = 2  # seconds for a pipe to give its first byte, or to end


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

    def unless_a_prompt_is_piped(context: Context, as_json: bool) -> Outcome:
        # With a prompt of its own, the input is that of a loop around this command.
        if request.prompt is None and _has_input(
            or_may_get_it=not context.home.brief_path(words[0]).exists()
        ):
            error = misuse("the text on standard input would not be read", _HOW)
            error.next_step = "add --brief - to use it, or </dev/null if it is not a prompt"
            raise error
        return work(context, as_json)

    return unless_a_prompt_is_piped


def _has_input(*, or_may_get_it: bool) -> bool:
    """Whether text waits on standard input; or, if asked, whether its pipe has a writer that is slow."""
    import fcntl
    import select
    import stat
    import termios

    with contextlib.suppress(OSError):
        if os.isatty(0):
            return False
        if stat.S_ISFIFO(os.fstat(0).st_mode) and not select.select([0], [], [], _PIPE_WAIT)[0]:
            return or_may_get_it
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def main() -> None:
    run_command("fm-spawn", interpret)
