"""A task's worktree, as `land` and `update` need it."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator, Sequence

from controlplane.agents.activity import activity_now
from controlplane.context import Context
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.resolve import look, read_view
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.view import TaskView
from controlplane.errors import Refusal
from controlplane.verbs.accept import run_project_command
from controlplane.worktrees import (
    branches,
    dirty,
    landed,
    landing,
    ownership,
    provision,
)
from controlplane.worktrees.git import Git, failure, nul_joined
from controlplane.worktrees.landing import Checkout, Conflict

_SHOWN = 20


class Work:
    """The task's worktree, with no turn running in it and, unless `may_commit`, nothing uncommitted."""

    def __init__(self, task: Transaction, *, may_commit: bool) -> None:
        self._task = task
        provision.require_usable(task, "go on")
        require_no_other_agent(task.view, seen := task.observe())
        _require_no_turn(task.context, task.view, seen)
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
            offer = task.verb == "land" and not stuck
            raise self._uncommitted("commit them, or add --commit" if offer else "commit or discard them")

    def _uncommitted(self, step: str) -> Refusal:
        message = f"worktree {self.checkout.root} has uncommitted changes."
        return Refusal("uncommitted_work", message, details=self.risks[:_SHOWN], next_step=step)

    @contextlib.contextmanager
    def as_it_would_be(self) -> Iterator[tuple[Git, str]]:
        """git that writes nothing in the repository, and the tip with everything committed."""
        if self.risks:
            with self.checkout.with_everything_added(self._wired) as git:
                tip = self.checkout.as_if_committed(git)
                if not landed.changed_files(git, self.head, tip):
                    raise self._uncommitted("git add cannot take these: commit or discard them by hand")
                yield git, tip
        else:
            with self.git.with_scratch_objects(self.checkout.common) as git:
                yield git, self.head

    def require_clear_way(self, branch: str, changing: Sequence[str]) -> None:
        """Nor are the files of another task changed under its agent."""
        place, context = landing.require_clear_way(branch, self.checkout.common, changing), self._task.context
        for other in ownership.claims(context.home).get(place, ()) if place else ():
            view = read_view(context, other)
            _require_no_turn(context, view, look(context, view))

    def test(self, command: str | None) -> None:
        """Run the project's check. What it writes has not been reviewed, so that refuses."""

        def content() -> set[str]:
            with self.checkout.with_everything_added(self._wired) as git:
                return set(git.fields("ls-files", "-z", "--stage"))

        before = content() if command else set()
        run_project_command(self._task, "check", command)
        if command and (written := {entry.partition("\t")[2] for entry in before ^ content()}):
            raise Refusal(
                "check_wrote_files",
                f"files changed in {self.checkout.root} while the check command ran",
                details=sorted(written)[:_SHOWN],
                next_step="commit them, or have git ignore them, then run this command again",
            )

    def commit(self, message: str) -> str:
        """Return the tip. git makes the commit and the index in one step, so a kill leaves them agreeing."""
        if not self.risks:
            return self.head
        new = self.checkout.add_all(self.git, self._wired, "--intent-to-add")
        done = Git.with_hooks(self.checkout.root).attempt(
            "commit", "--quiet", "--all", "--file=-", stdin=message.encode()
        )
        if done.status:
            self.git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(new))
            raise failure("git would not commit", done)
        self._task.changed("committed what was uncommitted")
        return self.git.text("rev-parse", "HEAD")


def _require_no_turn(context: Context, view: TaskView, seen: Observation) -> None:
    by_itself = context.caller.tag and context.caller.tag.names(view.home.state, view.task)
    if not by_itself and (doing := activity_now(context, view, seen)) in ("working", "blocked"):
        step = f"fm-control {view.task} {'answer' if doing == 'blocked' else 'wait'}, or interrupt it"
        message = f"the agent of task {view.task} is in the middle of a turn"
        raise Refusal("agent_working", message, next_step=step)


@contextlib.contextmanager
def conflicts_refuse(task: Transaction, other: str) -> Iterator[None]:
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
