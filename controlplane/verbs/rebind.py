"""`fm-control <task> rebind`: heal a legacy record, or with `--abandon` free one that cannot be proven."""

from __future__ import annotations

from dataclasses import dataclass

from controlplane.agents import leftovers
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND
from controlplane.endpoints.view import PANE_PINS
from controlplane.outcome import Outcome, success_line
from controlplane.processes.table import find_pinned
from controlplane.store.record import Record, read_record
from controlplane.verbs.change import Change, Plan, follow, require_stopped
from controlplane.verbs.request import Done, option
from controlplane.worktrees import moves


class Bound(Done):
    backend: str
    endpoint: str


@dataclass(frozen=True, kw_only=True)
class Rebind(Change[Bound]):
    """Bind a legacy record once its label is proven, and follow a folder that has moved."""

    name, is_a_way_out = "rebind", True
    abandon: bool = option("drop an endpoint that cannot be proven")

    def open(self, task: Transaction) -> Plan | None:
        if not self.abandon:
            return super().open(task)
        task.releases.enter_context(task.meta_lock())
        task.load()
        if find_pinned(task.record.get("fm_pane")):
            task.warn(f"the pane of task {task.task} is still open; once abandoned, no command will close it")
        # Whatever is still wrong without the endpoint refuses here, and no runtime is asked.
        task.adopt(task.record.changed(_without_endpoint(task, task.record)))
        return None

    def check(self, task: Transaction) -> Plan:
        if self.abandon:
            require_stopped(
                task, f"fm-control {task.task} exit; if that refuses, quit the agent in its own pane"
            )
            require_no_other_agent(task.view, task.observe())
            step = f"drop the endpoint {task.record[ABANDONED]} from the record"
            return Plan(lambda: [step], lambda: _abandon(task))
        move = moves.find(task.home, task.task, task.record)

        def apply() -> Outcome:
            if move:
                follow(task, move)
            facts = {"backend": task.backend.name, "endpoint": task.view.target}
            return success_line("bound" if task.healed else "already-bound", task.task, facts)

        return Plan(lambda: [f"follow: {move}"] if move else [], apply)


def _abandon(task: Transaction) -> Outcome:
    task.journal.put(creating=None, sighting=None)
    task.rewrite(_without_endpoint(task, read_record(task.home, task.task)))
    task.changed("dropped the endpoint")
    leftovers.retry(task)
    task.context.say(
        f"no pane was touched; next: fm-control {task.task} relaunch, or fm-teardown {task.task}"
    )
    return success_line(
        "abandoned", task.task, {"backend": task.backend.name, "endpoint": task.record[ABANDONED]}
    )


def _without_endpoint(task: Transaction, record: Record) -> dict[str, str | None]:
    window = record.get("window") or record.get(ABANDONED) or "none"
    name = record.exact("backend") if "backend" in record else UNNAMED_BACKEND
    known = name is not None and name in task.context.plugins.backend_names
    keys = task.context.backend(name).endpoint_keys if name and known else ("backend",)
    return {**dict.fromkeys(("window", *keys, *PANE_PINS)), ABANDONED: window}
