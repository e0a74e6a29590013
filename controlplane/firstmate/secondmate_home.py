"""Whether a folder is this secondmate's own home, and nothing else besides."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from controlplane.firstmate import checkout, registry
from controlplane.hookspecs import Call
from controlplane.store.home import Home
from controlplane.worktrees.layout import physical

OPERATIONAL = ("projects", "data", "state", "config")


def recorded(call: Call) -> Path:
    return physical(call.record.secondmate_home or call.record.worktree)


def fault(call: Call, *, marked: bool = True) -> str | None:
    """The first reason to leave the recorded home alone. Without `marked`, its marker may be gone."""
    return next(_faults(call, recorded(call), marked), None)


def _faults(call: Call, place: Path, marked: bool) -> Iterator[str]:
    home, record = call.home, call.record
    if not os.path.isabs(record.secondmate_home or record.worktree):
        yield "is not an absolute path"
    if not place.is_dir():
        yield "is not a folder"
    for other, what in ((home.path, "the active firstmate home"), (home.root, "the firstmate repo")):
        if physical(other).is_relative_to(place):
            yield f"is {what}" if physical(other) == place else f"is an ancestor of {what}"
        if place.is_relative_to(physical(other)):
            yield f"is inside {what}"
    if physical(record.worktree) != place:
        yield f"is not the recorded worktree {record.worktree}"
    marker = place / checkout.MARKER
    if marked or os.path.lexists(marker):
        owner = checkout.text_of(marker).strip() if marker.is_file() else ""
        if owner != call.task:
            whose = f" (it is marked for secondmate {owner})" if owner else ""
            yield f"is not marked as its own seeded secondmate home{whose}"
    for folder in filter(os.path.lexists, (place / name for name in OPERATIONAL)):
        if not folder.is_dir() or place not in physical(folder).parents:
            yield f"has a {folder.name} path that is not a directory inside the secondmate home"
    listed = registry.local_homes(home)
    if os.path.lexists(registry.path_of(home)) and listed.get(call.task) != place:
        yield f"is not the home that {registry.path_of(home)} gives for {call.task}"
    for name, other in (*listed.items(), *registry.local_homes(Home.at(place)).items()):
        if place in other.parents:
            yield f"contains the registered home of secondmate {name}: {other}"
