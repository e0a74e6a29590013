"""One invocation at work: its context, where it runs, and the events that it shows on the way."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from controlplane.api.table import VERBS
from controlplane.cli import terminal
from controlplane.cli.reading import Invocation
from controlplane.cli.wording import View, lines_for
from controlplane.context import Context
from controlplane.events import Event
from controlplane.processes.caller import PREMISES, Caller
from controlplane.processes.tag import VARIABLE
from controlplane.results import SCHEMA, Result
from controlplane.store.home import Home
from controlplane.store.record import named_task
from controlplane.verbs.request import HomeRequest, TaskRequest


class _AtTheCommandLine(Caller):
    prints_streams = True

    def __init__(self, *, wants_data: bool) -> None:
        super().__init__()
        self._wants_data = wants_data

    def agrees(self, plan: Sequence[str], question: str) -> bool | None:
        return terminal.confirm(plan, question)

    def show(self, argv: Sequence[str], environment: Mapping[str, str]) -> int | None:
        import subprocess

        if self._wants_data:
            return None
        with subprocess.Popen(argv, env=environment) as program:
            while True:
                with contextlib.suppress(KeyboardInterrupt):  # in a pager, Ctrl+C is the pager's
                    return program.wait()

    def step_out(self) -> None:
        os.chdir("/")


class Session:
    def __init__(self, invocation: Invocation, *, as_json: bool) -> None:
        self._invocation, self._as_json = invocation, as_json
        self.context = Context(Home.find(), _AtTheCommandLine(wants_data=as_json), self._show)
        for name in (VARIABLE, PREMISES):
            os.environ.pop(name, None)  # so that no program that we start passes it on
        # Scripts, and people who know firstmate, get firstmate's lines.
        for_a_person = not as_json and os.isatty(1) and not self.context.home.is_firstmates
        self._view = View(
            invocation.command, invocation.request, self.context.home, for_a_person, invocation.short
        )

    def lines(self, result: Result) -> Sequence[str]:
        return lines_for(result, self._view)

    def run(self) -> Result:
        _keep_ignored_signals_to_ourselves()
        invocation = self._invocation
        if invocation.command == "spawn":
            from controlplane.cli.piped_prompt import require_none

            require_none(invocation, self.context.home)
        try:
            if invocation.watch:
                from controlplane.cli.watching import watch

                return watch(self.context, self._once, self.lines)
            return self._streaming() if getattr(invocation.request, "streams", False) else self._once()
        finally:
            self.context.release()
            terminal.show_progress("")

    def _once(self) -> Result:
        context, (command, request, hosts, task, watch, short) = self.context, self._invocation
        if isinstance(request, TaskRequest):
            assert task
            return self._on_a_task(request, task)
        assert isinstance(request, HomeRequest)
        if command == "status" and self._view.for_a_person and not (watch or short):
            request = replace(request, unlanded=True)  # type: ignore[call-arg]
        if not hosts:
            result: Result = request.run(context)
            return result
        from controlplane.api.hosts import on_hosts

        return on_hosts(context, hosts, command, request, as_json=self._as_json)

    def _on_a_task(self, request: TaskRequest[Result], task: str) -> Result:
        context, hosts = self.context, self._invocation.hosts
        if hosts:
            from controlplane.api.hosts import on_host

            return on_host(
                context, hosts[0], VERBS[self._invocation.command], task, request, as_json=self._as_json
            )
        name = named_task(context.home, task, context.caller.directory)
        if context.caller.premises:
            from controlplane.verbs.premise import from_text

            if premise := from_text(context.caller.premises).get(name):
                return request.run_as_picked(context, name, premise)
        return request.run(context, name)

    def _streaming(self) -> Result:
        gc.enable()

        def show_while_read(event: Event) -> None:
            self._show(event)
            if terminal.reader_has_left():
                raise KeyboardInterrupt

        self.context.listener = show_while_read
        with contextlib.suppress(KeyboardInterrupt):
            return self._once()
        return Result()

    def _show(self, event: Event) -> None:
        if event.kind != "effect":
            terminal.show_progress(event.message if event.kind == "waiting" else "")
        if event.line:
            terminal.write_lines(sys.stderr, [event.line])
        elif event.kind == "alert":
            terminal.alert(event.message)
        elif event.kind == "history" and (
            not self._as_json or getattr(self._invocation.request, "streams", False)
        ):
            import json

            line = json.dumps({"schema": SCHEMA, **(event.data or {})}) if self._as_json else event.message
            terminal.write_lines(sys.stdout, [line])
        elif event.kind == "result" and event.data and not self._as_json:
            self._show_one_of_many(event.data)

    def _show_one_of_many(self, data: Mapping[str, object]) -> None:
        from controlplane.api.many import Each
        from controlplane.cli.wording.reports import one_of_many

        each = Each.from_json(data)
        terminal.write_lines(sys.stderr if each.error else sys.stdout, one_of_many(each, self._view))
        terminal.write_lines(sys.stderr, [f"{each.name}: {line}" for line in each.messages or ()])


def _keep_ignored_signals_to_ourselves() -> None:
    # nohup and `&` ignore these. A server that we start would inherit that, and its agents would outlive
    # their panes. A handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
