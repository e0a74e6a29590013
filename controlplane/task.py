"""One verb's hold on one task: its locks, its resolved record, and its journal."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane import programs
from controlplane.endpoints.observe import Observation, observe
from controlplane.endpoints.resolve import read_record, resolve
from controlplane.endpoints.subject import Sighting, Subject
from controlplane.errors import ControlError, RuntimeUnknown, as_control_error
from controlplane.hookspecs import Backend, Capability, Pane, Snapshot
from controlplane.paths import canonical
from controlplane.store import locks
from controlplane.store.home import Home
from controlplane.store.journal import Journal
from controlplane.store.record import Record, instance_of
from controlplane.waiting import wait_for

if TYPE_CHECKING:
    from controlplane.context import Context

_END_WITH_THE_RUN = dict.fromkeys(("request", "undoing", "brief", "worktree"))


class Task:
    """The `Call` that plugins see, and the rest of what verbs need. Use it in a `with` block."""

    record: Record
    journal: Journal
    subject: Subject

    def __init__(self, context: Context, verb: str, task: str, **options: Any) -> None:
        self.context = context
        self.verb = verb
        self.task = task
        self.force = bool(options.pop("force", False))
        self.dry_run = bool(options.pop("dry_run", False))
        #: The task was picked for having no agent, perhaps minutes ago.
        self.if_stopped = bool(options.pop("if_stopped", False))
        self.options: Mapping[str, Any] = {
            name: value for name, value in options.items() if value is not None and value is not False
        }
        self.healed = False
        #: False while a spawn's record exists only in the journal.
        self.published = True
        self._stage = "check"
        self._noting_programs = False
        self._held: set[Path] = set()
        self._releases = contextlib.ExitStack()

    def __enter__(self) -> Task:
        return self

    def __exit__(self, *_: object) -> None:
        self._releases.close()

    # What plugins may use.

    @property
    def home(self) -> Home:
        return self.context.home

    @property
    def config(self) -> Mapping[str, Any]:
        return self.context.config

    def warn(self, message: str) -> None:
        self.context.warn(message)

    def changed(self, what: str) -> None:
        if what not in self.context.changes:
            self.context.changes.append(what)

    def remember(self, key: str, value: object) -> None:
        if not self.dry_run:
            self.journal.put(**{f"+{key}": value})

    def recall(self, key: str) -> Any:
        return self.journal.get(f"+{key}")

    def hold_lock(self, path: Path, busy_message: str, *, wait: float = 0) -> None:
        self._releases.enter_context(self.locked(path, busy_message, wait=wait))

    def agent_runs(self) -> bool:
        seen = self.observe()
        return bool(seen.agents or seen.others)

    def strangers(self, directory: Path) -> Sequence[str]:
        from controlplane.agents.membership import strangers_in

        return [str(each) for each in strangers_in(canonical(directory), self, self.observe())]

    # Locks and the record.

    @contextlib.contextmanager
    def locked(self, path: Path, busy_message: str, *, wait: float = 0) -> Iterator[None]:
        # With no state folder there is no task to guard, as reading the record will say.
        if self.dry_run or path in self._held or not self.home.state.is_dir():
            yield
            return
        with locks.held(path, busy_message, wait=wait):
            self._held.add(path)
            try:
                yield
            finally:
                self._held.remove(path)

    def meta_lock(self) -> contextlib.AbstractContextManager[None]:
        busy = f"the record of task {self.task} stayed locked"
        return self.locked(self.home.lock_path("meta", self.task), busy, wait=self.context.limits.lock_wait)

    def take_control(self) -> None:
        """Take the control lock, and after it whichever of firstmate's locks the verb holds to its end."""
        busy = f"another lifecycle action is already running for task {self.task}"
        if self.verb == "teardown":
            busy += "; nothing was changed"
        self.hold_lock(self.home.lock_path("control", self.task), busy)
        if not self.dry_run and not self._noting_programs:
            self._noting_programs, ledger = True, self.home.ledger_path(self.task)
            if ledger.is_symlink():
                from controlplane.agents.leftovers import end_orphaned_program

                end_orphaned_program(self)
            self._releases.enter_context(programs.noted_in(ledger))
        if self.verb in ("spawn", "relaunch"):
            busy = f"another spawn is already creating task {self.task}"
            self.hold_lock(self.home.lock_path("spawn", self.task), busy)
        if self.verb == "teardown":
            self._releases.enter_context(self.meta_lock())

    def reserve_worktree(self, doing: str = "starting an agent in", wait: float = 0) -> None:
        """Keep other tasks' verbs out of this worktree: neither would see what the other is about to do."""
        if not self.dry_run:
            busy = f"another command is {doing} {self.record['worktree']}"
            self._releases.enter_context(locks.folder_held(self.subject.worktree, busy, wait=wait))

    def load(self) -> None:
        """Read the record and its journal, checking nothing more."""
        self.record = read_record(self.home, self.task, self.verb)
        self.journal = Journal(self.home.journal_path(self.task), instance_of(self.record))

    def resolve(self) -> None:
        """The one path, under the meta lock."""
        with self.meta_lock():
            self.load()
            self.healed = self.adopt(self.record)
        if self.journal.damage:
            self.warn(f"ignoring {self.journal.path}: {self.journal.damage}")

    def adopt(self, record: Record) -> bool:
        """Make `record` the one that this task goes by. Return whether it had to be healed."""
        self.subject, healed = resolve(self.context, self.task, record, self.journal, write=not self.dry_run)
        self.record = self.subject.record
        return healed

    def rewrite(self, changes: Mapping[str, str | None]) -> None:
        """Change keys of the record, keeping whatever other writers have added since we read it."""
        if not self.published:
            self.adopt(self.record.changed(changes))
            self.journal.put(draft=self.record.text)
            return
        with self.meta_lock():
            current = read_record(self.home, self.task, self.verb)
            if instance_of(current) != self.journal.instance:
                raise ControlError("identity_changed", f"{current.path} was replaced while {self.verb} ran")
            self.adopt(current.changed({"fm_instance": self.journal.instance, **changes}))
            self.record.write()

    def publish(self) -> None:
        """Write a spawn's record, from which moment the task exists."""
        if self.published:
            return
        busy, wait = "task set is locked by another operation", self.context.limits.settle_wait
        with self.locked(self.home.state / ".task-set.lock", busy, wait=wait), self.meta_lock():
            if os.path.lexists(self.record.path):
                raise ControlError("task_exists", f"another program has just made task {self.task}")
            self.record.write()
        self.published = True
        self.journal.put(draft=None)

    # The runtime.

    @property
    def backend(self) -> Backend:
        return self.subject.backend

    @property
    def server(self) -> str:
        address = self.subject.address
        return address.server if address else self.backend.server_for(self.record)

    @property
    def target(self) -> str:
        return self.subject.address.target if self.subject.address else "none"

    def require(self, *capabilities: Capability) -> None:
        lacking = " and ".join(each.value for each in capabilities if each not in self.backend.capabilities)
        if lacking:
            raise ControlError(
                "unsupported",
                f"{self.verb} needs a backend that can {lacking}, and {self.backend.name} cannot",
                next_step="fm-fleet plugins",
            )

    def observe(self) -> Observation:
        """Look at the runtime, and then at the process table."""
        looks: list[Observation] = []

        def settled() -> bool:
            snapshot: Snapshot | RuntimeUnknown | None = None
            try:
                if self.subject.address:
                    snapshot = self.backend.snapshot(self.server)
            except RuntimeUnknown as error:
                # Its pinned processes, and any agent in the worktree, still keep the endpoint unknown.
                uninstalled = self.force and self.backend.runtime_version() is None
                snapshot = Snapshot(running=False) if uninstalled else error
            looks[:] = [observe(self.subject, snapshot, self.context.census())]
            return not looks[0].where.in_flux

        wait_for(settled, min(self.context.limits.settle_wait, 2))
        return looks[0]

    def runtime_is_there(self) -> bool:
        """False only if it is not installed, or is seen not to be running."""
        try:
            return self.backend.snapshot(self.server).running
        except RuntimeUnknown:
            return self.backend.runtime_version() is not None

    def screen(self, pane: Pane | None) -> str | None:
        """The pane's text, if it can be had."""
        if pane is None or Capability.READ not in self.backend.capabilities:
            return None
        try:
            return self.backend.read(self.server, pane)
        except RuntimeUnknown:
            return None

    # The journal.

    @contextlib.contextmanager
    def transaction(self, seen: Observation | None, **entries: object) -> Iterator[None]:
        """Journal that the verb has begun, and then either its end or its failure."""
        if seen and seen.where.pane and seen.where.root:
            # Once the agent is gone, nothing else tells an unpinned pane from a split beside it.
            pane = Sighting.of(seen.where.pane, seen.where.root, seen.census.table)
            entries["sighting"] = {"endpoint": self.subject.endpoint_generation, "pane": pane}
        if self.journal.unfinished != self.verb:
            entries = {**_END_WITH_THE_RUN, **entries}
        self.stage("begin", verb=self.verb, failure=None, **entries)
        try:
            yield
        except BaseException as error:
            raise self.note_failure(error) from error
        if self.journal.unfinished:
            self.journal.put(verb=None, stage=None, **_END_WITH_THE_RUN)

    def stage(self, name: str, **entries: object) -> None:
        """Journal the step that comes next."""
        self._stage = name
        self.journal.put(stage=name, **entries)

    def note_failure(self, error: BaseException) -> ControlError:
        failure = as_control_error(error)
        failure.stage = failure.stage or self._stage
        failure.next_step = failure.next_step or "run the same command again; it goes on from here"
        if self.journal.unfinished:
            with contextlib.suppress(OSError):
                self.journal.put(
                    failure={"code": failure.code, "stage": failure.stage, "message": failure.message}
                )
        return failure
