"""A private double of the cmux app."""

from __future__ import annotations

from typing import Any

from controlplane.sdk import Record
from controlplane.testing import Sandbox
from lab.runtimes.sockets import SocketRuntime


class DoubleCmux(SocketRuntime):
    """An app bundle in the sandbox, with an `open` on PATH that starts it. `fm-spawn` opens it."""

    backend = "cmux"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self.socket = sandbox.root / "user/.local/state/cmux/cmux.sock"
        for folder in ("MacOS", "Resources/bin"):
            (sandbox.bin / "cmux.app/Contents" / folder).mkdir(parents=True)
        app = self.install_double("cmux.app/Contents/MacOS/cmux", "cmux")
        (sandbox.bin / "cmux").symlink_to(
            self.install_double("cmux.app/Contents/Resources/bin/cmux", "cmux_cli")
        )
        # As on macOS, the app inherits the environment of `open`.
        sandbox.install_program("open", f"#!/bin/sh\n{app} </dev/null >/dev/null 2>&1 &\n")

    def start(self) -> None:
        self.sandbox.ok("open")
        self.sandbox.eventually(self.is_up)

    def change(self, method: str, **params: object) -> Any:
        """Make a call, and have the next listing show its effect."""
        result = self.call(method, **params)
        self.call("double.expire_cache")
        return result

    def titles(self) -> list[list[str]]:
        """The workspaces of each window."""
        self.call("double.expire_cache")
        windows = self.call("system.top", all_windows=True)["windows"]
        return [[workspace["title"] for workspace in window["workspaces"]] for window in windows]

    def open_workspace(self, title: str) -> Any:
        """Open a shell in the background, and return its ids."""
        ids = self.call("workspace.create", title=title, cwd=str(self.sandbox.root), focus=False)
        self.change("surface.send_key", surface_id=ids["surface_id"], key="enter")
        return ids

    def relabel(self, record: Record, label: str) -> None:
        self.change("workspace.rename", workspace_id=record["cmux_workspace_id"], title=label)

    def add_decoy(self, record: Record, label: str) -> None:
        # In another window, which a plain listing does not show.
        self.change("double.move_to_new_window", workspace_id=self.open_workspace(label)["workspace_id"])

    def close(self, record: Record) -> None:
        self.change("double.close", surface_id=record["cmux_surface_id"])

    def move(self, record: Record) -> None:
        elsewhere = self.open_workspace("elsewhere")["workspace_id"]
        self.change("surface.move", surface_id=record["cmux_surface_id"], workspace_id=elsewhere)

    def split(self, record: Record) -> None:
        self.change("surface.split", workspace_id=record["cmux_workspace_id"], cwd=record["worktree"])

    def focus(self, record: Record | None = None) -> object:
        return self.call("double.focus")["surface_id"]
