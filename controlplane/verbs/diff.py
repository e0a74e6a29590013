"""`fm-control <task> diff`."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

from controlplane.context import Context
from controlplane.endpoints.calls import ReadingCall
from controlplane.endpoints.resolve import read_view
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError
from controlplane.landing.checkout import Checkout
from controlplane.results import (
    Result,
)
from controlplane.verbs.request import TaskRequest, option
from controlplane.worktrees import moves
from controlplane.worktrees.git import Git, plain_environment


class Difference(Result):
    task: str
    base: str  #: The commit where the task left its base, or the tree of the task that it is compared with.
    diff: str


@dataclass(frozen=True)
class Diff(TaskRequest[Difference]):
    """All of the task's work since it left its base: commits, and staged, unstaged and untracked files."""

    name, verbatim = "diff", True

    paths: Sequence[str] = option(
        "after --: only these paths, from the top of its worktree", "PATH", positional=True, many=True
    )
    _: KW_ONLY
    stat: bool = option("only how much each file has changed")
    name_only: bool = option("only the files' names", excludes=["stat"])
    against: str | None = option("compare it with this task's files as they stand, not with its base", "TASK")

    def run(self, context: Context, task: str) -> Difference:
        view = _view_of(context, task)
        checkout = _checkout_of(context, view)
        with checkout.with_new_files_listed() as git:
            old = (
                self._other_tree(context, checkout, git) if self.against else checkout.fork_point(view.record)
            )
            options = [
                flag for flag, wanted in (("--stat", self.stat), ("--name-only", self.name_only)) if wanted
            ]
            words = [*options, "--ignore-submodules=dirty", old, "--", *self.paths]
            pager = {name: value for name, value in context.caller.environment.items() if name == "GIT_PAGER"}
            environment = {**plain_environment(), **pager, **git.environment}
            status = context.caller.show(git.argv("diff", *words), environment)
            if status not in (None, 0, -signal.SIGPIPE, 128 + signal.SIGPIPE):
                raise ControlError("git_failed", f"git diff exited {status} in {checkout.root}")
            text = (
                b"" if status is not None else git.run("diff", "--no-color", "--no-ext-diff", *words).stdout
            )
        return Difference(task=task, base=old, diff=text.decode(errors="replace"))

    def _other_tree(self, context: Context, checkout: Checkout, git: Git) -> str:
        assert self.against
        other = _checkout_of(context, _view_of(context, self.against))
        if other.common != checkout.common:
            message = f"task {self.against} is in another repository: {other.project}"
            raise ControlError("bad_base", message, next_step="name a task of the same project")
        scratch = git.environment["GIT_OBJECT_DIRECTORY"]
        return other.tree_as_it_stands(other.git.using(GIT_OBJECT_DIRECTORY=scratch))


def _view_of(context: Context, task: str) -> TaskView:
    view = read_view(context, task, proven=False)
    return replace(view, record=moves.as_moved(context.home, task, view.record))


def _checkout_of(context: Context, view: TaskView) -> Checkout:
    return Checkout.of(view.record, ReadingCall(context, view).wired_files())
