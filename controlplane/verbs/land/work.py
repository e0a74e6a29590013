"""A task's worktree, as `land` and `update` need it: at rest, and with its work accounted for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from controlplane.agents.activity import activity_now
from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.resolve import look, read_view
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError, Refusal
from controlplane.landing import committing, joining, moving, stacks
from controlplane.landing.bases import Base
from controlplane.landing.checkout import Checkout
from controlplane.landing.obstacles import LINES_SHOWN, Mendable, conflict
from controlplane.landing.proposal import Proposal
from controlplane.worktrees import branches, dirty, merges, ownership, provision
from controlplane.worktrees.git import Git


def checkout_for(txn: Transaction) -> Checkout:
    provision.require_usable(txn.call, "go on")
    return Checkout.of(txn.record, txn.call.wired_files())


def scan(txn: Transaction, checkout: Checkout) -> dirty.Changes:
    caches = dirty.cache_names(txn.config)
    return dirty.scan(checkout.root, checkout.git_dir, checkout.git, caches, checkout.wired)


class Work:
    """Making one refuses if a turn is under way or, unless `may_commit`, if anything is uncommitted."""

    def __init__(self, txn: Transaction, *, may_commit: bool) -> None:
        self._txn = txn
        self.checkout = checkout_for(txn)
        self.git, self.branch = self.checkout.git, self.checkout.branch
        self.require_no_turn()
        self.found = found = scan(txn, self.checkout)
        self.head, self.uncommitted = found.head or "HEAD", found.risks()
        cannot_be_committed = (
            found.paused.operation or found.conflicts or found.nested or found.unpushed_submodules
        )
        if self.uncommitted and cannot_be_committed:
            raise self._uncommitted("commit or discard them")
        if self.uncommitted and not may_commit:
            raise self._uncommitted("commit them, or land with --commit")

    def _uncommitted(self, step: str) -> Refusal:
        message = f"worktree {self.checkout.root} has uncommitted changes."
        return Refusal("uncommitted_work", message, details=self.uncommitted[:LINES_SHOWN], next_step=step)

    def require_no_turn(self) -> None:
        txn = self._txn
        require_no_other_agent(txn.view, seen := txn.observe())
        _require_no_turn(txn.context, txn.view, seen)

    def require_unchanged(self, doing: str, code: str = "uncommitted_work") -> None:
        """Refuse unless the worktree holds just the files of `head`, as it did before a long step."""
        found = scan(self._txn, self.checkout)
        if (found.head, self.checkout.branch) != (self.head, self.branch):
            raise self.checkout.moved(doing)
        if risks := found.risks():
            raise Refusal(
                code,
                f"files changed in {self.checkout.root} while {doing}",
                details=[risk.partition(": ")[2] or risk for risk in risks[:LINES_SHOWN]],
                next_step="commit or delete them, or have git ignore them, then run this command again",
            )

    @contextlib.contextmanager
    def on_trial(self) -> Iterator[tuple[Git, str]]:
        """git for trials, and the tip with everything committed. A dry run writes no object."""
        with contextlib.ExitStack() as stack:
            git, tip = self.git, self.head
            if self._txn.dry_run or self.uncommitted:
                git = stack.enter_context(git.with_scratch_objects(self.checkout.common))
            if self.uncommitted:
                tip = self.checkout.as_if_committed(git)
                if not merges.changed_files(git, self.head, tip):
                    raise self._uncommitted("git add cannot take these: commit or discard them by hand")
            yield git, tip

    def commit(self, message: str) -> None:
        if not self.uncommitted:
            return
        before = self._tree_as_it_stands()
        try:
            committing.commit_everything(self.checkout, message)
        except Mendable:
            if self._tree_as_it_stands() != before:
                self._txn.changed(Effect.HOOKS_CHANGED_FILES)
            raise
        finally:
            self._note_move(Effect.WORK_COMMITTED)
        self.uncommitted = []
        self.require_unchanged("the commit's hooks ran")

    def _tree_as_it_stands(self) -> str:
        with self.git.with_scratch_objects(self.checkout.common) as git:
            return self.checkout.tree_as_it_stands(git)

    def join(self, proposal: Proposal, base_name: str, *, must_replay: bool = False) -> Proposal:
        """Bring the base in. Return the proposal, with the task's own commits as they are now."""
        txn, checkout = self._txn, self.checkout
        replayed = self._replayed(proposal, base_name, must_replay) if proposal.inherited else None
        if not joining.is_joined(self.git, proposal):
            message = f"Merge {base_name} into {self.branch or 'HEAD'}"
            try:
                made = joining.join(checkout, proposal, message, txn.warn)
            except Mendable:
                if scan(txn, checkout).risks():
                    txn.changed(Effect.HOOKS_CHANGED_FILES)
                raise
            except ControlError as error:
                if error.code == "git_failed":
                    self.require_unchanged("the base was being brought in")  # the likelier cause
                raise
            finally:
                self._note_move(Effect.BASE_JOINED, base_name)
            if self.head != made:
                raise checkout.moved("the base was being brought in")
        if replayed is None or merges.tree_of(self.git, self.head) != proposal.tree:
            return proposal
        stacks.hand_down(txn.home, txn.record, self.head)
        self.swap_head(replayed, Effect.COMMITS_REPLAYED, base_name)
        txn.rewrite({stacks.INHERITED: None, "fm_base": proposal.start})
        return proposal._replace(tip=replayed, inherited=())

    def _replayed(self, proposal: Proposal, base_name: str, required: bool) -> str | None:
        """The task's own commits on top of the base, where they give the very files that a merge does."""
        if not (required or self.may_be_rewritten):
            return None
        copy = committing.replay(self.checkout, proposal)
        if isinstance(copy, str) and merges.tree_of(self.git, copy) == proposal.tree:
            return copy
        if required:
            raise conflict(base_name, () if isinstance(copy, str) else copy.conflicts, rebasing=True)
        return None

    @property
    def may_be_rewritten(self) -> bool:
        """Only a branch that was made for the task, and that no remote has."""
        own = branches.own_branch(self._txn.task_id, self._txn.record, self.checkout.git_dir)
        if self.branch not in (None, own):
            return False
        refs = self.checkout.refs()
        return not any(refs.remote(self.branch, remote) for remote in self.git.remotes)

    def swap_head(self, commit: str, effect: Effect, *subjects: str) -> None:
        """Put the branch on a commit that has the files which the worktree holds now."""
        if commit != self.head:
            joining.swap_head(self.checkout, self.head, commit, effect.value.format(*subjects))
            self.head = commit
            self._txn.changed(effect, *subjects)

    def _note_move(self, effect: Effect, *subjects: str) -> None:
        if (head := self.checkout.head()) != self.head:
            self.head = head
            self._txn.changed(effect, *subjects)

    def require_clear_way(self, target: Base, git: Git, new: str) -> Path | None:
        """Return the branch's checkout. If that is another task's, its files do not change under a turn."""
        txn, branch = self._txn, target.name
        if (place := moving.checkout_of(branch, self.checkout)) is None:
            return None
        for other in ownership.claims(txn.home).get(place, ()):
            busy = f"another command is at work on task {other}, which has {branch} checked out"
            txn.hold_lock(txn.home.lock_path("control", other), busy)
            view = read_view(txn.context, other)
            _require_no_turn(txn.context, view, look(txn.context, view))
        if target.local:
            moving.require_clear_way(place, git, target.local, new)
        return place


def _require_no_turn(context: Context, view: TaskView, seen: Observation) -> None:
    by_itself = context.caller.tag and context.caller.tag.names(view.home.state, view.task)
    if not by_itself and (doing := activity_now(context, view, seen)) in ("working", "blocked"):
        step = f"fm-control {view.task} {'answer' if doing == 'blocked' else 'wait'}, or interrupt it"
        message = f"the agent of task {view.task} is in the middle of a turn"
        raise Refusal("agent_working", message, next_step=step)
