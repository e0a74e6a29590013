"""The label proof that backends share."""

from __future__ import annotations

from collections.abc import Sequence

from controlplane.errors import Unproven
from controlplane.hookspecs import Address, Pane, Snapshot


def prove_label(address: Address, labels: Sequence[str], snapshot: Snapshot) -> Pane:
    """Follow the chain from the recorded pane to its container and that container's unique label."""
    if not snapshot.running:
        raise Unproven("its server is not running")
    listed = [pane for pane in snapshot.panes if pane.id == address.pane]
    if not listed:
        raise Unproven(f"pane {address.pane} does not exist")
    scoped = [pane for pane in listed if address.scope in (None, pane.scope)]
    if not scoped:
        raise Unproven(f"pane {address.pane} is in {listed[0].scope}, not in {address.scope}")
    if len({pane.container for pane in scoped}) > 1:
        raise Unproven(f"more than one pane has the id {address.pane}")
    pane = scoped[0]
    if snapshot.container_ids and address.container not in (None, pane.container):
        raise Unproven(f"pane {pane.id} is in {pane.container}, not in the recorded {address.container}")
    if pane.label not in labels:
        raise Unproven(f"pane {pane.id} is under the label '{pane.label}', not '{labels[0]}'")
    if not label_is_unique(pane, labels, snapshot):
        raise Unproven(f"the task's label is also on another container than that of pane {pane.id}")
    return pane


def label_is_unique(pane: Pane, labels: Sequence[str], snapshot: Snapshot) -> bool:
    """Whether no other container has this pane's label, or a better one of `labels`."""
    as_good = labels[: labels.index(pane.label) + 1]
    return all(other.container == pane.container for other in snapshot.panes if other.label in as_good)
