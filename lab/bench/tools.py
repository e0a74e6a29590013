"""The two tools that are timed, each in a sandbox of its own. Every command's effect is checked."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

import psutil

from controlplane.testing import Sandbox
from controlplane.testing.sandbox import Agent
from controlplane.waiting import wait_for
from lab.bench.timing import OURS, PEER, Sample, require, timed
from lab.runtimes.tmux import RealTmux

INTERRUPT, EXIT, EXIT_AGAIN = "interrupt", "exit", "exit when already stopped"
RELAUNCH, TEARDOWN = "relaunch", "fm-teardown"
_RESULTS = {
    INTERRUPT: "interrupt-delivered",
    EXIT: "stopped",
    EXIT_AGAIN: "already-stopped",
    RELAUNCH: "relaunched",
    TEARDOWN: "teardown",
}
_FIRST_PID_NAMESPACE = 0xEFFFFFFC


class Tool:
    name: ClassVar[str]
    control: str | Path
    teardown: str | Path

    def __init__(self) -> None:
        self.sandbox = sandbox = Sandbox()
        self.tmux = RealTmux(sandbox)
        origin = sandbox.root / "origin.git"
        sandbox.git(sandbox.root, "clone", "--quiet", "--bare", str(sandbox.project), str(origin))
        for step in (
            ["remote", "add", "origin", str(origin)],
            ["fetch", "-q"],
            ["remote", "set-head", "origin", "main"],
        ):
            sandbox.git(sandbox.project, *step)
        # A person's own window, so that the server does not end with each task.
        self.tmux.open_window("firstmate", "person", sandbox.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sandbox.__exit__()

    def spawn(self, task: str) -> None:
        raise NotImplementedError

    def argv(self, step: str, task: str) -> list[str | Path]:
        if step == TEARDOWN:
            return [self.teardown, task]
        return [self.control, task, step.split()[0], *(["--note", "Go on."] if step == RELAUNCH else [])]

    def do(self, step: str, task: str, prefix: Sequence[str | Path] = ()) -> Sample:
        """Time one step of a task's life, and see that it really happened."""
        record, worktree = self.sandbox.record(task), self.sandbox.worktree(task)
        before = self._agents(worktree)
        require(len(before) == 1 or step in (EXIT_AGAIN, RELAUNCH), f"{task} has no agent to {step}")
        heard = before[0].received if before else b""
        sample = timed(self.sandbox, *prefix, *self.argv(step, task))
        what = f"{self.name}'s {step} of {task}"
        require(f"\n{_RESULTS[step]} {task} " in f"\n{sample.stdout}", f"{what} printed: {sample.stdout}")
        if step == INTERRUPT:
            require(wait_for(lambda: before[0].received == heard + b"\x1b", 30), f"{what} sent no Escape")
            # The stand-in keeps the Escape in its input box, where it would spoil a typed /exit.
            self.tmux.type(record["window"], "\r")
        else:
            require(not any(agent.alive for agent in before), f"{what} left the agent running")
        if step in (INTERRUPT, RELAUNCH):
            self.await_agent(task)
        if step == TEARDOWN:
            windows = self.tmux.tmux("list-windows", "-a", "-F", "#{window_name}").split()
            left = record.path.exists() or f"fm-{task}" in windows or not self.is_released(worktree)
            require(not left, f"{what} left its record, its window or its worktree")
        return sample

    def await_agent(self, task: str) -> None:
        worktree = self.sandbox.worktree(task)
        ready = wait_for(lambda: [each for each in self._agents(worktree) if each.events("ready")], 60)
        require(len(ready) == 1, f"{self.name} has {len(ready)} agents running for {task}")

    def is_released(self, worktree: Path) -> bool:
        return not worktree.exists()

    def _agents(self, worktree: Path) -> list[Agent]:
        return [agent for agent in self.sandbox.agents(worktree) if agent.alive]


class Ours(Tool):
    name = OURS
    control, teardown = "fm-control", "fm-teardown"

    def spawn(self, task: str) -> None:
        self.sandbox.spawn(task, "--backend", "tmux")


class Firstmate(Tool):
    """A copy of the checkout is its own home, as firstmate is used. Its worktrees come from treehouse."""

    name = PEER

    def __init__(self, checkout: Path) -> None:
        super().__init__()
        home = self.sandbox.home
        # Not the checkout's own tasks and settings, if it is in use as a home.
        private = {"state", "data", "config", "projects", ".env"}
        shutil.copytree(
            checkout,
            home,
            symlinks=True,
            dirs_exist_ok=True,
            ignore=lambda folder, _: {*private, ".git"} if Path(folder) == checkout else set(),
        )
        self.sandbox.env["TREEHOUSE_NO_UPDATE_CHECK"] = "1"
        self.control, self.teardown = home / "bin/fm-control.sh", home / "bin/fm-teardown.sh"
        self._temp_folders: list[Path] = []

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for folder in self._temp_folders:
            shutil.rmtree(folder, ignore_errors=True)

    def spawn(self, task: str) -> None:
        sandbox = self.sandbox
        self._temp_folders.append(Path(f"/tmp/fm-{task}"))  # whatever TMPDIR says
        (sandbox.home / "data" / task).mkdir(parents=True)
        (sandbox.home / "data" / task / "brief.md").write_text("Delivery contract: mode=direct-PR\nWork.\n")
        options = ["--mode", "direct-PR", "--yolo", "off", "--harness", "claude", "--backend", "tmux"]
        timed(sandbox, sandbox.home / "bin/fm-spawn.sh", task, sandbox.project, *options)
        self.await_agent(task)

    def await_agent(self, task: str) -> None:
        """Also end the agent's turn as Claude Code would. firstmate takes longer to stop a busy agent."""
        super().await_agent(task)
        settings = json.loads((self.sandbox.worktree(task) / ".claude/settings.local.json").read_text())
        for group in settings["hooks"]["Stop"]:
            for hook in group["hooks"]:
                timed(self.sandbox, "bash", "-c", hook["command"])

    def is_released(self, worktree: Path) -> bool:
        slots = json.loads((worktree.parents[1] / "treehouse-state.json").read_text())["worktrees"]
        return not any(slot.get("owner_pid") or slot.get("leased") for slot in slots)


def why_firstmate_may_not_run(checkout: Path) -> str | None:
    if not (checkout / "bin/fm-control.sh").is_file():
        return f"{checkout} is not a checkout of firstmate"
    # A container is a pid namespace too, so what counts is that there is nobody else to signal.
    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    if (
        sys.platform != "linux"
        or os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE
        or set(psutil.pids()) - ours
    ):
        return "firstmate searches for processes to signal, so it needs a pid namespace of its own"
    if missing := [name for name in ("treehouse", "jq", "lsof") if not shutil.which(name)]:
        return f"firstmate needs {' and '.join(missing)} on PATH"
    return None
