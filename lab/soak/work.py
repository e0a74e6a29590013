"""Work written into worktrees, and the invariant that each piece is still in one, on a ref or rescued."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import shlex
import time
from pathlib import Path
from typing import NamedTuple

from controlplane.testing import Sandbox
from lab.soak.bases import CLASH, SHARED, Bases
from lab.soak.invariants import Breach
from lab.soak.spans import BASE_REWRITTEN, COMMIT, COPY, LAND, Spans

KINDS = ("commit", "staged", "untracked", "last words")
TROUBLES = ("conflict", "clash")


class Piece(NamedTuple):
    task: str
    name: str
    object_id: str  # of its blob or commit
    holder: Path | None = None  # a file or an index, which keeps it for as long as it contains `trace`
    trace: bytes = b""
    made: float = 0
    content: str = ""  # of a commit, the blob that it adds
    #: It sits on work that has landed in other commits, so the task's next landing copies it.
    is_later_work: bool = False

    def is_in_worktree(self) -> bool:
        try:
            return self.holder is not None and self.trace in self.holder.read_bytes()
        except OSError:
            return False


class Work:
    """Every piece is a file whose text is its own name, which no other piece has."""

    def __init__(self, sandbox: Sandbox, bases: Bases, spans: Spans) -> None:
        self._sandbox, self._bases, self._spans = sandbox, bases, spans
        self._worktrees = sandbox.home / "worktrees"
        self._pieces: list[Piece] = []
        self._numbers = itertools.count()
        self._on_refs: set[str] = set()
        self._refs: object = None
        self._pack_indexes: dict[bytes, bytes] = {}
        self._rescued: dict[Piece, Piece] = {}  # each where it was last seen
        self._copied: set[Piece] = set()
        self._unsaid, self._said = sandbox.root / "unsaid", sandbox.root / "said"
        for folder in (self._unsaid, self._said):
            folder.mkdir()
        unsaid, said = (shlex.quote(str(folder)) for folder in (self._unsaid, self._said))
        # An agent that is told to stop writes its last words, and only then do they count as work.
        self.last_words = (
            f'for f in {unsaid}/"${{PWD##*/}}".*; do [ -f "$f" ] && cp "$f" . && mv "$f" {said}; done'
        )

    def write(self, task: str, kind: str) -> bool:
        """Return whether it could be written. A teardown that was killed may have left little to write in."""
        name, worktree, now = f"{task}.{next(self._numbers)}", self._worktrees / task, time.time()
        if kind == "last words":
            (self._sandbox.root / name).write_text(name)
            (self._sandbox.root / name).rename(self._unsaid / name)
            return True
        try:
            git_dir = Path((worktree / ".git").read_text().removeprefix("gitdir:").strip())
            spawned = (git_dir / "commondir").stat().st_mtime
            (worktree / name).write_text(name)
        except OSError:
            return False
        self._pieces.append(self._file(task, name))
        if kind == "untracked":
            return True
        if kind == "staged":
            # This version is in the index alone.
            blob = self._git(worktree, "hash-object", "-w", self._file_to_stage(name))
            entry = f"100644,{blob},{name}"
            if not blob or self._git(worktree, "update-index", "--add", "--cacheinfo", entry) is None:
                return False
            self._pieces.append(
                Piece(task, f"staged {name}", blob, git_dir / "index", bytes.fromhex(blob), now)
            )
            return True
        if self._git(worktree, "add", name) is None:
            return False
        said = self._git(worktree, "commit", "-m", name, "--", name)
        # A landing detaches HEAD for a moment. Of a commit that is made just then, the file is what stays.
        if said is None or said.startswith("[detached HEAD"):
            return False
        if commit := self._git(worktree, "rev-list", "-1", "HEAD", "--", name):
            content = self._file(task, name).object_id
            piece = Piece(task, f"the commit of {name}", commit, made=now, content=content)
            is_later = self._spans.since(now, (LAND, task)) or self._spans.since(spawned, (COPY, task))
            self._pieces.append(piece._replace(is_later_work=is_later))
        return bool(commit)

    def make_trouble(self, task: str, kind: str) -> bool:
        """Commit what conflicts with others' work or fails the check beside it. Mending it takes it away."""
        worktree, number = self._worktrees / task, next(self._numbers)
        name = SHARED if kind == "conflict" else f"{CLASH}.{number}"
        if not (worktree / ".git").exists():
            return False
        (worktree / name).write_text(f"{task} {number}\n")
        steps = (["add", name], ["commit", "-qm", name, "--", name])
        return all(self._git(worktree, *step) is not None for step in steps)

    def is_in_worktree_of(self, task: str) -> bool:
        """Whether the worktree has a change or a commit that no base has."""
        worktree, bases = self._worktrees / task, ["--branches=mai[n]", "--branches=sid[e]", "--remotes"]
        looks = (["--no-optional-locks", "status", "--porcelain"], ["rev-list", "HEAD", "--not", *bases])
        return (worktree / ".git").exists() and any(self._git(worktree, *look) for look in looks)

    def check(self, *, afresh: bool = False) -> None:
        """`afresh` is for when no teardown is left unfinished."""
        for path in self._said.iterdir():
            self._pieces.append(self._file(path.stem, path.name))
            path.unlink()
        if afresh or self._refs != self._ref_files():
            self._read_refs()
        # Worktrees first and refs second, which is the way that work moves.
        lost = [p for p in list(self._pieces) if p.object_id not in self._on_refs and not p.is_in_worktree()]
        lost = [piece for piece in lost if not self._is_accounted_for(piece)]
        if not afresh:
            lost = [piece for piece in lost if not self._is_set_aside(piece)]
        lost = [piece for piece in lost if not self._is_rescued(piece)]
        # git does not list refs in one instant, so it can miss a commit that passes from one to another.
        for _ in range(3):
            if lost:
                self._read_refs()
                lost = [
                    piece
                    for piece in lost
                    if not (piece.object_id in self._on_refs or self._was_copied(piece))
                ]
        if lost:
            names = ", ".join(f"{piece.name} ({piece.object_id[:12]})" for piece in lost)
            raise Breach("work", lost[0].task, f"in no worktree, on no ref and in no rescue: {names}")

    def _is_accounted_for(self, piece: Piece) -> bool:
        """The quick answers, which spare most checks a search."""
        if piece in self._copied:
            return piece.content in self._on_refs
        if (
            piece.holder
            and piece.holder.name == "index"
            and self._spans.since(piece.made, (COMMIT, piece.task))
        ):
            return True  # as in `git commit --all`, the version in the worktree has taken its place
        return piece in self._rescued and self._rescued[piece].is_in_worktree()

    def _was_copied(self, piece: Piece) -> bool:
        """A commit may give way to a copy: in a squash or rebase that was asked for, or by the user's own."""
        if piece.content not in self._on_refs:
            return False
        if not (piece.is_later_work or self._spans.since(piece.made, (COPY, piece.task), BASE_REWRITTEN)):
            self._bases.check()
            if self._sandbox.git(
                self._sandbox.project, "rev-list", piece.object_id, "--not", *self._bases.tips
            ):
                return False
        self._copied.add(piece)
        return True

    def _is_set_aside(self, piece: Piece) -> bool:
        """A teardown gives the worktree a hidden name before the rescue, and any verb may put it back."""
        hidden = (piece._replace(holder=folder / piece.name) for folder in self._worktrees.glob(".*"))
        return bool(piece.holder) and (any(map(Piece.is_in_worktree, hidden)) or piece.is_in_worktree())

    def _is_rescued(self, piece: Piece) -> bool:
        """A rescue has an uncommitted file as a copy, and a staged one in its pack."""
        if piece.holder is None:
            return False
        shelf = self._sandbox.home / "data" / piece.task / "rescues"
        if piece.holder.name != "index":
            places = [piece._replace(holder=copy) for copy in shelf.glob(f"*/files/{piece.name}")]
        else:
            packs = (pack for pack in shelf.glob("*/uncommitted.pack") if piece.trace in self._index_of(pack))
            places = [piece._replace(holder=pack, trace=b"PACK") for pack in packs]
        for place in filter(Piece.is_in_worktree, places):
            self._rescued[piece] = place
            return True
        return False

    def _index_of(self, pack: Path) -> bytes:
        """git's index of a pack, which holds the id of each object in it."""
        try:
            content = pack.read_bytes()
        except OSError:
            return b""
        if content not in self._pack_indexes:
            copy = self._sandbox.root / "tmp" / f"{os.urandom(8).hex()}.pack"
            copy.write_bytes(content)
            self._sandbox.ok("git", "index-pack", copy)
            self._pack_indexes[content] = copy.with_suffix(".idx").read_bytes()
        return self._pack_indexes[content]

    def _file(self, task: str, name: str) -> Piece:
        text = name.encode()
        blob = hashlib.sha1(b"blob %d\0%b" % (len(text), text)).hexdigest()
        return Piece(task, name, blob, self._worktrees / task / name, text)

    def _file_to_stage(self, name: str) -> str:
        path = self._sandbox.root / "tmp" / name
        path.write_text(f"staged {name}")
        return str(path)

    def _ref_files(self) -> object:
        """Something that differs after a ref has been made, moved or deleted."""
        found, folders = set(), [str(self._sandbox.project / ".git/refs")]
        for folder in folders:
            with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir():
                        folders.append(entry.path)
                    else:
                        found.add((entry.path, entry.inode()))
        return found

    def _read_refs(self) -> None:
        self._refs = self._ref_files()
        listing = ("rev-list", "--objects", "--no-object-names", "--glob=refs/*")
        self._on_refs = set(
            self._sandbox.eventually(lambda: self._git(self._sandbox.project, *listing) or "").split()
        )

    def _git(self, directory: Path, *arguments: str) -> str | None:
        result = self._sandbox.run("git", "-C", directory, *arguments)
        return None if result.status else result.stdout.strip()
