"""A double of the codex daemon: like the real one, it holds the file of a conversation open."""

import json
import subprocess

import pytest


class Daemon:
    def __init__(self, sandbox):
        self.rollout = sandbox.root / "user/.codex/sessions/2026/01/01/rollout-c1.jsonl"
        self.rollout.parent.mkdir(parents=True)
        self.add(
            payload={
                "id": "c1",
                "cwd": str(sandbox.worktree("t")),
                "source": "cli",
                "timestamp": "2026-01-01",
            }
        )
        self.add(type="event_msg", payload={"type": "task_started"})
        with self.rollout.open() as held:
            self.process = subprocess.Popen(
                [sandbox.bin / "codex", "app-server"], env=sandbox.env, stdin=held, cwd="/"
            )
        sandbox.eventually(lambda: len(sandbox.agents()) == 2)

    def add(self, **entry):
        with self.rollout.open("a") as file:
            print(json.dumps(entry), file=file)


@pytest.fixture
def daemon(sandbox, spawn):
    spawn("codex")
    sandbox.env["FM_CONTROL_SETTLE_WAIT"] = "1"
    daemon = Daemon(sandbox)
    yield daemon
    assert daemon.process.poll() is None
    daemon.process.kill()
    daemon.process.wait()


def test_an_agent_whose_turn_does_not_end_is_not_replaced(sandbox, daemon):
    agent = sandbox.agent("t")
    assert (
        sandbox.run("fm-control", "t", "relaunch", "--force", "--json").json["error"]["code"]
        == "turn_in_daemon"
    )
    assert (agent.alive, agent.received) == (True, b"\x1b")


def test_no_harness_is_launched_beside_a_turn_that_outlived_its_agent(sandbox, daemon):
    relaunch = ("fm-control", "t", "relaunch", "--harness", "claude", "--force")
    assert sandbox.run("fm-control", "t", "exit", "--json").json["error"]["code"] == "turn_in_daemon"
    assert "warning: a turn still runs" in sandbox.ok("fm-control", "t", "exit", "--force").stderr
    refused = sandbox.run(*relaunch)
    assert refused.status == 1
    assert "codex resume c1" in refused.stderr
    assert len(sandbox.agents()) == 2

    daemon.add(type="event_msg", payload={"type": "turn_aborted"})
    sandbox.ok(*relaunch)


def test_a_conversation_that_the_daemon_holds_is_not_opened_beside_it(sandbox, daemon):
    daemon.add(type="event_msg", payload={"type": "task_complete"})
    sandbox.edit_record("t", fm_conversation="c1")
    result = sandbox.ok("fm-control", "t", "relaunch", "--resume", "--json")
    assert result.json["resumed"] is False
    assert "daemon still holds its conversation" in result.stderr
