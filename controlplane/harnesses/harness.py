"""How to recognise, launch and interrupt one agent program."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

EFFORTS = ("low", "medium", "high", "xhigh", "max", "ultra")
KEYS = {"escape": b"\x1b", "ctrl-c": b"\x03", "ctrl-u": b"\x15"}
_NOTHING: Mapping[str, str] = MappingProxyType({})


class Harness(NamedTuple):
    """Every field but `name` is also a key of a `[harnesses.<name>]` table."""

    name: str
    #: Names of its executable or script; `*` is a wildcard. The first one found on PATH is launched.
    programs: Sequence[str]
    #: Ends of the resolved path of its executable or script, in whole components.
    packages: Sequence[str] = ()
    #: First arguments that make it a daemon which several tasks share, and no agent.
    daemon_commands: Sequence[str] = ()
    #: The flag that keeps it away from such a daemon. Without it a turn outlives the process.
    standalone_flag: str = ""
    #: Whether a record's `harness=<name>-2` is this harness too.
    names_by_prefix: bool = True

    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = _NOTHING
    unattended: Sequence[str] = ()
    model: Sequence[str] = ()
    effort: Sequence[str] = ()
    efforts: Sequence[str] = EFFORTS
    prompt: Sequence[str] = ("{prompt}",)
    #: What shows that it is up: "raw" (it took the terminal), "alive", or a pattern on the screen.
    up: str = "raw"

    interrupt: Sequence[str] = ("escape",)
    interrupt_gap: float = 0.2
    #: A pattern on the screen while a turn runs.
    working: str = ""
    #: Patterns, by name, of dialogs that we report and never answer.
    dialogs: Mapping[str, str] = _NOTHING

    @property
    def interrupt_keys(self) -> list[bytes]:
        return [KEYS[key] for key in self.interrupt]

    def dialog_on(self, screen: str) -> str | None:
        return next((name for name, pattern in self.dialogs.items() if re.search(pattern, screen)), None)

    def is_working(self, screen: str) -> bool:
        return bool(self.working and re.search(self.working, screen))
