"""What a new agent needs: a running runtime, a pane of the task's own, and no second agent."""

from __future__ import annotations

import contextlib
import itertools
import os

from controlplane.agents.shell import PaneShell
from controlplane.effects import Effect
from controlplane.endpoints.membership import require_no_other_agent
from controlplane.endpoints.observe import Observation
from controlplane.endpoints.panes import Place, close_pane, open_pane, place_of, require_known
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.hookspecs import Capability
from controlplane.store import locks
from controlplane.store.journal import Journal
from controlplane.store.record import Record, readable_records


def require_launchable(txn: Transaction, seen: Observation) -> None:
    """Refuse unless a new agent can have the worktree, and a pane, once the task's own has stopped."""
    require_known(txn, seen)
    require_no_other_agent(txn.view, seen)
    pane, root = seen.where.pane, seen.where.root
    if pane and root:
        PaneShell(txn, pane, root).require_free(seen.agents)
        txn.backend.check_input(txn.view.server, pane)
    # A pane that has no shell under its agent ends with the agent.
    if root is None or root in seen.agents:
        txn.require(Capability.CREATE)


def wake_runtime(txn: Transaction, seen: Observation) -> Observation:
    """Start a stopped runtime and look again, since it may bring back old panes and their agents."""
    if seen.server_running:
        return seen
    txn.stage("runtime")
    start_if_stopped(txn)
    seen = txn.observe()
    require_launchable(txn, seen)
    return seen


def start_if_stopped(txn: Transaction) -> bool:
    if stopped := not txn.backend.snapshot(txn.view.server).running:
        txn.backend.start(txn.view.server, txn.record)
        if txn.backend.snapshot(txn.view.server).running:
            txn.changed(Effect.RUNTIME_STARTED, txn.backend.name)
    return stopped


def require_no_agent(txn: Transaction) -> None:
    """Refuse if any agent at all works in the worktree: a runtime that starts may bring old ones back."""
    seen = txn.observe()
    require_no_other_agent(txn.view, seen._replace(others=[*seen.agents, *seen.others]))


def place_for_launch(txn: Transaction, seen: Observation) -> Place:
    """The task's pane, or a new one if it has none. `seen` shows that its agent has stopped."""
    if seen.where.root and not seen.where.root.again():
        seen = txn.observe()  # the pane ran a script around the agent, and has ended with it
    require_known(txn, seen)
    require_no_other_agent(txn.view, seen)
    where = seen.where
    if where.pane and where.root:
        return place_of(txn, where.pane, where.root, seen.census)
    if start_if_stopped(txn):
        require_no_agent(txn)
    place = open_pane(txn)
    # Only now, so that the server does not end with its last pane.
    if where.dead_pane and txn.backend.can(Capability.CLOSE):
        try:
            listed = txn.backend.snapshot(txn.view.server).panes
            if any(pane.id == where.dead_pane.id and pane.dead for pane in listed):
                close_pane(txn, where.dead_pane)
        except ControlError as error:
            txn.warn(f"the task's old, empty pane stays: {error.message}")
    return place


def give_index(txn: Transaction) -> None:
    """Record the smallest number that no other task of the home has, unless it has one."""
    if "fm_index" in txn.record:
        return
    with locks.folder_held(
        txn.home.state, "another spawn is numbering its task", wait=txn.context.limits.lock_wait
    ):
        # A spawn's record moves from its journal to its own file, so the journals are read first.
        taken = set()
        for path in txn.home.state.glob("*.journal"):
            with contextlib.suppress(ControlError, OSError):
                if not os.path.lexists(record := path.with_suffix(".meta")):
                    taken.add(Record(record, Journal(path, None).unwritten_record or "").index)
        taken.update(each.index for each in readable_records(txn.home))
        index = next(each for each in map(str, itertools.count(1)) if each not in taken)
        txn.rewrite({"fm_index": index})
    if txn.published:
        txn.changed(Effect.INDEX_GIVEN, index)
