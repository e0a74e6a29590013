"""What a command has to say while it runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from controlplane.effects import Effect


class Event(NamedTuple):
    """`waiting` is passing progress, which the next one replaces; `result` ends one task of several.

    `history` has an entry of the history in `data`, and `alert` asks for a person's attention.
    """

    kind: Literal["progress", "waiting", "effect", "warning", "result", "history", "alert"]
    message: str
    data: Mapping[str, Any] | None = None
    effect: Effect | None = None

    @property
    def line(self) -> str | None:
        """What a command prints for it on standard error."""
        return {"progress": self.message, "warning": f"warning: {self.message}"}.get(self.kind)
