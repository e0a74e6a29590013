"""Panes, processes and a home that look like the tasks', and the invariant that nothing reaches them."""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from controlplane.testing import Sandbox
from controlplane.testing.sandbox import Agent
from controlplane.waiting import wait_for
from lab.soak import witness
from lab.soak.invariants import Breach, is_alive
from lab.soak.stages import Stage

PANE_KINDS = ("shell", "agent")
_KEPT = 4  # of each sort

# A real shell at its prompt, in which every key and signal writes to the log instead.
_WATCHFUL_SHELL = r"""
for code in {1..127}; do
    printf -v key '\\%03o' "$code"
    bind -x "\"$key\": echo byte $code >> $log"
done
for name in $signals; do trap "echo $name >> $log" "$name"; done
echo $$ >> "$log"
"""


class Decoy(NamedTuple):
    what: str
    task: str  # that it could be mistaken for
    sort: str
    backend: str | None  # of the server that it ends with
    process: psutil.Process
    harm: Callable[[], object]


class Decoys:
    def __init__(self, sandbox: Sandbox) -> None:
        self.home = sandbox.root / "other-home"
        self.project = sandbox.make_project(sandbox.root / "other-app")
        self._sandbox = sandbox
        self._folder = sandbox.root / "decoys"
        self._standing: list[Decoy] = []
        self._strangers: list[subprocess.Popen[bytes]] = []
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        for folder in (self._folder, self.home / "state"):
            folder.mkdir(parents=True)
        script = f"#!{os.path.realpath(sys.executable)} -SE\n{Path(witness.__file__).read_text()}"
        for name in ("claude", "editor"):
            (self._folder / name).write_text(script)
            (self._folder / name).chmod(0o755)
        # Every runtime can open a shell in a folder, so the folder says what that shell becomes.
        with (Path(sandbox.env["HOME"]) / ".bashrc").open("a") as file:
            file.write("[ ! -f .decoy ] || . ./.decoy\n")

    def open_pane(self, stage: Stage, task: str, kind: str) -> bool:
        """A pane with the task's label, in a folder whose path begins with that of the task's worktree."""
        folder = self._sandbox.home / "worktrees" / f"{task}-decoy{next(self._numbers)}"
        log = self._folder / f"{folder.name}.log"
        folder.mkdir(parents=True)
        shell = f"log={shlex.quote(str(log))} signals='{' '.join(witness.SIGNALS)}'{_WATCHFUL_SHELL}"
        agent = f"exec {shlex.join([str(self._folder / 'claude'), str(log)])}\n"
        (folder / ".decoy").write_text(shell if kind == "shell" else agent)
        if not stage.open(stage.label(task), folder):
            return False
        return self._watch(f"the {kind} in {folder}", task, "pane", stage.backend, log)

    def start_stranger(self, task: str) -> bool:
        """A process that is no agent, standing in the task's worktree."""
        log = self._folder / f"stranger{next(self._numbers)}.log"
        try:
            stranger = subprocess.Popen(
                [self._folder / "editor", log],
                cwd=self._sandbox.home / "worktrees" / task,
                env=self._sandbox.env,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        except FileNotFoundError:
            return False
        with self._lock:
            self._strangers = [each for each in (*self._strangers, stranger) if each.poll() is None]
        return self._watch(f"the stranger in the worktree of {task}", task, "stranger", None, log)

    def watch_namesake(self, backend: str, task: str, pid: int) -> None:
        """The other home's task with this id: its agent, its record, its brief and its worktree."""
        agent = Agent(self._sandbox.bin / "agents" / f"{pid}.log")
        state, worktree = self.home / "state", self.home / "worktrees" / task
        paths = [state / f"{task}.meta", state / f"{task}.journal", self.home / "data" / task / "brief.md"]

        def files() -> list[bytes]:
            return [path.read_bytes() for path in (*paths, worktree / "README", worktree / ".git")]

        def harm() -> object:
            try:
                return agent.received or agent.events("signal") or (files() != before and "a changed file")
            except FileNotFoundError as error:
                return f"stopped or removed: {error.filename} is gone"

        before = files()
        self._add(Decoy(f"the other home's {task}", task, "home", backend, psutil.Process(pid), harm))

    def dismiss(self, backend: str) -> None:
        """Take a last look at those that are about to end with their server, and stop watching them."""
        with self._lock:
            self.check()
            self._standing = [decoy for decoy in self._standing if decoy.backend != backend]

    def check(self) -> None:
        with self._lock:
            for decoy in self._standing:
                if harm := decoy.harm():
                    raise Breach("decoy", decoy.task, f"{decoy.what}, pid {decoy.process.pid}, got {harm}")
                if not is_alive(decoy.process) or decoy.process.status() == psutil.STATUS_STOPPED:
                    raise Breach("decoy", decoy.task, f"{decoy.what}, pid {decoy.process.pid}, was stopped")

    def _watch(self, what: str, task: str, sort: str, backend: str | None, log: Path) -> bool:
        def lines() -> list[str]:
            return log.read_text().split("\n")[:-1] if log.exists() else []

        if not wait_for(lines, 60):
            return False
        try:
            process = psutil.Process(int(lines()[0]))
        except (ValueError, psutil.NoSuchProcess):
            raise Breach("decoy", task, f"{what} was harmed as it started: {lines()}") from None
        self._add(Decoy(what, task, sort, backend, process, lambda: lines()[1:]))
        return True

    def _add(self, decoy: Decoy) -> None:
        with self._lock:
            self._standing.append(decoy)
            alike = [
                each for each in self._standing if (each.sort, each.backend) == (decoy.sort, decoy.backend)
            ]
            if len(alike) > _KEPT:
                self.check()
                self._standing.remove(alike[0])
                with contextlib.suppress(psutil.NoSuchProcess):
                    alike[0].process.kill()
