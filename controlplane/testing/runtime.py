"""What the conformance suite needs from a backend's author: hands on a private runtime."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import ClassVar

from controlplane.store.record import Record
from controlplane.testing.sandbox import Sandbox


class Runtime:
    """A private server, real or double, and the things that a person or a fault can do to it.

    The constructor points `sandbox.env` at the server. It starts one only if `fm-spawn` would not.
    Each method acts behind the backend's back, on the endpoint that `record` names, and returns once the
    effect is visible. One that the runtime has no counterpart for is left out, and its tests are skipped.
    """

    backend: ClassVar[str]  #: The backend's name.

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox

    def relabel(self, record: Record, label: str) -> None:
        """Change the label of the pane's container."""
        raise NotImplementedError

    def add_decoy(self, record: Record, label: str) -> None:
        """Open a shell in `sandbox.root`, in a new container with this label, on the same server."""
        raise NotImplementedError

    def close(self, record: Record) -> None:
        """Close the pane."""
        raise NotImplementedError

    def stop(self, record: Record) -> None:
        """Stop the server, with every process in its panes."""
        raise NotImplementedError

    def reopen(self, record: Record) -> None:
        """After `stop`, start an app that the backend cannot start itself. Others need nothing here."""

    def move(self, record: Record) -> None:
        """Move the pane into another container that has another label."""
        raise NotImplementedError

    def split(self, record: Record) -> None:
        """Open a person's shell beside the pane, in the worktree, and give it the focus."""
        raise NotImplementedError

    def focus(self, record: Record) -> object:
        """Anything that differs when the person's focus on this server has moved."""
        raise NotImplementedError

    def hung(self, record: Record) -> AbstractContextManager[None]:
        """Inside the block the server accepts connections and never answers."""
        raise NotImplementedError

    def garbled(self, record: Record) -> AbstractContextManager[None]:
        """Inside the block the server's replies cannot be parsed."""
        raise NotImplementedError
