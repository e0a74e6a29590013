"""Bringing the base into a task, in the task's own worktree, where its packages and hooks are."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from controlplane.landing import committing, moving, obstacles, unfinished
from controlplane.landing.checkout import Checkout
from controlplane.landing.proposal import Proposal
from controlplane.worktrees import commits, merges
from controlplane.worktrees.git import Git, failure

#: git looks for a merge strategy on PATH.
_STRATEGY_FOLDER = Path(__file__).with_name("strategy")


def is_joined(git: Git, proposal: Proposal) -> bool:
    """Whether the task has all of the base, and its files are those that would land."""
    has_the_base = commits.is_ancestor(git, proposal.start, proposal.tip)
    return has_the_base and proposal.tree == merges.tree_of(git, proposal.tip)


def join(checkout: Checkout, proposal: Proposal, message: str, warn: Callable[[str], None]) -> str:
    """Give the worktree the proposal's files, by a merge, and return its new HEAD.

    If that fails, the worktree is as it was.
    """
    start, tip, tree = proposal.start, proposal.tip, proposal.tree
    assert tree
    forwarding = Git.committing(checkout.root, checkout.project)
    if is_behind := commits.is_ancestor(checkout.git, tip, start):
        moving.fast_forward(forwarding, tip, start)
    elif proposal.inherited:
        # git's own merge would not know which commits to pass over.
        moving.fast_forward(forwarding, tip, committing.commit_tree(checkout, tree, message, tip, start))
    else:
        _merge(checkout, proposal, tree, message)
    head, *parents = checkout.git.lines("rev-parse", "HEAD", "HEAD^@")
    is_ours = head == start if is_behind else parents == [tip, start]
    if not is_ours:
        # Somebody's commit would land untried, or the task's files without the base's newest work.
        raise checkout.moved("the base was being brought in")
    moving.move_submodules(checkout.root, tip, head, warn)
    return head


def _merge(checkout: Checkout, proposal: Proposal, tree: str, message: str) -> None:
    moving.require_clear_way(checkout.root, checkout.git, proposal.tip, tree)
    with (
        committing.with_hooks(checkout, message) as (git, file),
        unfinished.files_changing(checkout.root, proposal.tip, tree, merging=proposal.start) as mark,
    ):
        as_tried = {f"branch.{checkout.branch}.mergeOptions": "", "rerere.enabled": "false", **mark}
        git = git.using(as_tried, PATH=os.pathsep.join([*os.get_exec_path(), str(_STRATEGY_FOLDER)]))
        complaint = Path(file).with_name("complaint")
        strategy = ("-s", "fm-tree", "-X", proposal.tip, "-X", tree, "-X", complaint)
        options = ("--no-ff", "--no-edit", "--cleanup=whitespace", f"--file={file}")
        done = git.perform("merge", *moving.PLAIN_MERGE, *strategy, *options, proposal.start)
        if complaint.exists():  # git itself speaks of conflicts, and there are none
            raise failure("git would not merge", done._replace(stdout=complaint.read_bytes()))
    if done.status and checkout.head() == proposal.tip:
        raise obstacles.refused_by_git("merge", done)


def swap_head(checkout: Checkout, old: str, new: str, reason: str) -> None:
    """Put the task's branch on another commit with the same files."""
    checkout.git.write("update-ref", "-m", reason, "HEAD", new, old)
