"""`fm-fleet rescued` and `fm-fleet restore`."""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from controlplane.context import Context
from controlplane.effects import Effect
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, misuse
from controlplane.results import (
    DryRun,
    Instead,
    Result,
)
from controlplane.store.record import read_record
from controlplane.text import parse_duration
from controlplane.verbs.change import take_control
from controlplane.verbs.request import DRY_RUN, HomeRequest, Pathlike, option
from controlplane.verbs.spawn import Spawn, Spawned
from controlplane.worktrees import rescue, upkeep
from controlplane.worktrees.rescue import Kept
from controlplane.worktrees.restore import Restored, as_it_stands, latest_whole, restored_earlier
from controlplane.worktrees.restore import restore as restore_rescue


class Rescues(Result):
    rescues: Sequence[Kept]
    result: str | None = None  #: `pruned`, or `dry-run` with its `steps`.
    steps: Sequence[str] | None = None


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

    def run(self, context: Context) -> Rescues | DryRun:
        home = context.home
        home.require()
        if not self.changes:
            return Rescues(rescues=rescue.list_rescues(home))
        chosen = (
            rescue.select(home, self.prune, to_delete=True)
            if self.prune
            else rescue.older_than(home, _age(self.prune_older_than or ""))
        )
        pruned = []
        for task, own in itertools.groupby(chosen, lambda each: each.task):
            with _holding(context, "prune", task, self.dry_run):
                pruned += rescue.prune(list(own), self.dry_run)
        if self.dry_run:
            steps = [f"delete {thing}" for each in pruned for thing in (*each.refs, each.folder)]
            return DryRun.of("prune", self.prune or "by age", steps)
        upkeep.tidy(home)
        return Rescues(result="pruned", rescues=pruned)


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

    def run(self, context: Context) -> Restored | Instead:
        context.home.require()
        home, to = context.home, Path(self.to) if self.to else None
        chosen = latest_whole(rescue.select(home, self.task))
        if self.relaunch and os.path.lexists(home.record_path(chosen.task)):
            # Only a spawn that was cut short goes on; it says itself if the task is another one.
            revived = _revive(context, chosen, read_record(home, chosen.task)["worktree"], self.dry_run)
            if not isinstance(revived, Spawned):
                return revived
            return as_it_stands(home, chosen, Path(revived.worktree)).but(spawned=revived, pid=revived.pid)
        with _holding(context, "restore", chosen.task, self.dry_run):
            earlier = restored_earlier(home, chosen, to) if self.relaunch else None
            done = earlier or restore_rescue(home, context.config, chosen, to, self.dry_run)
        task, worktree = done.task, done.worktree
        if self.dry_run:
            steps = [f"make the branch {name}" for name in done.new_branches]
            if not earlier:
                steps.append(f"make the worktree {worktree} from {done.rescue}")
            if self.relaunch:
                steps.append(f"start its agent in {worktree}")
            return DryRun.of("restore", task, steps)
        if done.other_rescues:
            context.say(
                f"other rescues of this task, each restored by its name: {' '.join(done.other_rescues)}"
            )
        manifest = chosen.read()
        for name, commit in (manifest["refs"] | manifest.get("packed", {})).items():
            if name.rpartition("/")[2].startswith(rescue.UNNAMED):
                context.say(f"a commit that was on no branch is back, and still on none: {commit}")
        if done.head and not self.relaunch:
            context.say(
                f"to put an agent to work there: {shlex.join(['fm-spawn', task, '--worktree', worktree])}"
            )
        if not self.relaunch:
            return done
        try:
            spawned = _revive(context, chosen, worktree, False)
        except ControlError as error:
            error.details.append(f"the work is in {worktree}; restore --relaunch will use that worktree")
            raise
        finally:
            # Not sooner: a spawn that undoes itself takes back the changes that were noted up to then.
            if not earlier:
                context.changed(Effect.FILES_RESTORED, worktree)
                for name in done.new_branches:
                    context.changed(Effect.BRANCH_MADE, name)
        return done.but(spawned=spawned, pid=spawned.pid) if isinstance(spawned, Spawned) else spawned


@dataclass(frozen=True, kw_only=True)
class _Revival(Spawn):
    keys: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def revived(self) -> Mapping[str, str | None]:
        return self.keys


def _revive(context: Context, chosen: rescue.Rescue, worktree: str, dry: bool) -> Spawned | Instead:
    manifest = chosen.read()
    if not (record := manifest.get("record", {})):
        context.warn(f"rescue {chosen.name} does not say how its task was started, so the defaults are used")
    revival = _Revival(
        worktree=worktree,
        prompt=manifest.get("brief", "").rstrip("\n"),
        harness=record.get("harness"),
        backend=manifest.get("backend"),
        # What the task did not have, it does not get from today's defaults either.
        keys={**dict.fromkeys(("fm_env", "fm_args", "fm_trust", "fm_model") if record else ()), **record},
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
