"""`fm-fleet rescued` and `fm-fleet restore`."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from controlplane.context import Context
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, misuse
from controlplane.outcome import Outcome, dry_run, success_line
from controlplane.store.record import read_record
from controlplane.text import parse_duration, size
from controlplane.verbs.change import take_control
from controlplane.verbs.request import DRY_RUN, Done, Fields, HomeRequest, Pathlike, option
from controlplane.verbs.spawn import Spawn
from controlplane.worktrees import rescue, upkeep
from controlplane.worktrees.restore import latest_whole, restored_earlier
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
    size: int
    set_aside: Sequence[str]
    expires: str | None
    problem: str | None


class Rescues(Done):
    rescues: Sequence[Kept]


@dataclass(frozen=True, kw_only=True)
class Rescued(HomeRequest[Rescues]):
    """List the work that teardowns have rescued."""

    prune: str | None = option("delete a task's rescues for good, or only <task>@<number>", "RESCUE")
    prune_older_than: str | None = option(
        "delete every rescue of this age, which needs a unit, such as 30d", "AGE", excludes=["prune"]
    )
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return self.prune is not None or self.prune_older_than is not None

    def run(self, context: Context) -> Outcome:
        home = context.home
        home.require()
        if not self.changes:
            found = rescue.list_rescues(home)
            return Outcome([*map(_line, found)] or ["no rescues"], {"rescues": found})
        chosen = (
            rescue.select(home, self.prune)
            if self.prune
            else rescue.older_than(home, _age(self.prune_older_than or ""))
        )
        pruned = []
        for task, own in itertools.groupby(chosen, lambda each: each.task):
            with _holding(context, "prune", task, self.dry_run):
                pruned += rescue.prune(list(own), self.dry_run)
        if self.dry_run:
            steps = [f"delete {thing}" for each in pruned for thing in (*each["refs"], each["folder"])]
            return dry_run("prune", self.prune or "by age", steps)
        upkeep.tidy(home)
        lines = [f"pruned {each['name']}" for each in pruned] or ["no rescue is that old"]
        return Outcome(lines, {"result": "pruned", "rescues": pruned})


class Restored(Done):
    rescue: str
    worktree: str
    project: str
    head: str | None
    branch: str | None
    new_branches: Sequence[str]
    refs: Sequence[str]
    other_rescues: Sequence[str]
    pid: int | None
    resumed: bool | None


@dataclass(frozen=True)
class Restore(HomeRequest[Restored]):
    """Bring a task's latest rescue, or the one named `<task>@<number>`, back as a worktree."""

    task: str = option("a task, or <task>@<number>", "RESCUE", positional=True, required=True)
    _: KW_ONLY
    to: Pathlike | None = option("where to put the worktree", "PATH")
    relaunch: bool = option("bring the task back too, with its harness, options and conversation")
    dry_run: bool = option(DRY_RUN)

    @property
    def changes(self) -> bool:
        return True

    def run(self, context: Context) -> Outcome:
        context.home.require()
        home, to = context.home, Path(self.to) if self.to else None
        chosen = latest_whole(rescue.select(home, self.task))
        if self.relaunch and os.path.lexists(home.record_path(chosen.task)):
            # Only a spawn that was cut short goes on; it says itself if the task is another one.
            return _revive(context, chosen, read_record(home, chosen.task)["worktree"], self.dry_run)
        with _holding(context, "restore", chosen.task, self.dry_run):
            earlier = restored_earlier(home, chosen, to) if self.relaunch else None
            done = earlier or restore_rescue(home, context.config, chosen, to, self.dry_run)
        task, worktree = done.pop("task"), done["worktree"]
        if self.dry_run:
            steps = [f"make the branch {name}" for name in done["new_branches"]]
            if not earlier:
                steps.append(f"make the worktree {worktree} from {done['rescue']}")
            if self.relaunch:
                steps.append(f"start its agent in {worktree}")
            return dry_run("restore", task, steps)
        if done["other_rescues"]:
            context.say(
                f"other rescues of this task, each restored by its name: {' '.join(done['other_rescues'])}"
            )
        for ref in (name for name in done["refs"] if name.rpartition("/")[2].startswith("commit-")):
            context.say(f"commits that were on no branch are at {ref}")
        if done["head"] and not self.relaunch:
            context.say(
                f"to put an agent to work there: {shlex.join(['fm-spawn', task, '--worktree', worktree])}"
            )
        facts = {"rescue": done.pop("rescue"), "worktree": done.pop("worktree")}
        restored = success_line("restored", task, facts, **done)
        if not self.relaunch:
            return restored
        try:
            spawned = _revive(context, chosen, worktree, False)
        except ControlError as error:
            error.details.append(f"the work is in {worktree}; restore --relaunch will use that worktree")
            raise
        finally:
            # Not sooner: a spawn that undoes itself takes back the changes that were noted up to then.
            if not earlier:
                context.changed(f"restored the files to {worktree}")
                for name in done["new_branches"]:
                    context.changed(f"made the branch {name}")
        return Outcome([*restored.lines, *spawned.lines], {**spawned.data, **restored.data})


@dataclass(frozen=True, kw_only=True)
class _Revival(Spawn):
    #: The keys of the task's last record that come back, as JSON.
    revived: str = option(None, "JSON")


def _revive(context: Context, chosen: rescue.Rescue, worktree: str, dry: bool) -> Outcome:
    manifest = chosen.read()
    if not (record := manifest.get("record", {})):
        context.warn(f"rescue {chosen.name} does not say how its task was started, so the defaults are used")
    revival = _Revival(
        worktree=worktree,
        prompt=manifest.get("brief", "").rstrip("\n"),
        harness=record.get("harness"),
        backend=manifest.get("backend"),
        # What the task did not have, it does not get from today's defaults either.
        revived=json.dumps(
            {**dict.fromkeys(("fm_env", "fm_args", "fm_trust", "fm_model") if record else ()), **record}
        ),
        dry_run=dry,
    )
    return revival.run(context, chosen.task)


@contextlib.contextmanager
def _holding(context: Context, verb: str, task: str, dry_run: bool) -> Iterator[None]:
    context.require_sound()
    with Transaction(context, verb, task, {}, force=False, dry_run=dry_run) as call:
        take_control(call)
        yield


def _age(text: str) -> float:
    """A bare 30 would be seconds, where days were probably meant."""
    with contextlib.suppress(ValueError):
        if text[-1:].isalpha():
            return parse_duration(text)
    raise misuse(f"--prune-older-than must be an age with its unit, such as 30d or 12h, not '{text}'")


def _line(found: Mapping[str, Any]) -> str:
    if found["problem"]:
        return f"{found['name']} unusable: {found['problem']}"
    counts = f"refs={len(found['refs'])} uncommitted={found['uncommitted']} private={found['private_files']}"
    counts += f" size={size(found['size'])}"
    if found["set_aside"]:
        counts += f" set_aside={len(found['set_aside'])} until={found['expires']}"
    return f"{found['name']} created={found['created']} {counts} project={found['project']}"
