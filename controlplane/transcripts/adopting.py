"""Finding a conversation that somebody began by hand, so that a task can take it over."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from controlplane.errors import ControlError
from controlplane.harnesses.conversation import ID, START, NothingToResume, own_conversation
from controlplane.harnesses.harness import Harness
from controlplane.harnesses.history import READERS, Conversation
from controlplane.harnesses.stores import Search
from controlplane.paths import canonical
from controlplane.text import printable
from controlplane.transcripts.finding import find
from controlplane.transcripts.formats import KNOWN

_LISTED = 5


class Adoptable(NamedTuple):
    harness: Harness
    conversation: Conversation

    @property
    def fields(self) -> dict[str, str]:
        """The keys with which a record makes it the task's own, to be resumed."""
        return {
            ID: self.conversation.id,
            START: f"{self.harness.name}:{int(self.conversation.started * 1000)}:",
        }


def begun_by_hand(
    folder: str,
    harnesses: Iterable[Harness],
    conversation: str | None = None,
    variable: Callable[[str], str | None] = os.getenv,
) -> Adoptable:
    """The conversation with that id, or else the last one written, among those begun in `folder`.

    Of harnesses that share a store, the first has it. Raises `no_conversation` if there is none.
    """
    folder = canonical(folder)
    found = sorted(
        (
            each
            for harness in harnesses
            if harness.resume and harness.history
            for each in _stored(harness, folder, variable, with_scripted=bool(conversation))
        ),
        key=lambda each: -each.conversation.written,
    )
    for each in found:
        if not conversation or each.conversation.id == conversation:
            # This refuses what a resume would, such as an id that reads as an option.
            with contextlib.suppress(NothingToResume):
                own_conversation(
                    {"worktree": folder, **each.fields}, each.harness, _as_agent(each.harness, variable)
                )
                return each
    which = f"no conversation '{printable(conversation)}'" if conversation else "no conversation"
    there = {each.conversation.id: each.harness.name for each in reversed(found)}
    raise ControlError(
        "no_conversation",
        f"{which} was begun in {folder}",
        details=[f"{name} has {printable(str(known))} there" for known, name in reversed(there.items())][
            :_LISTED
        ],
        next_step="give --worktree the folder that it was begun in, or leave out --resume",
    )


def _stored(
    harness: Harness, folder: str, variable: Callable[[str], str | None], *, with_scripted: bool
) -> Iterator[Adoptable]:
    search = Search(folder, 0, _as_agent(harness, variable))
    scripted = set()
    if not with_scripted and harness.history in KNOWN:
        scripted = {each.id for each in find(harness.history, search, (), {}) if each.scripted}
    for each in READERS[harness.history](search):
        if each.id not in scripted:
            yield Adoptable(harness, each)


def _as_agent(harness: Harness, variable: Callable[[str], str | None]) -> Callable[[str], str | None]:
    return lambda name: harness.environment.get(name) or variable(name)
