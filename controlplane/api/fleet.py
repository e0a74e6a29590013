"""`Fleet`: one typed method for each verb."""

from __future__ import annotations

import copy
import inspect
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, final, overload

from controlplane.api import hosts
from controlplane.api.bulk import AllReached, Bulk, Results, WaitForMany, succeeded
from controlplane.api.events import Events
from controlplane.api.next import Next
from controlplane.api.recover import Recover
from controlplane.api.selection import Filter
from controlplane.context import Context
from controlplane.errors import ControlError, as_control_error, misuse
from controlplane.outcome import Event, Outcome
from controlplane.store.home import Home, check_task_id
from controlplane.store.record import named_task
from controlplane.verbs import (
    CONTROL,
    accept,
    answer,
    attach,
    check,
    diff,
    doctor,
    exit,
    init,
    interrupt,
    land,
    load,
    log,
    path,
    peek,
    plugins,
    rebind,
    relaunch,
    rescues,
    send,
    sleep,
    spawn,
    teardown,
    update,
    wait,
)
from controlplane.verbs.change import Change
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import HomeRequest, Request, Result, TaskRequest
from controlplane.verbs.status import FleetStatus, Overview, Status, TaskStatus
from controlplane.verbs.wait import Wait
from controlplane.verbs.worker import run_detached

P = ParamSpec("P")
R = TypeVar("R", bound=Result)
F = TypeVar("F", bound=Callable[..., Any])


def _on_task(kind: Callable[P, TaskRequest[R]]) -> Callable[Concatenate[Fleet, str, P], R]:
    def method(self: Fleet, task: str, /, *arguments: P.args, **options: P.kwargs) -> R:
        return self._on_task(kind(*arguments, **options), task)

    return _documented(method, kind)


def _on_home(command: str, kind: Callable[P, HomeRequest[R]]) -> Callable[Concatenate[Fleet, P], R]:
    def method(self: Fleet, /, *arguments: P.args, **options: P.kwargs) -> R:
        return self._on_home(command, kind(*arguments, **options))

    return _documented(method, kind)


def _on_each(kind: Callable[P, Change[Any]]) -> Callable[Concatenate[Tasks, P], Results]:
    def method(self: Tasks, /, *arguments: P.args, **options: P.kwargs) -> Results:
        verb = kind(*arguments, **options)
        for name, about in verb.options():
            if name in verb.given() and not about.in_bulk:
                raise misuse(f"{name} can be given for one task only")
        return self._fleet._on_home(verb.name, Bulk(verb, self._wanted, yes=True))

    return _documented(method, kind)


def _selecting(kind: Callable[P, Filter]) -> Callable[Concatenate[Fleet, P], Tasks]:
    def method(self: Fleet, /, *arguments: P.args, **options: P.kwargs) -> Tasks:
        if not (arguments[0] if arguments else options.get("tasks", True)):
            raise misuse("the list of tasks is empty; leave it out to go by the filters alone")
        return Tasks(self, kind(*arguments, **options))

    return _documented(method, kind)


def _documented(method: F, kind: Callable[..., Any]) -> F:
    """So that `help` shows the request's options."""
    own = list(inspect.signature(method).parameters.values())[:-2]
    signature = inspect.Signature([*own, *inspect.signature(kind).parameters.values()])
    vars(method)["__signature__"], method.__doc__ = signature, kind.__doc__
    return method


@final
class Fleet:
    """The tasks of one home. It keeps no state and prints nothing, and any thread may call it.

    With no `home` it is found as the commands find it. With `host`, calls run there through ssh.
    `on_event` gets progress, effects and warnings. A failure raises `ControlError`.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        host: str | Sequence[str] = (),
        on_event: Callable[[Event], None] = lambda _: None,
    ) -> None:
        self._home = Home.find() if home is None else Home.at(Path(home).expanduser())
        self._hosts = [host] if isinstance(host, str) else list(host)
        self._on_event = on_event
        self._premise: Premise | None = None
        self._outlived = False

    def _carrying_through(self) -> Fleet:
        """The same fleet, whose changes go on to their end even if this process does not."""
        fleet = copy.copy(self)
        fleet._outlived = True
        return fleet

    def _assuming(self, premise: Premise) -> Fleet:
        """The same fleet, whose changes to one task refuse unless `premise` still holds."""
        fleet = copy.copy(self)
        fleet._premise = premise
        return fleet

    @property
    def home(self) -> Path:
        return self._home.path

    @overload
    def status(
        self, *, project: str | os.PathLike[str] | None = None, waiting: bool = False, unlanded: bool = False
    ) -> FleetStatus: ...
    @overload
    def status(self, task: str, *, unlanded: bool = False) -> TaskStatus: ...
    def status(self, task: str | None = None, **options: Any) -> Result:
        """What is true now of every task, or of one."""
        if task is None:
            return self._on_home("status", Overview(**options))
        return self._on_task(Status(**options), task)

    spawn = _on_task(spawn.Spawn)
    send = _on_task(send.Send)
    answer = _on_task(answer.Answer)
    wait = _on_task(wait.Wait)
    diff = _on_task(diff.Diff)
    check = _on_task(check.Check)
    update = _on_task(update.Update)
    land = _on_task(land.Land)
    sleep = _on_task(sleep.Sleep)
    interrupt = _on_task(interrupt.Interrupt)
    exit = _on_task(exit.Exit)
    relaunch = _on_task(relaunch.Relaunch)
    rebind = _on_task(rebind.Rebind)
    attach = _on_task(attach.Attach)
    peek = _on_task(peek.Peek)
    path = _on_task(path.Path)
    log = _on_task(log.Log)
    teardown = _on_task(teardown.Teardown)

    select = _selecting(Filter)
    next = _on_home("next", Next)
    events = _on_home("events", Events)
    recover = _on_home("recover", Recover)
    doctor = _on_home("doctor", doctor.Doctor)
    rescued = _on_home("rescued", rescues.Rescued)
    restore = _on_home("restore", rescues.Restore)
    init = _on_home("init", init.Init)
    accept = _on_home("accept", accept.Accept)
    plugins = _on_home("plugins", plugins.Plugins)

    def _on_task(self, request: TaskRequest[R], task: str) -> R:
        check_task_id(task, new=isinstance(request, Change) and request.makes_task)
        if len(self._hosts) > 1:
            raise misuse("a task lives on one host, so this needs a Fleet with only one")

        def work(context: Context) -> Outcome:
            if not self._hosts:
                name = named_task(context.home, task, context.caller.directory)
                if request.changes:
                    return succeeded(run_detached(context, request, name, self._premise))
                return succeeded(request.run(context, name))
            done = hosts.on_host(
                context,
                self._hosts[0],
                command_of(request),
                task,
                request,
                as_json=True,
                premise=self._premise,
            )
            if error := done.data.get("error"):
                context.changes += done.data.get("changes", ())
                facts = {"details": error["details"], "next_step": error["next"], "stage": error["stage"]}
                raise ControlError(error["code"], error["message"], exit_code=done.exit_code, **facts)
            return done

        return self._call(request, work)

    def _on_home(self, command: str, request: HomeRequest[R]) -> R:
        def work(context: Context) -> Outcome:
            if self._hosts:
                return hosts.on_hosts(context, self._hosts, command, request, as_json=True)
            has_own_workers = isinstance(request, Bulk | Recover)
            return (
                request.run(context)
                if has_own_workers or not request.changes
                else run_detached(context, request)
            )

        return self._call(request, work)

    def _call(self, request: Request[R], work: Callable[[Context], Outcome]) -> R:
        raised: list[BaseException] = []

        def listener(event: Event) -> None:
            try:
                if not raised:
                    self._on_event(event)
            except (Exception, SystemExit) as error:
                raised.append(error)
                if not request.changes:  # a change is carried through first
                    raise

        context = Context(self._home, listener=listener)
        context.caller.may_leave = self._outlived
        try:
            done = work(context)
        except (ControlError, OSError) as error:
            failure = as_control_error(error)
            failure.changes = context.changes
            raise KeyboardInterrupt if failure.code == "interrupted" else failure from None
        finally:
            context.release()
            context.reported()
            if raised:
                raise raised[0]
        if done.exit_code == 130:
            raise KeyboardInterrupt
        data = {"ok": not done.exit_code, "warnings": context.warnings, **done.data}
        return request.result_type()(json.loads(json.dumps(data, default=str)))


@final
class Tasks:
    """What `Fleet.select` gives. Its tasks are picked anew at each call; one that fails raises nothing."""

    def __init__(self, fleet: Fleet, wanted: Filter) -> None:
        self._fleet, self._wanted = fleet, wanted

    def wait(
        self, *, until: Sequence[str] = (), timeout: float | str | None = None, each: bool = False
    ) -> AllReached:
        """Wait for the first of them to need you, or for `each`."""
        return self._fleet._on_home(
            "wait", WaitForMany(Wait(until=until, timeout=timeout), self._wanted, each)
        )

    send = _on_each(send.Send)
    sleep = _on_each(sleep.Sleep)
    exit = _on_each(exit.Exit)
    relaunch = _on_each(relaunch.Relaunch)
    teardown = _on_each(teardown.Teardown)


def command_of(request: TaskRequest[Any]) -> list[str]:
    verbs = [verb for verb, (place, _) in CONTROL.items() if load(place) is type(request)]
    return ["fm-control", *verbs] if verbs else [f"fm-{type(request).__name__.lower()}"]
