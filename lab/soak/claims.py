"""The invariant that "Nothing was changed" is true whenever it is said, and of every dry run."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from controlplane.testing import Sandbox
from lab.soak.commands import Command, Ending
from lab.soak.invariants import Breach
from lab.soak.slots import Slot
from lab.soak.spans import SERVER_KILL, Spans
from lab.soak.turns import Turns

#: What a command notes in a record for itself, and no user would call a change.
_BOOKKEEPING = ("fm_instance", "fm_agent", "fm_landed")
# An agent may be this late in reading a key from the command before.
_KEYS_IN_FLIGHT = 0.5


def says_unchanged(command: Command, ending: Ending) -> bool:
    if ending.code == "outcome_unknown":
        return False
    in_words = "nothing was changed" in (ending.message if command.among else ending.said).lower()
    return in_words or ending.reply.get("changes") == [] or "--dry-run" in command.words


class Before:
    """A task as it is before a command, for as long as no other step comes to it."""

    def __init__(self, sandbox: Sandbox, slot: Slot) -> None:
        self._sandbox, self.slot = sandbox, slot
        self._visits, self._began = slot.turn.visits, time.time()
        self._is_alone = slot.turn.holders <= 1
        # The git, launch line or signal of a command that was cut short may still be taking effect.
        self._is_at_rest = not slot.unfinished
        self._quiet_from = max(self._began, slot.turn.left_at + _KEYS_IN_FLIGHT)
        self._stored, self._files = (
            (self._look_in_home(), self._look_in_git()) if self._is_alone else ({}, {})
        )

    def judge(self, command: Command, ending: Ending, turns: Turns, spans: Spans) -> bool:
        """Raise if the task has changed. Return whether that could be told."""
        task = self.slot.task
        if not self._is_alone:
            return False
        changes = _differences(self._stored, self._look_in_home())
        if self._is_at_rest and not spans.since(self._began, SERVER_KILL):
            events = turns.events(task, ("start", "input", "signal"), self._quiet_from)
            changes += [f"its agent noted '{event}'" for event in events]
            if not turns.has_worked(task, self._began):
                changes += _differences(self._files, self._look_in_git())
        if self.slot.turn.visits != self._visits:
            return False
        if changes:
            raise untrue(command, task, ending, "; ".join(changes))
        return True

    def _look_in_home(self) -> dict[str, object]:
        data = self._sandbox.home / "data" / self.slot.task
        record = {key: value for key, value in (self.slot.record or {}).items() if key not in _BOOKKEEPING}
        return {
            **record,
            **{name: _text(data / name) for name in ("brief.md", "queued-brief.md")},
            "rescues": sorted(name for name in _listing(data / "rescues") if not name.startswith(".")),
        }

    def _look_in_git(self) -> dict[str, object]:
        git_dir, task = self._sandbox.project / ".git", self.slot.task
        return {
            **{f"the file {name}": stamp for name, stamp in _listing(self.slot.worktree).items()},
            "its branch": _text(git_dir / "refs/heads/fm" / task),
            "its HEAD": _text(git_dir / "worktrees" / task / "HEAD"),
        }


def untrue(command: Command, task: str, ending: Ending, changes: str) -> Breach:
    said = f"{command.verb} ended in {ending.code} ({ending.message}) and said that nothing was changed"
    return Breach("unchanged", task, f"{said}, but: {changes}\n{ending.said}")


def _differences(before: dict[str, object], after: dict[str, object]) -> list[str]:
    keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return [f"{key} was {before.get(key)!r} and is {after.get(key)!r}" for key in keys]


def _text(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return path.read_text()
    return None


def _listing(folder: Path) -> dict[str, int]:
    """Names and sizes. A file that was changed and then put back is as it was."""
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        return {entry.name: entry.stat().st_size for entry in entries}
    return {}
