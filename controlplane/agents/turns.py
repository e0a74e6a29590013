"""What a task's signals add up to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from controlplane.endpoints.view import TaskView
from controlplane.store import signals
from controlplane.store.record import instance_of
from controlplane.store.signals import Signal

OPEN = ("began", "asked", "continued")
ENDINGS = ("ended", "interrupted", "failed", "limited")


class NamedConversation(NamedTuple):
    """A conversation that a hook has named."""

    harness: str
    id: str
    transcript: str | None  #: Its file, where the hook gave one.


@dataclass
class Turns:
    """Built by `add_up`, and only read after that."""

    first_at: float | None = None  #: The time of the task's first signal.
    #: The latest word on a turn: one of `OPEN` or `ENDINGS`, or `prompted` while none is known to have begun.
    last: Signal | None = None
    began_at: float | None = None  #: When the latest turn began.
    prompted_at: float | None = None  #: When we last gave a prompt.
    #: Over all launches, by id. The one that it was in last comes last.
    conversations: dict[str, NamedConversation] = field(default_factory=dict)

    # The rest is about the last launch.
    launched: Signal | None = None
    heard: bool = False  #: Whether any of its hooks has run.
    conversation: str | None = None
    quit_at: float | None = None  #: When its user quit the agent.

    @property
    def has_had_no_turn(self) -> bool:
        """Whether the last launch, such as a wake, has had neither a prompt nor a turn."""
        return self.launched is not None and (self.last is None or self.last.at < self.launched.at)

    def has_moved_since(self, moment: float) -> bool:
        """Whether a turn was prompted, went on or ended after it. A question's hook may lag its screen."""
        last_at = self.last.at if self.last and self.last.kind != "asked" else 0
        return max(last_at, self.began_at or 0, self.prompted_at or 0) > moment

    def is_of(self, view: TaskView) -> bool:
        """Whether the last launch is the one in the record. Another program may have made a later one."""
        return bool(self.launched and self.launched.launch == view.record.launch)


def add_up(told: Iterable[Signal]) -> Turns:
    turns, stopping = Turns(), False
    nested: set[str | None] = set()
    for signal in told:
        turns.first_at = turns.first_at or signal.at
        in_turn = turns.last is not None and turns.last.kind in OPEN
        if signal.kind == "launched":
            turns.launched, turns.heard, turns.conversation, turns.quit_at = signal, False, None, None
            stopping = False
            if turns.last and (in_turn or turns.last.background):
                turns.last = Signal("interrupted" if in_turn else "ended", turns.last.at, signal.launch)
        elif signal.kind == "prompted":
            turns.prompted_at = signal.at
            # A slash command may begin no turn. If it does, a hook says so.
            turns.last = (
                turns.last if in_turn or (signal.is_command and turns.heard and turns.last) else signal
            )
        elif not turns.launched or signal.launch != turns.launched.launch or signal.conversation in nested:
            continue
        elif signal.kind == "stopping":
            stopping = True
        elif signal.kind == "quit":
            turns.quit_at = None if stopping else signal.at
        elif in_turn and _is_another_agents_start(turns, signal):
            nested.add(signal.conversation)
        else:
            _add_hook(turns, signal)
    return turns


def _is_another_agents_start(turns: Turns, signal: Signal) -> bool:
    """Hooks that come in a variable also reach a copy of the agent that one of its tools starts."""
    is_another = turns.conversation is not None and signal.conversation not in (None, turns.conversation)
    return bool(turns.launched and turns.launched.inherited) and signal.source == "startup" and is_another


def _add_hook(turns: Turns, signal: Signal) -> None:
    turns.heard = turns.heard or signal.kind != "interrupted"  # that one may be ours
    if signal.conversation and signal.kind in ("opened", "began"):
        turns.conversation = signal.conversation
    if turns.launched and signal.conversation and signal.conversation == turns.conversation:
        known = turns.conversations.pop(signal.conversation, None)
        transcript = signal.transcript or (known.transcript if known else None)
        harness = turns.launched.harness or ""
        turns.conversations[signal.conversation] = NamedConversation(harness, signal.conversation, transcript)
    if signal.kind == "began":
        turns.began_at = signal.at
    if signal.kind in OPEN or signal.kind in ENDINGS:
        turns.last = signal


def signals_path(view: TaskView) -> Path:
    return signals.path(view.home, view.task, instance_of(view.record))


def turns_of(view: TaskView) -> Turns:
    return turns_in(signals_path(view))


def turns_in(path: Path) -> Turns:
    """From one of `signals.paths`, so also for a task that has been torn down."""
    with contextlib.suppress(OSError):
        about = path.stat()
        return _added_up(path, about.st_size, about.st_mtime_ns)
    return Turns()


@functools.lru_cache(maxsize=512)
def _added_up(path: Path, *_version: int) -> Turns:
    return add_up(signals.read(path))


def was_quit(view: TaskView) -> bool:
    """Whether its user quit the agent that we launched last."""
    turns = turns_of(view)
    return turns.is_of(view) and turns.quit_at is not None
