"""`fm-control <task> diff`."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from controlplane.context import Context
from controlplane.endpoints.resolve import read_view
from controlplane.endpoints.view import TaskView
from controlplane.errors import ControlError
from controlplane.landing.checkout import Checkout
from controlplane.outcome import Outcome
from controlplane.survey.call import ReadingCall
from controlplane.verbs.request import Result, TaskRequest, option
from controlplane.worktrees.git import Git, plain_environment


class Difference(Result):
    task: str
    base: str  #: The commit where the task left its base, or the tree of the task that it is compared with.
    diff: str


@dataclass(frozen=True)
class Diff(TaskRequest[Difference]):
    """All of the task's work since it left its base: commits, and staged, unstaged and untracked files."""

    verbatim = True

    paths: Sequence[str] = option(
        "after --: only these paths, from the top of its worktree", "PATH", positional=True, many=True
    )
    _: KW_ONLY
    stat: bool = option("only how much each file has changed")
    name_only: bool = option("only the files' names", excludes=["stat"])
    against: str | None = option("compare it with this task's files as they stand, not with its base", "TASK")

    def run(self, context: Context, task: str) -> Outcome:
        view = read_view(context, task, proven=False)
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
        return Outcome([], {"task": task, "base": old, "diff": text.decode(errors="replace")})

    def _other_tree(self, context: Context, checkout: Checkout, git: Git) -> str:
        assert self.against
        other = _checkout_of(context, read_view(context, self.against, proven=False))
        if other.common != checkout.common:
            message = f"task {self.against} is in another repository: {other.project}"
            raise ControlError("bad_base", message, next_step="name a task of the same project")
        scratch = git.environment["GIT_OBJECT_DIRECTORY"]
        return other.tree_as_it_stands(other.git.using(GIT_OBJECT_DIRECTORY=scratch))


def _checkout_of(context: Context, view: TaskView) -> Checkout:
    return Checkout.of(view.record, ReadingCall(context, view).wired_files())
