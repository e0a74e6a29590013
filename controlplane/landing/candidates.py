"""The commit that the base is to move to, for each way of landing. The worktree already has its files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from controlplane.errors import Refusal
from controlplane.landing import committing, policy
from controlplane.landing.bases import Base
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import LINES_SHOWN, conflict
from controlplane.landing.proposal import Proposal
from controlplane.worktrees import commits, merges
from controlplane.worktrees.git import Git

Method = Literal["merge", "squash", "rebase"]


def make(
    checkout: Checkout, proposal: Proposal, method: Method, message: str | None, into: str, base_name: str
) -> str:
    git, name = checkout.git, checkout.branch or proposal.tip[:9]
    if method == "rebase":
        return rebased(checkout, proposal, merges.tree_of(git, "HEAD"), base_name)
    if method == "squash":
        message = message or _messages_of(git, proposal) or f"Squash {name}"
        return committing.commit_on_top_of(checkout, proposal.start, message)
    if can_fast_forward(git, proposal, into, message):
        return checkout.head()
    return committing.commit_on_top_of(
        checkout, proposal.start, message or f"Merge {name} into {into}", proposal.tip
    )


def can_fast_forward(git: Git, proposal: Proposal, into: str, message: str | None) -> bool:
    """Refuse if it cannot, and the user's settings allow nothing else. A message asks for a merge commit."""
    allowed = policy.fast_forward(git, into)
    if message or allowed == "never":
        return False
    is_ahead = commits.is_ancestor(git, proposal.start, proposal.tip)
    if allowed == "only" and not is_ahead:
        raise policy.no_merge_commit(into, "land with --rebase or --squash")
    if allowed == "only" or not is_ahead:
        return is_ahead
    # Forwarding onto a merge of the base would push the base's own commits off its first-parent line.
    line = commits.beyond(git, [proposal.tip], [proposal.start], "--first-parent", "--parents")
    return not line or line[-1].split()[1:2] == [proposal.start]


def rebased(
    checkout: Checkout, proposal: Proposal, tree: str, base_name: str, trial: Git | None = None
) -> str:
    """A rebase leaves merge commits out, with whatever was changed in them, so its files must be `tree`."""
    copy = committing.replay(checkout, proposal, trial=trial)
    if not isinstance(copy, str):
        raise conflict(base_name, copy.conflicts, rebasing=True)
    if lost := merges.changed_files(trial or checkout.git, tree, copy):
        raise Refusal(
            "rebase_loses_work",
            "a rebase would give other files than a merge, as when a merge commit has changes of its own",
            details=lost[:LINES_SHOWN],
            next_step="land with --merge or --squash",
        )
    return copy


def merger(checkout: Checkout, base: Base) -> Callable[..., str]:
    """For `Base.newest`: it makes the commit that `git pull` would."""
    message = f"Merge {base.remote}/{base.name} into {base.name}"
    return lambda _, tree, *parents: committing.commit_tree(checkout, tree, message, *parents)


def _messages_of(git: Git, proposal: Proposal) -> str:
    bodies = git.fields("log", "-z", "--reverse", "--no-merges", "--format=%B", *proposal.own_revisions, "--")
    return "\n\n".join(body.strip() for body in bodies)
