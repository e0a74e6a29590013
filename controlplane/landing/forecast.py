"""Which tasks will conflict with their base or with each other. Nothing is written to a repository.

Each trial is the one that `land` makes. Results are kept in `data/.forecast.json`, by what they depend on.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import math
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from controlplane.errors import ControlError, as_control_error
from controlplane.landing import footing, stacks
from controlplane.landing.bases import Diverged
from controlplane.landing.checkout import Checkout
from controlplane.landing.proposal import Proposal, propose
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.store.record import Record, readable_records
from controlplane.worktrees import landed, merges, tree

_VERSION = 1
#: The problem of a task for whose trials the time did not suffice.
OUT_OF_TIME = "the time ran out before its trials; the next run goes on from here"
_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uall", "-z")
#: How many fields stand before the path in each kind of entry.
_BEFORE_THE_PATH = {"1": 8, "u": 10, "?": 1}


@dataclass
class Outlook:
    """How one task stands towards its landing."""

    base: str | None = None
    tree: str | None = None  #: Of its files as they stand, committed or not.
    has_work: bool = False  #: Landing it would change the base's files.
    with_base: Sequence[str] = ()  #: The files in which it conflicts with its base.
    with_tasks: dict[str, Sequence[str]] = field(default_factory=dict)
    problem: str | None = None  #: Why nothing can be said.


def forecast(
    home: Home, wired: Mapping[str, Collection[str]], *, pairs: bool = True, seconds: float | None = None
) -> dict[str, Outlook]:
    """The outlook of each task that `wired` names. `pairs` also tries them against each other.

    No new trial begins once those that were not in the cache have taken `seconds`.
    """
    cache, records = _Cache(home, seconds), list(readable_records(home))
    outlooks = {task: Outlook() for task in wired}
    with contextlib.ExitStack() as scratch, ThreadPoolExecutor(os.cpu_count()) as threads:
        repositories: dict[object, _Repository] = {}
        tasks = []
        for record in (each for each in records if each.path.stem in wired):
            with _noting_problems(outlook := outlooks[record.path.stem]):
                checkout = Checkout.of(record, wired[record.path.stem])
                if checkout.common not in repositories:
                    repositories[checkout.common] = _Repository(checkout, scratch)
                tasks.append(_Task(record, checkout, repositories[checkout.common], outlook))
        list(threads.map(lambda task: task.look(records, cache), tasks))
        with_work = [task for task in tasks if task.outlook.has_work and pairs]
        candidates = [pair for pair in itertools.combinations(with_work, 2) if _may_collide(*pair)]
        list(threads.map(lambda pair: _try_pair(pair[0], pair[1], cache), candidates))
    is_finished = all(outlook.problem != OUT_OF_TIME for outlook in outlooks.values())
    cache.save(is_whole=pairs and is_finished and len(wired) == len(records))
    return outlooks


@contextlib.contextmanager
def _noting_problems(outlook: Outlook) -> Iterator[None]:
    try:
        yield
    except Diverged as diverged:
        outlook.with_base, outlook.problem = diverged.conflicts, diverged.message
    except (ControlError, OSError) as error:
        outlook.problem = as_control_error(error).message


class _Repository:
    """What the tasks of one project share: its refs, and a scratch folder for the trials' objects."""

    def __init__(self, checkout: Checkout, scratch: contextlib.ExitStack) -> None:
        self.git, self.refs = checkout.git, checkout.refs()
        apart = scratch.enter_context(checkout.git.with_scratch_objects(checkout.common))
        self.objects = apart.environment["GIT_OBJECT_DIRECTORY"]
        _ = self.git.config  # read once, before the threads ask for it


class _Task:
    def __init__(self, record: Record, checkout: Checkout, repository: _Repository, outlook: Outlook) -> None:
        self.name, self.record, self.outlook = record.path.stem, record, outlook
        self.checkout, self.repository = checkout, repository
        self.git = checkout.git.using(GIT_OBJECT_DIRECTORY=repository.objects)
        self.key = ""  #: Stands for everything that its trial depends on.
        self.lineage: list[str] = []  #: Its branch, and each that it is stacked on, down to the last base.
        self.paths: set[str] = set()
        self.folders: set[str] = set()

    def look(self, records: Sequence[Record], cache: _Cache) -> None:
        with _noting_problems(outlook := self.outlook):
            shared, branch = self.repository, self.checkout.branch
            self._footing = footing.find(records, self.record, shared.git, shared.refs, None, branch)
            target, _, self.record = self._footing
            outlook.base = target.name
            self.lineage = [branch or self.name, *stacks.bases_below(records, self.record, target.name)]
            noted = [self.record.get(key) for key in (stacks.INHERITED, landed.LANDED, "pr")]
            self.key = _digest(str(self.checkout.root), self._fingerprint(), target, noted)
            found = cache.get(self.key, self._try_base)
            outlook.tree, outlook.has_work, outlook.with_base = (
                found["tree"],
                found["work"],
                found["conflicts"],
            )
            self.paths = set(found["paths"])
            self.folders = {folder for path in self.paths for folder in tree.parents(path)}

    def _fingerprint(self) -> list[object]:
        """It changes whenever the task's files do, and takes one `git status`."""
        entries = self.git.fields(*_STATUS, "--ignore-submodules=dirty")
        changes = [entry for entry in entries if not entry.startswith("#")]
        self._is_clean, stamps = not changes, []
        for entry in changes:
            path = entry.split(" ", _BEFORE_THE_PATH[entry[0]])[-1]
            with contextlib.suppress(OSError):
                status = os.lstat(self.checkout.root / path)
                stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return [entries, stamps]

    @cached_property
    def proposal(self) -> Proposal:
        tip = self.checkout.head() if self._is_clean else self.checkout.as_if_committed(self.git)
        return propose(self.git, self.record, self._footing.base.newest(self.git).commit, tip)

    def _try_base(self) -> dict[str, Any]:
        git, proposal = self.git, self.proposal
        old = proposal.start if proposal.tree else self.checkout.fork_point(self.record)
        new = proposal.tree or proposal.tip
        paths = merges.changed_files(git, old, new)
        # git takes a file that is added to a folder which another task has renamed for a conflict.
        removed = git.fields("diff-tree", "-r", "-t", "-z", "--name-only", "--diff-filter=D", old, new)
        return {
            "tree": merges.tree_of(git, proposal.tip),
            "work": bool(paths),
            "conflicts": list(proposal.conflicts),
            "paths": sorted({*paths, *removed}),
        }


def _may_collide(one: _Task, other: _Task) -> bool:
    if one.repository is not other.repository or one.lineage[-1] != other.lineage[-1]:
        return False
    if one.lineage[0] in other.lineage or other.lineage[0] in one.lineage:
        return False  # one is the other's base
    return not (
        one.paths.isdisjoint(other.paths)
        and one.paths.isdisjoint(other.folders)
        and one.folders.isdisjoint(other.paths)
    )


def _try_pair(one: _Task, other: _Task, cache: _Cache) -> None:
    def conflicts() -> list[str]:
        first, second = (one, other) if one.proposal.tree else (other, one)
        if first.proposal.tree is None or one.outlook.base != other.outlook.base:
            return list(merges.merge(one.git, one.proposal.tip, other.proposal.tip).conflicts)
        after_first = merges.throwaway_commit(first.git, first.proposal.tree, first.proposal.start)
        found = propose(second.git, second.record, after_first, second.proposal.tip).conflicts
        return [path for path in found if path in first.paths or path not in second.outlook.with_base]

    with _noting_problems(one.outlook):
        if found := cache.get(_digest(one.key, other.key), conflicts):
            one.outlook.with_tasks[other.name] = other.outlook.with_tasks[one.name] = found


def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


class _Cache:
    """One that is lost, or cannot be written, only costs time."""

    _MOST = 20_000

    def __init__(self, home: Home, seconds: float | None) -> None:
        self._path = home.data / ".forecast.json"
        self._seconds_left = math.inf if seconds is None else seconds
        self._stored: dict[str, Any] = {}
        self._used: dict[str, Any] = {}
        with contextlib.suppress(OSError, ControlError, ValueError, LookupError, TypeError):
            saved = json.loads(files.read_text(self._path, limit=256 * files.MEBIBYTE))
            if saved["version"] == _VERSION:
                self._stored = dict(saved["results"])

    def get(self, key: str, work_out: Callable[[], Any]) -> Any:
        self._used[key] = self._stored[key] if key in self._stored else self._timed(work_out)
        return self._used[key]

    def _timed(self, work_out: Callable[[], Any]) -> Any:
        if self._seconds_left < 0:
            raise ControlError("timeout", OUT_OF_TIME)
        began = time.monotonic()
        found = work_out()
        spent = time.monotonic() - began
        self._seconds_left -= spent
        return found

    def save(self, *, is_whole: bool) -> None:
        """A forecast of the whole home drops what it did not need."""
        kept = self._used if is_whole or len(self._stored) > self._MOST else self._stored | self._used
        if kept.keys() != self._stored.keys():
            with contextlib.suppress(OSError):
                files.write_private(
                    self._path, json.dumps({"version": _VERSION, "results": kept}), durable=False
                )
