"""The `Call` that plugins and the worktree's code get: as much of a verb as they may use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.endpoints.membership import strangers_in
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.resolve import look
from controlplane.endpoints.view import TaskView
from controlplane.hookspecs import Runnable
from controlplane.paths import canonical
from controlplane.results import Done
from controlplane.store.home import Home
from controlplane.store.record import Record

if TYPE_CHECKING:
    from controlplane.endpoints.transaction import Transaction


class _Call:
    """The part of `hookspecs.Call` that is the same for a reader and for a verb."""

    task: str
    options: Mapping[str, Any]
    _context: Context

    @property
    def _view(self) -> TaskView:
        raise NotImplementedError

    def _observe(self) -> Observation:
        return look(self._context, self._view)

    @property
    def home(self) -> Home:
        return self._context.home

    @property
    def config(self) -> Mapping[str, Any]:
        return self._context.config

    @property
    def has_changed_anything(self) -> bool:
        return bool(self._context.effects)

    def say(self, message: str) -> None:
        self._context.say(message)

    def warn(self, message: str) -> None:
        self._context.warn(message)

    def holds_lock(self, path: Path) -> bool:
        return Path(canonical(path.parent), path.name) in self._context.locks_held

    def wired_files(self) -> list[str]:
        return [path for paths in self._context.plugins.call("fm_wired_files", call=self) for path in paths]

    def agent_runs(self) -> bool:
        seen = self._observe()
        return bool(seen.agents or seen.others)

    def strangers(self, directory: Path) -> Sequence[str]:
        found = strangers_in(canonical(directory), self._view, self._observe(), self._context)
        return [str(each) for each in found]

    def changed(self, what: str | Effect, *subjects: object) -> None:
        """A reader notes nothing."""

    def run_in(self, home: Home, request: Runnable, task: str) -> Done:
        ours = self._context
        context = Context(home, ours.caller, ours.listener)
        context.warnings, context.locks_held = ours.warnings, ours.locks_held
        try:
            return request.run(context, task)
        except BaseException:
            for happened in context.effects:
                self.changed(f"for task {task}, {happened}")
            raise


class ReadingCall(_Call):
    """For a command that only reads. As in a dry run, nothing is noted, stored or locked."""

    verb, force, dry_run = "status", False, True

    def __init__(self, context: Context, view: TaskView) -> None:
        self.task, self.record, self.options = view.task, view.record, {}
        self._context, self._seen_view = context, view

    @property
    def _view(self) -> TaskView:
        return self._seen_view

    def recall(self, key: str) -> Any:
        return self._view.journal.recall(key)

    def remember(self, key: str, value: object) -> None:
        """A reader stores nothing."""

    def hold_lock(self, path: Path, busy_message: str, *, wait: float = 0) -> None:
        """A reader locks nothing."""


class VerbCall(_Call):
    """For a verb that changes a task. It follows the transaction, whose record may be rewritten."""

    def __init__(self, txn: Transaction, options: Mapping[str, Any]) -> None:
        self.verb, self.task, self.dry_run, self.options = txn.verb, txn.task_id, txn.dry_run, options
        self._context, self._txn = txn.context, txn

    @property
    def force(self) -> bool:
        return self._txn.force

    @property
    def record(self) -> Record:
        return self._txn.record

    @property
    def _view(self) -> TaskView:
        return self._txn.view

    def _observe(self) -> Observation:
        return self._txn.observe()

    def changed(self, what: str | Effect, *subjects: object) -> None:
        if isinstance(what, Effect):
            self._txn.changed(what, *subjects)
        else:
            self._txn.changed(Effect.OTHER, what)

    def recall(self, key: str) -> Any:
        return self._txn.journal.recall(key)

    def remember(self, key: str, value: object) -> None:
        if not self.dry_run:
            self._txn.journal.remember(key, value)

    def hold_lock(self, path: Path, busy_message: str, *, wait: float = 0) -> None:
        self._txn.hold_lock(path, busy_message, wait=wait)
