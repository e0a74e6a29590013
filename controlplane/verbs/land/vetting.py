"""The reasons for which a trial refuses a landing, with nothing changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from controlplane.endpoints.transaction import Transaction
from controlplane.errors import Refusal
from controlplane.landing import candidates, policy
from controlplane.landing.obstacles import LINES_SHOWN, conflict
from controlplane.landing.proposal import Proposal, inherited_commits
from controlplane.store.record import Record
from controlplane.verbs.land.work import Work
from controlplane.worktrees import base, branches, commits, landed, merges, prepared
from controlplane.worktrees.git import Git

if TYPE_CHECKING:
    from controlplane.verbs.land import Land


def require_clear_result(task: str, proposal: Proposal, base_name: str, *, rebasing: bool = False) -> None:
    if proposal.tree is None:
        raise conflict(base_name, proposal.conflicts, rebasing=rebasing)
    if proposal.doubtful:
        raise Refusal(
            "earlier_work_in_base",
            f"{base_name} has a change that task {task} made and later took back, and a merge would keep it",
            details=proposal.doubtful[:LINES_SHOWN],
            next_step=f"fm-control {task} update brings it into the task; undo it there if it is unwanted",
        )


def is_there(git: Git, proposal: Proposal, record: Record, method: str, new_commits: int) -> bool:
    """Whether nothing is left to land. A first merge still records commits that change no file."""
    if proposal.tree != merges.tree_of(git, proposal.start):
        return False
    return not new_commits or method != "merge" or landed.LANDED in record


def require_own_work_only(
    txn: Transaction, git: Git, work: Work, record: Record, start: base.Tip, *, named: bool
) -> None:
    """`diff` does not show the commits that the task started from, so they land only in a `named` branch."""
    held = [start.commit, *inherited_commits(git, record, start.commit, work.head)]
    origins = [work.checkout.fork_point(record), *filter(None, [work.checkout.dropped_start(record)])]
    if carried := commits.beyond(git, origins, held):
        cause = f"{len(carried)} commit(s) that task {txn.task_id} started from are not in {start.name}"
        if not named:
            step = "name the branch with --into, and they come along; or leave them behind with update --onto"
            raise Refusal("foreign_commits", cause, next_step=step)
        txn.warn(f"{cause}, and come along")


def require_on_its_branch(txn: Transaction, work: Work, start: str, *, is_there: bool) -> None:
    """Commits on the task's branch are not called landed while another is checked out."""
    own = branches.own_branch(txn.task_id, txn.record, work.checkout.git_dir)
    if own in (None, work.branch) or not (own_tip := work.checkout.refs().branch(own)):
        return
    if commits.beyond(work.git, [own_tip], [work.head, start], "-1"):
        cause = f"branch {own} has commits that are not checked out in {work.checkout.root}"
        if is_there:
            raise Refusal("off_its_branch", cause, next_step=f"run git switch {own} there")
        txn.warn(f"{cause}, and they do not land")


def require_landable(
    git: Git, work: Work, proposal: Proposal, request: Land, base_name: str, into: str
) -> None:
    """What the chosen way of landing needs."""
    require_nothing_private(git, work, proposal, with_history=not request.squash)
    if request.rebase:
        assert proposal.tree
        candidates.rebased(work.checkout, proposal, proposal.tree, base_name, trial=git)
    elif not request.squash:
        if not work.uncommitted:
            policy.require_signature(git, proposal.tip)
        gets_replayed = proposal.inherited and work.may_be_rewritten
        if not gets_replayed:
            candidates.can_fast_forward(git, proposal, into, request.message)


def require_nothing_private(git: Git, work: Work, proposal: Proposal, *, with_history: bool) -> None:
    """An agent's own `git add -A` may have committed a file such as `.env`, which was only copied in."""
    if not (copied := set(prepared.Prepared.read(work.checkout.root, work.checkout.git_dir).copied)):
        return
    published = set(merges.changed_files(git, proposal.start, proposal.tree)) if proposal.tree else set()
    in_the_end = copied & published
    if with_history:
        # With -c, a merge shows what it has beyond its parents, as after a conflict and `git add -A`.
        showing = ("-z", "--format=", "--name-only", "--no-renames", "-c")
        published.update(git.fields("log", *showing, *proposal.own_revisions, "--"))
    if leaked := sorted(copied & published):
        known = git.fields(
            "--literal-pathspecs", "ls-tree", "-z", "--name-only", proposal.start, "--", *leaked
        )
        leaked = [path for path in leaked if path not in known]
    if leaked:
        step = "take them out with git rm --cached, commit, and " if in_the_end else ""
        raise Refusal(
            "private_file",
            "files that were only copied in to make the worktree ready have been committed",
            details=leaked[:LINES_SHOWN],
            next_step=f"{step}land with --squash, which leaves the earlier commits behind",
        )
