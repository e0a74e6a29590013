"""What is on file about one task, as an observation needs it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from controlplane import next_steps
from controlplane.errors import ControlError, RuntimeUnknown
from controlplane.hookspecs import Address, Backend, Capability, Pane
from controlplane.paths import canonical
from controlplane.processes.tag import Tag
from controlplane.store.home import Home
from controlplane.store.journal import Journal, Typing
from controlplane.store.record import Record, instance_of

if TYPE_CHECKING:
    from controlplane.processes.table import Process, ProcessTable

#: The record keys that pin a pane's processes.
PANE_PINS = ("fm_pane", "fm_server")


class ProvenPane(NamedTuple):
    """A pane that was proven to be the task's. `root` and `server` are process pins."""

    pane: str | None = None
    container: str | None = None
    root: str | None = None
    server: str | None = None

    @classmethod
    def of(cls, pane: Pane, root: Process, table: ProcessTable) -> ProvenPane:
        server = table.get(root.parent)
        return cls(pane.id, pane.container, root.pin, server.pin if server else None)


@dataclass(frozen=True)
class TaskView:
    """A task whose record is valid. It is all that readers get."""

    home: Home
    task: str
    record: Record
    journal: Journal
    backend: Backend
    address: Address | None

    @property
    def server(self) -> str:
        return self.address.server if self.address else self.backend.server_for(self.record)

    @property
    def target(self) -> str:
        return self.address.target if self.address else "none"

    def require(self, verb: str, *capabilities: Capability) -> None:
        if lacking := [each.value for each in capabilities if not self.backend.can(each)]:
            message = (
                f"{verb} needs a backend that can {' and '.join(lacking)}, and {self.backend.name} cannot"
            )
            raise ControlError("unsupported", message, next_step=next_steps.fleet("plugins"))

    def screen(self, pane: Pane | None) -> str | None:
        """The pane's text, if it can be had."""
        if pane and self.backend.can(Capability.READ):
            with contextlib.suppress(RuntimeUnknown):
                return self.backend.read(self.server, pane)
        return None

    @cached_property
    def worktree(self) -> str:
        return canonical(self.record.worktree)

    @cached_property
    def labels(self) -> list[str]:
        """The labels that a container of this task may carry, best first."""
        scoped = [self.home.scoped_label(self.task)] if self.backend.scoped_labels else []
        return [*scoped, f"fm-{self.task}"]

    @cached_property
    def tag(self) -> Tag | None:
        return own_tag(self.home, self.task, self.record)

    @property
    def held_prompt(self) -> Typing | None:
        """The last launch's typed prompt, if a dialog has kept it back."""
        pending = self.journal.state["typing"] or {}
        return pending if "held_by" in pending and pending.get("launch") == self.record.launch else None

    def pin(self, key: str) -> str | None:
        """A process that we recorded at launch."""
        return self.record.exact(key) if self.tag else None

    @property
    def last_proven(self) -> ProvenPane:
        """The pane as last proven: by a verb since the launch, else at the launch."""
        seen = self.journal.state["sighting"]
        if seen and seen["endpoint"] == self.endpoint_generation:
            return ProvenPane(*seen["pane"])
        if self.address is None:
            return ProvenPane()
        return ProvenPane(self.address.pane, self.address.container, *map(self.pin, PANE_PINS))

    @property
    def endpoint_generation(self) -> list[str | None]:
        """A value that changes whenever anyone launches the task or gives it another endpoint."""
        return [self.record.get(key) for key in ("spawn_gen", "window", "fm_pane")]

    @property
    def recorded_at(self) -> float:
        with contextlib.suppress(OSError):
            return self.record.path.lstat().st_mtime
        return float("inf")


def own_tag(home: Home, task: str, record: Record) -> Tag | None:
    """The tag of our last launch. A record copied from another task or home has none, and so no pins.

    One that has moved with its home keeps it: no original is left that the pins could belong to.
    """
    tag = Tag.parse(record.exact("fm_tag"))
    if tag is None or tag.task != task:
        return None
    if tag.names(home.state, task):
        return tag
    try:
        original = Record.read(Path(tag.state, record.path.name))
    except (FileNotFoundError, NotADirectoryError):
        return tag
    except (OSError, ControlError):
        return None
    return None if instance_of(original) == instance_of(record) else tag
