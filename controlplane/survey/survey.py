"""One look at many tasks: a snapshot of each server, then one census. It takes no lock and writes nothing."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from controlplane import next_steps
from controlplane.endpoints.observe import Observation, observe
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError, RuntimeUnknown, as_control_error
from controlplane.hookspecs import Backend, Snapshot
from controlplane.paths import canonical
from controlplane.processes.table import Process
from controlplane.store import locks
from controlplane.store.home import Home
from controlplane.store.record import readable_records
from controlplane.survey.entries import Diagnostic, Entry, list_entries, read_entry, recheck
from controlplane.text import suggestion

if TYPE_CHECKING:
    from controlplane.context import Context

K = TypeVar("K")
T = TypeVar("T")


class Server(NamedTuple):
    backend: Backend
    name: str

    @classmethod
    def of(cls, view: TaskView | None) -> Server | None:
        return cls(view.backend, view.address.server) if view and view.address else None

    def look(self) -> Snapshot | RuntimeUnknown:
        try:
            return self.backend.snapshot(self.name)
        except Exception as error:
            return RuntimeUnknown(as_control_error(error).message)


class Survey:
    """`tasks` narrows it to those records; `also` are servers to look at even if no record names them."""

    def __init__(
        self, context: Context, tasks: Iterable[str] | None = None, also: Iterable[Server] = ()
    ) -> None:
        self.context = context
        context.home.require()
        self._listed = list_entries(context, context.home.tasks() if tasks is None else tasks)
        for entry in self._listed:
            read_entry(context, entry)
        named = [server for entry in self._listed if (server := Server.of(entry.view))]
        self.snapshots = in_parallel(Server.look, [*named, *also])
        self.census = context.census()
        #: What could not be seen, and is no one task's.
        self.gaps = [Diagnostic("scan_incomplete", None, gap) for gap in self.census.gaps]
        for server, snapshot in self.snapshots.items():
            if isinstance(snapshot, RuntimeUnknown) and server not in named:
                self.gaps.append(Diagnostic(snapshot.code, None, snapshot.message))
        self.seen: dict[str, Observation] = {}
        for entry in self._listed:
            recheck(entry)
            if entry.view:
                self.seen[entry.task] = observe(entry.view, self.snapshot_of(entry), self.census)
        self.entries = [entry for entry in self._listed if not entry.vanished]

    def ask_runtimes_again(self) -> None:
        """For what they say that agents are doing. The processes are taken to be the same."""
        self.snapshots = in_parallel(Server.look, self.snapshots)
        for entry in self.entries:
            if entry.view:
                self.seen[entry.task] = observe(entry.view, self.snapshot_of(entry), self.census)

    def snapshot_of(self, entry: Entry) -> Snapshot | RuntimeUnknown | None:
        server = Server.of(entry.view)
        return self.snapshots[server] if server else None

    def agents_of(self, entry: Entry) -> Sequence[Process]:
        """With no usable record, the tag in an agent's environment still says whose it is."""
        if seen := self.seen.get(entry.task):
            return seen.agents
        if entry.state == "remote":
            return []
        return self.census.topmost(filter(self.census.harness_of, self.tagged.get(entry.task, ())))

    def agent_state(self, entry: Entry) -> Literal["alive", "stopped", "unknown"]:
        if seen := self.seen.get(entry.task):
            return seen.agent
        return "alive" if self.agents_of(entry) else "unknown"

    def is_busy(self, task: str) -> bool:
        """Whether a verb is at work on the task now."""
        lock = self.context.home.lock_path("control", task)
        return os.path.lexists(lock) and not locks.is_stale(lock)

    @cached_property
    def tagged(self) -> dict[str, list[Process]]:
        """The processes that descend from a launch in this home, by task."""
        found: dict[str, list[Process]] = {}
        for tag, processes in self.census.tagged.items():
            if tag.names(self.context.home.state, tag.task):
                found.setdefault(tag.task, []).extend(processes)
        return found

    def diagnostic_of(self, entry: Entry) -> Diagnostic | None:
        seen = self.seen.get(entry.task)
        if seen is None or seen.endpoint != "unknown":
            return entry.problem
        if isinstance(snapshot := self.snapshot_of(entry), ControlError):
            return Diagnostic(snapshot.code, entry.task, snapshot.message)
        why = seen.where.why
        if seen.where.state == "gone" and (running := [*seen.agents, *seen.others]):
            why += f", but {running[0]} still runs"
        return Diagnostic("endpoint_unknown", entry.task, why)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """All that could not be seen. The survey is complete if there is nothing."""
        return [*filter(None, map(self.diagnostic_of, self._listed)), *self.gaps]


def in_parallel(work: Callable[[K], T], keys: Iterable[K], *, most: int = 64) -> dict[K, T]:
    """Call `work` once for each distinct key, in up to `most` threads that Ctrl+C does not wait for."""
    distinct = list(dict.fromkeys(keys))
    pending, results, errors = iter(distinct), {}, []

    def drain() -> None:
        try:
            for key in pending:
                results[key] = work(key)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=drain, daemon=True) for _ in distinct[1:most]]
    for thread in threads:
        thread.start()
    drain()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return {key: results[key] for key in distinct}


def tasks_in(home: Home, project: str) -> list[str]:
    """The tasks of a project, which is named by its folder's name or by a path in it."""
    from controlplane.worktrees.provision import Project

    by_project: dict[str, list[str]] = {}
    for record in readable_records(home):
        by_project.setdefault(record.get("project", ""), []).append(record.path.stem)
    places = {canonical(each): each for each in by_project if each}
    named = [place for place in places if os.path.basename(place) == project]
    if len(named) > 1:
        raise ControlError(
            "no_project", f"several projects are called {project}", details=named, next_step="give its path"
        )
    if (
        not named
        and canonical(project) not in places
        and not os.path.isdir(project)
        and not os.path.isdir(home.path / "projects" / project)
    ):
        hint = suggestion(project, map(os.path.basename, places))
        raise ControlError(
            "no_project", f"no project is called '{project}'{hint}", next_step=next_steps.fleet("status")
        )
    wanted = named[0] if named else canonical(project)
    wanted = wanted if wanted in places else str(Project.find(home, project).primary)
    return sorted(
        task for path, tasks in by_project.items() if path and canonical(path) == wanted for task in tasks
    )
