"""Whose worktree is it? Records claim one; an owner file or a pool lease settles a dispute."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from controlplane.errors import ControlError, Refusal
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.worktrees import layout, pool
from controlplane.worktrees.branches import MARK
from controlplane.worktrees.layout import physical, same_place


class Claim(NamedTuple):
    """A folder that a task's record names."""

    home: Home
    task: str
    path: Path


def claims(home: Home) -> dict[Path, list[str]]:
    """The tasks of this home that name each physical path as their `worktree` or `home`."""
    found: dict[Path, list[str]] = {}
    for task, record in _records(home):
        for path in _paths(record, ("worktree", "home")):
            found.setdefault(path, []).append(task)
    return found


def other_claims(home: Home, task: str, keys: tuple[str, ...] = ("worktree", "home")) -> list[Claim]:
    """What every other task names under `keys`, here and in the local homes above and below this one."""
    found, pending, seen = [], [home], {physical(home.state)}
    while pending:
        current = pending.pop()
        related = [_values(current.path / ".fm-secondmate-parent").get("parent_home")]
        for name, record in _records(current):
            if (current, name) != (home, task):
                found += [Claim(current, name, path) for path in _paths(record, keys)]
            if record.get("kind") == "secondmate" and not record.get("remote_host"):
                related.append(record.get("home") or record.get("worktree"))
        for other in (Home.at(Path(path)) for path in related if path):
            if physical(other.state) not in seen:
                seen.add(physical(other.state))
                pending.append(other)
    return found


def slot_taken_by(home: Home, task: str, worktree: Path) -> str | None:
    """The task or lease holder that has this pool slot now, if that is not `task`."""
    owner = pool.read_owner(worktree)
    if owner and (owner.task != task or _is_live_elsewhere(owner, home, worktree)):
        return owner.task
    slot = pool.find_slot(worktree)
    if slot and slot.leased and slot.holder not in (task, f"fm-{task}"):
        return slot.holder or "an unnamed lease"
    return None


def taken_by(home: Home, task: str, worktree: Path, others: list[Claim]) -> str | None:
    """Who else has a right to `worktree`. Of two records that claim one, the last to go removes it."""
    if holder := slot_taken_by(home, task, worktree):
        return holder
    if pool.read_owner(worktree):
        return None  # the owner file names this task, so any other record is stale
    rivals = [claim.task for claim in others if same_place(claim.path, worktree)]
    if (slot := pool.find_slot(worktree)) and slot.leased and task not in rivals:
        return None  # and so does the lease
    if rivals:
        return rivals[0]
    directory = layout.git_dir(worktree)
    marked = read_mark(directory) if directory else {}
    owner = pool.Owner(marked.get("task", ""), marked.get("home", ""))
    return owner.task if _is_live_elsewhere(owner, home, worktree) else None


def project_of(home: Home, task: str) -> Path | None:
    """Return the project that a task's record names, if it has a record."""
    return next(iter(_paths(_values(home.record_path(task)), ("project",))), None)


def read_mark(git_dir: Path) -> dict[str, str]:
    return _values(git_dir / MARK)


def mark(home: Home, task: str, git_dir: Path, branch: str | None) -> None:
    """`branch` is the one that we made for this worktree."""
    made = f"branch={branch}\n" if branch else ""
    files.write_private(git_dir / MARK, f"version=1\ntask={task}\nhome={home.path}\n{made}", durable=False)


def require_nothing_inside(home: Home, worktree: Path, common: Path, others: list[Claim]) -> None:
    """Refuse if removing `worktree` would take a home, the project or somebody's checkout with it."""
    places = {
        **dict.fromkeys((place for place in layout.registrations(common) if place.exists()), "a worktree"),
        **{claim.path: f"the folder of task {claim.task}" for claim in others if claim.path.exists()},
    }
    places.pop(worktree, None)
    places |= dict.fromkeys(map(physical, (home.state, home.data)), "part of the fleet's home")
    for place, what in {**places, common: "the project"}.items():
        if place.is_relative_to(worktree):
            raise Refusal(
                "worktree_holds_other",
                f"worktree {worktree} holds {what}: {place}",
                next_step="remove that or move it out (git worktree move), then run this command again",
            )


def _is_live_elsewhere(owner: pool.Owner, home: Home, worktree: Path) -> bool:
    if not owner.home or same_place(physical(owner.home), physical(home.path)):
        return False
    other = Home.at(Path(owner.home))
    return physical(other.state) != physical(home.state) and owner.task in claims(other).get(worktree, ())


def _records(home: Home) -> Iterator[tuple[str, dict[str, str]]]:
    try:
        tasks = home.tasks()
    except NotADirectoryError:
        return
    except OSError as error:
        raise Refusal("claims_unknown", f"cannot list the tasks in {home.state}: {error.strerror}") from None
    for task in tasks:
        yield task, _values(home.record_path(task))


def _values(path: Path) -> dict[str, str]:
    try:
        return dict(Record.read(path))
    except OSError:
        return {}
    except ControlError:
        # A damaged record still claims what its sound lines name.
        pairs = (line.strip().partition("=") for line in (layout.small_text(path) or "").split("\n"))
        return {key: value for key, _, value in pairs if "\0" not in value}


def _paths(record: dict[str, str], keys: tuple[str, ...]) -> set[Path]:
    if record.get("remote_host"):
        return set()
    return {physical(record[key]) for key in keys if record.get(key, "").startswith("/")}
