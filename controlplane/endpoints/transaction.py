"""One verb's hold on one task: its locks, its resolved record, and its journal."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.endpoints.calls import VerbCall
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.resolve import look, resolve
from controlplane.endpoints.view import ProvenPane, TaskView
from controlplane.errors import ControlError, as_control_error
from controlplane.events import Event
from controlplane.harnesses.harness import Harness
from controlplane.hookspecs import Backend, Capability
from controlplane.paths import canonical
from controlplane.processes.table import find_pinned
from controlplane.store import history, locks
from controlplane.store.journal import NO_RUN, Journal, State
from controlplane.store.record import NO_TASK, Record, instance_of, read_record

_SLOW_STAGES = {
    "worktree": "making its worktree",
    "setup": "setting its worktree up",
    "runtime": "starting its multiplexer",
    "endpoint": "opening its pane",
    "launch": "starting its agent",
    "confirm": "waiting for its agent to come up",
    "stop": "waiting for its agent to stop",
    "rescue": "saving its work",
    "release": "removing its worktree",
}


class Transaction:
    """One verb's hold on one task: its locks, record and journal. Use it in a `with` block.

    In a dry run it takes no lock and writes nothing.
    """

    record: Record
    journal: Journal
    view: TaskView

    def __init__(
        self,
        context: Context,
        verb: str,
        task: str,
        options: Mapping[str, Any],
        *,
        force: bool,
        dry_run: bool,
    ) -> None:
        self.context, self.home = context, context.home
        self.verb, self.task_id = verb, task
        self.force, self.dry_run = force, dry_run
        #: What plugins get.
        self.call = VerbCall(self, options)
        self.healed = False
        #: False while a spawn's record exists only in the journal.
        self.published = True
        #: The id of the command, if its rerun is to know how far it came with this task.
        self.attempt: str | None = None
        #: Whether a full disk refuses at the first lock, before anything is stopped.
        self.needs_room = False
        self.releases = contextlib.ExitStack()
        self._stage = "check"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *ending: Any) -> None:
        self.releases.__exit__(*ending)

    @property
    def config(self) -> Mapping[str, Any]:
        return self.context.config

    def warn(self, message: str) -> None:
        self.context.warn(message)

    def changed(self, effect: Effect, *subjects: object) -> None:
        if happened := self.context.changed(effect, *subjects):
            self.log("effect", str(happened))

    def call_hook(self, hook: str, **arguments: object) -> Any:
        return self.context.plugins.call(hook, call=self.call, **arguments)

    # Locks and the record.

    def hold_lock(self, path: Path, busy_message: str, *, wait: float = 0) -> None:
        self.releases.enter_context(self._locked(path, busy_message, wait))

    @contextlib.contextmanager
    def _locked(self, path: Path, busy_message: str, wait: float) -> Iterator[None]:
        held, name = self.context.locks_held, Path(canonical(path.parent), path.name)
        # With no state folder there is no task to guard, as reading the record will say.
        if self.dry_run or name in held or not self.home.state.is_dir():
            yield
            return
        with locks.held(path, busy_message, wait=wait, needs_room=self.needs_room):
            held.add(name)
            try:
                yield
            finally:
                held.remove(name)

    def meta_lock(self) -> contextlib.AbstractContextManager[None]:
        busy = f"the record of task {self.task_id} stayed locked"
        return self._locked(self.home.lock_path("meta", self.task_id), busy, self.context.limits.lock_wait)

    def hold_spawn_lock(self) -> None:
        busy = f"another spawn is already creating task {self.task_id}"
        self.hold_lock(self.home.lock_path("spawn", self.task_id), busy)

    def reserve_worktree(self, doing: str = "starting an agent in", wait: float = 0) -> None:
        """Keep other tasks' verbs out of this worktree: neither would see what the other is about to do."""
        if not self.dry_run:
            busy = f"another command is {doing} {self.record.worktree}"
            self.releases.enter_context(locks.folder_held(self.view.worktree, busy, wait=wait))

    def load(self, missing: str = NO_TASK) -> None:
        """Read the record and its journal, checking nothing more."""
        self.record = read_record(self.home, self.task_id, missing)
        self.journal = Journal(self.home.journal_path(self.task_id), instance_of(self.record))
        self.journal.needs_room = self.needs_room

    def resolve(self, missing: str = NO_TASK) -> None:
        """Validate the record under the meta lock.

        If it lacks only its binding, prove its label and bind it.
        """
        with self.meta_lock():
            self.load(missing)
            self.healed = self.adopt(self.record)
            if self.healed and not self.dry_run:
                self.record.write()
                self.adopt(Record.read(self.record.path))
                self.changed(Effect.RECORD_BOUND)
                self.context.say(
                    f"bound the legacy record of {self.task_id} to {self.view.target}: its label is proven"
                )
        if self.journal.damage:
            self.warn(f"ignoring {self.journal.path}: {self.journal.damage}")

    def adopt(self, record: Record) -> bool:
        """Make `record` the one that this task goes by. Return whether it lacked its binding."""
        self.view, healed = resolve(self.context, self.task_id, record, self.journal)
        self.record = self.view.record
        return healed

    def rewrite(self, changes: Mapping[str, str | None]) -> None:
        """Change keys of the record, keeping whatever other writers have added since we read it."""
        if not self.published:
            self.adopt(self.record.changed(changes))
            self.journal.keep_unwritten_record(self.record.text)
            return
        with self.meta_lock():
            current = read_record(self.home, self.task_id)
            if instance_of(current) != self.journal.instance:
                raise ControlError("identity_changed", f"{current.path} was replaced while {self.verb} ran")
            self.adopt(current.changed({"fm_instance": self.journal.instance, **changes}))
            self.record.write()

    def publish(self) -> None:
        """Write a spawn's record, from which moment the task exists."""
        if self.published:
            return
        busy, wait = "task set is locked by another operation", self.context.limits.settle_wait
        with self._locked(self.home.state / ".task-set.lock", busy, wait), self.meta_lock():
            if os.path.lexists(self.record.path):
                raise ControlError("task_exists", f"another program has just made task {self.task_id}")
            self.record.write()
        self.published = True
        self.journal.keep_unwritten_record(None)

    # The runtime.

    @property
    def backend(self) -> Backend:
        return self.view.backend

    def require(self, *capabilities: Capability) -> None:
        self.view.require(self.verb, *capabilities)

    def recorded_harness(self) -> Harness | None:
        """The record's harness. An unknown one is an error, unless we launched it and so know its process."""
        recorded = self.record.harness
        harness = self.context.harnesses.family(recorded)
        if harness is None and not self.view.pin("fm_agent"):
            raise ControlError(
                "unknown_harness",
                f"task {self.task_id} has harness '{recorded}', which has no verified control mechanics",
                next_step="declare that harness in config/controlplane.toml",
            )
        return harness

    def observe(self) -> Observation:
        return look(self.context, self.view, forced=self.force)

    # The journal and the history.

    @contextlib.contextmanager
    def journalled(self, seen: Observation | None, **entries: Unpack[State]) -> Iterator[None]:
        """Journal that the verb has begun, and then either its end or its failure."""
        begun = State() if self.journal.unfinished == self.verb else NO_RUN.copy()
        if seen and seen.where.pane and seen.where.root:
            # Once the agent is gone, nothing else tells an unpinned pane from a split beside it.
            pane = ProvenPane.of(seen.where.pane, seen.where.root, seen.census.table)
            begun["sighting"] = {"endpoint": self.view.endpoint_generation, "pane": pane}
        self.stage(
            "begin",
            **(begun | entries | State(verb=self.verb, failure=None) | self.receipt(None)),
        )
        try:
            yield
        except BaseException as error:
            raise self.note_failure(error) from error
        if self.journal.unfinished:
            self.journal.put(**(NO_RUN | self.receipt(self.view.pin("fm_agent"))))

    def receipt(self, agent_pin: str | None) -> State:
        """Return the journal entries which tell a rerun that its command has finished with this task.

        With no pin, it has only begun. The receipts of other commands stay for as long as those can be rerun.
        """
        others = {
            attempt: pin
            for attempt, pin in self._receipts.items()
            if attempt != self.attempt and any(self.home.state.glob(f".attempt-*-{attempt}"))
        }
        return State(
            attempt=self.attempt, served=agent_pin if self.attempt else None, receipts=others or None
        )

    @property
    def _receipts(self) -> dict[str, str]:
        state = self.journal.state
        attempt, pin = state["attempt"], state["served"]
        return {**(state["receipts"] or {}), **({attempt: pin} if attempt and pin else {})}

    @property
    def was_served(self) -> bool:
        """Whether this command did its work here before it was cut short, for an agent that still runs."""
        return bool(self.attempt and find_pinned(self._receipts.get(self.attempt)))

    def stage(self, name: str, **entries: Unpack[State]) -> None:
        """Journal the step that comes next."""
        self._stage = entries["stage"] = name
        self.journal.put(**entries)
        if name in _SLOW_STAGES:
            self.context.listener(Event("waiting", f"{self.task_id}: {_SLOW_STAGES[name]}"))

    def note_failure(self, error: BaseException) -> ControlError:
        failure = as_control_error(error)
        failure.stage = failure.stage or self._stage
        failure.suggest("run the same command again; it goes on from here")
        if self.journal.unfinished:
            with contextlib.suppress(OSError):
                self.journal.put(
                    failure={"code": failure.code, "stage": failure.stage, "message": failure.message}
                )
        return failure

    def log(self, event: str, message: str) -> None:
        if not self.dry_run:
            history.append(self.home, self.task_id, self.verb, event, message)
