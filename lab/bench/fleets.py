"""Making large projects and large fleets."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from controlplane.testing import Sandbox
from lab.bench.tools import Product

_FILES_A_FOLDER = 100


def write_files(root: Path, count: int, prefix: str = "folder", lines: int = 1) -> None:
    """Each line has 50 bytes."""
    for number in range(count):
        path = root / f"{prefix}-{number // _FILES_A_FOLDER}" / f"file-{number}"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{number:>24} {line:>24}\n" for line in range(lines)))


def commit_everything(sandbox: Sandbox, checkout: Path) -> None:
    sandbox.git(checkout, "add", ".")
    sandbox.git(checkout, "commit", "-qm", f"Work in {checkout.name}")


def grow_project(sandbox: Sandbox, files: int) -> None:
    write_files(sandbox.project, files)
    sandbox.git(sandbox.project, "config", "gc.auto", "0")
    commit_everything(sandbox, sandbox.project)
    sandbox.git(sandbox.project, "repack", "-adq")
    sandbox.git(sandbox.project, "push", "-q", "origin", "main")


def add_stopped_tasks(tool: Product, count: int) -> list[str]:
    """Copies of a real task whose pane has closed, each with a worktree of its own."""
    sandbox, tasks = tool.sandbox, [f"stopped-{number}" for number in range(count)]
    model = tasks[0]
    tool.spawn(model)
    record, agent = sandbox.record(model), sandbox.agent(model)
    tool.tmux.close(record)
    sandbox.eventually(lambda: not agent.alive)
    # Copied by hand, since each `git worktree add` reads all the worktrees before it.
    common = sandbox.project / ".git"
    branches = "".join(f"create refs/heads/fm/{task} HEAD\n" for task in tasks[1:])
    subprocess.run(
        ["git", "-C", common, "update-ref", "--stdin"], input=branches.encode(), env=sandbox.env, check=True
    )
    for task in tasks[1:]:
        for folder in (Path(record["worktree"]), common / "worktrees" / model):
            copy = shutil.copytree(folder, folder.with_name(task))
            for path in (copy / name for name in (".git", "gitdir", "HEAD", "fm-owner")):
                if path.exists():
                    path.write_text(path.read_text().replace(model, task))
        record.path.with_stem(task).write_text(record.text.replace(model, task))
    return tasks


def give_work(sandbox: Sandbox, tasks: Sequence[str]) -> None:
    """Each task commits a file of its own, and every fifth has another that is not committed."""
    for number, task in enumerate(tasks):
        worktree = sandbox.worktree(task)
        (worktree / f"{task}.txt").write_text(f"{os.urandom(8).hex()}\n")
        commit_everything(sandbox, worktree)
        if number % 5 == 4:
            (worktree / f"{task}.draft").write_text("a draft\n")


class BusyFleet:
    """Many tasks in a small project, all with work to land. The agents that run are idle chat doubles."""

    def __init__(self, tool: Product, records: int, running: int) -> None:
        self.tool, self.sandbox = tool, tool.sandbox
        self.name = f"{records} records, {running} running"
        grow_project(self.sandbox, 50)
        tool.install_chat()
        self.running = [f"running-{number}" for number in range(running)]
        tool.spawn_chats(self.running, "Hello.")
        self.tasks = [*self.running, *add_stopped_tasks(tool, records - running)]
        give_work(self.sandbox, self.tasks)
