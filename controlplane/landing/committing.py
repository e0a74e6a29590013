"""Making commits in a task's worktree, with the project's hooks and the user's signing."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from controlplane.landing import obstacles, unfinished
from controlplane.landing.checkout import Checkout
from controlplane.landing.proposal import Proposal
from controlplane.programs import Finished
from controlplane.worktrees import merges
from controlplane.worktrees.git import Git, failure


@contextlib.contextmanager
def with_hooks(checkout: Checkout, message: str) -> Iterator[tuple[Git, str]]:
    """git that commits as the user would, and a file that holds `message`.

    It ignores the files that are no work, so that a hook's `git add -A` leaves them out.
    """
    git = Git.committing(checkout.root, checkout.project)
    with tempfile.TemporaryDirectory(prefix="fm-commit-") as folder:
        Path(folder, "message").write_bytes(os.fsencode(message))
        if checkout.not_work:
            patterns = [re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{path}") for path in checkout.not_work]
            rules = b"\n".join([_users_ignore_rules(checkout.git), *map(os.fsencode, patterns)])
            Path(folder, "ignore").write_bytes(rules + b"\n")
            git = git.using({"core.excludesFile": f"{folder}/ignore"})
        yield git, f"{folder}/message"


def _users_ignore_rules(git: Git) -> bytes:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    named = git.attempt("config", "--type=path", "core.excludesFile").text.removesuffix("\n")
    path = git.directory / named if named else usual
    return path.read_bytes() if path.is_file() else b""


def _commit(checkout: Checkout, message: str) -> Finished:
    with with_hooks(checkout, message) as (git, file):
        return git.perform("commit", "--quiet", "--cleanup=whitespace", f"--file={file}")


def commit_everything(checkout: Checkout, message: str) -> None:
    """If a hook refuses, the index is put back as it was."""
    index, head = checkout.git_dir / "index", checkout.head()
    # A rename brings it back, which needs no room and leaves no lock behind, whatever stops us.
    before = index.with_name("fm-index-before")
    try:
        shutil.copy2(index, before)  # by its time, git knows which entries to doubt
        try:
            checkout.stage_everything(checkout.git)
            if (done := _commit(checkout, message)).status:
                raise obstacles.refused_by_git("commit", done)
        except BaseException:
            if checkout.head() == head and not index.with_name("index.lock").exists():
                before.replace(index)
            raise
    finally:
        before.unlink(missing_ok=True)


def commit_on_top_of(checkout: Checkout, start: str, message: str, merging: str | None = None) -> str:
    """A commit of the worktree's files with the parent `start`, and `merging` as a second. No branch moves.

    For as long as that takes the worktree's HEAD stands at `start`, so the hooks see all that would land.
    """
    with unfinished.head_lent(checkout, start):
        if merging:
            (checkout.git_dir / "MERGE_MODE").write_text("no-ff")
            (checkout.git_dir / "MERGE_HEAD").write_text(f"{merging}\n")
        if (done := _commit(checkout, message)).status:
            raise obstacles.refused_by_git("commit", done)
        return checkout.head()


def commit_tree(checkout: Checkout, tree: str, message: str, *parents: str, **author: str) -> str:
    """A commit that is signed if the user's are. It runs no hook."""
    signing = ["--gpg-sign"] if checkout.git.is_set("commit.gpgSign") else []
    lineage = [word for parent in parents for word in ("-p", parent)]
    if not signing:
        making = checkout.git.using(None, **author)
        return making.text("commit-tree", *lineage, "-F", "-", tree, stdin=os.fsencode(message))
    with with_hooks(checkout, message) as (git, file):
        done = git.using(None, **author).perform("commit-tree", *signing, *lineage, "-F", file, tree)
    if done.status:
        raise failure("git would not sign a commit", done)
    return done.text.split()[-1]


def replay(checkout: Checkout, proposal: Proposal, *, trial: Git | None = None) -> merges.Merged | str:
    """Copy the task's own commits on top of the base, and return the last copy or else the conflict.

    This is a rebase that no setting can turn on other branches. With `trial`, the copies are throwaways.
    """
    git, last = trial or checkout.git, proposal.start
    tree = merges.tree_of(git, last)
    showing = ("--reverse", "--topo-order", "--no-merges", "-z", "--date=raw")
    fields = "--format=%H%n%P%n%T%n%an%n%ae%n%ad%n%B"
    for entry in git.fields("log", *showing, fields, *proposal.own_revisions, "--"):
        commit, parent, its_tree, name, email, date, message = entry.split("\n", 6)
        if parent == last:
            last, tree = commit, its_tree
            continue
        picked = merges.merge(git, merges.throwaway_commit(git, tree, *parent.split()), commit)
        if picked.tree is None:
            return picked
        if picked.tree == tree and its_tree != merges.tree_of(git, parent):
            continue  # the base has that change already
        tree = picked.tree
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
        if trial:
            last = merges.throwaway_commit(git, tree, last)
        else:
            last = commit_tree(checkout, tree, message, last, **author)
    return last
