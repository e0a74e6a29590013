"""Telling the tab that we asked for from another with the same title. zellij 0.43 does not say."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from controlplane.sdk import Pane
from fm_backend_zellij.processes import works_in

_LISTING_LAG = 2  # seconds after which a tab with no terminal is not one that is still opening


class NewTab:
    """`namesakes` and `panes` are the number of tabs with the title, and their terminals, beforehand.

    `older_pids` are the first processes of the server's panes, just before the request.
    """

    def __init__(self, directory: Path, namesakes: int, panes: Sequence[Pane], older_pids: set[int]) -> None:
        self._directory = directory
        self._older_pids = older_pids
        self._older_ids = {pane.id for pane in panes}
        self._empty = max(namesakes - len(_tabs(panes)), 0)
        self._short_since: float | None = None

    def candidates(self, panes: Sequence[Pane]) -> list[Pane]:
        """Of the terminals under the title, those whose whole tab is new."""
        older = _tabs([pane for pane in panes if self._is_older(pane)])
        return [pane for pane in panes if pane.container not in older]

    def choose(self, namesakes: int, panes: Sequence[Pane], born: set[int]) -> str | None:
        """Our tab, if one is shown to be. `born` came with the request, and still run."""
        new = self.candidates(panes)
        if not new or not self._is_whole(namesakes - len(_tabs(panes))):
            return None
        # Either sign can fail alone: an rc file may move the shell, and a layout's shell may start late.
        by_birth = _tabs([pane for pane in new if may_be_born(pane, born)])
        by_place = _tabs([pane for pane in new if works_in(pane.pid, self._directory)])
        if len(_tabs(new)) > 1 and by_birth != by_place:
            return None
        shown = by_birth | by_place
        return shown.pop() if len(shown) == 1 else None

    def _is_older(self, pane: Pane) -> bool:
        return pane.pid in self._older_pids if pane.pid else pane.id in self._older_ids

    def _is_whole(self, unlisted: int) -> bool:
        """Whether every tab with the title is in sight. One that is not may be ours."""
        if not 0 < unlisted <= self._empty:
            return unlisted == 0
        self._short_since = self._short_since or time.monotonic()
        return time.monotonic() - self._short_since > _LISTING_LAG


def may_be_born(pane: Pane, born: set[int]) -> bool:
    """Where environments are hidden, no pane has a pid, and any may hold a process."""
    return pane.pid in born if pane.pid else bool(born) and not pane.dead


def _tabs(panes: Sequence[Pane]) -> set[str]:
    return {pane.container for pane in panes}
