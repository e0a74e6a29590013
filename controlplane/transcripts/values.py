"""What is read from a transcript."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

TurnState = Literal["under_way", "ended", "interrupted", "failed", "limited"]

# Control characters but tab and line feed, marks that reorder a line, and halves of a character.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """An agent's text, with whatever could steer a terminal spelt out as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


class Turn(NamedTuple):
    """How a turn stands. A program that was killed leaves its last one under way."""

    state: TurnState
    #: When it came to stand so, or for one under way its latest step, in seconds since the epoch.
    at: float
    #: The whole of its final message, if it has ended.
    reply: str = ""
    #: The program's own words, if it failed or is limited.
    error: str = ""
    resets_at: float | None = None
    #: Of one under way: whether a person's stopping it at this step would have changed the transcript.
    would_show_a_stop: bool = False


class Reply(NamedTuple):
    text: str
    at: float
    conversation: str


class Head(NamedTuple):
    """What a transcript says of itself."""

    id: str
    #: The folder that it was begun in; for gemini, that folder's hash.
    folder: str
    started: float
    subagent: bool = False
    #: The conversation that started this subagent, where the transcript names it.
    parent: str | None = None
    #: Whether a script ran it, with no terminal. A task's agent is never such a one, but may start one.
    scripted: bool = False


class Transcript(NamedTuple):
    #: Its format: a harness's `history`.
    history: str
    path: str
    #: Its conversation's id. A subagent that is filed under its parent has the parent's.
    id: str
    started: float = 0
    subagent: bool = False
    scripted: bool = False


class Tokens(NamedTuple):
    """Counts of tokens by kind, which do not overlap. `output` includes reasoning."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return sum(self)

    def plus(self, other: Tokens) -> Tokens:
        return Tokens(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def beyond(self, other: Tokens) -> Tokens:
        """How many more there are here, of each kind."""
        return Tokens(*(max(mine - theirs, 0) for mine, theirs in zip(self, other, strict=True)))


class Receipt(NamedTuple):
    """The tokens of one response."""

    #: The same wherever the response is repeated or copied.
    key: str
    at: float
    model: str
    tokens: Tokens
    provider: str = ""
    #: How many of `cache_write` are kept for an hour, which costs more.
    cached_for_an_hour: int = 0
    #: In US dollars. None until it has been priced, and for a model that has no price.
    cost: float | None = None


class Statement(NamedTuple):
    """A program's own totals for a conversation so far, by model. They include unlisted calls."""

    models: dict[str, Tokens]
    at: float = 0  #: 0 if it is not dated.


class Usage(NamedTuple):
    """What a task's agents have used, or the part of it that one model served."""

    tokens: Tokens
    #: An estimate in US dollars, at list prices, for the models that have one. None if none has.
    cost: float | None
    #: Whether the true figures may be higher: a line was skipped, or a model has no price.
    partial: bool
    by_model: dict[str, Usage]

    @property
    def unpriced(self) -> list[str]:
        """The models whose tokens are missing from `cost`."""
        return [model for model, usage in self.by_model.items() if usage.partial]
