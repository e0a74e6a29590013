"""Landing many tasks, beside a shell loop that does the same with git."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial

from controlplane.testing import Sandbox
from lab.bench.fleets import commit_everything, grow_project
from lab.bench.report import Row, compared
from lab.bench.run import Run
from lab.bench.timing import OURS, Sample, require, timed

_LOOP = "a shell loop"
_LAND_BY_HAND = """
set -e
check=$1 project=$2
shift 2
for worktree; do
    cd "$worktree"
    test -z "$(git status --porcelain)"
    git fetch --quiet origin main
    git merge --quiet --no-edit main origin/main
    sh -c "$check"
    git -C "$project" merge --quiet --ff-only "$(git rev-parse HEAD)"
done
"""


def land(run: Run) -> list[Row]:
    """fm-fleet land of 20 tasks beside a shell loop, with a check of one second and with none to speak of."""
    timings, rows = run.timings(), []
    with run.product() as tool:
        sandbox, tasks = tool.sandbox, [f"task-{number}" for number in range(run.size(20))]
        grow_project(sandbox, run.size(1000))
        tool.install_chat()
        tool.spawn_chats(tasks, "Hello.")
        settings = sandbox.home / "config/controlplane.toml"
        harnesses = settings.read_text()
        worktrees = [str(sandbox.worktree(task)) for task in tasks]
        for check, rounds in (("true", run.slow_rounds), (f"sleep {min(run.scale, 1):g}", 1)):
            settings.write_text(
                f'{harnesses}\n[projects."{sandbox.project}"]\ncheck = "echo >>~/checks; {check}"\n'
            )
            commands = {
                OURS: ["fm-fleet", "land", "--yes", *tasks],
                _LOOP: [
                    "sh",
                    "-c",
                    _LAND_BY_HAND,
                    "-",
                    f"echo >>~/checks; {check}",
                    str(sandbox.project),
                    *worktrees,
                ],
            }
            row = f"land of {len(tasks)} tasks, with the check `{check}`"
            for _ in range(rounds):
                timings.take(
                    row, {who: partial(_land, sandbox, tasks, argv) for who, argv in commands.items()}
                )
            rows.append(compared(timings, row, _LOOP, 1.5))
    return rows


def _land(sandbox: Sandbox, tasks: Sequence[str], argv: Sequence[str]) -> Sample:
    """Give each task a new commit, and time their landing."""
    stamp, checks = os.urandom(8).hex(), sandbox.root / "user/checks"
    for task in tasks:
        (sandbox.worktree(task) / f"{task}.txt").write_text(stamp)
        commit_everything(sandbox, sandbox.worktree(task))
    checks.write_text("")
    sample = timed(sandbox, *argv)
    landed = sandbox.git(sandbox.project, "grep", "--files-with-matches", stamp, "main").splitlines()
    require(len(landed) == len(tasks), f"{argv[0]} landed {len(landed)} tasks of {len(tasks)}")
    require(checks.read_text() == "\n" * len(tasks), f"{argv[0]} did not run the check once for each task")
    return sample
