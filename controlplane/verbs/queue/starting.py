"""The spawn of a task that has waited in the queue."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from controlplane import next_steps
from controlplane.agents.brief import BRIEF_LIMIT
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import Refusal
from controlplane.store import files, queue
from controlplane.store.home import Home, is_task_id
from controlplane.store.queue import Queued
from controlplane.verbs.change import Plan
from controlplane.verbs.premise import Stale
from controlplane.verbs.queue import OF_THE_HARNESS
from controlplane.verbs.spawn import Spawn, Spawned
from controlplane.worktrees import commits, content, layout, starting_point
from controlplane.worktrees.git import Git


@dataclass(frozen=True, kw_only=True)
class Start(Spawn):
    entry: Queued

    @classmethod
    def of(cls, home: Home, entry: Queued, harness: str | None = None) -> Start:
        """Another `harness` gets none of the options that were meant for the entry's own."""
        options = dict(entry.options)
        if harness and harness != options["harness"]:
            options = {key: value for key, value in options.items() if key not in OF_THE_HARNESS}
            options["harness"] = harness
        if "base" in options:
            options["base"] = _base_now(home, entry)
        prompt = files.read_text(queue.prompt_path(home, entry.task), limit=BRIEF_LIMIT)
        return cls(**options, prompt=prompt, entry=entry)

    @property
    def queued_as(self) -> Queued | None:
        return self.entry

    def check(self, txn: Transaction) -> Plan[Spawned]:
        waiting = queue.read(txn.home)
        if (now := waiting.get(txn.task_id)) is None or now.instance != self.entry.instance:
            raise Stale(txn.task_id, "it has been taken out of the queue")
        for name in self.entry.after:
            _require_work_of(txn, waiting, name)
        plan = super().check(txn)

        def apply() -> Spawned:
            spawned = plan.apply()
            queue.remove(txn.home, txn.task_id)
            return spawned

        return Plan(plan.steps, apply)


def _base_now(home: Home, entry: Queued) -> str:
    """A task that was to be stacked on one that has landed starts from where that one has landed."""
    named, project = str(entry.options["base"]), Path(entry.options["project"])
    if not (is_task_id(named) and (landed := queue.landing_of(home, queue.read(home), named))):
        return named
    branch = starting_point.resolve_base(home, named, project) or named
    is_done_with = (branch != named and named in entry.after) or not Git(project).commit(branch)
    return landed.into if landed.into and is_done_with else named


def _require_work_of(txn: Transaction, waiting: Mapping[str, Queued], name: str) -> None:
    if (landed := queue.landing_of(txn.home, waiting, name)) is None:
        raise Stale(txn.task_id, f"task {name} has not landed")
    project, start = layout.physical(txn.record.project), txn.record.start_commit
    is_same_repository = layout.repository(Path(landed.project or "/")) == layout.repository(project)
    if not (is_same_repository and start and landed.commit):
        return
    git = Git(project)
    if not (
        commits.is_ancestor(git, landed.commit, start)
        or (git.commit(landed.commit) and content.is_inside(git, start, landed.commit))
    ):
        raise Refusal(
            "base_lacks_work",
            f"task {name} has landed in {landed.into}, and the base of task {txn.task_id} lacks that work",
            next_step=f"bring it there, or {next_steps.teardown(txn.task_id)} and queue it with another base",
        )
