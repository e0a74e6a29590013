"""What was true of a task when it was picked. A verb checks it again under the task's lock.

Its imports are late so that `--help`, which needs only the requests, starts quickly.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from controlplane.errors import ControlError, Refusal, misuse
from controlplane.store.journal import Journal
from controlplane.store.record import instance_of, read_record

if TYPE_CHECKING:
    from controlplane.endpoints.transaction import Transaction
    from controlplane.store.home import Home

#: The code of the refusal when a premise no longer holds.
STALE = "choice_stale"


@dataclass(frozen=True, kw_only=True)
class Premise:
    """A task's instance, and the conditions under which it was picked. A field left out asks for nothing."""

    instance: str | None = None
    backend: str | None = None
    harness: str | None = None
    #: What it is meant to be: `running`, `stopped` or `asleep`.
    intent: str | None = None
    #: Its commits are all merged, and nothing is uncommitted.
    landed: bool = False
    #: It is no longer stacked on this branch, whose task was to land first.
    off_base: str | None = None
    #: Its pane is gone, or is another's.
    pane_gone: bool = False
    #: No agent runs.
    stopped: bool = False
    #: No agent is seen to work or to ask a question, unless it is the caller.
    no_turn: bool = False
    #: When its last turn began, and when it was last prompted. Another turn makes what was read of it stale.
    last_turn: Sequence[float | None] | None = None
    #: Its agent is seen to be idle, and has been for so many seconds.
    idle_for: float | None = None
    #: The id of the command that picked it, which has not yet done its work there.
    attempt: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}

    def require_same_task(self, home: Home, task: str) -> None:
        """Refuse if the task has gone, or another has its id."""
        if self.instance and (now := current_instance(home, task)) != self.instance:
            raise Stale(task, "another task has its id now" if now else "it has been removed meanwhile")

    def require(self, txn: Transaction) -> None:
        """Refuse unless every condition holds. The transaction has resolved its record."""
        # Git and the remotes are slow to answer, so the agent is looked at after them.
        if change := self._change_on_file(txn) or self._change_in_the_pane(txn):
            raise Stale(txn.task_id, change)

    def _change_on_file(self, txn: Transaction) -> str | None:
        recorded = txn.record.harness
        family = txn.context.harnesses.family(recorded)
        if self.backend and self.backend != txn.backend.name:
            return f"it is no longer on {self.backend}"
        if self.harness not in (None, recorded, family and family.name):
            return f"its harness is no longer {self.harness}"
        if self.intent and txn.journal.unfinished == "teardown":
            return "its teardown has begun meanwhile"
        if self.intent not in (None, intent := txn.journal.state["intent"] or "running"):
            return f"it is now meant to be {intent}"
        # In a dry run that task has not landed, and the premise is for whoever acts on the plan.
        if self.off_base and self.off_base == txn.record.base_branch and not txn.dry_run:
            return f"it is stacked on {self.off_base}, which has not landed"
        if self.last_turn:
            from controlplane.agents.turns import turns_of

            turns = turns_of(txn.view)
            if tuple(self.last_turn) != (turns.began_at, turns.prompted_at):
                return "its agent has had another turn meanwhile"
        # A teardown that has begun to remove the worktree has judged its work already.
        if self.landed and not txn.journal.state["releasing"]:
            from controlplane.endpoints.calls import ReadingCall
            from controlplane.worktrees.landed import has_landed

            if not has_landed(txn.record, ReadingCall(txn.context, txn.view).wired_files()):
                return "it now has work that has not landed"
        return None

    def _change_in_the_pane(self, txn: Transaction) -> str | None:
        if not (self.stopped or self.pane_gone or self.no_turn or self.idle_for is not None):
            return None
        from controlplane.agents.activity import activity_now
        from controlplane.agents.traffic import Traffic

        seen = txn.observe()
        if self.stopped and seen.agents:
            return "its agent has been started meanwhile"
        if self.pane_gone and seen.endpoint not in ("gone", "foreign"):
            return "its pane is no longer known to be gone"
        doing = activity_now(txn.context, txn.view, seen)
        tag = txn.context.caller.tag
        is_the_caller = tag and tag.names(txn.home.state, txn.task_id)
        if self.no_turn and doing in ("working", "blocked") and not is_the_caller:
            return "its agent has begun a turn meanwhile"
        if self.idle_for is not None:
            traffic = Traffic.of(seen.agents[0]) if doing == "idle" else None
            if not traffic or traffic.quiet_for < self.idle_for:
                return "its agent has not stayed idle"
        return None


def current_instance(home: Home, task: str) -> str | None:
    """The instance in the task's record, or else in the journal that a killed command has left."""
    with contextlib.suppress(ControlError, OSError):
        return instance_of(read_record(home, task))
    from controlplane.store import queue

    entry = queue.find(home, task)
    return entry.instance if entry else Journal(home.journal_path(task), None).instance


def to_text(premises: Mapping[str, Premise]) -> str:
    """Premises by task, as they travel to another host."""
    return json.dumps({task: premise.as_json() for task, premise in premises.items()})


def from_text(text: str | None) -> dict[str, Premise]:
    """A condition that this release cannot check is an error."""
    try:
        return {task: Premise(**fields) for task, fields in json.loads(text or "{}").items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise misuse(f"the conditions that came with this command cannot be checked: {error}") from None


class Stale(Refusal):
    """A premise no longer holds. `change` says how."""

    def __init__(self, task: str, change: str) -> None:
        self.change = change
        super().__init__(
            STALE,
            f"task {task} is no longer as it was when it was picked: {change}",
            next_step=f"fm-control {task} status, and then choose again",
            stage="observe",
        )
