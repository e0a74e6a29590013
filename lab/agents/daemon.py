"""Two codex tasks that share its daemon, as those do that were started without `--no-daemon`."""

from __future__ import annotations

import psutil

from lab.agents.trial import TASK, Trial, eventually, require

_NEIGHBOUR = "neighbour"


def shared_daemon(trial: Trial) -> None:
    mock = trial.mock
    mock.reply = "stream"
    _spawn_without_flag(trial, "The first errand", TASK)
    first = trial.await_turn("The first errand")
    daemons = eventually(_daemons, "the daemon runs")
    _spawn_without_flag(trial, "The errand next door", _NEIGHBOUR)
    neighbours = trial.await_turn("The errand next door")

    def require_neighbour_unharmed() -> None:
        require(all(each.is_running() for each in daemons) and neighbours.open, "the other task works on")

    # The daemon is a child of this very agent.
    trial.control("relaunch", "--note", "The teal note")
    require(not first.open, "the old turn has ended")
    require_neighbour_unharmed()
    trial.await_turn("The teal note")
    require(len(mock.streaming) == 2, "each worktree has one turn")
    require(any("--no-daemon" in each.cmdline() for each in trial.processes()), "the new agent is on its own")
    trial.run("fm-teardown", TASK, "--force")
    require_neighbour_unharmed()

    # A closed pane takes the agent away, and leaves its turn in the daemon.
    record = trial.sandbox.record(_NEIGHBOUR)
    agents = [each for each in trial.processes(_NEIGHBOUR) if each.terminal()]
    trial.tmux.close(record)
    eventually(lambda: not psutil.wait_procs(agents, 0)[1], "the agent has gone")
    refused = trial.sandbox.run("fm-control", _NEIGHBOUR, "relaunch", "--json", "--force")
    require(neighbours.open, "the turn has outlived its agent")
    require(refused.json.get("error", {}).get("code") == "turn_in_daemon", f"it is refused: {refused.stdout}")
    require(mock.streaming == [neighbours], "no second turn runs")

    mock.reply = "answer"
    neighbours.endless = False
    relaunch = ("fm-control", _NEIGHBOUR, "relaunch", "--resume", "--note", "The plum note")
    eventually(lambda: not trial.sandbox.run(*relaunch).status, "it relaunches once that turn is over", 30)
    require("The errand next door" in trial.await_turn("The plum note").body, "the agent has its brief")


def _spawn_without_flag(trial: Trial, prompt: str, task: str) -> None:
    trial.configure('[harnesses.codex]\nstandalone_flag = ""\n')
    trial.spawn(prompt, task=task)
    trial.configure("")


def _daemons() -> list[psutil.Process]:
    return [each for each in psutil.process_iter(["cmdline"]) if "app-server" in (each.info["cmdline"] or ())]
