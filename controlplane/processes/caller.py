"""Whoever asked for a verb."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property

from controlplane.processes.tag import VARIABLE, Tag

#: In this variable, a command on another host is told the premises under which its tasks were picked.
PREMISES = "FM_PREMISES"


class Caller:
    """This process as it was when it asked. A command or a worker owns its process, and overrides more."""

    #: Whether the verb runs in a process that is neither the caller nor below it.
    in_worker = False
    #: Whether it shows a stream's events as they come, and so needs none of them in the result.
    prints_streams = False

    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self.tag = Tag.parse(self.environment.pop(VARIABLE, None))
        self.premises = self.environment.pop(PREMISES, None)
        self.directory: str | None = None  #: None if it has been deleted.
        with contextlib.suppress(OSError):
            self.directory = os.getcwd()
        #: Set once the verb is known to stop the caller, which its worker then has to outlive.
        self.is_stopped_too = False
        #: Whether its worker ends a verb that is under way even if the caller has gone.
        self.may_leave = False

    @cached_property
    def pins(self) -> Sequence[str]:
        """The caller, then its ancestors."""
        from controlplane.processes.table import own_lineage

        return [process.pin for process in own_lineage()]

    def agrees(self, plan: Sequence[str], question: str) -> bool | None:
        """Show a plan and return whether the person agrees to it, or None if there is nobody to ask."""
        return None

    def show(self, argv: Sequence[str], environment: Mapping[str, str]) -> int | None:
        """Run a program on the caller's own terminal or pipe, and give its status. None if it wants data."""
        return None

    def step_out(self) -> None:
        """Leave the current directory, which is about to be removed.

        Only a caller that owns its process does.
        """
