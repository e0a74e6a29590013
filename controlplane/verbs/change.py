"""The one path, which every verb that changes a task takes.

Its imports are late so that `--help`, which needs only the requests, starts quickly.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from controlplane.errors import ControlError, Refusal, as_control_error
from controlplane.outcome import Outcome, dry_run
from controlplane.store.record import NO_TASK
from controlplane.verbs.request import DRY_RUN, Option, R, TaskRequest

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.endpoints.transaction import Transaction
    from controlplane.processes.table import Process
    from controlplane.verbs.premise import Premise
    from controlplane.worktrees.moves import Move


class Plan(NamedTuple):
    """What a checked verb is going to do: a dry run lists its `steps`, and any other calls `apply`."""

    steps: Callable[[], Sequence[str]]
    apply: Callable[[], Outcome]


@dataclass(frozen=True)
class Change(TaskRequest[R]):
    """A verb that changes a task. It declares what it is, and implements `check`."""

    name: ClassVar[str]  #: What plugins and the journal call it.
    makes_task: ClassVar[bool] = False
    needs_agent: ClassVar[bool] = False
    wakes_agent: ClassVar[bool] = False
    starts_agent: ClassVar[bool] = False
    stops_agent: ClassVar[bool] = False
    #: It takes the pane and the worktree away, and holds the meta lock to its end.
    removes_task: ClassVar[bool] = False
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

    def open(self, task: Transaction) -> Plan | None:
        """Give the task its valid record, and finish an earlier command's cleanup.

        Return a plan only if no record is left for the gates to judge.
        """
        from controlplane.agents import leftovers

        task.resolve(self.when_missing)
        leftovers.retry(task, must_succeed=self.starts_agent)
        if not task.dry_run:
            _settle_worktree(task)
        return None

    def check(self, task: Transaction) -> Plan:
        """Refuse whatever can be refused, changing nothing."""
        raise NotImplementedError

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Outcome:
        """`premise` is what was true of the task when it was picked, perhaps minutes ago."""
        self.admit(context)
        call = self._transaction(context, task)
        call.attempt = premise.attempt if premise else None
        if not self.makes_task:
            context.home.require()
            if premise:  # a plugin may take the verb over before the lock
                premise.require_same_task(context.home, task)
            if _loads(call):
                if (status := self.call_hook(context, "fm_delegate", call=call)) is not None:
                    return Outcome([], {"result": "delegated", "task": task}, status)
                context.caller.is_stopped_too |= not self.dry_run and self.stops_caller(context, task)
        if context.caller.is_stopped_too and not context.caller.in_worker:
            from controlplane.verbs.worker import run_detached

            return run_detached(context, self, task, premise)
        try:
            with call:
                self._lock(call)
                outcome = self.proceed(call, premise)
        except BaseException as error:
            failure = as_control_error(error)
            self._note_end(call, "failed", f"{failure.prefix}: {failure.message}")
            raise
        finally:
            context.release()
        self._note_end(call, outcome.data["result"], " ".join(outcome.lines[:1]))
        return outcome

    def run_as_picked(self, context: Context, task: str, premise: Premise) -> Outcome:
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

    def done_before(self, txn: Transaction) -> Outcome:
        """What a rerun makes of a task that its command was through with."""
        from controlplane.verbs.premise import stale

        raise stale(txn.task, "this command had done it before it was cut short")

    def proceed(self, task: Transaction, premise: Premise | None = None) -> Outcome:
        """From the record to the result. The locks are held."""
        from controlplane.agents import leftovers

        if premise:
            premise.require_same_task(task.home, task.task)
        plan, earlier = self.open(task), []
        if plan is None:
            if task.was_served:
                return self.done_before(task)
            if premise:
                premise.require(task)
            self.call_hook(task.context, "fm_check", call=task)
            plan = self.check(task)
            if premise and self.stops_agent and not self.dry_run:
                premise.require(task)  # the checks may have waited for a person, a command or a remote
            earlier = [f"bind the record to {task.view.target}, whose label is proven"] * task.healed
            earlier += [f"clean up {each}" for each in leftovers.describe(task.journal)]
        if self.dry_run:
            return dry_run(self.name, task.task, [*earlier, *plan.steps()])
        return plan.apply()

    def stops_caller(self, context: Context, task: str) -> bool:
        """Whether running it may end the caller."""
        from controlplane.endpoints.membership import belongs_to_task

        def suspect(process: Process) -> bool:
            on_a_pane = self.removes_task and process.tty is not None
            return on_a_pane or bool(context.harnesses.matcher.match(process))

        call = self._transaction(context, task)
        if not self.stops_agent or not _loads(call):
            return False
        return belongs_to_task(context.caller, context.home, call.record, call.journal, suspect)

    def _transaction(self, context: Context, task: str) -> Transaction:
        from controlplane.endpoints.transaction import Transaction

        options = self.given()
        force, dry = options.pop("force", False), options.pop("dry_run", False)
        txn = Transaction(context, self.name, task, options, force=force, dry_run=dry)
        txn.needs_room = self.needs_room
        return txn

    def _lock(self, task: Transaction) -> None:
        if self.makes_task and not self.dry_run:
            task.home.make()
        take_control(task, self.when_busy)
        if self.starts_agent:
            task.hold_spawn_lock()
        if self.removes_task:
            task.releases.enter_context(task.meta_lock())

    def _note_end(self, call: Transaction, event: str, message: str) -> None:
        if call.context.changes:
            call.log(event, message)
        if call.context.caller.is_stopped_too:
            # Nobody may be left to hear it.
            with suppress(ControlError, OSError), self._transaction(call.context, call.task) as report:
                take_control(report)
                report.load()
                ended: dict[str, Any] = {"verb": self.name, "ok": event != "failed", "message": message}
                report.journal.put(worker={**ended, "at": int(time.time())})


def take_control(task: Transaction, when_busy: str = Change.when_busy) -> None:
    """Take the control lock, and see to it that no program of an earlier holder still runs."""
    from controlplane import programs
    from controlplane.agents import leftovers

    task.hold_lock(task.home.lock_path("control", task.task), when_busy.format(task=task.task))
    if not task.dry_run:
        if (ledger := task.home.ledger_path(task.task)).is_symlink():
            leftovers.end_orphaned_program(task)
        task.releases.enter_context(programs.noted_in(ledger))


def require_stopped(task: Transaction, next_step: str) -> None:
    if agents := task.observe().agents:
        message = f"the agent of task {task.task} is running: {agents[0]}"
        raise Refusal("agent_alive", message, next_step=next_step, stage="observe")


def _loads(task: Transaction) -> bool:
    """If not, the verb says what is wrong, under the lock."""
    with suppress(ControlError, OSError):
        task.load()
        return True
    return False


def put_worktree_back(task: Transaction) -> None:
    """A removal may have been killed with the worktree set aside, and git not yet told."""
    if task.recall("worktree.aside"):
        from controlplane.worktrees import aside

        if aside.put_back(task):
            task.journal.put(releasing=None)


def _settle_worktree(task: Transaction) -> None:
    if task.recall("landing.places") or task.recall("landing.scratch"):
        from controlplane.landing import unfinished

        unfinished.settle_after(task)
    put_worktree_back(task)
    if task.view.tag and not task.view.tag.names(task.home.state, task.task):
        from controlplane.worktrees import moves

        # What went with the record is followed unasked. A project found elsewhere may be a backup.
        if (move := moves.find(task.home, task.task, task.record)) and move.what == "home":
            follow(task, move)


def follow(task: Transaction, move: Move) -> None:
    move.repair(task.home, task.task)
    task.rewrite(move.fields)
    task.changed(f"followed its {move.what} to {move.new}")
    task.context.say(f"task {task.task}: {move}; its record and git's links now say so")
