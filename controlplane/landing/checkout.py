"""A task's worktree, and its work as it stands: committed or not."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from controlplane import next_steps
from controlplane.errors import ControlError, Refusal
from controlplane.landing import stacks
from controlplane.store.record import Record
from controlplane.worktrees import base, branches, commits, content, dirty, hidden, layout, merges, prepared
from controlplane.worktrees.git import Git, nul_joined


@dataclass(frozen=True)
class Checkout:
    root: Path
    git_dir: Path
    common: Path
    project: Path
    #: Untracked files that a plugin has put there for the agent.
    wired: Collection[str] = ()

    @classmethod
    def of(cls, record: Record, wired: Collection[str] = ()) -> Checkout:
        root = layout.physical(record.worktree)
        if (git_dir := layout.git_dir(root)) is None:
            raise ControlError(
                "worktree_unusable",
                f"{root} is missing, or no git worktree",
                next_step=next_steps.fleet("doctor"),
            )
        return cls(root, git_dir, layout.common_dir(git_dir), layout.physical(record.project), wired)

    @cached_property
    def git(self) -> Git:
        """git that runs no hook."""
        return Git(self.root)

    @cached_property
    def not_work(self) -> set[str]:
        """Files that git would take, but which were only put there to make the worktree ready."""
        return {*self.wired, *prepared.not_work(self.root, self.git_dir)}

    @property
    def branch(self) -> str | None:
        return branches.branch_at(self.git_dir)

    def head(self) -> str:
        return self.git.text("rev-parse", "--verify", "HEAD")

    def moved(self, doing: str) -> Refusal:
        """The refusal for a HEAD that somebody else has moved."""
        message = f"the HEAD of {self.root} moved while {doing}"
        return Refusal("task_moved", message, next_step="run this command again")

    def refs(self) -> branches.Refs:
        return branches.Refs(self.git, self.common)

    def fork_point(self, record: Record) -> str:
        """The last commit of HEAD that is not the task's own work."""
        refs = self.refs()
        tips = base.tips(self.git, refs, record.base_branch)
        tips = tips or [*base.tips(self.git, refs, refs.default), *filter(None, [record.start_commit])]
        noted = [
            *record.get(stacks.INHERITED, "").split(),
            record.get(stacks.PARENT_ENDED, "").partition(":")[0],
        ]
        tips += [commit for commit in noted if commit and self.git.commit(commit)]
        if not tips or (found := self.git.attempt("merge-base", "--end-of-options", "HEAD", *tips)).status:
            raise ControlError("bad_base", f"{self.root} shares no commit with its base")
        return found.text.strip()

    def dropped_start(self, record: Record) -> str | None:
        """The commit that the task was made from, if its work has been taken off the base since."""
        git, start = self.git, record.start_commit
        tips = base.tips(git, self.refs(), record.base_branch) if record.own_branch else []
        if not (start and tips) or start in tips or not commits.is_ancestor(git, start, "HEAD"):
            return None
        if not commits.beyond(git, [start], tips, "-1"):
            return None
        return None if any(content.is_inside(git, tip, start) for tip in tips) else start

    def new_files(self, git: Git) -> list[str]:
        """The untracked files that are work. Another repository has a slash after its name."""
        untracked = git.fields("ls-files", "-z", "--others", "--exclude-standard")
        return [
            path
            for path in untracked
            if path not in self.not_work and os.path.basename(path) not in dirty.LITTER
        ]

    def stage_everything(self, git: Git) -> None:
        """Put all of the work in `git`'s index. Unlike `git add`, this is not held to a sparse checkout."""
        self.unstage_what_is_no_work(git)
        listed = git.fields("diff-files", "-z", "--name-status", "--ignore-submodules=dirty")
        changes = [
            pair for pair in zip(listed[::2], listed[1::2], strict=True) if pair[1] not in self.not_work
        ]
        # By force, since git will not look at a path whose folder has become a link.
        if deleted := [path for kind, path in changes if kind == "D"]:
            git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(deleted))
        new = [path for path in self.new_files(git) if not path.endswith("/")]
        if paths := [*(path for kind, path in changes if kind != "D"), *new]:
            git.run(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_joined(paths)
            )

    def unstage_what_is_no_work(self, git: Git) -> None:
        """An agent's `git add -A` takes those files too."""
        if not self.not_work:
            return
        staged = git.fields("diff-index", "--cached", "-z", "--name-only", "HEAD", "--")
        if unwanted := nul_joined(self.not_work.intersection(staged)):
            reset = ("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul")
            git.using(GIT_LITERAL_PATHSPECS="1").run(*reset, stdin=unwanted)

    def tree_as_it_stands(self, git: Git, concealed: Collection[str] = ()) -> str:
        """The tree that committing everything would give. `concealed` are files that git is told to skip."""
        with hidden.scratch_index(git, self.git_dir) as index:
            if concealed:
                hidden.clear_flags(index, list(concealed))
            self.stage_everything(index)
            return index.text("write-tree")

    def as_if_committed(self, git: Git) -> str:
        return merges.throwaway_commit(git, self.tree_as_it_stands(git), "HEAD")

    @contextlib.contextmanager
    def with_new_files_listed(self) -> Iterator[Git]:
        """git on a copy of the index that names each new file, for a diff. It reads none of them."""
        with (
            self.git.with_scratch_objects(self.common) as apart,
            hidden.scratch_index(apart, self.git_dir) as git,
        ):
            self.unstage_what_is_no_work(git)
            if self.not_work:
                tracked = nul_joined(self.not_work.intersection(git.fields("ls-files", "-z")))
                git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=tracked)
            if new := self.new_files(git):
                empty = git.text("hash-object", "-w", "--stdin")
                entries = nul_joined(self._entry(path, empty) for path in new)
                git.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=entries)
            yield git

    def _entry(self, path: str, empty_blob: str) -> str:
        if not path.endswith("/"):
            return f"100644 {empty_blob}\t{path}"
        return f"160000 {Git(self.root / path).commit('HEAD') or empty_blob}\t{path[:-1]}"
