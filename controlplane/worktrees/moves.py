"""Following a home, a project or a worktree that was moved. Only git's own links prove where it went."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from controlplane.processes.tag import Tag
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.worktrees import branches, layout, nested, ownership
from controlplane.worktrees.layout import physical


class Move(NamedTuple):
    what: Literal["home", "project", "worktree"]
    old: Path
    new: Path
    worktree: Path
    project: Path
    git_dir: Path | None  #: None if the project is nowhere to be found.

    def __str__(self) -> str:
        return f"its {self.what} has been moved from {self.old} to {self.new}"

    @property
    def fields(self) -> dict[str, str]:
        return {"worktree": str(self.worktree), "project": str(self.project)}

    def repair(self, home: Home, task: str) -> None:
        """Point git's links, and our mark, at the new places."""
        if self.git_dir:
            layout.link(self.worktree, self.git_dir)
            nested.reconnect_all(self.worktree, self.git_dir)
            ownership.mark(home, task, self.git_dir, ownership.read_mark(self.git_dir).get("branch"))


def find(home: Home, task: str, record: Record) -> Move | None:
    """Where the recorded folders are now, if they have moved and exactly one place fits."""
    worktree, project = physical(record.worktree), physical(record.project)
    if worktree == project:
        return None  # it is no linked worktree, so there are no links to go by
    tag = Tag.parse(record.get("fm_tag"))
    old_state = Path(tag.state) if tag and tag.task == task and not tag.names(home.state, task) else None
    if old_state and os.path.lexists(old_state / f"{task}.meta") and worktree.exists():
        old_state = None  # a copy
    search = _Search(home, task, worktree, project, old_state)
    if (common := layout.repository(project)) and (git_dir := layout.linked_git_dir(worktree, common)):
        marked = Path(ownership.read_mark(git_dir).get("home") or home.path)
        left_behind = old_state and marked / "state" == old_state
        return Move("home", marked, home.path, worktree, project, git_dir) if left_behind else None
    return search.result()


def as_moved(home: Home, task: str, record: Record) -> Record:
    """For a reader: the record as the next verb will write it, if its folders have moved with the home."""
    recorded = [record.exact(key) or "" for key in ("worktree", "project")]
    if not all(map(os.path.isabs, recorded)) or os.path.isdir(recorded[0]):
        return record
    move = find(home, task, record)
    return record.changed(move.fields) if move and move.what == "home" else record


class _Search(NamedTuple):
    home: Home
    task: str
    worktree: Path
    project: Path
    old_state: Path | None

    def result(self) -> Move | None:
        carried = self._carried(self.worktree), self._carried(self.project)
        fits = self._fits([carried[0]], [carried[1]])
        if self.old_state and carried != (self.worktree, self.project):
            stranded = carried[0] != self.worktree and (carried[0] / ".git").is_file()
            if fits or (stranded and not self._fits([carried[0]], self._projects(carried[0]))):
                git_dir = fits[0][2] if fits else None
                return Move("home", self.old_state.parent, self.home.path, *carried, git_dir)
        if carried[0].exists():
            fits = self._fits([carried[0]], self._projects(carried[0]))
            return Move("project", self.project, fits[0][1], *fits[0]) if len(fits) == 1 else None
        common = layout.repository(self.project)
        places = [*layout.registrations(common), *_folders_in(self.worktree.parent)] if common else []
        fits = self._fits(places, [self.project])
        return Move("worktree", self.worktree, fits[0][0], *fits[0]) if len(fits) == 1 else None

    def _carried(self, path: Path) -> Path:
        """Where a path is if it went with the home, or with a folder above that."""
        if self.old_state is None or path.exists():
            return path
        old, new = self.old_state, physical(self.home.state)
        while old.name == new.name and old != old.parent:
            old, new = old.parent, new.parent
        return new / path.relative_to(old) if path.is_relative_to(old) else path

    def _projects(self, worktree: Path) -> list[Path]:
        """Return where to look: where the worktree points, around the caller, and near the old place."""
        if common := layout.repository(worktree):
            return (
                []
                if layout.repository(self.project)
                else [common.parent if common.name == ".git" else common]
            )
        above = next(filter(Path.is_dir, self.project.parents))
        places = [self._carried(self.project), self.home.path / "projects" / self.project.name]
        with contextlib.suppress(OSError):
            places += [Path.cwd(), *Path.cwd().parents]
        for beside in _folders_in(above):
            places += [beside, beside / self.project.name]
        return [*places, above.parent / self.project.name]

    def _fits(self, worktrees: list[Path], projects: list[Path]) -> list[tuple[Path, Path, Path]]:
        """Each worktree and project that a git directory of this task's ties together, and that directory."""
        found = []
        for worktree in dict.fromkeys(map(physical, worktrees)):
            if (named := layout.named_git_dir(worktree)) is None:
                continue
            for project in dict.fromkeys(map(physical, projects)):
                common = layout.git_dir(project)
                git_dir = common / "worktrees" / named.name if common else None
                if git_dir and (git_dir == named or not named.exists()) and self._is_ours(git_dir, worktree):
                    found.append((worktree, project, git_dir))
        return found

    def _is_ours(self, git_dir: Path, worktree: Path) -> bool:
        expected, mark = layout.named_worktree(git_dir), ownership.read_mark(git_dir)
        if expected == self.worktree:
            return mark.get("task", self.task) == self.task
        if expected != worktree:
            return False
        # git has been told of the move, so only our mark, or else the names, still tie it to the record.
        if mark:
            homes = (physical(self.home.path), self.old_state and self.old_state.parent)
            return mark.get("task") == self.task and physical(mark.get("home", "/")) in homes
        return git_dir.name == self.worktree.name and branches.branch_at(git_dir) == branches.branch_for(
            self.task
        )


def _folders_in(folder: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        yield from (Path(entry) for entry in os.scandir(folder) if entry.is_dir())
