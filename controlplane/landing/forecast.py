"""Which tasks will conflict with their base or with each other. Nothing is written to a repository.

Each trial is the one that `land` makes. Results are kept in `data/.forecast.json`, by what they depend on.
"""

from __future__ import annotations

import contextlib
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
from controlplane.store.home import Home
from controlplane.store.memo import Memo, digest
from controlplane.store.record import Record, readable_records
from controlplane.worktrees import landed, merges, tree

#: The problem of a task for whose trials the time did not suffice.
OUT_OF_TIME = "the time ran out before its trials; the next run goes on from here"
_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uall", "-z")
#: How many fields stand before the path in each kind of entry.
_BEFORE_THE_PATH = {"1": 8, "u": 10, "?": 1}

#: Given a task and a way to work an answer out, it may return the one from when the task was last like this.
Recall = Callable[[str, Callable[[], Any]], Any]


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
    home: Home,
    wired: Mapping[str, Collection[str]],
    *,
    pairs: bool = True,
    seconds: float | None = None,
    recall: Recall | None = None,
) -> dict[str, Outlook]:
    """The outlook of each task that `wired` names. `pairs` also tries them against each other.

    No new trial begins once those that were not in the cache have taken `seconds`.
    """
    cache, records = _Trials(home, seconds), list(readable_records(home))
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
        list(threads.map(lambda task: task.look(records, cache, recall), tasks))
        with_work = [task for task in tasks if task.outlook.has_work and pairs]
        candidates = [pair for pair in _sharing_a_path(with_work) if _may_collide(*pair)]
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
        self._is_clean = False

    def look(self, records: Sequence[Record], cache: Memo, recall: Recall | None) -> None:
        with _noting_problems(outlook := self.outlook):
            shared, branch = self.repository, self.checkout.branch
            self._footing = footing.find(records, self.record, shared.git, shared.refs, None, branch)
            target, _, self.record = self._footing
            outlook.base = target.name
            self.lineage = [branch or self.name, *stacks.bases_below(records, self.record, target.name)]
            noted = [self.record.get(key) for key in (stacks.INHERITED, landed.LANDED, "pr")]
            files, self._is_clean = recall(self.name, self._fingerprint) if recall else self._fingerprint()
            self.key = digest(str(self.checkout.root), files, target, noted)
            found = cache.get(self.key, self._try_base)
            outlook.tree, outlook.has_work, outlook.with_base = (
                found["tree"],
                found["work"],
                found["conflicts"],
            )
            self.paths = set(found["paths"])
            self.folders = {folder for path in self.paths for folder in tree.parents(path)}

    def _fingerprint(self) -> tuple[str, bool]:
        """A text that changes whenever the task's files do, and whether all of them are committed."""
        entries = self.git.fields(*_STATUS, "--ignore-submodules=dirty")
        changes = [entry for entry in entries if not entry.startswith("#")]
        stamps = []
        for entry in changes:
            path = entry.split(" ", _BEFORE_THE_PATH[entry[0]])[-1]
            with contextlib.suppress(OSError):
                status = os.lstat(self.checkout.root / path)
                stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        return digest(entries, stamps), not changes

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


def _sharing_a_path(tasks: Sequence[_Task]) -> list[tuple[_Task, _Task]]:
    """The pairs in which one changes a path that the other changes too, or has a change below."""
    changers: dict[str, list[int]] = {}
    for at, task in enumerate(tasks):
        for path in task.paths:
            changers.setdefault(path, []).append(at)
    pairs = {
        (min(at, other), max(at, other))
        for at, task in enumerate(tasks)
        for path in task.paths | task.folders
        for other in changers.get(path, ())
        if other != at
    }
    return [(tasks[one], tasks[other]) for one, other in sorted(pairs)]


def _may_collide(one: _Task, other: _Task) -> bool:
    if one.repository is not other.repository or one.lineage[-1] != other.lineage[-1]:
        return False
    is_stacked = one.lineage[0] in other.lineage or other.lineage[0] in one.lineage
    return not is_stacked


def _try_pair(one: _Task, other: _Task, cache: Memo) -> None:
    def conflicts() -> list[str]:
        first, second = (one, other) if one.proposal.tree else (other, one)
        if first.proposal.tree is None or one.outlook.base != other.outlook.base:
            return list(merges.merge(one.git, one.proposal.tip, other.proposal.tip).conflicts)
        after_first = merges.throwaway_commit(first.git, first.proposal.tree, first.proposal.start)
        found = propose(second.git, second.record, after_first, second.proposal.tip).conflicts
        return [path for path in found if path in first.paths or path not in second.outlook.with_base]

    with _noting_problems(one.outlook):
        if found := cache.get(digest(one.key, other.key), conflicts):
            one.outlook.with_tasks[other.name] = other.outlook.with_tasks[one.name] = found


class _Trials(Memo):
    """Their results, and the time that is left for new ones."""

    def __init__(self, home: Home, seconds: float | None) -> None:
        super().__init__(home.data / ".forecast.json")
        self._seconds_left = math.inf if seconds is None else seconds

    def get(self, key: str, work_out: Callable[[], Any]) -> Any:
        return super().get(key, lambda: self._timed(work_out))

    def _timed(self, work_out: Callable[[], Any]) -> Any:
        if self._seconds_left < 0:
            raise ControlError("timeout", OUT_OF_TIME)
        began = time.monotonic()
        found = work_out()
        spent = time.monotonic() - began
        self._seconds_left -= spent
        return found
