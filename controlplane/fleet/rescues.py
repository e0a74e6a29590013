"""`fm-fleet rescued` and `fm-fleet restore`."""

from __future__ import annotations

import contextlib
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from controlplane.context import Context
from controlplane.outcome import Outcome, dry_run, success_line
from controlplane.task import Task
from controlplane.worktrees import rescue
from controlplane.worktrees.restore import restore as restore_rescue


def rescued(context: Context, arguments: Namespace) -> Outcome:
    """List the home's rescues, or with `--prune` delete one task's."""
    context.home.require()
    if arguments.prune is None:
        found = rescue.list_rescues(context.home)
        return Outcome([*map(_line, found)] or ["no rescues"], {"rescues": found})
    with _holding(context, "prune", arguments.prune, arguments.dry_run):
        pruned = rescue.prune(context.home, arguments.prune, arguments.dry_run)
    if arguments.dry_run:
        steps = [f"delete {thing}" for each in pruned for thing in (*each["refs"], each["folder"])]
        return dry_run("prune", arguments.prune, steps)
    return Outcome([f"pruned {each['name']}" for each in pruned], {"result": "pruned", "rescues": pruned})


def restore(context: Context, arguments: Namespace) -> Outcome:
    """Bring a rescue back as a worktree."""
    context.home.require()
    to = Path(arguments.to) if arguments.to else None
    with _holding(context, "restore", arguments.task, arguments.dry_run):
        done = restore_rescue(context.home, context.config, arguments.task, to, arguments.dry_run)
    task, worktree = done.pop("task"), done["worktree"]
    if arguments.dry_run:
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
    with Task(context, verb, rescue.select(context.home, name)[0].task, dry_run=dry_run) as task:
        task.take_control()
        yield


def _line(found: Mapping[str, Any]) -> str:
    if found["problem"]:
        return f"{found['name']} unusable: {found['problem']}"
    counts = f"refs={len(found['refs'])} uncommitted={found['uncommitted']} private={found['private_files']}"
    return f"{found['name']} created={found['created']} {counts} project={found['project']}"
