"""A private, real tmux server."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from controlplane.sdk import Record
from controlplane.testing import Runtime
from lab.doubles.terminal import Terminal


class RealTmux(Runtime):
    """The default server under the sandbox's `TMUX_TMPDIR`. `fm-spawn` starts it."""

    backend = "tmux"

    def tmux(self, *arguments: str | Path) -> str:
        return self.sandbox.ok("tmux", "-u", *arguments).stdout.strip()

    def show(self, target: str, variable: str) -> str:
        return self.tmux("display-message", "-p", "-t", target, f"#{{{variable}}}")

    def screen(self, pane: str) -> str:
        return self.tmux("capture-pane", "-p", "-J", "-t", pane)

    def type(self, pane: str, text: str) -> None:
        self.tmux("send-keys", "-t", pane, "-H", *text.encode().hex(" ").split())

    def panes(self) -> list[str]:
        return self.sandbox.run("tmux", "list-panes", "-a", "-F", "#{pane_id}").stdout.split()

    def open_window(self, session: str, label: str, directory: Path, *command: str) -> str:
        """Open a window as a person would, and return its pane's id."""
        exists = self.sandbox.run("tmux", "has-session", "-t", f"={session}").status == 0
        where = ["new-window", "-t", f"={session}:"] if exists else ["new-session", "-s", session]
        return self.tmux(*where, "-d", "-P", "-F", "#{pane_id}", "-n", label, "-c", directory, *command)

    @contextlib.contextmanager
    def client(self, *argv: str, **variables: str) -> Iterator[None]:
        """Inside the block a person is attached, by this command and with these variables added."""
        environment = map("=".join, {**self.sandbox.env, **variables}.items())
        with contextlib.closing(Terminal(self.sandbox.root, argv=["env", "-i", *environment, *argv])):
            self.sandbox.eventually(lambda: self.sandbox.run("tmux", "list-clients").stdout)
            yield

    def relabel(self, record: Record, label: str) -> None:
        self.tmux("rename-window", "-t", record["tmux_pane_id"], label)

    def add_decoy(self, record: Record, label: str) -> None:
        self.open_window(record["window"].partition(":")[0], label, self.sandbox.root)

    def close(self, record: Record) -> None:
        self.tmux("kill-pane", "-t", record["tmux_pane_id"])

    def stop(self, record: Record) -> None:
        self.tmux("kill-server")
        self.sandbox.eventually(lambda: not self.panes())

    def move(self, record: Record) -> None:
        elsewhere = self.open_window(record["window"].partition(":")[0], "elsewhere", self.sandbox.root)
        self.tmux("join-pane", "-d", "-s", record["tmux_pane_id"], "-t", elsewhere)

    def split(self, record: Record) -> None:
        self.tmux("split-window", "-t", record["tmux_pane_id"], "-c", record["worktree"])

    def focus(self, record: Record) -> object:
        return self.show(f"={record['window'].partition(':')[0]}:", "pane_id")

    @contextlib.contextmanager
    def hung(self, record: Record) -> Iterator[None]:
        server = int(self.tmux("display-message", "-p", "#{pid}"))
        os.kill(server, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(server, signal.SIGCONT)

    @contextlib.contextmanager
    def garbled(self, record: Record) -> Iterator[None]:
        impostor = self.sandbox.install_program("tmux", "#!/bin/sh\nprintf '%%1 \\377 half a row'\n")
        try:
            yield
        finally:
            impostor.unlink()
