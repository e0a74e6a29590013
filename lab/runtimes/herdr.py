"""A private herdr session, real or double."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any

import psutil

from controlplane.sdk import Record
from controlplane.testing import Sandbox
from lab.runtimes.sockets import SocketRuntime

_OFFLINE = "onboarding = false\n[update]\nversion_check = false\nmanifest_check = false\n"


class RealHerdr(SocketRuntime):
    """The session `personal` in the sandbox's own config folder. `fm-spawn` starts it."""

    backend = "herdr"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        config = sandbox.root / "user/.config/herdr"
        config.mkdir(parents=True)
        (config / "config.toml").write_text(_OFFLINE)
        sandbox.env["HERDR_SESSION"] = "personal"
        self.socket = config / "sessions/personal/herdr.sock"

    def start(self) -> None:
        """Start the server as a person would, without waiting for what it restores."""
        detach = 'herdr --session "$HERDR_SESSION" server </dev/null >/dev/null 2>&1 &'
        subprocess.run(
            ["sh", "-c", detach], env=self.sandbox.env, cwd="/", start_new_session=True, check=True
        )
        self.sandbox.eventually(self.is_up)

    def snapshot(self) -> Any:
        return self.call("session.snapshot")["snapshot"]

    def labels(self, kind: str = "tabs") -> list[str]:
        return [row["label"] for row in self.snapshot()[kind]]

    def open_workspace(self, label: str, directory: Path, *, focus: bool = False) -> Any:
        """Open a workspace whose one tab has its label too, and return its pane."""
        pane = self.call("workspace.create", cwd=str(directory), label=label, focus=focus)["root_pane"]
        self.call("tab.rename", tab_id=pane["tab_id"], label=label)
        return pane

    def report_conversation(self, pane: str, conversation: str) -> None:
        """Say what herdr's hook in claude says, so that a restart resumes it."""
        agent = {"source": "herdr:claude", "agent": "claude", "agent_session_id": conversation}

        def noted() -> bool:
            self.call("pane.report_agent_session", pane_id=pane, **agent)
            return any(row["pane_id"] == pane and "agent_session" in row for row in self.snapshot()["panes"])

        self.sandbox.eventually(noted)

    def relabel(self, record: Record, label: str) -> None:
        self.call("tab.rename", tab_id=record["herdr_tab_id"], label=label)

    def add_decoy(self, record: Record, label: str) -> None:
        self.call(
            "tab.create", workspace_id=record["herdr_workspace_id"], cwd=str(self.sandbox.root), label=label
        )

    def close(self, record: Record) -> None:
        self.call("pane.close", pane_id=record["herdr_pane_id"])

    def stop(self, record: Record | None = None) -> None:
        processes = []
        for pane in self.snapshot()["panes"]:
            info = self.call("pane.process_info", pane_id=pane["pane_id"])["process_info"]
            shell = psutil.Process(info["shell_pid"])
            processes += [shell, *shell.children(recursive=True), *shell.parents()[:1]]
        self.call("server.stop")
        self.sandbox.eventually(lambda: not self.is_up() and not any(map(_lives, processes)))

    def move(self, record: Record) -> None:
        self.move_to(record, record["herdr_workspace_id"])

    def move_to(self, record: Record, workspace: str) -> None:
        destination = {"type": "new_tab", "workspace_id": workspace, "label": "elsewhere"}
        self.call("pane.move", pane_id=record["herdr_pane_id"], destination=destination)

    def split(self, record: Record) -> None:
        beside = {"target_pane_id": record["herdr_pane_id"], "direction": "right"}
        self.call("pane.split", **beside, cwd=record["worktree"], focus=True)

    def focus(self, record: Record | None = None) -> object:
        return self.snapshot().get("focused_pane_id")


class DoubleHerdr(RealHerdr):
    """The same, with the double on PATH as `herdr`."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self.install_double("herdr", "herdr")


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
