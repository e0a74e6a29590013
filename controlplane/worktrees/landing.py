"""Joining a task's work and a branch: the result is made away from every checkout, then swapped in."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Call
from controlplane.store import locks
from controlplane.worktrees import (
    base,
    branches,
    commits,
    dirty,
    hidden,
    landed,
    layout,
    paused,
    snapshot,
    tree,
)
from controlplane.worktrees.git import (
    LOCAL_WAIT,
    TRIAL_MERGES,
    Git,
    failure,
    nul_joined,
    sole_writer,
    too_old_for,
)

Method = Literal["merge", "squash", "rebase"]
SCRATCH = "landing.scratch"
PREFIX = ".fm-landing-"
_LINES_SHOWN = 20


class Conflict(Exception):
    """Its arguments are the files."""


class Checkout(NamedTuple):
    root: Path
    git_dir: Path
    common: Path

    @classmethod
    def of(cls, record: Mapping[str, str]) -> Checkout:
        """A task's worktree."""
        root = layout.physical(record["worktree"])
        if (git_dir := layout.git_dir(root)) is None:
            raise ControlError(
                "worktree_unusable", f"{root} is missing, or no git worktree", next_step="fm-fleet doctor"
            )
        return cls(root, git_dir, layout.common_dir(git_dir))

    @property
    def git(self) -> Git:
        return Git(self.root)

    def refs(self) -> branches.Refs:
        return branches.Refs(self.git, self.common)

    def fork_point(self, record: Mapping[str, str]) -> str:
        """The last commit that HEAD shares with its base."""
        refs = self.refs()
        tips = base.tips(self.git, refs, record.get(base.KEY))
        tips = tips or [*base.tips(self.git, refs, refs.default), *filter(None, [record.get("fm_base")])]
        if not tips or (found := self.git.attempt("merge-base", "--end-of-options", "HEAD", *tips)).status:
            raise ControlError("bad_base", f"{self.root} shares no commit with its base")
        return found.text.strip()

    def add_all(self, git: Git, wired: Sequence[str], *options: str) -> list[str]:
        """Return the files that are new."""
        unwanted = [
            *(f":(exclude,literal){path}" for path in wired),
            *(f":(exclude,glob)**/{name}" for name in dirty.LITTER),
        ]
        new = git.fields("ls-files", "-z", "--others", "--exclude-standard", "--", ".", *unwanted)
        if files := [path for path in new if not path.endswith("/")]:
            git.using(GIT_LITERAL_PATHSPECS="1").run(
                "add", *options, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=nul_joined(files)
            )
        if not options:
            git.run("add", "--update")
        return files

    @contextlib.contextmanager
    def with_everything_added(self, wired: Sequence[str], *, intent_only: bool = False) -> Iterator[Git]:
        """git on a copy of the index that has every file of the work. The repository is not written to."""
        with (
            self.git.with_scratch_objects(self.common) as apart,
            hidden.scratch_index(apart, self.git_dir) as git,
        ):
            self.add_all(git, wired, *["--intent-to-add"] * intent_only)
            yield git

    def as_if_committed(self, git: Git) -> str:
        return git.using(None, **snapshot.IDENTITY).text(
            "commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "-", git.text("write-tree")
        )


def foresee(git: Git, target: str, source: str, warn: Callable[[str], None]) -> list[str] | None:
    """The files of `target` that `source` would change, or raise `Conflict`. None if git cannot tell."""
    if not commits.beyond(git, [target], [source], "-1"):
        return landed.changed_files(git, target, source)
    if cause := too_old_for("to show conflicts before the merge is made", TRIAL_MERGES):
        if landed.holds_content(git, target, source):
            return []
        warn(cause)
        fork = git.attempt("merge-base", target, source).text.strip()
        return (fork and landed.changed_files(git, fork, source)) or None
    merge = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", target, source)
    if merge.status > 1:
        return None
    result, *conflicts = merge.text.split("\0")
    if merge.status:
        raise Conflict(*filter(None, conflicts))
    return landed.changed_files(git, target, result)


def require_clear_way(branch: str, common: Path, changing: Sequence[str]) -> Path | None:
    """Refuse if the branch's checkout cannot take a change to these files. Return that checkout."""
    if (place := branches.user_of(branch, common, but=None)) is None or layout.git_dir(place) is None:
        return None
    git_dir = layout.git_dir(place) or common
    if operation := paused.read(git_dir).operation or (
        branches.branch_at(git_dir) != branch and "a bisection"
    ):
        raise Refusal(
            "target_busy",
            f"{operation} is in progress in {place}, where {branch} is checked out",
            next_step="finish or abort it",
        )
    status = Git(place).fields(
        "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching"
    )
    edited = {entry[3:] for entry in status}
    touched = [
        path
        for path in changing
        if path in edited
        or (os.path.lexists(place / path) and any(f"{above}/" in edited for above in tree.parents(path)))
    ]
    if touched:
        raise Refusal(
            "edits_in_the_way",
            f"{place} has {branch} checked out, with edits to files that would change",
            details=touched[:_LINES_SHOWN],
            next_step="commit or stash those edits, then run this command again",
        )
    return place


@contextlib.contextmanager
def in_turn(common: Path) -> Iterator[None]:
    """One landing at a time in a repository, so that none has to be worked out twice."""
    with locks.folder_held(common / "refs", f"another landing in {common} has not ended", wait=LOCAL_WAIT):
        yield


def join(
    call: Call, task: Checkout, target: str, source: str, method: Method, message: str, *, may_forward: bool
) -> str:
    """The commit that has `source` on top of `target`, made by git's own commands, with hooks and signing."""
    ahead = not commits.beyond(task.git, [target], [source], "-1")
    if ahead and may_forward and method != "squash":
        return source
    with _scratch_checkout(call, task, source if method == "rebase" else target) as git:
        if method == "rebase":
            done = git.attempt("rebase", "--quiet", "--no-autostash", "--no-autosquash", target)
        elif method == "merge":
            done = git.attempt(
                "merge", "--quiet", "--no-ff", "--no-edit", "--no-autostash", "-m", message, source
            )
        elif not (
            done := git.attempt("merge", "--quiet", "--squash", "--ff", "--no-autostash", source)
        ).status:
            done = git.attempt("commit", "--quiet", "--file=-", stdin=os.fsencode(message))
        if not done.status:
            result = git.text("rev-parse", "HEAD")
            if method == "rebase":
                _require_as_merged(Git(git.directory), result, target, source)
            return result
        if conflicts := git.fields("diff", "-z", "--name-only", "--diff-filter=U"):
            raise Conflict(*conflicts)
        raise failure(f"git would not {method}", done)


def _require_as_merged(scratch: Git, rebased: str, target: str, source: str) -> None:
    """A rebase leaves merge commits out, with whatever was changed in them."""
    scratch.run("reset", "--hard", "--quiet", "--no-recurse-submodules", target)
    scratch.attempt(
        "merge", "--quiet", "--squash", "--ff", "--no-autostash", "--no-verify-signatures", source
    )
    if lost := scratch.fields(
        "diff-index", "--cached", "-z", "--name-only", "--ignore-submodules=none", rebased
    ):
        raise Refusal(
            "rebase_loses_work",
            "a rebase would give other files than a merge, as when a merge commit has changes of its own",
            details=lost[:_LINES_SHOWN],
            next_step="land with --merge or --squash",
        )


def move(branch: str, old: str | None, new: str, task: Checkout, warn: Callable[[str], None]) -> bool:
    """Move a branch, with its checkout's files. If it has left `old`, change nothing and return False."""
    with sole_writer(task.root):
        if task.refs().branch(branch) != old:
            return False
        if (place := branches.user_of(branch, task.common, but=None)) and layout.git_dir(place):
            options = (
                "--quiet",
                "--ff-only",
                "--no-autostash",
                "--no-overwrite-ignore",
                "--no-verify-signatures",
            )
            done = (
                Git.with_hooks(place)
                .using({f"branch.{branch}.mergeOptions": ""})
                .attempt("merge", *options, new)
            )
        else:
            done = Git.with_hooks(task.root).attempt(
                "update-ref", "-m", "land", branches.HEADS + branch, new, old or ""
            )
        now = task.refs().branch(branch)
        if done.status and now == old:
            raise failure(f"git would not move {branch}", done)
    if place and old and not done.status and (place / ".gitmodules").is_file():
        _move_submodules(place, old, new, warn)
    return bool(now) and not commits.beyond(task.git, [new], [now or ""], "-1")


def _move_submodules(place: Path, old: str, new: str, warn: Callable[[str], None]) -> None:
    """One that stayed behind would look edited, and the next commit would take it back."""
    changes = Git(place).fields("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
    paths = [
        path
        for modes, path in zip(changes[::2], changes[1::2], strict=True)
        if modes.split()[1] == "160000" and (layout.git_dir(place / path) or not modes.startswith(":160000"))
    ]
    git = Git.with_hooks(place).using(GIT_LITERAL_PATHSPECS="1")
    if paths and (done := git.attempt("submodule", "update", "--init", "--recursive", "--", *paths)).status:
        warn(f"run git submodule update in {place}, whose submodules did not follow: {done.complaint}")


@contextlib.contextmanager
def _scratch_checkout(call: Call, task: Checkout, commit: str) -> Iterator[Git]:
    project, place = (
        layout.physical(call.record["project"]),
        task.root.with_name(PREFIX + os.urandom(4).hex()),
    )
    # The project's own hooks: a relative hooksPath often names ignored files, which a new checkout lacks.
    hooks = project / Git.with_hooks(project).text("rev-parse", "--git-path", "hooks")
    call.remember(SCRATCH, str(place))
    try:
        task.git.write("worktree", "add", "--quiet", "--no-checkout", "--detach", place, commit)
        layout.share_keys(layout.git_dir(place) or place, task.common)
        Git(place).run("reset", "--hard", "--quiet", "--no-recurse-submodules")
        if any(each.suffix != ".sample" for each in hooks.glob("*")):
            _lend_ignored_files(place, task.root, project)
        yield Git.with_hooks(place).using({"core.hooksPath": str(hooks), "rerere.enabled": "false"})
    finally:
        remove_scratch(call)


def _lend_ignored_files(place: Path, *checkouts: Path) -> None:
    """Hooks often run what has been installed, such as `node_modules/.bin/lint`."""
    for checkout in filter(layout.git_dir, checkouts):
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        for path in Git(checkout).fields(*listing):
            link = place / path
            if layout.physical(link.parent).is_relative_to(place) and not place.is_relative_to(
                checkout / path
            ):
                with contextlib.suppress(OSError):
                    link.symlink_to(checkout / path)


def remove_scratch(call: Call) -> None:
    place = Path(call.recall(SCRATCH))
    common = layout.repository(layout.physical(call.record["project"]))
    if common and (git_dir := layout.registrations(common).get(place)):
        with sole_writer(common):
            (git_dir / "gitdir").unlink()  # git passes over an entry that lacks it
            tree.delete(git_dir)
    if place.is_dir():
        tree.delete(place)
    call.remember(SCRATCH, None)
