"""The `Call` that plugins get from a command which only reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from controlplane.context import Context
from controlplane.endpoints.membership import strangers_in
from controlplane.endpoints.resolve import look
from controlplane.endpoints.view import TaskView
from controlplane.paths import canonical


class ReadingCall:
    verb, force, dry_run = "status", False, True

    def __init__(self, context: Context, view: TaskView) -> None:
        self.task, self.record, self.home, self.config = view.task, view.record, view.home, context.config
        self.warn, self.recall = context.warn, view.journal.recall
        self.options: Mapping[str, Any] = {}
        self._context, self._view = context, view

    def changed(self, *_: object, **__: object) -> None:
        """As in a dry run, nothing is noted, stored or locked."""

    remember = hold_lock = changed

    def agent_runs(self) -> bool:
        seen = look(self._context, self._view)
        return bool(seen.agents or seen.others)

    def strangers(self, directory: Path) -> Sequence[str]:
        seen = look(self._context, self._view)
        return list(map(str, strangers_in(canonical(directory), self._view, seen, self._context.caller)))

    def wired_files(self) -> list[str]:
        return [path for paths in self._context.plugins.call("fm_wired_files", call=self) for path in paths]
