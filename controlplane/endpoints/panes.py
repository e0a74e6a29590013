"""Opening and closing a task's pane, each confirmed by looking again."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from controlplane.endpoints.observe import Observation, root_of, works_there
from controlplane.endpoints.transaction import Transaction
from controlplane.endpoints.validate import ABANDONED, UNNAMED_BACKEND, abandon_hint
from controlplane.endpoints.view import ProvenPane
from controlplane.errors import ControlError, Refusal, RuntimeUnknown, Unproven
from controlplane.harnesses.census import Census
from controlplane.hookspecs import Capability, Pane
from controlplane.processes.table import Process
from controlplane.processes.tag import Tag
from controlplane.store.record import BINDING, FORMAT
from controlplane.waiting import wait_for


class Place(NamedTuple):
    """A pane to launch in, and the record keys that name and pin it."""

    pane: Pane
    root: Process
    fields: Mapping[str, str | None]
    fresh: bool = False  # just opened, so nothing has been typed there


def place_of(task: Transaction, pane: Pane, root: Process, census: Census) -> Place:
    last_proven = ProvenPane.of(pane, root, census.table)
    name = task.backend.name
    assert task.journal.instance
    fields = {
        **task.backend.bind(task.task, task.view.server, pane),
        BINDING: task.task,
        **({} if name == UNNAMED_BACKEND else {"backend": name}),
        ABANDONED: None,
        "fm_format": FORMAT,
        # Pins count only beside a tag that names this task and home.
        "fm_tag": str(task.view.tag or Tag.new(task.home.state, task.task, task.journal.instance, "")),
        "fm_pane": last_proven.root,
        "fm_server": last_proven.server,
    }
    return Place(pane, root, fields)


def require_known(task: Transaction, seen: Observation) -> None:
    """Refuse if the runtime did not say what has become of the endpoint."""
    if seen.where.state != "unknown":
        return
    way_out = (f"fm-control {task.task} exit, then " if seen.agents else "") + abandon_hint(task.task)
    raise Refusal(
        "runtime_unreachable",
        f"the endpoint of task {task.task} cannot be positively classified: {seen.where.why}",
        details=[f"its agent is still running: {agent}" for agent in seen.agents],
        next_step=f"try again when {task.view.server} answers for it; or {way_out}",
        stage="observe",
    )


def open_pane(task: Transaction) -> Place:
    """Make one new endpoint in the worktree, and record it."""
    backend, server, label = task.backend, task.view.server, task.view.labels[0]
    before = [pane.id for pane in backend.snapshot(server).panes if pane.label == label]
    task.stage("endpoint", creating={"server": server, "label": label, "before": before})
    try:
        pane = backend.create(server, label, Path(task.record["worktree"]), task.record)
    except Unproven as doubt:
        task.journal.put(creating=None)  # or the clean-up would go by label and directory after all
        task.changed("asked for a pane")
        raise ControlError("endpoint_lost", str(doubt), next_step="run the same command again") from None
    task.changed("opened a pane")

    def with_root() -> Place | None:
        census = task.context.census()
        root = root_of(pane, census)
        return place_of(task, pane, root, census) if root else None

    if (place := wait_for(with_root, task.context.limits.settle_wait)) is None:
        raise ControlError("endpoint_lost", f"no shell is running in the new pane {pane.id}")
    task.rewrite(place.fields)
    task.journal.put(creating=None)
    return place._replace(fresh=True)


def recover_created_pane(task: Transaction) -> None:
    """Record the pane that a killed or failed command opened, if it got that far."""
    creating = task.journal.state["creating"]
    if creating and creating["server"] == task.view.server:
        snapshot = task.backend.snapshot(task.view.server)
        census = task.context.census()
        places = {
            pane.id: place_of(task, pane, root, census)
            for pane in snapshot.panes
            if pane.label == creating["label"] and pane.id not in creating["before"]
            if (root := root_of(pane, census)) and works_there(root, task.view.worktree, census)
        }
        if len(places) == 1 and not census.table.pinned(task.view.pin("fm_pane")):
            task.rewrite(places.popitem()[1].fields)
    task.journal.put(creating=None)


def close_pane(task: Transaction, pane: Pane) -> None:
    """Close a pane that was just observed to be the task's, and see that it is no longer listed."""
    task.require(Capability.CLOSE)
    trouble = f"{task.backend.name} still lists it"
    try:
        task.backend.close(task.view.server, pane)
    except RuntimeUnknown as error:
        trouble = error.message  # closing a server's last pane may well cut the reply short

    def closed() -> bool:
        nonlocal trouble
        try:
            panes = task.backend.snapshot(task.view.server).panes
        except RuntimeUnknown as error:
            trouble = error.message
            return False
        # Some runtimes give a closed pane's id to the next one.
        return not any(
            each.id == pane.id and (each.label == pane.label or each.pid == pane.pid) for each in panes
        )

    if not wait_for(closed, max(task.context.limits.settle_wait, 1)):
        raise ControlError(
            "close_unconfirmed",
            f"pane {pane.id} of task {task.task} was not seen to close: {trouble}",
            next_step=f"run the same command again, or {abandon_hint(task.task)}",
        )
    task.changed("closed the pane")
