"""Running a command, and turning its result or its error into output and an exit status."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from controlplane import __version__
from controlplane.cli import terminal
from controlplane.cli.parsing import HelpWanted
from controlplane.errors import ControlError, as_control_error, print_traceback
from controlplane.results import SCHEMA

if TYPE_CHECKING:
    from controlplane.cli.session import Session


def run_command(program: str) -> NoReturn:
    # Start-up is most of a command's time: collecting garbage during imports, and taking the
    # interpreter apart at the end, are both wasted.
    gc.disable()
    if sys.argv[1:2] == ["__complete"] and program == "fm-fleet":
        from controlplane.cli.completion import answer

        answer(sys.argv[2:])
    status = _run(program, sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)


def _run(program: str, argv: Sequence[str]) -> int:
    options = argv[: argv.index("--", 1)] if "--" in argv[1:] else argv
    options = [word for before, word in zip(["", *options], options, strict=False) if before != "--agent-arg"]
    as_json = "--json" in options
    session: Session | None = None
    try:
        if "--version" in options:
            return _print([f"{program} {__version__}"], {"version": __version__}, 0, as_json)
        from controlplane.cli.reading import read

        invocation = read(program, argv)
        from controlplane.cli.session import Session

        session = Session(invocation, as_json=as_json)
        result = session.run()
        if getattr(invocation.request, "streams", False) or invocation.watch:
            return result.exit_code  # it has printed all that it has to
        if as_json:
            return _print(
                (), {"warnings": session.context.warnings, **result.as_json()}, result.exit_code, True
            )
        if result.hands_over_to and os.isatty(0) and os.isatty(1):
            _hand_over(
                () if invocation.command in ("attach", "next") else session.lines(result),
                result.hands_over_to,
            )
        return _print(session.lines(result), {}, result.exit_code, False)
    except HelpWanted as request:
        return _print(str(request).splitlines(), {"help": str(request)}, 0, as_json)
    except BaseException as error:
        print_traceback()
        failure = as_control_error(error)
        if failure.code == "usage":
            failure.suggest(f"{program} --help")
        failure.changes = session.context.effects.sentences if session else []
        return _report(failure, as_json)
    finally:
        if session:
            session.context.reported()


def _hand_over(lines: Sequence[str], command: Sequence[str]) -> None:
    terminal.write_lines(sys.stdout, lines)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        raise ControlError("program_missing", f"cannot run {command[0]}: {error.strerror}") from None


def _print(lines: Sequence[str], data: Mapping[str, Any], status: int, as_json: bool) -> int:
    if as_json:
        import json

        lines = [json.dumps({"schema": SCHEMA, "ok": status == 0, **data}, default=str)]
    terminal.write_lines(sys.stdout, lines)
    return status


def _report(error: ControlError, as_json: bool) -> int:
    from controlplane.cli.wording.failures import explained

    terminal.write_lines(sys.stderr, explained(error))
    if as_json:
        _print([], {"error": error.describe(), "changes": error.changes}, error.exit_code, as_json)
    return error.exit_code
