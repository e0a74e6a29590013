"""Trial merges. They write objects, and touch no ref, no index and no checkout."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane.worktrees.git import TRIAL_MERGES, Git, GitError, too_old_for

_THROWAWAY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "fm-controlplane"), ("EMAIL", "trial@fm-controlplane.invalid"))
}


class Merged(NamedTuple):
    tree: str | None  #: None if there is a conflict.
    conflicts: Sequence[str] = ()


def merge(git: Git, ours: str, theirs: str) -> Merged:
    """What merging these two commits would give."""
    if too_old_for("", TRIAL_MERGES):
        return _merge_in_an_empty_folder(git, ours, theirs)
    done = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    tree, *conflicts = done.text.split("\0")
    if done.status > 1 or not tree:
        raise GitError("git_failed", f"git cannot merge {theirs[:9]} into {ours[:9]}: {done.complaint}")
    return Merged(None, [path for path in conflicts if path]) if done.status else Merged(tree)


def _merge_in_an_empty_folder(git: Git, ours: str, theirs: str) -> Merged:
    if not (forks := git.attempt("merge-base", "--all", ours, theirs).text.split()):
        raise GitError("git_failed", f"{theirs[:9]} and {ours[:9]} have no commit in common")
    git_dir = git.text("rev-parse", "--absolute-git-dir")
    with tempfile.TemporaryDirectory(prefix="fm-merge-") as folder:
        (files := Path(folder, "files")).mkdir()
        apart = git.at(files).using(
            {"core.sparseCheckout": "false", "core.splitIndex": "false"},
            GIT_DIR=git_dir,
            GIT_WORK_TREE=str(files),
            GIT_INDEX_FILE=f"{folder}/index",
        )
        apart.run("read-tree", ours)
        done = apart.attempt("merge-recursive", *forks, "--", ours, theirs)
        if done.status > 1:
            raise GitError("git_failed", f"git cannot merge {theirs[:9]} into {ours[:9]}: {done.complaint}")
        if done.status:
            unmerged = apart.fields("ls-files", "-z", "--unmerged")
            return Merged(None, list(dict.fromkeys(entry.partition("\t")[2] for entry in unmerged)))
        return Merged(apart.text("write-tree"))


def throwaway_commit(git: Git, tree: str, *parents: str) -> str:
    """A commit that is only for a trial. It needs no identity and no key."""
    lineage = [word for parent in parents for word in ("-p", parent)]
    return git.using(None, **_THROWAWAY).text("commit-tree", "--no-gpg-sign", *lineage, "-m", "-", tree)


def knowing(git: Git, commit: str, absorbed: Sequence[str]) -> str:
    """`commit` as it would be if it had got the work of `absorbed` by a merge, and not by a squash."""
    return throwaway_commit(git, f"{commit}^{{tree}}", commit, *absorbed) if absorbed else commit


def tree_of(git: Git, commit: str) -> str:
    return git.text("rev-parse", f"{commit}^{{tree}}")


def changed_files(git: Git, old: str, new: str) -> list[str]:
    return git.fields("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", old, new)
