"""`Fleet`: one typed method for each verb."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, final, overload

from controlplane.api import hosts
from controlplane.api.batch import succeeded
from controlplane.api.binding import documented
from controlplane.api.bulk import Asking
from controlplane.api.landing import LandMany
from controlplane.api.many import Results
from controlplane.api.methods import FleetMethods, TasksMethods
from controlplane.api.selection import Filter
from controlplane.api.table import VERBS, Verb
from controlplane.api.waiting import AllReached, WaitForMany
from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.errors import ControlError, as_control_error, misuse
from controlplane.events import Event
from controlplane.results import Result
from controlplane.store.home import Home, check_task_id
from controlplane.store.record import named_task
from controlplane.survey.rows import FleetStatus
from controlplane.verbs.land import Land
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import HomeRequest, R, Request, TaskRequest
from controlplane.verbs.status import Overview, Status, TaskStatus
from controlplane.verbs.wait import Wait
from controlplane.verbs.worker import run_detached

P = ParamSpec("P")


def _selecting(kind: Callable[P, Filter]) -> Callable[Concatenate[Fleet, P], Tasks]:
    def method(self: Fleet, /, *arguments: P.args, **options: P.kwargs) -> Tasks:
        if not (arguments[0] if arguments else options.get("tasks", True)):
            raise misuse("the list of tasks is empty; leave it out to go by the filters alone")
        return Tasks(self, kind(*arguments, **options))

    return documented(method, kind)


@final
class Fleet(FleetMethods):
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
        return self._on_task(VERBS["status"], Status(**options), task)

    select = _selecting(Filter)

    def _on_task(self, verb: Verb, request: TaskRequest[R], task: str) -> R:
        check_task_id(task, new=request.makes_task)
        if len(self._hosts) > 1:
            raise misuse("a task lives on one host, so this needs a Fleet with only one")

        def work(context: Context) -> Result:
            if not self._hosts:
                name = named_task(context.home, task, context.caller.directory)
                if request.changes:
                    return succeeded(run_detached(context, request, name, self._premise))
                return succeeded(request.run(context, name))
            done = hosts.on_host(
                context, self._hosts[0], verb, task, request, as_json=True, premise=self._premise
            )
            if error := done.as_json().get("error"):
                for change in done.as_json().get("changes", ()):
                    context.effects.add(Effect.OTHER, change)
                facts = {"details": error["details"], "next_step": error["next"], "stage": error["stage"]}
                failure = ControlError(error["code"], error["message"], exit_code=done.exit_code, **facts)
                failure.mendable = bool(error.get("mendable"))
                raise failure
            return done

        return self._call(request, work)

    def _on_home(self, command: str, request: HomeRequest[R]) -> R:
        def work(context: Context) -> Result:
            if self._hosts:
                return hosts.on_hosts(context, self._hosts, command, request, as_json=True)
            if request.changes and not request.has_own_workers:
                result: Result = run_detached(context, request)
                return result
            return request.run(context)

        return self._call(request, work)

    def _call(self, request: Request[R], work: Callable[[Context], Result]) -> R:
        raised: list[BaseException] = []

        def listener(event: Event) -> None:
            try:
                if not raised:
                    self._on_event(event)
            except (Exception, SystemExit) as error:
                raised.append(error)
                if not request.changes or request.runs_on:  # a change is carried through first
                    raise

        context = Context(self._home, listener=listener)
        context.caller.may_leave = self._outlived
        try:
            done = work(context)
        except (ControlError, OSError) as error:
            failure = as_control_error(error)
            failure.changes = context.effects.sentences
            raise KeyboardInterrupt if failure.code == "interrupted" else failure from None
        finally:
            context.release()
            context.reported()
            if raised:
                raise raised[0]
        if done.exit_code == 130:
            raise KeyboardInterrupt
        # Through its JSON, so that a dry run, or another host's answer, has the verb's own type too.
        data = {"ok": not done.exit_code, "warnings": context.warnings, **done.as_json()}
        return request.result_type().from_json(data)


@final
class Tasks(TasksMethods):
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

    def status(self, *, unlanded: bool = False) -> FleetStatus:
        """What is true of them now. They are named, or are a project's."""
        if self._wanted.given().keys() - {"tasks", "all", "project"}:
            raise misuse("status takes task ids or a project, and no other filter")
        return self._fleet._on_home(
            "status", Overview(self._wanted.tasks, project=self._wanted.project, unlanded=unlanded)
        )

    def land(self, *, ready: bool = False, **options: Any) -> Results:
        """Land them in turn, with the options of `Fleet.land`. `ready` picks idle tasks that have work."""
        return self._fleet._on_home("land", LandMany(Land(**options), self._wanted, yes=True, ready=ready))

    def _on_each(self, verb: Verb, request: TaskRequest[Any]) -> Results:
        kind = verb.fleet_request
        agreed = {"yes": True} if issubclass(kind, Asking) else {}
        results: Results = self._fleet._on_home(verb.name, kind(request, self._wanted, **agreed))
        return results
