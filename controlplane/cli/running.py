"""Running a command, and turning its outcome or its error into output and an exit status."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from controlplane import __version__
from controlplane.cli.parsing import HelpWanted
from controlplane.errors import ControlError, as_control_error

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.outcome import Outcome

SCHEMA = 1
_USUAL_NEXT_STEP = "remove the cause, then run this command again"

#: Parses the arguments, and returns the work that they ask for.
Interpreter = Callable[[Sequence[str]], Callable[["Context"], "Outcome"]]


def run_command(name: str, interpret: Interpreter) -> NoReturn:
    # Start-up is most of a command's time: collecting garbage during imports, and taking the
    # interpreter apart at the end, are both wasted.
    gc.disable()
    status = _run(name, interpret, sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)


def _run(name: str, interpret: Interpreter, argv: Sequence[str]) -> int:
    as_json, context = "--json" in argv, None
    try:
        if "--version" in argv:
            return _print([f"{name} {__version__}"], {"version": __version__}, 0, as_json)
        work = interpret(argv)
        from controlplane.context import Context
        from controlplane.store.home import Home

        _keep_ignored_signals_to_ourselves()
        context = Context(Home.find())
        try:
            outcome = work(context)
        finally:
            context.release()
        return _print(
            outcome.lines, {"warnings": context.warnings, **outcome.data}, outcome.exit_code, as_json
        )
    except HelpWanted as request:
        return _print(str(request).splitlines(), {"help": str(request)}, 0, as_json)
    except BaseException as error:
        if os.environ.get("FM_DEBUG"):
            import traceback

            traceback.print_exc()
        return _report(as_control_error(error), context.changes if context else [], as_json)


def _keep_ignored_signals_to_ourselves() -> None:
    # nohup and `&` ignore these. A server that we start would inherit that, and its agents would outlive
    # their panes. A handler is not inherited.
    import signal

    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def _print(lines: Sequence[str], data: Mapping[str, Any], status: int, as_json: bool) -> int:
    if as_json:
        import json

        lines = [json.dumps({"schema": SCHEMA, "ok": status == 0, **data}, default=str)]
    _write(sys.stdout, lines)
    return status


def _report(error: ControlError, changes: Sequence[str], as_json: bool) -> int:
    done = f"Done before it stopped at stage '{error.stage}': {'; '.join(changes)}."
    lines = [f"{error.prefix}: {error.message}", *error.details]
    if error.code != "outcome_unknown":
        lines.append(done if changes else "Nothing was changed.")
    _write(sys.stderr, [*lines, f"Next: {error.next_step or _USUAL_NEXT_STEP}"])
    if as_json:
        _print([], {"error": describe_error(error), "changes": changes}, error.exit_code, as_json)
    return error.exit_code


def describe_error(error: ControlError) -> dict[str, Any]:
    return {
        "code": error.code,
        "stage": error.stage or "check",
        "message": error.message,
        "details": error.details,
        "next": error.next_step or _USUAL_NEXT_STEP,
    }


def _write(stream: Any, lines: Sequence[str]) -> None:
    from controlplane.cli.terminal import write_lines

    write_lines(stream, lines)
