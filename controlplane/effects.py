"""What a verb has changed so far. Code goes by an effect's kind; its words are for errors and the history."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple


class Effect(enum.Enum):
    #: Said by a plugin, or by another host, in its own words.
    OTHER = "{}"
    STEP_BEGUN = "began a step, which may have taken effect"
    HANDED_TO_WORKER = "handed the verb to a detached worker"

    RECORD_BOUND = "bound the record"
    INDEX_GIVEN = "gave the task the number {}"
    RECORD_REBUILT = "rebuilt the record of {}"
    LAUNCH_RECORDED = "recorded harness={} model={}"
    MOVE_FOLLOWED = "followed its {} to {}"
    ENDPOINT_DROPPED = "dropped the endpoint"
    NOTE_ADDED = "added the note"
    TASKS_QUEUED = "queued {} task(s)"
    RUNNER_ACTED = "acted on tasks, as fm-fleet events shows"
    DEQUEUED = "took the task out of the queue"
    FILE_WRITTEN = "wrote {}"

    RUNTIME_STARTED = "started {}"
    RUNTIME_CHANGED = "moved the task to {}"
    PANE_ASKED_FOR = "asked for a pane"
    PANE_OPENED = "opened a pane"
    PANE_CLOSED = "closed the pane"

    LAUNCH_LINE_GIVEN = "gave the pane the launch line"
    AGENT_STARTED = "started an agent"
    FOLDER_TRUSTED = "trusted the folder"
    AGENT_SIGNALLED = "signalled the agent"
    AGENT_STOPPED = "stopped the agent"
    OTHERS_STOPPED = "stopped the task's other processes"

    INTERRUPT_SENT = "sent the interrupt key"
    KEY_PRESSED = "pressed a key"
    TYPING_BEGUN = "began to put the text in the agent's box"
    PASTE_ENDED = "ended an open paste"
    MESSAGE_SENT = "sent the message"
    PROMPT_GIVEN = "gave the agent the prompt that a dialog had held back"
    HANDED_BACK = "handed it back to the agent"

    BRANCH_MADE = "made the branch {}"
    BRANCH_DELETED = "deleted the branch {}"
    WORKTREE_MADE = "made the worktree {}"
    WORKTREE_REMOVED = "removed the worktree {}"
    SLOT_RETURNED = "returned the pool slot {}"
    SETUP_RUN = "ran the project's set-up command"
    CLEANUP_RUN = "ran the project's cleanup command"
    WORK_RESCUED = "rescued the work as {}"
    FILES_RESTORED = "restored the files to {}"
    TEARDOWN_FINISHED = "finished an earlier teardown"
    LEFTOVERS_SETTLED = "cleaned up after an earlier command"
    SPAWN_UNDONE = "undid an unfinished spawn"

    WORK_COMMITTED = "committed what was uncommitted"
    HOOKS_CHANGED_FILES = "ran the commit's hooks, which changed files"
    HOOK_CHANGES_COMMITTED = "committed what the hooks had changed"
    BASE_CHANGED = "made {} the task's base"
    BASE_JOINED = "brought {} into the task"
    COMMITS_REPLAYED = "moved the task's own commits onto {}"
    BASE_MOVED = "moved {} to {:.9}"
    BASE_PUSHED = "pushed {}"
    BRANCH_CAUGHT_UP = "put the task's branch on what has landed"
    BRANCH_PUSHED = "pushed {} to {}"
    PULL_REQUEST_OPENED = "opened {}"


class Happened(NamedTuple):
    """An effect, and the names that it is about."""

    effect: Effect
    subjects: tuple[str, ...]

    def __str__(self) -> str:
        return self.effect.value.format(*self.subjects)


class Effects:
    """In order, and each once."""

    def __init__(self) -> None:
        self._happened: list[Happened] = []

    def add(self, effect: Effect, *subjects: object) -> Happened | None:
        """Return it if it is new."""
        happened = Happened(effect, tuple(map(str, subjects)))
        if happened in self._happened:
            return None
        self._happened.append(happened)
        return happened

    def forget(self, effect: Effect) -> None:
        """A later effect has taken its place."""
        self._happened = [each for each in self if each.effect is not effect]

    def keep_only(self, *effects: Effect) -> None:
        """The rest have been undone."""
        self._happened = [each for each in self if each.effect in effects]

    @property
    def sentences(self) -> list[str]:
        return list(map(str, self))

    def __contains__(self, effect: Effect) -> bool:
        return any(each.effect is effect for each in self)

    def __iter__(self) -> Iterator[Happened]:
        return iter(self._happened)

    def __len__(self) -> int:
        return len(self._happened)
