"""Everything that would be lost with a task's worktree and branch."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from controlplane.worktrees import branches, commits, layout, tree
from controlplane.worktrees.dirty import Changes
from controlplane.worktrees.git import Git


class Inventory:
    """One look at a task's work. `git_dir` is None if git no longer knows the worktree."""

    def __init__(
        self,
        root: Path,
        git_dir: Path | None,
        git: Git,
        refs: branches.Refs,
        found: Changes,
        branch: str | None,
    ) -> None:
        self.root = root
        self.git_dir = git_dir
        self.git = git
        self.refs = refs
        self.found = found
        self.branch = branch
        self.checked_out = branches.branch_at(git_dir) if git_dir else None
        self.wired: Collection[str] = ()  #: Files that are neither work nor data.
        self.project: Path | None = None  #: An ignored file that it has too, byte for byte, is not lost.
        self.pooled = False  #: The folder lives on, for another task.
        self.branch_stays_because = self._why_it_stays(branch) if branch and refs.branch(branch) else None
        #: Where the branch is, if it is going to be deleted.
        self.branch_tip = None if self.branch_stays_because else refs.branch(branch)
        self.own_refs = refs.per_worktree if git_dir else {}

    def _why_it_stays(self, branch: str) -> str | None:
        if branch == self.refs.default:
            return "it is the default branch"
        if branches.HEADS + branch in self.refs.symbolic:
            return "it is another name for a different branch"
        user = branches.user_of(branch, self.refs.common, but=self.git_dir)
        return f"it is checked out in {user}" if user else None

    @property
    def tips(self) -> dict[str, str | None]:
        """The commits that have to have landed, each with its branch."""
        private = (tip for name, tip in self.own_refs.items() if name.startswith("refs/worktree/"))
        named = [(self.found.head, self.checked_out), (self.branch_tip, self.branch)]
        return dict.fromkeys(private) | {tip: name for tip, name in named if tip}

    def history(self, *, of_head: bool = True) -> commits.History:
        names = ["HEAD"] if of_head and self.found.head else []
        if self.branch_tip:
            names.append(f"{branches.HEADS}{self.branch}")
        return commits.history(self.git, names)

    def lone_commits(self, merged: Sequence[str], base: str | None, *, by_runtime: bool) -> list[str]:
        """The commits that would lose their name. The work of those in `merged` has landed."""
        refs = self.refs
        history = self.history(of_head=not self.pooled)  # a slot's log stays, and tells of others
        # A runtime that removes a worktree may delete whichever branch it was on.
        doomed = [self.branch, self.checked_out if by_runtime else None]
        holders = [*commits.lasting_branches(refs, doomed), *merged]
        if refs.cached_default and (merged or not history.authored):
            holders.append(refs.cached_default)
        paused = [each for each in self.found.paused.commits if each not in self.found.autostashes]
        lone = commits.lone(
            self.git, [*self.tips, *self.own_refs.values(), *history.commits, *paused], holders
        )
        if lone == [base]:
            others = [tip for name, tip in refs.tips.items() if name != f"{branches.HEADS}{self.branch}"]
            return commits.lone(self.git, lone, others)
        return lone

    @property
    def is_at_rest(self) -> bool:
        """Whether it is as a pool leaves a slot: clean, and detached on the default branch."""
        if self.checked_out or self.found.risks() or self.found.prepared or not self.found.head:
            return False
        defaults = filter(None, [self.refs.branch(self.refs.default), self.refs.cached_default])
        return not commits.beyond(self.git, [self.found.head], defaults, "-1")

    @cached_property
    def changed(self) -> list[str]:
        """Each uncommitted file that belongs in git."""
        found = self.found
        return [
            path
            for path in dict.fromkeys([*found.staged, *found.edited, *found.untracked])
            if found.walk and self._is_file_here(path) and not self._is_ignored(path)
        ]

    @cached_property
    def private(self) -> list[str]:
        """Each leaf that is kept outside git only: ignored data and other repositories."""
        found = self.found
        folders = [path for path in found.edited if not self._is_file_here(path)]
        modules = found.submodules if found.keep_submodules else ()
        paths = self._leaves([*found.ignored, *found.prepared, *found.nested, *folders, *modules])
        return paths if any(not path.endswith("/") for path in paths) else []

    @cached_property
    def set_aside(self) -> list[str]:
        """Each leaf of the likely caches, unless all of them are as the set-up left them."""
        private = set(self.private)
        paths = [path for path in self._leaves(self.found.likely_caches) if path not in private]
        return (
            paths if any(not path.endswith("/") and not self._is_as_prepared(path) for path in paths) else []
        )

    @property
    def module_leaves(self) -> list[str]:
        """The files of the submodules' repositories, relative to the git directory, if they are needed."""
        wanted = self.git_dir if self.found.keep_submodules else None
        return list(tree.leaves(wanted, ["modules"])) if wanted else []

    @property
    def has_uncommitted(self) -> bool:
        found = self.found
        return bool(
            found.risks()
            or found.autostashes
            or found.keep_submodules
            or any(map(self._is_data, self.private))
        )

    def _is_data(self, path: str) -> bool:
        """Return whether this leaf holds something that a new worktree would not get."""
        return not (path.endswith("/") or self._is_as_prepared(path) or self._is_a_copy(path))

    def _is_as_prepared(self, path: str) -> bool:
        note = self.found.preparation
        if not note or not note.is_untouched(path):
            return False
        # A copy whose original has been deleted may be the only one that is left.
        return path not in note.copied or self._is_in_project(path)

    def _is_in_project(self, path: str) -> bool:
        if self.project is None:
            return False
        # A link in the project may lead to the worktree's own file, or to where that was.
        exists = os.path.lexists if os.path.islink(self.root / path) else os.path.exists
        return exists(self.project / path) and not layout.physical(self.project / path).is_relative_to(
            self.root
        )

    def _is_a_copy(self, path: str) -> bool:
        return bool(
            self.project
            and (self._is_ignored(path) or path in self._prepared)
            and self._is_in_project(path)
            and tree.is_copied(self.root, self.project, path)
        )

    @cached_property
    def _ignored(self) -> set[str]:
        return {path.rstrip("/") for path in self.found.ignored}

    @cached_property
    def _prepared(self) -> set[str]:
        return set(self.found.prepared)

    def _is_ignored(self, path: str) -> bool:
        # A secret that was just taken out of the index is both a staged change and ignored.
        return not self._ignored.isdisjoint([path, *tree.parents(path)])

    def _is_file_here(self, path: str) -> bool:
        place = self.root / path
        beyond_link = any(os.path.islink(self.root / folder) for folder in tree.parents(path))
        return not beyond_link and (os.path.islink(place) or os.path.isfile(place))

    def _leaves(self, paths: Iterable[str]) -> list[str]:
        return [path for path in dict.fromkeys(tree.leaves(self.root, paths)) if path not in self.wired]
