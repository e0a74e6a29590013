"""The mark in the environment of an agent that we launch, which its children inherit."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from controlplane.paths import canonical

VARIABLE = "FM_TASK_TAG"
#: Beside the tag: the values that `SERVER_VARIABLES` had in the agent's pane, each between bars.
SERVERS = "FM_TASK_SERVERS"
#: Each names the terminal server that a process runs under, and outlasts the process's detachment from it.
SERVER_VARIABLES = (
    "ABDUCO_SOCKET",
    "CMUX_SOCKET_PATH",
    "HERDR_SOCKET_PATH",
    "KITTY_PID",
    "SHPOOL_SESSION_NAME",
    "STY",
    "TMUX",
    "WEZTERM_UNIX_SOCKET",
    "ZELLIJ_SESSION_NAME",
)


class Tag(NamedTuple):
    task: str
    instance: str
    launch: str
    state: str  # the home's state folder, with links resolved

    @classmethod
    def new(cls, state: Path, task: str, instance: str, launch: str) -> Tag:
        return cls(task, instance, launch, canonical(state))

    @classmethod
    def parse(cls, text: str | None) -> Tag | None:
        parts = (text or "").split(":", 3)
        return cls(*parts) if len(parts) == 4 else None

    def __str__(self) -> str:
        return ":".join(self)

    def names(self, state: Path, task: str) -> bool:
        return self.task == task and self.state == canonical(state)


def came_through_a_server(environment: Mapping[str, str]) -> bool:
    """Whether a tagged process is, or once was, under another terminal server than its agent."""
    at_launch = environment.get(SERVERS)
    values = filter(None, map(environment.get, SERVER_VARIABLES))
    return at_launch is not None and any(f"|{value}|" not in at_launch for value in values)
