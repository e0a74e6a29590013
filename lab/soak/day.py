"""The day's verbs, and the invariant that a message arrives once and whole."""

from __future__ import annotations

import hashlib
import itertools
import json
import random
from collections.abc import Sequence

from controlplane.testing import Sandbox
from lab.soak.commands import Command, Ending
from lab.soak.growing import GrowingFile
from lab.soak.invariants import Breach
from lab.soak.slots import Slot

VERBS = (
    *("send", "answer", "wait", "sleep", "diff", "check", "land", "update"),
    *("attach", "peek", "reply", "path", "log"),
)
#: They also answer for a task that has been torn down.
OUTLIVING = ("peek", "reply", "log")
#: What they may say of a task that other steps are working on. The soak cannot check these reasons.
REFUSALS = (
    *("agent_blocked", "agent_working", "draft_in_box", "no_question", "not_resumable", "timeout"),
    *("no_agent", "uncommitted_work", "worktree_unusable", "unfinished_transaction"),
    *("no_endpoint", "no_screen", "worktree_missing", "no_reply"),
    *("conflict", "check_failed", "edits_in_the_way", "target_busy", "foreign_commits", "base_diverged"),
    *("earlier_work_in_base", "rebase_loses_work", "choice_stale", "delivery_mode"),
)
HANDED_BACK = "Your work could not land"
_LAST_LINES = ("ask", "for 4", "for 4", "Go on.", "Go on.", "Go on.")
_LANDING_OPTIONS = {"--commit": 0.7, "--push": 0.3, "--hand-back": 0.4, "--teardown": 0.2}


class Day:
    def __init__(self, sandbox: Sandbox) -> None:
        self._numbers = itertools.count()
        self.inbox, self._ran = sandbox.root / "inbox", sandbox.root / "a-shell-ran-it"
        self._inbox = GrowingFile(self.inbox)
        self._meant_for: dict[str, Sequence[str]] = {}
        self._said_to_be_sent: list[tuple[str, str]] = []
        self._received: dict[tuple[str, str], set[int]] = {}

    def arguments(self, tasks: Sequence[str], verb: str, dice: random.Random) -> Sequence[str]:
        if verb == "send":
            text = f"touch {self._ran} # {next(self._numbers)}\n" * 50 + dice.choice(_LAST_LINES)
            self._meant_for[text] = tasks
            return [text]
        if verb == "land":
            options = [option for option, share in _LANDING_OPTIONS.items() if dice.random() < share]
            return [dice.choice(["--merge", "--merge", "--squash", "--rebase"]), *options]
        return {"answer": ["no"], "wait": ["--timeout=0.3"]}.get(verb, [])

    def learn(self, task: str, command: Command, ending: Ending) -> None:
        if ending.code == "ok" and command.name == "send" and "--dry-run" not in command.words:
            self._said_to_be_sent.append((task, command.arguments[0].removeprefix("--message=")))

    def had_finished(self, slot: Slot, command: Command) -> bool:
        """Whether a send was killed only after its last step, so that the same again is a new message."""
        if command.name != "send" or (slot.task, command.arguments[0]) not in self._received:
            return False
        return hashlib.sha256(command.arguments[0].encode()).hexdigest() not in slot.journal

    def check(self) -> None:
        sent = [self._said_to_be_sent.pop() for _ in range(len(self._said_to_be_sent))]
        if self._ran.exists():
            raise Breach("messages", None, "a shell has run a line of a message")
        for pid, folder, text in map(json.loads, self._inbox.new_lines()):
            task = folder.rpartition("/")[2]
            if text.rfind(HANDED_BACK) == 0 and str(self._ran) not in text:
                continue
            agents = self._received.setdefault((task, text), set())
            if pid in agents or task not in self._meant_for.get(text, ()):
                raise Breach("messages", task, f"it got this, which is doubled, cut or another's: {text!r}")
            agents.add(pid)
        for task, text in sent:
            if (task, text) not in self._received:
                raise Breach("messages", task, f"send succeeded, and no agent got {text[-60:]!r}")
