"""`fm-control <task> land` and `update`: the task's work into its base, and the base's into the task."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from controlplane.agents.activity import activity_now
from controlplane.context import Context
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.outcome import Outcome, success_line
from controlplane.verbs.accept import project_command, run_project_command
from controlplane.verbs.change import Change, Plan
from controlplane.verbs.request import Done, option
from controlplane.verbs.teardown import Teardown
from controlplane.worktrees import base, branches, commits, dirty, forge, hidden, landed, landing, provision
from controlplane.worktrees.git import Git, sole_writer
from controlplane.worktrees.landing import Checkout, Conflict, Method

_ATTEMPTS = 5
_SHOWN = 20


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

    def run(self, context: Context, task: str, *, if_stopped: bool = False) -> Outcome:
        if self.teardown:
            Teardown().admit(context)
        done = super().run(context, task)
        if not self.teardown or done.exit_code:
            return done
        if self.dry_run:
            return Outcome(
                [*done.lines, "  tear it down"], {**done.data, "steps": [*done.data["steps"], "tear it down"]}
            )
        gone = Teardown().run(context, task)
        return Outcome([*done.lines, *gone.lines], {**done.data, "teardown": gone.data}, gone.exit_code)

    def check(self, task: Transaction) -> Plan:
        work = _Work(task, may_commit=self.commit)
        refs = work.checkout.refs()
        into = self.into or base.branch_of(task.record, refs) or ""
        if into == work.branch or not (start := base.newest(work.git, refs, into, task.warn)):
            cause = "the task works on it" if into == work.branch else "there is no such branch"
            raise ControlError(
                "bad_base",
                f"task {task.task} cannot land in '{into}': {cause}",
                next_step="name one with --into",
            )
        with work.as_it_would_be() as (git, tip), _conflicts_refuse(task, start.name):
            new = commits.beyond(git, [tip], [start.commit])
            changing = landing.foresee(git, start.commit, tip, task.warn) if new and not self.pr else None
            if changing and (here := refs.branch(into)) and here != start.commit:
                changing += git.fields("diff-tree", "-r", "-z", "--name-only", here, start.commit)
        if not new or (changing == [] and (self.squash or self.rebase or landed.LANDED in task.record)):
            return Plan(list, lambda: self._already_there(task, work, into, start.commit))
        if not self.pr:
            landing.require_clear_way(into, work.checkout.common, changing or ())
        elif not (work.branch and base.remote_of(work.git, into)):
            raise ControlError(
                "no_remote",
                "a pull request needs a remote, and a task that is on a branch",
                next_step="land without --pr",
            )
        elif not task.dry_run:
            forge.gh(work.checkout.root, "--version")
        test = project_command(task, "check", needed=True)
        method: Method = "squash" if self.squash else "rebase" if self.rebase else "merge"

        def apply() -> Outcome:
            run_project_command(task, "check", test)
            tip = work.commit(self.message or f"Work of task {task.task}")
            return (
                self._pull_request(task, work, into, tip)
                if self.pr
                else self._land(task, work, into, tip, method)
            )

        last = (
            f"push {work.branch} and open a pull request for {into}"
            if self.pr
            else f"{method} {len(new)} commit(s) into {into}"
        )
        return Plan(
            lambda: [*[f"run {test}"] * bool(test), *["commit what is uncommitted"] * bool(work.risks), last],
            apply,
        )

    def _already_there(self, task: Transaction, work: _Work, into: str, commit: str) -> Outcome:
        tip = work.commit(self.message or f"Work of task {task.task}")
        task.rewrite({landed.LANDED: f"{tip}:{commit}:{into}"})
        return success_line("already-landed", task.task, {"into": into})

    def _land(self, task: Transaction, work: _Work, into: str, tip: str, method: Method) -> Outcome:
        checkout = work.checkout
        may_forward = method == "rebase" or not (self.message or work.git.config.get("merge.ff") == "false")
        with landing.in_turn(checkout.common):
            for _ in range(_ATTEMPTS):
                refs = checkout.refs()
                if not (start := base.newest(work.git, refs, into, task.warn)):
                    break
                message = self.message or _message(work, into, start.commit, tip, method)
                with _conflicts_refuse(task, start.name):
                    result = landing.join(
                        task, checkout, start.commit, tip, method, message, may_forward=may_forward
                    )
                # Noted first: it counts only once the branch holds that commit.
                task.rewrite({landed.LANDED: f"{tip}:{result}:{into}"})
                if landing.move(into, refs.branch(into), result, checkout):
                    task.changed(f"moved {into} to {result[:9]}")
                    if work.git.remotes:
                        task.context.say(f"{into} has moved here, and has not been pushed")
                    return success_line(
                        "landed", task.task, {"into": into, "method": method, "commit": result}
                    )
        raise ControlError("target_moved", f"{into} keeps moving", next_step="run this command again")

    def _pull_request(self, task: Transaction, work: _Work, into: str, tip: str) -> Outcome:
        root, branch, remote = work.checkout.root, work.branch or "", base.remote_of(work.git, into) or ""
        remote = work.git.config.get("remote.pushdefault") or remote
        if (
            done := Git.with_hooks(root).attempt(
                "push", "--quiet", "--", remote, f"{tip}:{branches.HEADS}{branch}"
            )
        ).status:
            raise landing.failure(f"git would not push {branch} to {remote}", done)
        task.changed(f"pushed {branch} to {remote}")
        with sole_writer(root):
            work.git.attempt("branch", f"--set-upstream-to={remote}/{branch}", branch)
        url = None
        with contextlib.suppress(ControlError):
            found = forge.view(root, branch, "state", "url")
            url = found["url"] if found["state"] == "OPEN" else None
        if not url:
            title, _, body = (self.message or "").partition("\n")
            text = [f"--title={title}", f"--body={body.strip()}"] if title else ["--fill"]
            done = forge.gh(root, "pr", "create", "--base", into, "--head", branch, *text)
            if done.status or not (url := done.text.strip().rpartition("\n")[2]).startswith("http"):
                raise ControlError("gh_failed", f"gh opened no pull request: {done.complaint}")
            task.changed(f"opened {url}")
        task.rewrite({"pr": url})
        return success_line("pull-request", task.task, {"into": into, "pr": url})


class Updated(Done):
    """`result` is `updated` or `up-to-date`."""

    base: str
    commit: str


@dataclass(frozen=True)
class Update(Change[Updated]):
    """Fetch the task's base, and merge it into the task. A conflict refuses, with nothing changed."""

    name = "update"

    def check(self, task: Transaction) -> Plan:
        work = _Work(task, may_commit=False)
        checkout, name = work.checkout, base.branch_of(task.record, work.checkout.refs()) or ""
        if not task.dry_run:
            base.fetch(work.git, [name], task.warn)
        if not (branch := work.branch) or not (
            source := base.newest(work.git, checkout.refs(), name, task.warn)
        ):
            cause = f"there is no branch '{name}'" if branch else "its worktree is on no branch"
            raise ControlError("bad_base", f"task {task.task} cannot be updated: {cause}")
        if not (new := commits.beyond(work.git, [source.commit], [work.head])):
            return Plan(
                list,
                lambda: success_line("up-to-date", task.task, {"base": source.name, "commit": work.head}),
            )
        with work.as_it_would_be() as (git, tip), _conflicts_refuse(task, source.name):
            changing = landing.foresee(git, tip, source.commit, task.warn)
            landing.require_clear_way(branch, checkout.common, changing or ())

        def apply() -> Outcome:
            message = f"Merge {source.name} into {branch}"
            with _conflicts_refuse(task, source.name):
                result = landing.join(
                    task, checkout, work.head, source.commit, "merge", message, may_forward=True
                )
            if not landing.move(branch, work.head, result, checkout):
                raise ControlError(
                    "target_moved", f"{branch} has moved meanwhile", next_step="run this command again"
                )
            task.changed(f"moved {branch} to {result[:9]}")
            return success_line("updated", task.task, {"base": source.name, "commit": result})

        return Plan(lambda: [f"merge {len(new)} commit(s) of {source.name} into {branch}"], apply)


class _Work:
    """The task's worktree, with no turn running in it and, unless `may_commit`, nothing uncommitted."""

    def __init__(self, task: Transaction, *, may_commit: bool) -> None:
        self._task = task
        provision.require_usable(task, "go on")
        seen, tag = task.observe(), task.context.caller.tag
        require_no_other_agent(task.view, seen)
        by_itself = tag and tag.names(task.home.state, task.task)
        if not by_itself and activity_now(task.context, task.view, seen) in ("working", "blocked"):
            message = f"the agent of task {task.task} is in the middle of a turn"
            raise Refusal("agent_working", message, next_step=f"fm-control {task.task} wait, or interrupt it")
        self.checkout = checkout = Checkout.of(task.record)
        self.git, self.branch = checkout.git, branches.branch_at(checkout.git_dir)
        self._wired = [
            path for paths in task.context.plugins.call("fm_wired_files", call=task) for path in paths
        ]
        found = dirty.scan(
            checkout.root, checkout.git_dir, self.git, dirty.cache_names(task.config), self._wired
        )
        self.head, self.risks = found.head or "HEAD", found.risks()
        # These cannot go into a commit of this repository.
        stuck = found.paused.operation or found.conflicts or found.nested or found.unpushed_submodules
        if self.risks and (stuck or not may_commit):
            step = (
                "commit or discard them"
                if stuck or task.verb != Land.name
                else "commit them, or add --commit"
            )
            message = f"worktree {checkout.root} has uncommitted changes."
            raise Refusal("uncommitted_work", message, details=self.risks[:_SHOWN], next_step=step)

    @contextlib.contextmanager
    def as_it_would_be(self) -> Iterator[tuple[Git, str]]:
        """git that writes nothing in the repository, and the tip with everything committed."""
        if self.risks:
            with self.checkout.with_everything_added(self._wired) as git:
                yield git, self.checkout.as_if_committed(git)
        else:
            with self.git.with_scratch_objects(self.checkout.common) as git:
                yield git, self.head

    def commit(self, message: str) -> str:
        """Return the tip. If a hook refuses, the index is as it was."""
        if not self.risks:
            return self.head
        with hidden.scratch_index(Git.with_hooks(self.checkout.root), self.checkout.git_dir) as git:
            self.checkout.add_all(git, self._wired)
            if (done := git.attempt("commit", "--quiet", "--file=-", stdin=message.encode())).status:
                raise landing.failure("git would not commit", done)
        self.git.run("reset", "--quiet")
        self._task.changed("committed what was uncommitted")
        return self.git.text("rev-parse", "HEAD")


def _message(work: _Work, into: str, start: str, tip: str, method: Method) -> str:
    if method != "squash":
        return f"Merge {work.branch or tip[:9]} into {into}"
    bodies: Sequence[str] = work.git.fields(
        "log", "-z", "--reverse", "--no-merges", "--format=%B", f"{start}..{tip}"
    )
    return "\n\n".join(body.strip() for body in bodies) or f"Squash {work.branch}"


@contextlib.contextmanager
def _conflicts_refuse(task: Transaction, other: str) -> Iterator[None]:
    try:
        yield
    except Conflict as conflict:
        names = ", ".join(conflict.args[:5])
        how = f"Rebase onto {other}" if "rebase" in task.options else f"Merge {other} into your branch"
        ask = f"{how}, resolve the conflicts in {names}, and commit."
        raise Refusal(
            "conflict",
            f"task {task.task} conflicts with {other}",
            details=[f"conflict: {path}" for path in conflict.args[:_SHOWN]],
            next_step=shlex.join(["fm-control", task.task, "send", ask]),
        ) from None
