"""`fm-control <task> land`: the task's work into its base."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from controlplane.agents.activity import activity_now as activity_now
from controlplane.context import Context
from controlplane.endpoints.membership import require_no_other_agent as require_no_other_agent
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.outcome import Outcome, success_line
from controlplane.verbs.accept import project_command
from controlplane.verbs.accept import run_project_command as run_project_command
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.land.pull_request import PullRequest
from controlplane.verbs.land.work import Work, conflicts_refuse
from controlplane.verbs.premise import Premise
from controlplane.verbs.request import Done, option
from controlplane.verbs.teardown import Teardown
from controlplane.worktrees import (
    base,
    branches,
    commits,
    forge,
    landed,
    landing,
)
from controlplane.worktrees import dirty as dirty
from controlplane.worktrees import hidden as hidden
from controlplane.worktrees import provision as provision
from controlplane.worktrees.git import Git, sole_writer
from controlplane.worktrees.landing import Checkout as Checkout
from controlplane.worktrees.landing import Conflict as Conflict
from controlplane.worktrees.landing import Method

_ATTEMPTS = 5


class Landed(Done):
    """`result` is `landed`, `already-landed` or `pull-request`."""

    into: str
    method: str | None
    commit: str | None
    pr: str | None
    teardown: Any


@dataclass(frozen=True, kw_only=True)
class Land(Change[Landed]):
    """Bring the task's commits into its base. Anything in the way refuses, with nothing changed."""

    name = "land"
    merge: bool = option("merge, or fast-forward if that is enough (the default)")
    squash: bool = option("land it as one commit", excludes=["merge"])
    rebase: bool = option("put copies of its commits on top of the base", excludes=["merge", "squash"])
    pr: bool = option(
        "push it, and open a pull request through gh unless one is open",
        excludes=["merge", "squash", "rebase"],
    )
    into: str | None = option("land in this branch instead of its base", "BRANCH")
    message: str | None = option(
        "the commit's message, or the pull request's title and body; with it a merge never fast-forwards",
        "TEXT",
    )
    commit: bool = option("first commit whatever is uncommitted")
    teardown: bool = option("tear the task down afterwards")

    def run(self, context: Context, task: str, premise: Premise | None = None) -> Outcome:
        if self.teardown:
            Teardown().admit(context)
        done = super().run(context, task, premise)
        if not self.teardown or done.exit_code:
            return done
        if self.dry_run:
            return Outcome(
                [*done.lines, "  tear it down"], {**done.data, "steps": [*done.data["steps"], "tear it down"]}
            )
        gone = Teardown().run(context, task)
        return Outcome([*done.lines, *gone.lines], {**done.data, "teardown": gone.data}, gone.exit_code)

    def check(self, task: Transaction) -> Plan:
        work = Work(task, may_commit=self.commit)
        refs = work.checkout.refs()
        into = self.into or base.branch_of(task.record, refs) or ""
        if into == work.branch or not (start := base.newest(work.git, refs, into, task.warn)):
            cause = "the task works on it" if into == work.branch else "there is no such branch"
            raise ControlError(
                "bad_base",
                f"task {task.task} cannot land in '{into}': {cause}",
                next_step="name one with --into",
            )
        if self.pr and (pushed := refs.remote(into, remote := base.remote_of(work.git, into))):
            start = base.Tip(f"{remote}/{into}", pushed)
        self._require_own_work_only(task, work, start)
        with work.as_it_would_be() as (git, tip), conflicts_refuse(task, start.name):
            new = commits.beyond(git, [tip], [start.commit])
            changing = landing.foresee(git, start.commit, tip, task.warn) if new and not self.pr else None
            if changing and (here := refs.branch(into)) and here != start.commit:
                changing += git.fields("diff-tree", "-r", "-z", "--name-only", here, start.commit)
        is_there = not new or (
            changing == [] and (self.squash or self.rebase or landed.LANDED in task.record)
        )
        own = branches.own_branch(task.task, task.record, work.checkout.git_dir)
        if (own_tip := refs.branch(own)) and commits.beyond(
            work.git, [own_tip], [work.head, start.commit], "-1"
        ):
            cause = f"branch {own} has commits that are not checked out in {work.checkout.root}"
            if is_there:
                raise Refusal("off_its_branch", cause, next_step=f"run git switch {own} there")
            task.warn(f"{cause}, and they do not land")
        if is_there:
            return Plan(list, lambda: self._already_there(task, work, into, start.commit))
        if not self.pr:
            work.require_clear_way(into, changing or ())
        pull = PullRequest(task, work.checkout.root, work.branch, into) if self.pr else None
        test = project_command(task, "check", needed=True)
        method: Method = "squash" if self.squash else "rebase" if self.rebase else "merge"

        def apply() -> Outcome:
            work.test(test)
            tip = work.commit(self.message or f"Work of task {task.task}")
            if pull:
                return success_line(
                    "pull-request", task.task, {"into": into, "pr": pull.open(tip, self.message)}
                )
            return self._land(task, work, into, tip, method)

        last = pull.describe() if pull else f"{method} {len(new)} commit(s) into {into}"
        return Plan(
            lambda: [*[f"run {test}"] * bool(test), *["commit what is uncommitted"] * bool(work.risks), last],
            apply,
        )

    def _require_own_work_only(self, task: Transaction, work: Work, start: base.Tip) -> None:
        """`diff` does not show the commits that the task started from."""
        if carried := commits.beyond(work.git, [work.checkout.fork_point(task.record)], [start.commit]):
            cause = f"{len(carried)} commit(s) that task {task.task} started from are not in {start.name}"
            if not (self.into or self.pr):
                step = "name the branch with --into; those commits then come along"
                raise Refusal("foreign_commits", cause, next_step=step)
            task.warn(f"{cause}, and come along")

    def _already_there(self, task: Transaction, work: Work, into: str, commit: str) -> Outcome:
        tip = work.commit(self.message or f"Work of task {task.task}")
        task.rewrite({landed.LANDED: f"{tip}:{commit}:{into}"})
        return success_line("already-landed", task.task, {"into": into})

    def _land(self, task: Transaction, work: Work, into: str, tip: str, method: Method) -> Outcome:
        checkout = work.checkout
        may_forward = method == "rebase" or not (self.message or work.git.config.get("merge.ff") == "false")
        with landing.in_turn(checkout.common):
            for _ in range(_ATTEMPTS):
                refs = checkout.refs()
                if not (start := base.newest(work.git, refs, into, task.warn)):
                    break
                message = self.message or _message(work, into, start.commit, tip, method)
                with conflicts_refuse(task, start.name):
                    result = landing.join(
                        task, checkout, start.commit, tip, method, message, may_forward=may_forward
                    )
                # Noted first: it counts only once the branch holds that commit.
                task.rewrite({landed.LANDED: f"{tip}:{result}:{into}"})
                if landing.move(into, refs.branch(into), result, checkout, task.warn):
                    task.changed(f"moved {into} to {result[:9]}")
                    if work.git.remotes:
                        task.context.say(f"{into} has moved here, and has not been pushed")
                    return success_line(
                        "landed", task.task, {"into": into, "method": method, "commit": result}
                    )
        raise ControlError("target_moved", f"{into} keeps moving", next_step="run this command again")


def _message(work: Work, into: str, start: str, tip: str, method: Method) -> str:
    if method != "squash":
        return f"Merge {work.branch or tip[:9]} into {into}"
    bodies: Sequence[str] = work.git.fields(
        "log", "-z", "--reverse", "--no-merges", "--format=%B", f"{start}..{tip}"
    )
    return "\n\n".join(body.strip() for body in bodies) or f"Squash {work.branch}"
