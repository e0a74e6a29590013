"""Running a command, and turning its outcome or its error into output and an exit status."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from controlplane import __version__
from controlplane.cli import terminal
from controlplane.cli.parsing import HelpWanted
from controlplane.errors import ControlError, as_control_error, misuse, print_traceback
from controlplane.outcome import SCHEMA, Event, Outcome, name_of

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.store.home import Home
    from controlplane.verbs.request import TaskRequest

#: What the arguments ask for. Its second argument says whether JSON is wanted.
Work = Callable[["Context", bool], "Outcome"]
Interpreter = Callable[[Sequence[str]], Work]


class Ended(Exception):
    """The command has printed all that it has to. The argument is its exit status."""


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
    options = argv[: argv.index("--", 1)] if "--" in argv[1:] else argv
    options = [word for before, word in zip(["", *options], options, strict=False) if before != "--agent-arg"]
    as_json = "--json" in options
    context: Context | None = None
    try:
        if "--version" in options:
            return _print([f"{name} {__version__}"], {"version": __version__}, 0, as_json)
        work = interpret(argv)
        context = own_context(lambda event: _show(event, as_json, context), as_json)
        _keep_ignored_signals_to_ourselves()
        try:
            outcome = work(context, as_json)
        finally:
            context.release()
            terminal.show_progress("")
        if not as_json and speaks_plainly(context.home):
            from controlplane.cli.sentences import reworded

            outcome = outcome._replace(lines=reworded(outcome.lines, outcome.data))
        if outcome.then and not as_json and os.isatty(0) and os.isatty(1):
            _hand_over(outcome)
        return _print(
            outcome.lines, {"warnings": context.warnings, **outcome.data}, outcome.exit_code, as_json
        )
    except Ended as end:
        return int(end.args[0])
    except HelpWanted as request:
        return _print(str(request).splitlines(), {"help": str(request)}, 0, as_json)
    except BaseException as error:
        print_traceback()
        failure = as_control_error(error)
        if failure.code == "usage":
            failure.next_step = failure.next_step or f"{name} --help"
        return _report(failure, context.changes if context else [], as_json)
    finally:
        if context:
            context.reported()


def speaks_plainly(home: Home) -> bool:
    """Scripts, and people who know firstmate, get firstmate's lines."""
    return os.isatty(1) and not home.is_firstmates


def own_context(listener: Callable[[Event], None], as_json: bool = False) -> Context:
    from controlplane.context import Context
    from controlplane.processes.caller import PREMISES, Caller
    from controlplane.processes.tag import VARIABLE
    from controlplane.store.home import Home

    class Command(Caller):
        def agrees(self, plan: Sequence[str], question: str) -> bool | None:
            return terminal.confirm(plan, question)

        def show(self, argv: Sequence[str], environment: Mapping[str, str]) -> int | None:
            import subprocess

            if as_json:
                return None
            with subprocess.Popen(argv, env=environment) as program:
                while True:
                    with contextlib.suppress(KeyboardInterrupt):  # in a pager, Ctrl+C is the pager's
                        return program.wait()

        def step_out(self) -> None:
            os.chdir("/")

    context = Context(Home.find(), Command(), listener)
    for name in (VARIABLE, PREMISES):
        os.environ.pop(name, None)  # so that no program that we start passes it on
    return context


def task_work(command: Sequence[str], task: str, request: TaskRequest[Any], hosts: Sequence[str]) -> Work:
    if hosts and task == ".":
        raise misuse("'.' names a task of this machine, so it cannot go with --host")
    if len(set(hosts)) > 1:
        raise misuse("a task lives on one host, so --host can be given only once")

    def work(context: Context, as_json: bool) -> Outcome:
        if not hosts:
            from controlplane.store.record import named_task

            name = named_task(context.home, task, context.caller.directory)
            if context.caller.premises:
                from controlplane.verbs.premise import from_text

                if premise := from_text(context.caller.premises).get(name):
                    return request.run_as_picked(context, name, premise)
            return request.run(context, name)
        from controlplane.api.hosts import on_host

        return on_host(context, hosts[0], command, task, request, as_json=as_json)

    return work


def _show(event: Event, as_json: bool, context: Context | None) -> None:
    if event.kind != "effect":
        terminal.show_progress(event.message if event.kind == "waiting" else "")
    if event.line:
        terminal.write_lines(sys.stderr, [event.line])
    elif event.kind == "alert":
        terminal.alert(event.message)
    elif event.kind == "history":
        import json

        terminal.write_lines(
            sys.stdout, [json.dumps({"schema": SCHEMA, **(event.data or {})}) if as_json else event.message]
        )
    elif (result := event.data) and not as_json:
        from controlplane.api.bulk import told
        from controlplane.cli.sentences import reworded

        if context and speaks_plainly(context.home) and isinstance(result.get("data"), dict):
            result = {**result, "lines": reworded(result.get("lines") or (), result["data"], advice=False)}
        terminal.write_lines(sys.stderr if result.get("error") else sys.stdout, told(result))
        terminal.write_lines(
            sys.stderr, [f"{name_of(result)}: {line}" for line in result.get("messages") or ()]
        )


def _hand_over(outcome: Outcome) -> None:
    command = outcome.then
    terminal.write_lines(sys.stdout, outcome.lines if "result" in outcome.data else ())
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        raise ControlError("program_missing", f"cannot run {command[0]}: {error.strerror}") from None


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
    terminal.write_lines(sys.stdout, lines)
    return status


def _report(error: ControlError, changes: Sequence[str], as_json: bool) -> int:
    where = f" at stage '{error.stage}'" if error.stage else ""
    done = f"Done before it stopped{where}: {'; '.join(changes)}."
    lines = [f"{error.prefix}: {error.message}", *error.details]
    if error.code != "outcome_unknown":
        lines.append(done if changes else "Nothing was changed.")
    terminal.write_lines(sys.stderr, [*lines, f"Next: {error.describe()['next']}"])
    if as_json:
        _print([], {"error": error.describe(), "changes": changes}, error.exit_code, as_json)
    return error.exit_code
