"""Spawn, status, send and removal beside workmux, a native program for the same job."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

from controlplane.testing import Agent
from controlplane.waiting import wait_for
from lab.bench.report import Row, compared
from lab.bench.run import Run
from lab.bench.timing import OURS, WORKMUX, Sample, Timings, require, timed
from lab.bench.tools import Tool
from lab.doubles.chat import install_chat, messages

_TASKS = 10
_AT_MOST = {"spawn": 2.5, f"status of {_TASKS} tasks": 2, "removal": 2.5}
#: Both kinds, since workmux pauses before it submits several lines.
_MESSAGES = {"send of one line": "One line.", "send of two lines": "Two lines.\nThe second."}
# No update check, and no question about fonts. It reaches out otherwise only for features not used here.
_SETTINGS = "auto_update_check: false\nnerdfont: false\nagent: chat\npanes:\n  - command: <agent>\n"


class _Side:
    """One tool, whose commands are run in the project and as from a person's pane."""

    def __init__(self, tool: Tool, name: str) -> None:
        self.name, self.sandbox, self.tmux = name, tool.sandbox, tool.tmux
        self.agents: dict[str, Agent] = {}
        (pane,) = self.tmux.panes()
        server = self.tmux.tmux("display-message", "-p", "#{socket_path},#{pid},0")
        self.env = {"TMUX": server, "TMUX_PANE": pane}
        install_chat(self.sandbox)

    def spawn(self, task: str) -> Sample:
        ours = ["fm-spawn", task, "--harness=chat", "--backend=tmux"]
        sample = self._time(ours, ["workmux", "add", task, "--background"])
        ready = wait_for(lambda: [each for each in self._in(task) if each.events("ready")], 60)
        require(len(ready) == 1 and task in self._worktrees(), f"{self.name} started no agent for {task}")
        self.agents[task] = agent = ready[0]
        self._hook(agent, "register-agent")
        return sample

    def status(self) -> Sample:
        sample = self._time(["fm-fleet", "status", "--json"], ["workmux", "status", "--json"])
        if self.name == OURS:
            listed = [row["task"] for row in json.loads(sample.stdout)["tasks"] if row["agent"] == "alive"]
        else:
            listed = [row["worktree"] for row in json.loads(sample.stdout)["agents"]]
        require(sorted(listed) == sorted(self.agents), f"the status of {self.name} lists {listed}")
        return sample

    def send(self, task: str, text: str) -> Sample:
        agent = self.agents[task]
        wanted = [*messages(agent), text]
        sample = self._time(["fm-control", task, "send", text], ["workmux", "send", task, text])
        # Until the turn is over, so that the next message finds an idle agent too.
        wait_for(lambda: len(agent.events("idle")) == len(wanted), 30)
        require(messages(agent) == wanted, f"{self.name} did not deliver its message whole and once")
        self._hook(agent, "set-window-status", "done")
        return sample

    def remove(self, task: str) -> Sample:
        agent = self.agents.pop(task)
        folder, pane = Path(agent.start["cwd"]), agent.start["environment"]["TMUX_PANE"]
        sample = self._time(["fm-teardown", task], ["workmux", "remove", task])
        gone = wait_for(lambda: not (agent.alive or folder.exists() or pane in self.tmux.panes()), 30)
        require(gone and task not in self._worktrees(), f"{self.name} left some of {task} behind")
        return sample

    def _time(self, ours: list[str], theirs: list[str]) -> Sample:
        argv = ours if self.name == OURS else theirs
        return timed(self.sandbox, *argv, cwd=self.sandbox.project, env=self.env)

    def _hook(self, agent: Agent, *arguments: str) -> None:
        """Run a hook of workmux's for the agent.

        workmux knows of an agent only through its hooks, and the double has none.
        """
        if self.name == WORKMUX:
            start = agent.start
            timed(self.sandbox, "workmux", *arguments, cwd=Path(start["cwd"]), env=start["environment"])

    def _in(self, task: str) -> list[Agent]:
        return [each for each in self.sandbox.agents() if each.alive and Path(each.start["cwd"]).name == task]

    def _worktrees(self) -> list[str]:
        listing = self.sandbox.git(self.sandbox.project, "worktree", "list")
        return [Path(line.split()[0]).name for line in listing.splitlines()]


def workmux(run: Run) -> list[Row]:
    """Spawn, status, send and removal beside workmux."""
    binary, timings = run.workmux, run.timings()
    assert binary
    with run.product() as ours, Tool() as theirs:
        (theirs.sandbox.bin / "workmux").symlink_to(binary)
        settings = Path(theirs.sandbox.env["HOME"], ".config/workmux/config.yaml")
        settings.parent.mkdir(parents=True)
        settings.write_text(_SETTINGS)
        version = theirs.sandbox.run("workmux", "--version").stdout.strip()
        require(version.startswith("workmux "), f"{binary} is not workmux")
        sides = _Side(ours, OURS), _Side(theirs, WORKMUX)
        for side in sides:
            for number in range(_TASKS - 1):
                side.spawn(f"standing-{number}")
        for number in range(run.rounds + 1):
            task, take = f"task-{number}", (timings if number else Timings()).take
            take("spawn", {side.name: partial(side.spawn, task) for side in sides})
            take(f"status of {_TASKS} tasks", {side.name: side.status for side in sides})
            for row, text in _MESSAGES.items():
                take(row, {side.name: partial(side.send, task, text) for side in sides})
            take("removal", {side.name: partial(side.remove, task) for side in sides})
    rows = (compared(timings, row, WORKMUX, _AT_MOST.get(row)) for row in timings.rows)
    return [row._replace(beside=row.beside.replace(WORKMUX, version)) for row in rows]
