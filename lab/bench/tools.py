"""The tools that are timed, each in a sandbox of its own. Every command's effect is checked."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import psutil

from controlplane.testing import Sandbox
from controlplane.testing.sandbox import Agent
from controlplane.waiting import wait_for
from lab.bench.timing import FIRSTMATE, Sample, printing, require, timed
from lab.doubles.chat import install_chat
from lab.runtimes.tmux import RealTmux

INTERRUPT, EXIT, EXIT_AGAIN = "interrupt", "exit", "exit when already stopped"
RELAUNCH, TEARDOWN = "relaunch", "teardown"
_RESULTS = {
    INTERRUPT: "interrupt-delivered",
    EXIT: "stopped",
    EXIT_AGAIN: "already-stopped",
    RELAUNCH: "relaunched",
    TEARDOWN: "teardown",
}
_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_SPAWNS_A_COMMAND = 25  # which ends well within the time that a sandbox gives it


class Tool:
    name: str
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

    def spawn(self, task: str) -> Sample:
        raise NotImplementedError

    def argv(self, step: str, task: str) -> list[str | Path]:
        if step == TEARDOWN:
            return [self.teardown, task]
        return [self.control, task, step.split()[0], *(["--note", "Go on."] if step == RELAUNCH else [])]

    def do(self, step: str, task: str) -> Sample:
        """Time one step of a task's life, and see that it really happened."""
        record, worktree = self.sandbox.record(task), self.sandbox.worktree(task)
        before = self._agents(worktree)
        require(len(before) == 1 or step in (EXIT_AGAIN, RELAUNCH), f"{task} has no agent to {step}")
        heard = before[0].received if before else b""
        sample = timed(self.sandbox, *self.argv(step, task))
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


class Product(Tool):
    """This project, as it is installed in the folder `commands`."""

    control, teardown = "fm-control", "fm-teardown"

    def __init__(self, name: str, commands: Path) -> None:
        super().__init__()
        self.name = name
        own_bin, rest = self.sandbox.env["PATH"].split(os.pathsep, 1)
        self.sandbox.env["PATH"] = os.pathsep.join([own_bin, str(commands), rest])
        self.sandbox.behave(help="--plugin-dir")  # as claude does, so that it is launched with hooks

    def spawn(self, task: str) -> Sample:
        options = ("--harness=claude", "--backend=tmux", f"--prompt=Work on {task}.")
        sample = timed(self.sandbox, "fm-spawn", task, *options, cwd=self.sandbox.project)
        self.await_agent(task)
        return sample

    def status(self, task: str) -> Sample:
        alive = f"alive (pid {self.sandbox.agent(task).pid},"
        return printing(alive, self.sandbox, self.control, task, "status")

    def install_chat(self, *, hooks: bool = False, transcript: bool = False) -> None:
        """Declare the chat double. With no option, it has only keys that every release knows."""
        install_chat(self.sandbox, hooks=hooks, transcript=transcript)
        settings = self.sandbox.home / "config/controlplane.toml"
        settings.write_text(re.sub(r"(?m)^background = .*\n", "", settings.read_text()))

    def spawn_chats(self, tasks: Sequence[str], prompt: str) -> None:
        options = ("--harness=chat", "--backend=tmux", f"--prompt={prompt}")
        for start in range(0, len(tasks), _SPAWNS_A_COMMAND):
            some = tasks[start : start + _SPAWNS_A_COMMAND]
            timed(self.sandbox, "fm-fleet", "spawn", *some, *options, cwd=self.sandbox.project)


class Firstmate(Tool):
    """A copy of the checkout is its own home, as firstmate is used. Its worktrees come from treehouse."""

    name = FIRSTMATE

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

    def spawn(self, task: str) -> Sample:
        sandbox = self.sandbox
        self._temp_folders.append(Path(f"/tmp/fm-{task}"))  # whatever TMPDIR says
        (sandbox.home / "data" / task).mkdir(parents=True)
        (sandbox.home / "data" / task / "brief.md").write_text("Delivery contract: mode=direct-PR\nWork.\n")
        options = ["--mode", "direct-PR", "--yolo", "off", "--harness", "claude", "--backend", "tmux"]
        sample = timed(sandbox, sandbox.home / "bin/fm-spawn.sh", task, sandbox.project, *options)
        self.await_agent(task)
        return sample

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
