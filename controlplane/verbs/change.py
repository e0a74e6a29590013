"""The one path, which every verb that changes a task takes.

Its imports are late so that `--help`, which needs only the requests, starts quickly.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from controlplane.effects import Effect
from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.results import (
    Delegated,
    Done,
    DryRun,
    Instead,
)
from controlplane.store.record import NO_TASK
from controlplane.verbs.request import DRY_RUN, Option, TaskRequest

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.endpoints.transaction import Transaction
    from controlplane.processes.table import Process
    from controlplane.verbs.premise import Premise
    from controlplane.worktrees.moves import Move


D = TypeVar("D", bound=Done, covariant=True)


class Plan(NamedTuple, Generic[D]):
    """What a checked verb is going to do: a dry run lists its `steps`, and any other calls `apply`."""

    steps: Callable[[], Sequence[str]]
    apply: Callable[[], D]


@dataclass(frozen=True)
class Change(TaskRequest[D]):
    """A verb that changes a task. It declares what it is, and implements `check`."""

    #: It stops or repairs, which has to work whatever setting or plugin is broken.
    is_a_way_out: ClassVar[bool] = False
    #: firstmate's words, where this verb has its own.
    when_busy: ClassVar[str] = "another lifecycle action is already running for task {task}"
    when_missing: ClassVar[str] = NO_TASK

    dry_run: bool = field(default=False, kw_only=True, metadata={"option": Option(DRY_RUN)})

    @property
    def changes(self) -> bool:
        return True

    @property
    def needs_room(self) -> bool:
        """Stopping an agent, talking to it and removing a task all work on a full disk."""
        return not (self.is_a_way_out or self.needs_agent or self.removes_task)

    def open(self, txn: Transaction) -> Plan[D] | None:
        """Give the task its valid record, and finish an earlier command's cleanup.

        Return a plan only if no record is left for the gates to judge.
        """
        from controlplane.agents import leftovers

        txn.resolve(self.when_missing)
        leftovers.retry(txn, must_succeed=self.starts_agent)
        if not txn.dry_run:
            _settle_worktree(txn)
        return None

    def check(self, txn: Transaction) -> Plan[D]:
        """Refuse whatever can be refused, changing nothing."""
        raise NotImplementedError

    def run(self, context: Context, task: str, premise: Premise | None = None) -> D | Instead:
        """`premise` is what was true of the task when it was picked, perhaps minutes ago."""
        self.admit(context)
        txn = self._transaction(context, task)
        txn.attempt = premise.attempt if premise else None
        if not self.makes_task:
            context.home.require()
            if premise:  # a plugin may take the verb over before the lock
                premise.require_same_task(context.home, task)
            if _loads(txn):
                if (status := self.call_hook(context, "fm_delegate", call=txn.call)) is not None:
                    return Delegated(result="delegated", task=task, status=status)
                context.caller.is_stopped_too |= not self.dry_run and self.stops_caller(context, task)
        if context.caller.is_stopped_too and not context.caller.in_worker:
            from controlplane.verbs.worker import run_detached

            result: D | Instead = run_detached(context, self, task, premise)
            return result
        try:
            with txn:
                self._lock(txn)
                outcome = self.proceed(txn, premise)
        except BaseException as error:
            failure = as_control_error(error)
            self._note_end(txn, "failed", f"{failure.prefix}: {failure.message}")
            raise
        finally:
            context.release()
        self._note_end(txn, outcome.result, " ".join(outcome.lines[:1]))
        if Effect.AGENT_STARTED in context.effects and self.starts_agent and txn.journal.state["typing"]:
            from controlplane.verbs.courier import dispatch

            dispatch(context, txn)
        return outcome

    def run_as_picked(self, context: Context, task: str, premise: Premise) -> D | Instead:
        return self.run(context, task, premise)

    def admit(self, context: Context) -> None:
        if not self.is_a_way_out:
            context.require_sound()
        self.call_hook(context, "fm_admit", verb=self.name)

    def call_hook(self, context: Context, hook: str, **arguments: object) -> Any:
        """A way out goes on past a plugin that crashes. One that refuses still stops it."""
        if self.is_a_way_out:
            return context.plugins.call_past_crashes(hook, **arguments)
        return context.plugins.call(hook, **arguments)

    def done_before(self, txn: Transaction) -> D:
        """What a rerun makes of a task that its command was through with."""
        from controlplane.verbs.premise import Stale

        raise Stale(txn.task_id, "this command had done it before it was cut short")

    def proceed(self, txn: Transaction, premise: Premise | None = None) -> D | Instead:
        """From the record to the result. The locks are held."""

        if premise:
            premise.require_same_task(txn.home, txn.task_id)
        plan, earlier = self.open(txn), []
        if plan is None:
            if txn.was_served:
                return self.done_before(txn)
            if premise:
                premise.require(txn)
            self.call_hook(txn.context, "fm_check", call=txn.call)
            plan = self.check(txn)
            if premise and self.stops_agent and not self.dry_run:
                premise.require(txn)  # the checks may have waited for a person, a command or a remote
            if txn.healed:
                earlier.append(f"bind the record to {txn.view.target}, whose label is proven")
            earlier += [f"clean up {each}" for each in txn.journal.leftovers()]
        if self.dry_run:
            return DryRun.of(self.name, txn.task_id, [*earlier, *plan.steps()])
        try:
            return plan.apply()
        except BaseException as error:
            # These can fall between a change and the note of it.
            if as_control_error(error).code in ("interrupted", "program_timeout") and not txn.context.effects:
                txn.changed(Effect.STEP_BEGUN)
            raise

    def stops_caller(self, context: Context, task: str) -> bool:
        """Whether running it may end the caller."""
        from controlplane.endpoints.membership import belongs_to_task

        def suspect(process: Process) -> bool:
            on_a_pane = self.removes_task and process.tty is not None
            return on_a_pane or bool(context.harnesses.matcher.match(process))

        txn = self._transaction(context, task)
        if not self.stops_agent or not _loads(txn):
            return False
        return belongs_to_task(context.caller, context.home, txn.record, txn.journal, suspect)

    def _transaction(self, context: Context, task: str) -> Transaction:
        from controlplane.endpoints.transaction import Transaction

        options = self.given()
        force, dry = options.pop("force", False), options.pop("dry_run", False)
        txn = Transaction(context, self.name, task, options, force=force, dry_run=dry)
        txn.needs_room = self.needs_room
        return txn

    def _lock(self, txn: Transaction) -> None:
        if self.makes_task and not self.dry_run:
            txn.home.make()
        take_control(txn, self.when_busy)
        if self.starts_agent:
            txn.hold_spawn_lock()
        if self.removes_task:
            txn.releases.enter_context(txn.meta_lock())

    def _note_end(self, txn: Transaction, event: str, message: str) -> None:
        if txn.context.effects:
            txn.log(event, message)
        if txn.context.caller.is_stopped_too:
            # Nobody may be left to hear it.
            with suppress(ControlError, OSError), self._transaction(txn.context, txn.task_id) as report:
                take_control(report)
                report.load()
                ended: dict[str, Any] = {"verb": self.name, "ok": event != "failed", "message": message}
                report.journal.put(worker={**ended, "at": int(time.time())})


def take_control(txn: Transaction, when_busy: str = Change.when_busy) -> None:
    """Take the control lock, and see to it that no program of an earlier holder still runs."""
    from controlplane import programs
    from controlplane.agents import leftovers

    txn.hold_lock(txn.home.lock_path("control", txn.task_id), when_busy.format(task=txn.task_id))
    if not txn.dry_run:
        if (ledger := txn.home.ledger_path(txn.task_id)).is_symlink():
            leftovers.end_orphaned_program(txn)
        txn.releases.enter_context(programs.noted_in(ledger))


def require_stopped(txn: Transaction, next_step: str) -> None:
    if agents := txn.observe().agents:
        message = f"the agent of task {txn.task_id} is running: {agents[0]}"
        raise Refusal("agent_alive", message, next_step=next_step, stage="observe")


def _loads(txn: Transaction) -> bool:
    """Return whether the record can be read. The verb reports any error later, under the lock."""
    with suppress(ControlError, OSError):
        txn.load()
        return True
    return False


def put_worktree_back(txn: Transaction) -> None:
    """A removal may have been killed with the worktree set aside, and git not yet told."""
    if txn.call.recall("worktree.aside"):
        from controlplane.worktrees import aside

        if aside.put_back(txn.call):
            txn.journal.put(releasing=None)


def _settle_worktree(txn: Transaction) -> None:
    if txn.call.recall("landing.places") or txn.call.recall("landing.scratch"):
        from controlplane.landing import unfinished

        unfinished.settle_after(txn.call)
    put_worktree_back(txn)
    if txn.view.tag and not txn.view.tag.names(txn.home.state, txn.task_id):
        from controlplane.worktrees import moves

        # What went with the record is followed unasked. A project found elsewhere may be a backup.
        if (move := moves.find(txn.home, txn.task_id, txn.record)) and move.what == "home":
            follow(txn, move)


def follow(txn: Transaction, move: Move) -> None:
    move.repair(txn.home, txn.task_id)
    txn.rewrite(move.fields)
    txn.changed(Effect.MOVE_FOLLOWED, move.what, move.new)
    txn.context.say(f"task {txn.task_id}: {move}; its record and git's links now say so")
