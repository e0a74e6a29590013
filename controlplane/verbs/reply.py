"""`fm-control <task> reply`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from controlplane import next_steps
from controlplane.agents import speech
from controlplane.agents.activity import mark_seen, reading_now
from controlplane.agents.turns import turns_of
from controlplane.context import Context
from controlplane.endpoints.resolve import look, read_view
from controlplane.errors import ControlError, misuse
from controlplane.results import Fields, Result
from controlplane.transcripts.formats import KNOWN
from controlplane.verbs.request import TaskRequest, option
from controlplane.waiting import wait_for

#: A transcript may be written a moment after the hook that ends the turn.
_TRANSCRIPT_LAG = 3


class Said(Fields):
    text: str
    at: float


class Replies(Result):
    task: str
    reply: str  #: The last one.
    replies: Sequence[Said]


@dataclass(frozen=True, kw_only=True)
class Reply(TaskRequest[Replies]):
    """The agent's last message, whole, from its transcript. The agent need not be running."""

    name = "reply"

    last: int | None = option("this many, oldest first", "N", convert=int)
    unseen: bool = option("do not count this as having looked at the task")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.last is not None and self.last < 1:
            raise misuse("--last must be 1 or more")

    def run(self, context: Context, task: str) -> Replies:
        view = read_view(context, task)
        seen = look(context, view)
        if not (found := speech.replies(context, view, seen.agents, last=self.last or 1)):
            harness = context.harnesses.family(view.record.harness)
            is_read = harness and harness.history in KNOWN
            cause = (
                "its transcript has none yet"
                if is_read
                else f"{view.record.harness} keeps no transcript that is read"
            )
            raise ControlError(
                "no_reply", f"task {task} has no reply: {cause}", next_step=next_steps.control(task, "peek")
            )
        if not self.unseen:
            mark_seen(context, view, seen, view.screen(seen.where.pane))
        return Replies(
            task=task, reply=found[-1].text, replies=[Said(text=each.text, at=each.at) for each in found]
        )


def reply_since(context: Context, task: str, moment: float | None) -> str | None:
    """The reply to the message that began a turn at `moment`, or else to the last one that we gave.

    A turn that has failed or was interrupted leaves only an earlier one.
    """
    view = read_view(context, task)
    seen, harness = look(context, view), context.harnesses.family(view.record.harness)
    if not (harness and harness.history in KNOWN):
        return None
    if reading_now(context, view, seen).ending == "interrupted":
        return None
    turns = turns_of(view)
    since = moment or max(turns.prompted_at or 0, turns.began_at or 0)
    has_transcript = speech.summary(context, view, seen.agents).usage is not None

    def newest() -> str | None:
        return next(
            (each.text for each in speech.replies(context, view, seen.agents) if each.at >= since), None
        )

    if text := wait_for(newest, _TRANSCRIPT_LAG if has_transcript else 0, longest_pause=0.3):
        mark_seen(context, view, seen, view.screen(seen.where.pane))
    return text
