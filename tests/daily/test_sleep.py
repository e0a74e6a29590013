"""An agent sleeps only if it can be woken as it was."""

import pytest

from lab.doubles.chat import messages
from tests.core.helpers import control, pane_of, refusal, status


@pytest.mark.parametrize("waker", [["send", "hello"], ["attach"]])
def test_it_wakes_with_its_conversation_and_is_told_nothing_else(sandbox, chat, waker):
    first = chat()
    assert [control(sandbox, "sleep")["result"] for _ in range(2)] == ["asleep", "already-asleep"]
    assert sandbox.ok("fm-fleet", "recover").stdout.startswith("skipped a1: it is asleep")
    assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"
    control(sandbox, *waker, "--dry-run")
    assert (first.alive, status(sandbox)["intent"], len(sandbox.agents())) == (False, "asleep", 1)
    control(sandbox, *waker)
    woken = sandbox.agent("a1")
    assert woken.start["argv"][1:] == ["--resume", first.start["argv"][2]]
    assert messages(woken) == waker[1:]
    assert status(sandbox)["intent"] == "running"


def test_a_turn_a_draft_or_a_lost_conversation_keeps_it_awake(sandbox, tmux, chat):
    agent = chat("a1", "--prompt=hold")
    assert refusal(sandbox, "sleep")["code"] == "agent_working"
    control(sandbox, "interrupt")
    sandbox.edit_record("a1", fm_conversation_start=None)
    assert refusal(sandbox, "sleep")["code"] == "not_resumable"
    tmux.type(pane_of(sandbox), "draft")
    sandbox.eventually(lambda: "chat> draft" in tmux.screen(pane_of(sandbox)))
    assert refusal(sandbox, "sleep")["code"] == "draft_in_box"
    assert (agent.alive, agent.events("signal")) == (True, [])


def test_only_agents_that_have_been_idle_that_long_are_put_to_sleep(sandbox, chat):
    idle, working = chat("a1"), chat("a2", "--prompt=hold")
    sandbox.ok("fm-fleet", "sleep", "--idle-for=30m")
    assert idle.untouched
    sandbox.eventually(lambda: "asleep a1" in sandbox.ok("fm-fleet", "sleep", "--idle-for=1").stdout)
    assert (idle.alive, working.untouched) == (False, True)


def test_an_exit_means_that_no_message_wakes_it(sandbox, chat):
    chat()
    control(sandbox, "sleep")
    control(sandbox, "exit")
    refusal(sandbox, "send", "hello")
    assert len(sandbox.agents()) == 1
