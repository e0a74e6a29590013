"""The mark in the environment of an agent that we launch, which its children inherit."""

from __future__ import annotations

from typing import NamedTuple

from controlplane.paths import canonical
from controlplane.store.home import Home

VARIABLE = "FM_TASK_TAG"


class Tag(NamedTuple):
    task: str
    instance: str
    launch: str
    state: str  # the home's state folder, with links resolved

    @classmethod
    def new(cls, home: Home, task: str, instance: str, launch: str) -> Tag:
        return cls(task, instance, launch, canonical(home.state))

    @classmethod
    def parse(cls, text: str | None) -> Tag | None:
        parts = (text or "").split(":", 3)
        return cls(*parts) if len(parts) == 4 else None

    def __str__(self) -> str:
        return ":".join(self)

    def names(self, home: Home, task: str) -> bool:
        return self.task == task and self.state == canonical(home.state)
