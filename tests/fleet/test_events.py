"""The fleet's history, and being told."""

import contextlib
import json
import os
import signal
import time

import pytest

from controlplane import Fleet
from controlplane.store import history
from controlplane.store.home import Home
from lab.doubles.chat import install_chat, release
from tests.core.helpers import control, in_background, pane_of


@pytest.fixture
def follow(sandbox):
    """`follow(...)` starts a follower, and gives a function that reads its new events so far."""
    with contextlib.ExitStack() as stack:

        def start(*options):
            path = sandbox.root / f"followed-{os.urandom(4).hex()}"
            path.touch()
            script = f'exec fm-fleet events --json --follow "$@" >{path}'
            stack.callback(
                stack.enter_context(in_background(sandbox, "sh", "-c", script, "-", *options)).kill
            )
            sandbox.eventually(path.read_text)
            time.sleep(1)  # it takes the states that it finds first for no change

            def read():
                found = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
                return [(each["task"], each["event"]) for each in found if each["live"]]

            return read

        yield start


def test_each_result_and_new_state_comes_once_however_many_follow(sandbox, chat, follow):
    agent = chat("a1", "--prompt=hold")
    first, second, expected = follow(), follow("--host=."), []

    def expect(*events):
        expected.extend(("a1", each) for each in events)
        sandbox.eventually(lambda: sorted(first()) == sorted(second()) == sorted(expected))

    release(sandbox, agent)
    expect("idle")
    control(sandbox, "send", "ask")
    expect("sent", "blocked")
    os.kill(agent.pid, signal.SIGKILL)
    expect("stopped")
    assert control(sandbox, "status")["since"] > time.time() - 60
    sandbox.ok("fm-teardown", "a1")
    expect("complete")
    printed = [line.split(maxsplit=3)[3] for line in sandbox.ok("fm-fleet", "events").stdout.splitlines()]
    assert (printed[:2], printed[-2:]) == (["spawned", "idle"], ["died", "torn down"])
    assert [each.event for each in Fleet(sandbox.home).events().events][-1] == "complete"


def test_a_question_straight_after_an_answer_is_another_event(sandbox, chat, follow):
    sandbox.behave(turn=0, script={"two": ["ask", "ask"]})
    chat("a1", "--prompt=two")
    events = follow()
    control(sandbox, "answer", "yes")
    sandbox.eventually(lambda: ("a1", "blocked") in events())


def test_a_start_with_no_prompt_is_no_event_and_a_quick_turn_with_hooks_is_one(sandbox, chat, follow):
    install_chat(sandbox, hooks=True)
    sandbox.behave(turn=0)
    chat("a1", "--prompt=Work.")
    events = follow()
    chat("a2")
    control(sandbox, "send", "More.")
    sandbox.eventually(lambda: ("a1", "idle") in events())
    control(sandbox, "send", "limit")
    sandbox.eventually(lambda: ("a1", "limited") in events())
    assert [event for task, event in events() if task == "a2"] == ["spawned"]


def test_a_flicker_is_no_event(sandbox, tmux, chat, follow):
    sandbox.behave(turn=0.05)
    agent = chat()
    events = follow()
    for count in range(1, 4):
        tmux.type(pane_of(sandbox), "brief\r")
        sandbox.eventually(lambda: len(agent.events("idle")) == count)  # noqa: B023
        time.sleep(0.6)
    tmux.type(pane_of(sandbox), "ask\r")
    assert sandbox.eventually(events) == [("a1", "blocked")]


def test_a_command_gets_the_event_as_data(sandbox):
    nasty, seen = "$(touch ran) `touch ran`; 'x'\x1b[2J", sandbox.root / "seen"
    history.append(Home.at(sandbox.home), "a1", "exit", "failed", nasty)
    done = sandbox.ok(
        "fm-fleet", "events", "--exec", f'cat >{seen}; echo "$FM_EVENT_TASK $FM_EVENT_MESSAGE"; exit 3'
    )
    assert json.loads(seen.read_text())["message"] == nasty
    assert "a1 $(touch ran)" in done.stderr
    assert "failed for a1 failed: exit status 3" in done.stderr
    assert ("\x1b" in done.stdout + done.stderr, (sandbox.root / "ran").exists()) == (False, False)


@pytest.mark.parametrize("desktop", [True, False])
def test_a_notice_marks_the_window_and_leaves_its_name(sandbox, tmux, chat, console, desktop):
    """`notify-send` and `osascript` are doubles."""
    told = sandbox.root / "told"
    for name in ("notify-send", "osascript"):
        sandbox.install_program(name, f'#!/bin/sh\necho "$@" >>{told}; exit {int(not desktop)}\n')
    chat("a0")
    agent = chat("a1", "--prompt=hold")
    shown = console("fm-fleet", "events", "--notify")
    shown.expect("a1  spawned")
    time.sleep(1)
    assert tmux.show(pane_of(sandbox), "window_bell_flag") == "0"
    release(sandbox, agent)
    sandbox.eventually(lambda: told.exists() and told.read_text().endswith("-- a1 its agent is idle\n"))
    if not desktop:
        shown.expect("\x1b]9;fm a1: its agent is idle")
    assert [tmux.show(pane_of(sandbox), name) for name in ("window_bell_flag", "window_name")] == [
        "1",
        "fm-a1",
    ]
    assert agent.untouched
    shown.type("\x03")
    assert shown.wait() == 0


def test_a_follower_ends_with_its_reader(sandbox):
    history.append(Home.at(sandbox.home), "a1", "exit", "stopped", "")
    assert sandbox.ok("sh", "-c", "fm-fleet events -f | head -1").stdout.endswith("a1  stopped\n")


def test_the_history_is_bounded_and_a_follower_misses_nothing(sandbox, monkeypatch):
    monkeypatch.setattr(history, "LIMIT", 1000)
    home, read = Home.at(sandbox.home), []
    with contextlib.closing(history.Tail(home, back=0)) as tail:
        for number in range(100):
            history.append(home, "a1", "send", "sent", str(number))
            read += tail.read() if number % 3 == 0 else []
    assert [each["message"] for each in read] == list(map(str, range(100)))
    assert sum(path.stat().st_size for path in history.paths(home)) < 2400
