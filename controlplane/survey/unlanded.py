"""Each task's work that has not landed. git is asked only about the tasks in which something has changed.

The answers are kept in `data/.unlanded.json`, with a stamp of all that they depend on.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.context import Context
from controlplane.endpoints.calls import ReadingCall
from controlplane.errors import ControlError
from controlplane.store.memo import Memo, digest
from controlplane.survey.entries import Entry, out_of_reach
from controlplane.survey.survey import in_parallel
from controlplane.transcripts.watch import stamp_of
from controlplane.worktrees import branches, landed, layout, moves, project_file, tree
from controlplane.worktrees.git import Git

_GIT_AT_ONCE = 4
# git obeys these even where it ignores them.
_RULES = (".gitignore", ".gitattributes")


class UnlandedWork:
    def __init__(self, context: Context, entries: Sequence[Entry]) -> None:
        self._context = context
        self._memo = Memo(context.home.data / ".unlanded.json")
        self._repositories: dict[Path, _Repository] = {}
        self._tasks = {entry.task: _Task(context, entry, self._repository) for entry in entries if entry.view}
        #: Of each task whose files have settled, as they were found.
        self._stamps: dict[str, str | None] = {}

    def risks(self) -> dict[str, landed.Risk | None]:
        """By task, for each that has a usable record. None if git cannot tell."""
        # In one thread, since several would only wait for each other.
        known = {name: self._unchanged(task) for name, task in self._tasks.items()}
        changed = [name for name, risk in known.items() if risk is None]
        return known | in_parallel(self._ask_git, changed, most=_GIT_AT_ONCE)

    def recall(self, task: str, work_out: Callable[[], Any]) -> Any:
        """After `risks`, keep one more answer for as long as the task is unchanged."""
        return self._memo.get(stamp, work_out) if (stamp := self._stamps.get(task)) else work_out()

    def save(self) -> None:
        self._memo.save(is_whole=self._tasks.keys() >= set(self._context.home.tasks()))

    def _unchanged(self, task: _Task) -> landed.Risk | None:
        with contextlib.suppress(TypeError, ValueError):  # nothing is kept, or it is damaged
            stamp, kept = self._memo.get(f"task {task.name}", lambda: None)
            risk = landed.Risk(*kept)
            if stamp and stamp == task.stamp(risk.ignored, time.time_ns()):
                self._stamps[task.name] = stamp
                return risk
        return None

    def _ask_git(self, name: str) -> landed.Risk | None:
        task, began = self._tasks[name], time.time_ns()
        risk = task.at_risk()
        self._stamps[name] = stamp = task.stamp(risk.ignored, began) if risk else None
        self._memo.put(f"task {name}", [stamp, list(risk)] if risk else None)
        return risk

    def _repository(self, common: Path) -> _Repository:
        if common not in self._repositories:
            self._repositories[common] = _Repository.read(common, self._context.config)
        return self._repositories[common]


class _Repository(NamedTuple):
    refs: branches.Refs
    #: It stands for the settings, the rules of what is ignored, and the refs other than tasks' branches.
    stamp: str

    @classmethod
    def read(cls, common: Path, our_settings: Mapping[str, Any]) -> _Repository:
        git = Git(common, {"GIT_DIR": str(common)})
        refs, users = branches.Refs(git, common), os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        rules = [
            git.config.get("core.excludesfile", f"{users}/git/ignore"),
            git.config.get("core.attributesfile", f"{users}/git/attributes"),
            *(str(common / "info" / name) for name in ("exclude", "attributes")),
        ]
        shared = [
            (name, tip)
            for name, tip in refs.tips.items()
            if not (name.startswith(branches.HEADS) and branches.is_task_branch(name[len(branches.HEADS) :]))
        ]
        stamps = [stamp_of(os.path.expanduser(path)) for path in rules]
        return cls(refs, digest(git.config, repr(our_settings), stamps, shared, refs.symbolic, refs.default))


class _Task:
    def __init__(self, context: Context, entry: Entry, repository_at: Callable[[Path], _Repository]) -> None:
        assert entry.view
        self.name, self._record, self._home = entry.task, entry.record, context.home
        self._root = Path(entry.view.worktree)
        self._wired = ReadingCall(context, entry.view).wired_files()
        self._git_dir = layout.git_dir(self._root)
        self._repository: _Repository | None = None
        with contextlib.suppress(ControlError, OSError):
            self._repository = repository_at(layout.common_dir(self._git_dir)) if self._git_dir else None

    def at_risk(self) -> landed.Risk | None:
        root = self._root
        if out_of_reach(root) or (os.path.isdir(root) and self._git_dir is None):
            return None  # there may be files, and git cannot say which of them are saved
        if not os.path.isdir(root) and moves.find(self._home, self.name, self._record):
            return None
        return landed.at_risk(self._record, self._wired, self._repository.refs if self._repository else None)

    def stamp(self, ignored: Sequence[str], as_of: int) -> str | None:
        """It changes with anything that bears on the task's work. None if there can be no such stamp."""
        if not (self._git_dir and self._repository) or self._git_dir == self._repository.refs.common:
            return None
        record, refs = self._record, self._repository.refs
        with contextlib.suppress(ControlError, OSError):
            skipped = [path for path in ignored if os.path.basename(path) not in _RULES]
            folders = [tree.stamp(self._root, as_of, but=skipped), tree.stamp(self._git_dir, as_of)]
            landing = landed.last_landing(record)
            own = (branches.branch_at(self._git_dir), record.own_branch, branches.branch_for(self.name))
            tips = [refs.branch(name) for name in (*own, record.base_branch, landing and landing.branch)]
            if all(folders):
                settings = [self._repository.stamp, stamp_of(f"{record.project}/{project_file.NAME}")]
                return digest(folders, tips, settings, record.text, self._wired)
        return None
