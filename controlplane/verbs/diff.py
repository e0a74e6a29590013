"""`fm-control <task> diff`."""

from __future__ import annotations

import signal
from dataclasses import dataclass

from controlplane.context import Context
from controlplane.endpoints.resolve import read_view
from controlplane.errors import ControlError
from controlplane.outcome import Outcome
from controlplane.survey.call import ReadingCall
from controlplane.verbs.request import Result, TaskRequest, option
from controlplane.worktrees import landing
from controlplane.worktrees.git import plain_environment


class Difference(Result):
    task: str
    base: str  #: The commit where the task left its base.
    diff: str


@dataclass(frozen=True, kw_only=True)
class Diff(TaskRequest[Difference]):
    """All of the task's work since it left its base: commits, and staged, unstaged and untracked files."""

    verbatim = True
    stat: bool = option("only how much each file has changed")
    name_only: bool = option("only the files' names", excludes=["stat"])

    def run(self, context: Context, task: str) -> Outcome:
        view = read_view(context, task, proven=False)
        checkout = landing.Checkout.of(view.record)
        fork = checkout.fork_point(view.record)
        words = ["diff", *["--stat"] * self.stat, *["--name-only"] * self.name_only, fork, "--"]
        with checkout.with_everything_added(
            ReadingCall(context, view).wired_files(), intent_only=True
        ) as git:
            pager = {name: value for name, value in context.caller.environment.items() if name == "GIT_PAGER"}
            status = context.caller.show(
                git.argv(*words), {**plain_environment(), **pager, **git.environment}
            )
            if status not in (None, 0, -signal.SIGPIPE, 128 + signal.SIGPIPE):
                raise ControlError("git_failed", f"git diff exited {status} in {checkout.root}")
            text = (
                ""
                if status is not None
                else git.run(words[0], "--no-color", "--no-ext-diff", *words[1:]).stdout.decode(
                    errors="replace"
                )
            )
        return Outcome([], {"task": task, "base": fork, "diff": text})
