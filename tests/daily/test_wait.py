"""Waiting says what was reached, holds no lock, and never waits for what cannot come."""

import os
import signal

from lab.doubles.chat import release
from tests.core.helpers import control, in_background, refusal


def test_the_first_word_is_the_state_that_needs_you(sandbox, chat):
    agent = chat("a1", "--prompt=hold")
    error = refusal(sandbox, "wait", "--timeout=0.3")
    assert (error["code"], error["message"].rpartition(": ")[2]) == ("timeout", "a1 is working")
    release(sandbox, agent)
    assert sandbox.ok("fm-control", "a1", "wait").stdout == "idle a1\n"
    control(sandbox, "send", "ask")
    assert control(sandbox, "wait")["result"] == "blocked"
    os.kill(agent.pid, signal.SIGKILL)
    assert control(sandbox, "wait", "--for=stopped")["result"] == "stopped"
    assert refusal(sandbox, "wait", "--for=idle")["code"] == "unreachable_state"


def test_a_wait_holds_up_no_verb_and_outlasts_a_relaunch(sandbox, chat):
    chat("a1", "--prompt=hold")
    with in_background(sandbox, "fm-control", "a1", "wait", "--for=blocked", "--timeout=200") as waiting:
        control(sandbox, "relaunch", "--resume")
        control(sandbox, "send", "ask")
        assert waiting.communicate(timeout=60)[0] == "blocked a1\n"


def test_a_fleet_waits_for_the_first_or_for_each(sandbox, chat):
    first, second = (chat(task, "--prompt=hold") for task in ("a1", "a2"))
    release(sandbox, second)
    assert sandbox.ok("fm-fleet", "wait", "--all").stdout == "idle a2\n"
    late = sandbox.run("fm-fleet", "wait", "a1", "a2", "--each", "--timeout=0.5", "--json")
    assert (late.status, late.json["error"]["code"]) == (1, "timeout")
    release(sandbox, first)
    assert sorted(sandbox.ok("fm-fleet", "wait", "--all", "--each").stdout.splitlines()) == [
        "idle a1",
        "idle a2",
    ]


def test_a_harness_that_never_shows_idleness_is_not_waited_for(sandbox, tmux):
    sandbox.install_agent("muse")
    sandbox.ok("fm-spawn", "a1", "app", "--harness=muse")
    assert "lacks `ready` or `working`" in refusal(sandbox, "wait", "--for=idle")["message"]
