"""Tasks that are stacked on another task's branch, and what becomes of them when that one lands or goes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from controlplane.store import locks
from controlplane.store.home import Home
from controlplane.store.record import Record, readable_records
from controlplane.worktrees import base, branches, commits, content, landed, layout
from controlplane.worktrees.git import Git

#: The record key of commits that the task has from its parent. Their work reaches the base without it.
INHERITED = "fm_inherited"
#: Set when the parent is torn down: `<its last commit>:<its own base>`.
PARENT_ENDED = "fm_parent_ended"
_LOCK_WAIT = 30


class Parent(NamedTuple):
    """The branch that a task is stacked on."""

    tip: str
    base: str  #: Where that branch lands.
    ended: bool  #: Its task, or the branch itself, is gone.


def parent_task(records: Sequence[Record], record: Record) -> Record | None:
    """The task whose own branch is this task's base."""
    return next((each for each in records if _is_stacked_on(record, each)), None)


def bases_below(records: Sequence[Record], record: Record, its_base: str) -> list[str]:
    """The task's base, the base of that branch's task, and so on down."""
    found, below = [its_base], record
    while (parent := parent_task(records, below)) and (name := parent.get(base.KEY)) and name not in found:
        found.append(name)
        below = parent
    return found


def children(home: Home, record: Record) -> Iterator[Record]:
    return (each for each in readable_records(home) if _is_stacked_on(each, record))


def _is_stacked_on(child: Mapping[str, str], parent: Mapping[str, str]) -> bool:
    if not parent.get("fm_branch") or child.get(base.KEY) != parent["fm_branch"] or PARENT_ENDED in child:
        return False
    repositories = {layout.repository(layout.physical(each.get("project", "/"))) for each in (child, parent)}
    return len(repositories) == 1


def parent_of(records: Sequence[Record], record: Record, git: Git, refs: branches.Refs) -> Parent | None:
    name = record.base_branch
    if ended := record.get(PARENT_ENDED):
        last_tip, _, its_base = ended.partition(":")
        return Parent(last_tip, its_base or refs.default or "", ended=True)
    if name is None or name == refs.default or not refs.default:
        return None
    if not (tip := refs.branch(name)):
        # Its task was another home's, or it was no task's. A branch that is only on a remote is just a base.
        is_gone = not base.tips(git, refs, name) and "fm_base" in record
        return Parent(record["fm_base"], refs.default, ended=True) if is_gone else None
    task = parent_task(records, record)
    if task is None or not _has_new_work(git, task, tip):
        return None
    return Parent(tip, task.get(base.KEY) or refs.default, ended=False)


def _has_new_work(git: Git, task: Record, tip: str) -> bool:
    landing = landed.last_landing(task)
    if tip in (task.get("fm_base"), landing and landing.commit):
        return False
    return commits.history(git, [branches.HEADS + task["fm_branch"]]).authored


def has_landed(git: Git, refs: branches.Refs, parent: Parent) -> bool:
    """Whether the parent's work is in its own base, by whatever way it got there."""
    return bool(git.commit(parent.tip)) and any(
        commits.is_ancestor(git, parent.tip, tip) or content.is_inside(git, tip, parent.tip)
        for tip in base.tips(git, refs, parent.base)
    )


def following(record: Record, inherited: str, new_base: str | None) -> dict[str, str | None]:
    """The changes to a child's record, once the commits up to `inherited` are no longer its parent's."""
    known = dict.fromkeys([*record.get(INHERITED, "").split(), inherited])
    moved = {base.KEY: new_base, PARENT_ENDED: None} if new_base else {}
    return {INHERITED: " ".join(known), **moved}


def hand_down(home: Home, record: Record, old_tip: str, new_base: str | None = None) -> list[str]:
    """Tell a task's children that it has landed in `new_base`, or else was rewritten. Return their ids."""
    told = []
    for child in children(home, record):
        if child.get("fm_branch") != new_base:
            _amend(home, child, following(child, old_tip, new_base))
            told.append(child.path.stem)
    return told


def note_end(home: Home, record: Record) -> list[str]:
    """Tell a task's children that it is about to be torn down. Return their ids."""
    told = []
    for child in children(home, record):
        if tip := Git(layout.physical(record.project)).commit(branches.HEADS + record["fm_branch"]):
            _amend(home, child, {PARENT_ENDED: f"{tip}:{record.get(base.KEY, '')}"})
            told.append(child.path.stem)
    return told


def _amend(home: Home, child: Record, changes: Mapping[str, str | None]) -> None:
    task = child.path.stem
    with locks.held(
        home.lock_path("meta", task), f"the record of task {task} stayed locked", wait=_LOCK_WAIT
    ):
        if child.path.exists() and (now := Record.read(child.path)).get(base.KEY) == child[base.KEY]:
            now.changed(changes).write()
