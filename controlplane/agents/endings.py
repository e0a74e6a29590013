"""The transcript as a witness: how it says that the last turn ended."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.agents.turns import Turns
from controlplane.context import Context
from controlplane.endpoints.view import TaskView
from controlplane.processes.table import Process
from controlplane.store.signals import Signal

if TYPE_CHECKING:
    from controlplane.transcripts.values import Turn


def transcripts_ending(
    context: Context, view: TaskView, turns: Turns, agents: Sequence[Process] = ()
) -> Signal | None:
    """Return how the last turn ended, by the transcript.

    None if it has not ended, or if the hooks have already told.
    """
    launched, last = turns.launched, turns.last
    if not launched or (last and last.kind in ("ended", "interrupted")) or (last is None and turns.heard):
        return None
    turn = transcripts_turn(context, view, turns, agents)
    if turn is None or turn.state == "under_way":
        return None
    return Signal(turn.state, turn.at, launched.launch, resets_at=turn.resets_at)


def transcripts_turn(
    context: Context, view: TaskView, turns: Turns, agents: Sequence[Process] = ()
) -> Turn | None:
    """Return how the last turn stands in the transcript, if there is one."""
    launched, harness = turns.launched, context.harnesses.family(view.record.harness)
    if not (launched and harness and harness.history):
        return None
    from controlplane.transcripts.turns import last_turn, transcript_of
    from controlplane.transcripts.values import Transcript

    def variable(name: str) -> str | None:
        values = [each.variable(name) for each in agents] or [harness.environment.get(name), os.getenv(name)]
        return next(filter(None, values), None)

    named = turns.conversations.get(turns.conversation or "")
    if named and named.transcript:
        transcript: Transcript | None = Transcript(harness.history, named.transcript, named.id)
    else:
        transcript = transcript_of(
            harness, view.worktree, variable, conversation=turns.conversation, since=launched.at
        )
    turn = last_turn(transcript) if transcript else None
    # An earlier task at the same path has transcripts there too.
    return turn if turn and turn.at >= (turns.first_at or 0) else None
