"""`fm-fleet rescued` and `fm-fleet restore`."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from controlplane.context import Context
from controlplane.endpoints.transaction import Transaction
from controlplane.outcome import Outcome, dry_run, success_line
from controlplane.verbs.change import take_control
from controlplane.verbs.request import DRY_RUN, Done, Fields, HomeRequest, Pathlike, option
from controlplane.worktrees import rescue
from controlplane.worktrees.restore import restore as restore_rescue


class Kept(Fields):
    task: str
    name: str
    folder: str
    created: str | None
    project: str | None
    refs: Sequence[str]
    uncommitted: int
    private_files: int
    problem: str | None


class Rescues(Done):
    rescues: Sequence[Kept]


@dataclass(frozen=True, kw_only=True)
class Rescued(HomeRequest[Rescues]):
    """List the work that teardowns have rescued."""

    prune: str | None = option("delete this task's rescues", "RESCUE")
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return self.prune is not None

    def run(self, context: Context) -> Outcome:
        context.home.require()
        if self.prune is None:
            found = rescue.list_rescues(context.home)
            return Outcome([*map(_line, found)] or ["no rescues"], {"rescues": found})
        with _holding(context, "prune", self.prune, self.dry_run):
            pruned = rescue.prune(context.home, self.prune, self.dry_run)
        if self.dry_run:
            steps = [f"delete {thing}" for each in pruned for thing in (*each["refs"], each["folder"])]
            return dry_run("prune", self.prune, steps)
        return Outcome([f"pruned {each['name']}" for each in pruned], {"result": "pruned", "rescues": pruned})


class Restored(Done):
    rescue: str
    worktree: str
    project: str
    head: str | None
    branch: str | None
    new_branches: Sequence[str]
    refs: Sequence[str]
    other_rescues: Sequence[str]


@dataclass(frozen=True)
class Restore(HomeRequest[Restored]):
    """Bring a task's latest rescue, or the one named `<task>@<number>`, back as a worktree."""

    task: str = option("a task, or <task>@<number>", "RESCUE", positional=True, required=True)
    _: KW_ONLY
    to: Pathlike | None = option("where to put the worktree", "PATH")
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return True

    def run(self, context: Context) -> Outcome:
        context.home.require()
        to = Path(self.to) if self.to else None
        with _holding(context, "restore", self.task, self.dry_run):
            done = restore_rescue(context.home, context.config, self.task, to, self.dry_run)
        task, worktree = done.pop("task"), done["worktree"]
        if self.dry_run:
            steps = [f"make the branch {name}" for name in done["new_branches"]]
            return dry_run("restore", task, [*steps, f"make the worktree {worktree} from {done['rescue']}"])
        if done["other_rescues"]:
            context.say(
                f"other rescues of this task, each restored by its name: {' '.join(done['other_rescues'])}"
            )
        for ref in (name for name in done["refs"] if name.rpartition("/")[2].startswith("commit-")):
            context.say(f"commits that were on no branch are at {ref}")
        if done["head"]:
            context.say(
                f"to put an agent to work there: {shlex.join(['fm-spawn', task, '--worktree', worktree])}"
            )
        facts = {"rescue": done.pop("rescue"), "worktree": done.pop("worktree")}
        return success_line("restored", task, facts, **done)


@contextlib.contextmanager
def _holding(context: Context, verb: str, name: str, dry_run: bool) -> Iterator[None]:
    context.require_sound()
    with Transaction(
        context, verb, rescue.select(context.home, name)[0].task, {}, force=False, dry_run=dry_run
    ) as task:
        take_control(task)
        yield


def _line(found: Mapping[str, Any]) -> str:
    if found["problem"]:
        return f"{found['name']} unusable: {found['problem']}"
    counts = f"refs={len(found['refs'])} uncommitted={found['uncommitted']} private={found['private_files']}"
    return f"{found['name']} created={found['created']} {counts} project={found['project']}"
