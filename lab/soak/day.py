"""The day's verbs, and the invariants that a message arrives once and whole, and that what landed stays."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Sequence

from controlplane.testing import Sandbox
from lab.soak.commands import Command, Ending
from lab.soak.invariants import Breach

VERBS = ("send", "answer", "wait", "sleep", "diff", "land", "update", "attach", "peek", "path", "log")
#: They also answer for a task that has been torn down.
OUTLIVING = ("peek", "log")
#: What they may say of a task that other steps are working on. The soak cannot check these reasons.
REFUSALS = (
    *("agent_blocked", "agent_working", "draft_in_box", "no_question", "not_resumable", "timeout"),
    *("no_agent", "uncommitted_work", "worktree_unusable", "unfinished_transaction"),
    *("no_endpoint", "no_screen", "worktree_missing"),
)
_TARGET = "landed"


class Day:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._numbers = sandbox, itertools.count()
        self.inbox, self._ran = sandbox.root / "inbox", sandbox.root / "a-shell-ran-it"
        self.inbox.touch()
        self._meant_for: dict[str, str] = {}
        self._delivered: list[str] = []
        sandbox.git(sandbox.project, "branch", _TARGET)
        self._landed: list[str] = []

    def arguments(self, task: str, verb: str) -> Sequence[str]:
        if verb == "send":
            number = next(self._numbers)
            text = f"touch {self._ran} # {number}\n" * 50 + ("ask" if number % 4 == 0 else "Go on.")
            self._meant_for[text] = task
            return [text]
        return {"answer": ["no"], "wait": ["--timeout=1"], "land": [f"--into={_TARGET}"]}.get(verb, [])

    def learn(self, command: Command, ending: Ending) -> None:
        if ending.code == "ok" and command.name == "send":
            self._delivered.append(command.arguments[0])
        if ending.code == "ok" and command.name == "land" and "commit" in ending.reply:
            self._landed.append(ending.reply["commit"])
            self.check_landings()

    def had_finished(self, command: Command) -> bool:
        """Whether a send was killed only after its last step, so that the same again is a new message."""
        if command.name != "send" or command.arguments[0] not in (text for *_, text in self._received()):
            return False
        journal = self._sandbox.home / f"state/{command.task}.journal"
        digest = hashlib.sha256(command.arguments[0].encode()).hexdigest()
        return not journal.exists() or digest not in journal.read_text()

    def has_open_paste(self, task: str) -> bool:
        """Whether a send that went line by line was cut short."""
        journal = self._sandbox.home / f"state/{task}.journal"
        return journal.exists() and '"by_line": true' in journal.read_text()

    def check(self) -> None:
        delivered, received = list(self._delivered), self._received()
        if self._ran.exists():
            raise Breach("messages", None, "a shell has run a line of a message")
        for (_, folder, text), count in Counter(received).items():
            task = folder.rpartition("/")[2]
            if count > 1 or self._meant_for.get(text) != task:
                raise Breach(
                    "messages", task, f"it got {count} of this, which is doubled, cut or another's: {text!r}"
                )
        for text in set(delivered) - {text for *_, text in received}:
            raise Breach(
                "messages", self._meant_for[text], f"send succeeded, and no agent got {text[-60:]!r}"
            )

    def check_landings(self) -> None:
        landed = list(self._landed)
        if landed and (lost := self._sandbox.git(self._sandbox.project, "rev-list", *landed, f"^{_TARGET}")):
            raise Breach("landings", None, f"landed, and no longer in the branch: {lost.split()}")

    def _received(self) -> list[tuple[int, str, str]]:
        return [tuple(json.loads(line)) for line in self.inbox.read_text().split("\n")[:-1]]
