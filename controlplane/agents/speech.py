"""What a task's agents have said and spent, going by their transcripts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.agents.turns import turns_of
from controlplane.context import Context
from controlplane.endpoints.view import TaskView
from controlplane.processes.table import Process
from controlplane.transcripts import tasks

if TYPE_CHECKING:
    from controlplane.transcripts.tasks import Summary
    from controlplane.transcripts.values import Reply


def summary(
    context: Context, view: TaskView, agents: Sequence[Process] = (), *, save: bool = True
) -> Summary:
    return tasks.summary_of(
        view.home,
        view.record,
        context.harnesses,
        variable=agents[0].variable if agents else None,
        conversations=list(turns_of(view).conversations),
        save=save,
    )


def replies(
    context: Context, view: TaskView, agents: Sequence[Process] = (), *, last: int = 1
) -> list[Reply]:
    """Oldest first."""
    return tasks.replies_of(
        view.home,
        view.record,
        context.harnesses,
        last=last,
        variable=agents[0].variable if agents else None,
        conversations=list(turns_of(view).conversations),
    )


def ends_in_a_question(reply: str) -> bool:
    """Whatever emphasis, quote or bracket closes after the mark."""
    return reply.rstrip(" \t\r\n*_`\"')]\N{RIGHT DOUBLE QUOTATION MARK}").endswith(
        ("?", "\N{FULLWIDTH QUESTION MARK}")
    )
