"""A user in the primary checkout, and the invariant that it matches its branch, but for their edits."""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Iterator

from controlplane.testing import Sandbox
from lab.soak.bases import SHARED, Bases
from lab.soak.disk import Disk
from lab.soak.invariants import Breach
from lab.soak.spans import BASE_REWRITTEN, LANDING, USER, Spans

_LOOKS = 3


class User:
    """Each step returns whether it went through: git may refuse, as when a landing has its lock."""

    def __init__(self, sandbox: Sandbox, bases: Bases, disk: Disk, spans: Spans) -> None:
        self._sandbox, self._disk, self._spans = sandbox, disk, spans
        self._project, self._colleague = sandbox.project, sandbox.root / "colleague"
        sandbox.git(sandbox.root, "clone", "-q", "--template=", str(bases.origin), str(self._colleague))
        #: What the user has written and not committed.
        self._edits: dict[str, str] = {}
        self._numbers = itertools.count()
        self._hands, self._colleagues_hands = threading.RLock(), threading.Lock()

    def edit(self, dice: random.Random) -> bool:
        with self._at_work():
            self._write(dice.choice([SHARED, f"note.{next(self._numbers)}"]))
            return True

    def commit(self, dice: random.Random) -> bool:
        with self._at_work():
            self._write(SHARED if dice.random() < 0.2 else f"note.{next(self._numbers)}")
            return self._commit_edits()

    def rebase(self, _dice: random.Random) -> bool:
        """Begin to rebase onto the remote. It stays in progress until the user's next step."""
        with self._at_work():
            if not (self._commit_edits() and self._git("fetch", "-q")) or self._differences():
                return False
            pausing = ("-c", "sequence.editor=echo break >>")
            with self._spans.during(BASE_REWRITTEN):
                return self._git(*pausing, "rebase", "-qi", "--force-rebase", "-Xtheirs", "origin/main")

    def have_a_colleague_push(self, _dice: random.Random) -> bool:
        script = (
            "git fetch -q; git reset -q --hard @{u}; echo $0 >$0; git add .; git commit -qm $0; git push -q"
        )
        with self._colleagues_hands, self._spans.during(USER):
            name = f"theirs.{next(self._numbers)}"
            return not self._sandbox.run("sh", "-ec", script, name, cwd=self._colleague).status

    def finish(self) -> None:
        with self._at_work():
            self.check()

    def check(self) -> None:
        with self._hands:
            if self._is_rebasing:
                return
            for _ in range(_LOOKS):
                began, before = time.time(), self._signs_of_a_move()
                if not (found := self._differences()):
                    return
                # git itself moves the files first and the branch second.
                is_moving = before[0] or before != self._signs_of_a_move()
                if is_moving and self._spans.since(began, LANDING):
                    return
            raise Breach("checkout", None, f"the primary checkout does not match its branch: {found}")

    @contextlib.contextmanager
    def _at_work(self) -> Iterator[None]:
        with self._disk.room.shared(), self._hands, self._spans.during(USER):
            # One that had stopped for another cause still has its `break` to come.
            while self._is_rebasing and self._git("rebase", "--continue"):
                pass
            if self._is_rebasing:
                # `--abort` would take back a landing that came just as the rebase began.
                self._sandbox.eventually(lambda: self._git("checkout", "-qf", "main"))
                self._git("rebase", "--quit")
            yield
            self.check()

    @property
    def _is_rebasing(self) -> bool:
        return (self._project / ".git/rebase-merge").exists()

    def _write(self, name: str) -> None:
        self._edits[name] = text = f"the user's {next(self._numbers)}\n"
        (self._project / name).write_text(text)

    def _commit_edits(self) -> bool:
        names = list(self._edits)
        if names and not (self._git("add", *names) and self._git("commit", "-qm", "Mine", "--", *names)):
            return False
        self._edits.clear()
        return True

    def _differences(self) -> list[str]:
        status = self._sandbox.ok("git", "--no-optional-locks", "status", "--porcelain", cwd=self._project)
        found = [line for line in status.stdout.splitlines() if line[3:] not in self._edits]
        if (head := (self._project / ".git/HEAD").read_text()) != "ref: refs/heads/main\n":
            found.append(f"HEAD is {head}")
        for name, text in self._edits.items():
            if not (path := self._project / name).exists() or path.read_text() != text:
                found.append(f"the user's edit of {name} is gone")
        return found

    def _signs_of_a_move(self) -> tuple[bool, str]:
        git_dir = self._project / ".git"
        return (git_dir / "fm-unfinished").exists(), (git_dir / "refs/heads/main").read_text()

    def _git(self, *arguments: str) -> bool:
        return not self._sandbox.run("git", *arguments, cwd=self._project).status
