"""Opening and closing a task's pane, each confirmed by looking again."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from controlplane.effects import Effect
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


def place_of(txn: Transaction, pane: Pane, root: Process, census: Census) -> Place:
    last_proven = ProvenPane.of(pane, root, census.table)
    name = txn.backend.name
    assert txn.journal.instance
    fields = {
        **txn.backend.bind(txn.task_id, txn.view.server, pane),
        BINDING: txn.task_id,
        **({} if name == UNNAMED_BACKEND else {"backend": name}),
        ABANDONED: None,
        "fm_format": FORMAT,
        # Pins count only beside a tag that names this task and home.
        "fm_tag": str(txn.view.tag or Tag.new(txn.home.state, txn.task_id, txn.journal.instance, "")),
        "fm_pane": last_proven.root,
        "fm_server": last_proven.server,
    }
    return Place(pane, root, fields)


def require_known(txn: Transaction, seen: Observation) -> None:
    """Refuse if the runtime did not say what has become of the endpoint."""
    if seen.where.state != "unknown":
        return
    way_out = (f"fm-control {txn.task_id} exit, then " if seen.agents else "") + abandon_hint(txn.task_id)
    raise Refusal(
        "runtime_unreachable",
        f"the endpoint of task {txn.task_id} cannot be positively classified: {seen.where.why}",
        details=[f"its agent is still running: {agent}" for agent in seen.agents],
        next_step=f"try again when {txn.view.server} answers for it; or {way_out}",
        stage="observe",
    )


def open_pane(txn: Transaction) -> Place:
    """Make one new endpoint in the worktree, and record it."""
    backend, server, label = txn.backend, txn.view.server, txn.view.labels[0]
    before = [pane.id for pane in backend.snapshot(server).panes if pane.label == label]
    txn.stage("endpoint", creating={"server": server, "label": label, "before": before})
    try:
        pane = backend.create(server, label, Path(txn.record.worktree), txn.record)
    except Unproven as doubt:
        txn.journal.put(creating=None)  # or the clean-up would adopt a pane by its label and directory
        txn.changed(Effect.PANE_ASKED_FOR)
        raise ControlError("endpoint_lost", str(doubt), next_step="run the same command again") from None
    txn.changed(Effect.PANE_OPENED)

    def with_root() -> Place | None:
        census = txn.context.census()
        root = root_of(pane, census)
        return place_of(txn, pane, root, census) if root else None

    if (place := wait_for(with_root, txn.context.limits.settle_wait)) is None:
        raise ControlError("endpoint_lost", f"no shell is running in the new pane {pane.id}")
    txn.rewrite(place.fields)
    txn.journal.put(creating=None)
    return place._replace(fresh=True)


def recover_created_pane(txn: Transaction) -> None:
    """Record the pane that a killed or failed command opened, if it got that far."""
    creating = txn.journal.state["creating"]
    if creating and creating["server"] == txn.view.server:
        snapshot = txn.backend.snapshot(txn.view.server)
        census = txn.context.census()
        places = {
            pane.id: place_of(txn, pane, root, census)
            for pane in snapshot.panes
            if pane.label == creating["label"] and pane.id not in creating["before"]
            if (root := root_of(pane, census)) and works_there(root, txn.view.worktree, census)
        }
        if len(places) == 1 and not census.table.pinned(txn.view.pin("fm_pane")):
            txn.rewrite(places.popitem()[1].fields)
    txn.journal.put(creating=None)


def close_pane(txn: Transaction, pane: Pane) -> None:
    """Close a pane that was just observed to be the task's, and see that it is no longer listed."""
    txn.require(Capability.CLOSE)
    trouble = f"{txn.backend.name} still lists it"
    try:
        txn.backend.close(txn.view.server, pane)
    except RuntimeUnknown as error:
        trouble = error.message  # closing a server's last pane may well cut the reply short

    def closed() -> bool:
        nonlocal trouble
        try:
            panes = txn.backend.snapshot(txn.view.server).panes
        except RuntimeUnknown as error:
            trouble = error.message
            return False
        # Some runtimes give a closed pane's id to the next one.
        return not any(
            each.id == pane.id and (each.label == pane.label or each.pid == pane.pid) for each in panes
        )

    if not wait_for(closed, max(txn.context.limits.settle_wait, 1)):
        raise ControlError(
            "close_unconfirmed",
            f"pane {pane.id} of task {txn.task_id} was not seen to close: {trouble}",
            next_step=f"run the same command again, or {abandon_hint(txn.task_id)}",
        )
    txn.changed(Effect.PANE_CLOSED)
