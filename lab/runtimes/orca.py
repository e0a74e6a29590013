"""A private double of the Orca app."""

from __future__ import annotations

from typing import Any

from controlplane.sdk import Record
from controlplane.testing import Sandbox
from lab.runtimes.sockets import SocketRuntime


class DoubleOrca(SocketRuntime):
    """The app's double, with its command on PATH as `orca-ide`. `fm-spawn` opens it."""

    backend = "orca"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self.socket = sandbox.root / "orca/o.sock"
        sandbox.env["ORCA_USER_DATA_PATH"] = str(self.socket.parent)
        self.install_double("Orca-app", "orca")
        self.install_double("orca-ide", "orca_cli")

    def start(self) -> None:
        self.sandbox.ok("orca-ide", "open", "--json")

    def handles(self) -> list[str]:
        return [row["handle"] for row in self.call("terminal.list")["terminals"]]

    def open_worktree(self, name: str) -> Any:
        """Make a worktree of the sandbox's project, as a person would."""
        repo = self.call("repo.add", path=str(self.sandbox.project))["repo"]["id"]
        how = {"base_branch": "main", "setup": "skip", "no_parent": True}
        return self.call("worktree.create", repo=f"id:{repo}", name=name, **how)

    def relabel(self, record: Record, label: str) -> None:
        self.call("worktree.set", worktree=f"id:{record['orca_worktree_id']}", display_name=label)

    def add_decoy(self, record: Record, label: str) -> None:
        decoy = self.open_worktree("decoy")["worktree"]["id"]
        self.call("worktree.set", worktree=f"id:{decoy}", display_name=label)

    def close(self, record: Record) -> None:
        self.call("terminal.close", terminal=record["terminal"])

    def split(self, record: Record) -> None:
        self.call("terminal.create", worktree=f"id:{record['orca_worktree_id']}", focus=True)

    def focus(self, record: Record | None = None) -> object:
        return self.call("double.focus")["tab"]
