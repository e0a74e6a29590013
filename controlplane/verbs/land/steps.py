"""A landing's steps: try it, commit, join, check, make the base's commit, push, move the base."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

from controlplane.effects import Effect
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.events import Event
from controlplane.landing import (
    bases,
    candidates,
    checks,
    committing,
    footing,
    moving,
    pushing,
    stacks,
    turns,
    unfinished,
)
from controlplane.landing.bases import Base
from controlplane.landing.obstacles import Mendable
from controlplane.landing.proposal import Proposal, propose
from controlplane.store import accounts
from controlplane.store.titles import title_of
from controlplane.verbs import accounting
from controlplane.verbs.accept import project_command, require_check
from controlplane.verbs.change import Plan
from controlplane.verbs.check import run_check
from controlplane.verbs.land import Land, Landed, strays, vetting
from controlplane.verbs.land.pull_request import PullRequest
from controlplane.verbs.land.work import Work
from controlplane.worktrees import base, branches, commits, landed, merges, project_file

_ATTEMPTS = 5


def check(txn: Transaction, request: Land) -> Plan[Landed]:
    work = Work(txn, may_commit=request.commit)
    _check_command(txn, request, request.into or txn.record.base_branch)  # so as to refuse before any wait
    if not (txn.dry_run or request.pr) and _wait_for_turn(txn, work):
        work = Work(txn, may_commit=request.commit)
    landing = _Landing(txn, request, work)
    txn.releases.enter_context(_counting_failures(txn))
    return landing.plan_pull_request() if request.pr else landing.plan()


def _check_command(txn: Transaction, request: Land, into: str | None) -> str:
    return require_check(txn, into) if request.needs_check else project_command(txn, "check", into)


@contextlib.contextmanager
def _counting_failures(txn: Transaction) -> Iterator[None]:
    try:
        yield
    except Mendable as obstacle:
        left = {"left_because": f"it did not land: {obstacle.message}", "left_at": time.time()}
        if not txn.dry_run:
            accounts.update_for(
                txn.home, txn.record, lambda each: each.but(failed_landings=each.failed_landings + 1, **left)
            )
        raise


def _wait_for_turn(txn: Transaction, work: Work) -> bool:
    """Return whether anybody was ahead."""

    def tell_place(ahead: list[str]) -> None:
        place = f"{txn.task_id} is number {len(ahead) + 1} in the line to land, after {', '.join(ahead)}"
        txn.context.say(place)
        txn.context.listener(Event("waiting", place))  # of a verb on many tasks, only this shows at once

    return txn.releases.enter_context(turns.in_turn(work.checkout.common, txn.task_id, tell_place))


class _Landing:
    def __init__(self, txn: Transaction, request: Land, work: Work) -> None:
        self.txn, self.request, self.work = txn, request, work
        self.checkout, self.git = work.checkout, work.git
        warn = None if txn.dry_run else txn.warn
        self.footing = footing.fetch_and_find(txn.home, txn.record, self.checkout, request.into, warn)
        self.into = self.footing.base.name
        self.command = _check_command(txn, request, self.into)
        configured = project_file.setting(txn.home, txn.config, self.checkout.project, "push")
        self.pushes = request.push or bool(configured and not request.no_push and self._base_is_shared())
        #: The task's last commit of its own, below the merges with the base that this landing makes.
        self.own_tip: str | None = None
        self.first_tip = work.head
        #: Where the base was when an earlier attempt brought it into the task.
        self.joined_tips: list[str] = []

    def _base_is_shared(self) -> bool:
        """A setting does not publish the unfinished work of the task that this one is stacked on."""
        target = self.footing.base
        return bool(self.git.remotes and (target.pushed or not branches.is_task_branch(target.name)))

    # Everything that can be refused before a change.

    def plan(self) -> Plan[Landed]:
        txn, request, target = self.txn, self.request, self.footing.base
        if self.pushes:
            pushing.destination(self.git, target)
        if not txn.dry_run:
            moving.settle(self.into, self.checkout)
        with self.work.on_trial() as (git, tip):
            start = target.newest(git)
            proposal = propose(git, self.footing.record, start.commit, tip)
            vetting.require_own_work_only(
                txn, git, self.work, self.footing.record, start, named=bool(request.into)
            )
            vetting.require_clear_result(txn.task_id, proposal, start.name, rebasing=request.rebase)
            count = len(commits.beyond(git, [tip], [start.commit, *proposal.inherited]))
            is_there = vetting.is_there(git, proposal, self.footing.record, request.method, count)
            vetting.require_on_its_branch(txn, self.work, start.commit, is_there=is_there)
            if is_there and not self._has_to_move(target, start.commit):
                return Plan(list, lambda: self._already_there(start.commit))
            if not is_there:
                vetting.require_landable(git, self.work, proposal, request, start.name, self.into)
                self._require_fair_check(merges.changed_files(git, start.commit, str(proposal.tree)))
            assert proposal.tree
            place = self.work.require_clear_way(target, git, proposal.tree)
            is_behind = not commits.is_ancestor(git, start.commit, tip)

        def steps() -> Iterator[str]:
            yield from self._first_steps(start.name if is_behind else None)
            if self.pushes:
                yield f"push {self.into}"
            yield f"{request.method} {count} commit(s) into {self.into}"

        def apply() -> Landed:
            with unfinished.watched(txn.call, [self.checkout.root, *filter(None, [place])]):
                self._begin()
                for _ in range(_ATTEMPTS):
                    if commit := self._attempt(proposal, is_there=is_there):
                        return self._report(commit)
            raise ControlError(
                "target_moved", f"{self.into} keeps moving", next_step="run this command again"
            )

        return Plan(lambda: list(steps()), apply)

    def _require_fair_check(self, changed: Sequence[str]) -> None:
        if self.command:
            strays.require_none(self.txn, self.work, changed)
        if self.request.needs_check and project_file.NAME in changed:
            # Once it had landed, no other task could until a person had accepted it.
            raise Refusal(
                "changes_project_file",
                f"it changes {project_file.NAME}, which is for you to review",
                next_step=f"fm-control {self.txn.task_id} land --commit, then fm-fleet accept",
            )

    def _has_to_move(self, target: Base, start: str) -> bool:
        """Whether the base still has to be pushed, or to catch up with a landing that was pushed."""
        if self.pushes and target.pushed != start:
            return True
        last = landed.last_landing(self.txn.record)
        was_pushed = last and last.branch == self.into and commits.is_ancestor(self.git, last.commit, start)
        return bool(
            last
            and was_pushed
            and target.local
            and not commits.is_ancestor(self.git, last.commit, target.local)
        )

    def plan_pull_request(self) -> Plan[Landed]:
        txn, work = self.txn, self.work
        into = self.footing.base.name_on_remote
        pull = PullRequest(txn, self.checkout.root, work.branch, into)
        pushed = self.checkout.refs().remote(into, pull.base_remote)
        with work.on_trial() as (git, tip):
            start = (
                base.Tip(f"{pull.base_remote}/{into}", pushed) if pushed else self.footing.base.newest(git)
            )
            proposal = propose(git, self.footing.record, start.commit, tip)
            may_carry = bool(self.request.into or txn.record.pr) or not self._would_publish_dropped_work()
            vetting.require_own_work_only(txn, git, work, self.footing.record, start, named=may_carry)
            count = len(commits.beyond(git, [tip], [start.commit, *proposal.inherited]))
            vetting.require_on_its_branch(txn, work, start.commit, is_there=not count)
            if not count:
                return Plan(list, lambda: self._already_there(start.commit))
            vetting.require_nothing_private(git, work, proposal, with_history=True)
            self._require_fair_check(merges.changed_files(git, start.commit, proposal.tree or tip))
            if proposal.inherited:
                vetting.require_clear_result(txn.task_id, proposal, start.name)

        def apply() -> Landed:
            with unfinished.watched(txn.call, [self.checkout.root]):
                self._begin()
                if proposal.inherited:  # or the pull request would show work that has landed
                    work.join(propose(self.git, txn.record, start.commit, work.head), start.name)
            self._pass_check()
            url = pull.open(work.head, self.request.message)
            return Landed(result="pull-request", task=txn.task_id, into=self.into, pr=url)

        return Plan(
            lambda: [*self._first_steps(start.name if proposal.inherited else None), pull.describe()], apply
        )

    def _would_publish_dropped_work(self) -> bool:
        """Commits that are merely not pushed yet may come along, but not those taken off the base."""
        dropped = self.checkout.dropped_start(self.footing.record)
        published = [
            tip for name, tip in self.checkout.refs().tips.items() if name.startswith("refs/remotes/")
        ]
        return bool(dropped and commits.beyond(self.git, [dropped], published, "-1"))

    def _first_steps(self, joining: str | None) -> Iterator[str]:
        if self.work.uncommitted:
            yield "commit what is uncommitted"
        if joining:
            yield f"bring {joining} into the task"
        if self.command:
            yield f"run {self.command}"

    # The changes.

    def _begin(self) -> None:
        txn = self.txn
        txn.journal.put(**txn.receipt(None))
        if self.footing.changes:
            txn.rewrite(self.footing.changes)
        self.work.commit(
            self.request.message or title_of(txn.home, txn.task_id) or f"Work of task {txn.task_id}"
        )

    def _already_there(self, commit: str) -> Landed:
        txn = self.txn
        self._begin()
        children = []
        if self.work.head != txn.record.start_commit:
            txn.rewrite({landed.LANDED: str(landed.Landing(self.work.head, commit, self.into))})
            children = stacks.hand_down(txn.home, txn.record, self.work.head, self.into)
            if commits.history(self.git, ["HEAD"]).authored:  # an update alone also moves its branch
                accounting.note_landing(txn, self.git, self.into, commit, None)
        return Landed(result="already-landed", task=txn.task_id, into=self.into, children=children)

    def _attempt(self, tried: Proposal, *, is_there: bool) -> str | None:
        """Return the commit that the base has moved to, or None if somebody else has moved it first."""
        txn, work, request = self.txn, self.work, self.request
        target = self._base_now()
        start = target.newest(self.git, candidates.merger(self.checkout, target))
        self._leave_out_dropped(start.commit)
        self.joined_tips = target.tips
        proposal = tried
        if (start.commit, work.head) != (tried.start, tried.tip):
            proposal = propose(self.git, txn.record, start.commit, work.head)
            vetting.require_clear_result(txn.task_id, proposal, start.name, rebasing=request.rebase)
        self._adopt_named_base(start.commit)
        joined = work.join(proposal, start.name)
        if self.own_tip is None or joined.tip != proposal.tip:
            self.own_tip = joined.tip
        self._pass_check(after_hooks=work.head != proposal.tip)
        if self._base_now().local != target.local:
            return None
        commit = start.commit
        changes_files = merges.tree_of(self.git, work.head) != merges.tree_of(self.git, commit)
        if changes_files or (request.method == "merge" and not is_there):
            commit = self._make_commit(joined._replace(tip=self.own_tip), start.name)
        if not self._publish(target, commit):
            return None
        accounting.note_landing(txn, self.git, self.into, commit, start.commit)
        return commit

    def _leave_out_dropped(self, start: str) -> None:
        """Commits that were taken off the base since we brought them into the task must not land again."""
        for tip in self.joined_tips:
            if not any(commits.is_ancestor(self.git, tip, holder) for holder in (start, self.first_tip)):
                self.txn.rewrite(stacks.following(self.txn.record, tip, None))

    def _base_now(self) -> Base:
        return Base.read(self.git, self.checkout.refs(), self.into)

    def _adopt_named_base(self, start: str) -> None:
        """A task that has joined another branch would take that branch's commits to its old base."""
        txn, refs = self.txn, self.checkout.refs() if self.request.into else None
        if refs is None or (own := base.branch_of(txn.record, refs)) == self.into:
            return
        own_tips = [] if stacks.PARENT_ENDED in txn.record else base.tips(self.git, refs, own)
        if not own_tips or commits.beyond(self.git, [start], [self.work.head, *own_tips], "-1"):
            txn.rewrite({base.KEY: self.into, stacks.PARENT_ENDED: None})
            txn.changed(Effect.BASE_CHANGED, self.into)
            txn.context.say(f"the base of task {txn.task_id} is now {self.into}")

    def _pass_check(self, *, after_hooks: bool = False) -> None:
        """See the check pass on the files of the task's HEAD, unless it has already."""
        txn, work = self.txn, self.work
        if after_hooks:
            work.require_unchanged("git and its hooks were at work")
        if not self.command:
            return
        tree, last = merges.tree_of(self.git, work.head), checks.last(txn.home, txn.record)
        if last and last.verdict(tree, self.command) == "passed":
            return
        run_check(
            txn,
            self.checkout,
            self.command,
            tree,
            lambda: work.require_unchanged("the check command ran", "check_wrote_files"),
        )
        work.require_no_turn()

    def _make_commit(self, proposal: Proposal, base_name: str) -> str:
        request, work = self.request, self.work
        commit = candidates.make(
            self.checkout, proposal, request.method, request.message, self.into, base_name
        )
        tree = merges.tree_of(self.git, commit)
        if tree != merges.tree_of(self.git, work.head):
            # A hook has changed files as it committed. They are the task's now, and have to pass too.
            changed = committing.commit_tree(
                self.checkout, tree, "Apply what the hooks have changed", work.head
            )
            work.swap_head(changed, Effect.HOOK_CHANGES_COMMITTED)
            self._pass_check(after_hooks=True)
        return commit

    def _publish(self, target: Base, commit: str) -> bool:
        """Push first: if the remote refuses, the base here has not moved either."""
        txn, work = self.txn, self.work
        work.require_clear_way(target, self.git, commit)
        txn.rewrite({landed.LANDED: str(landed.Landing(work.head, commit, self.into))})
        if self.pushes and not self._push(target, commit):
            return False
        if target.local == commit:
            return True
        txn.context.listener(Event("waiting", f"{txn.task_id}: moving {self.into}"))
        try:
            return moving.move(self.into, target.local, commit, self.checkout, txn.warn)
        finally:
            with contextlib.suppress(ControlError):
                if (now := self._base_now().local) and commits.is_ancestor(self.git, commit, now):
                    txn.changed(Effect.BASE_MOVED, self.into, commit)

    def _push(self, target: Base, commit: str) -> bool:
        """Return False if the remote has moved."""
        txn = self.txn
        txn.context.listener(Event("waiting", f"{txn.task_id}: pushing {self.into}"))
        done = pushing.push(self.checkout, target, commit)
        if done.status:
            bases.fetch(self.checkout, [self.into], txn.warn)
            now = self._base_now().pushed
            if now == target.pushed:
                raise pushing.refusal(txn.task_id, target, done)
            if not (now and commits.is_ancestor(self.git, commit, now)):
                return False
        txn.changed(Effect.BASE_PUSHED, self.into)
        return True

    def _report(self, commit: str) -> Landed:
        """The task's branch learns of the landing, so that later work lands as later work."""
        txn, work = self.txn, self.work
        children = stacks.hand_down(txn.home, txn.record, work.head, self.into)
        knowing = commit
        if not (commits.is_ancestor(self.git, self.own_tip or work.head, commit) or work.may_be_rewritten):
            message = f"Merge {self.into} into {work.branch}"
            knowing = committing.commit_tree(self.checkout, f"{commit}^{{tree}}", message, work.head, commit)
        if (self.checkout.head(), self.checkout.branch) == (work.head, work.branch):
            work.swap_head(knowing, Effect.BRANCH_CAUGHT_UP)
        if self.git.remotes and not self.pushes:
            txn.context.say(f"{self.into} has moved here, and has not been pushed")
        return Landed(
            result="landed",
            task=txn.task_id,
            into=self.into,
            method=self.request.method,
            commit=commit,
            pushed=self.pushes,
            children=children,
        )
