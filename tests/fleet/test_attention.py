"""Who needs you, in words for a person on a terminal, and as it was for everybody else."""

import os
import re
import signal
import time

import pytest

from controlplane import Fleet
from lab.doubles.chat import release
from tests.core.helpers import control, pane_of


def test_the_most_urgent_task_comes_first_and_a_look_makes_it_seen(sandbox, chat, rows, console):
    prompts = {"a": None, "b": "hold", "c": "Work.", "d": "ask", "e": None, "f": None, "g": None}
    agents = {task: chat(task, *([f"--prompt={text}"] if text else [])) for task, text in prompts.items()}
    os.kill(agents["e"].pid, signal.SIGKILL)
    control(sandbox, "exit", task="f")
    control(sandbox, "sleep", task="g")
    (sandbox.worktree("c") / "new").touch()

    (table := console("fm-fleet", "ls", env={"NO_COLOR": "1"})).wait()
    heading, *lines = table.output.splitlines()
    assert heading.split()[:7] == ["TASK", "STATE", "FOR", "PROJECT", "BRANCH", "TO", "LAND"]
    order = ["e died", "d asking", "c finished", "b working", "a idle", "g asleep", "f stopped"]
    assert [" ".join(line.split()[:2]) for line in lines[:7]] == order
    assert re.match(r"c +finished +\d+[sm] +app +fm/c +1 uncommitted", lines[2])
    assert [task for task, row in rows().items() if row["since"] is None] == ["e"]
    short = "1 died, 1 asking, 1 finished, 1 working, 1 idle, 1 asleep, 1 stopped\n"
    assert sandbox.ok("fm-fleet", "status", "--short").stdout == short
    piped_heading, *piped = sandbox.ok("fm-fleet").stdout.splitlines()
    assert piped_heading.split()[:5] == heading.split()[:5]
    assert [" ".join(line.split()[:2]) for line in piped[:7]] == order

    def next_up(*options):
        return sandbox.ok("fm-fleet", "next", "--json", *options).json["task"]

    assert next_up() == "e"
    control(sandbox, "exit", task="e")
    assert next_up() == "d"
    control(sandbox, "answer", "no", task="d")
    control(sandbox, "wait", task="d")
    control(sandbox, "peek", "--unseen", task="c")
    assert (rows()["c"]["state"], rows()["d"]["state"]) == ("finished", "finished")
    control(sandbox, "peek", task="d")
    assert [next_up("--dry-run"), next_up(), next_up()] == ["c", "c", None]


def test_the_end_of_a_turn_is_news_although_somebody_looked_at_its_start(sandbox, chat, rows):
    agent = chat("a1", "--prompt=hold")
    control(sandbox, "peek")
    release(sandbox, agent)
    control(sandbox, "wait")
    assert rows()["a1"]["state"] == "finished"
    control(sandbox, "peek")
    assert rows()["a1"]["state"] == "idle"
    control(sandbox, "send", "more", "--wait")
    assert rows()["a1"]["state"] == "finished"


def test_a_turn_that_a_person_began_in_the_pane_and_left_is_news(sandbox, tmux, chat, rows):
    chat()
    control(sandbox, "attach")
    tmux.type(pane_of(sandbox), "!sleep 17\r")
    control(sandbox, "wait", "--for=idle")
    sandbox.eventually(lambda: rows()["a1"]["state"] == "finished" or time.sleep(1), 60)


def test_next_does_not_call_it_quiet_while_a_task_without_a_pane_needs_you(sandbox, tmux, chat):
    agent = chat()
    tmux.close(sandbox.record("a1"))
    sandbox.eventually(lambda: not agent.alive)
    assert (
        sandbox.ok("fm-fleet", "next").stderr
        == "a1 needs you, and has no pane to go to; see fm-fleet recover\n"
    )


def test_the_manuals_tmux_binding_goes_to_the_task(sandbox, tmux, chat):
    chat("a1")
    chat("a2", "--prompt=ask")
    with tmux.client("tmux", "attach-session", "-t", pane_of(sandbox)):
        tmux.tmux("run-shell", f"FM_HOME={sandbox.home} fm-fleet next | sh")
        assert tmux.tmux("list-clients", "-F", "#{pane_id}") == pane_of(sandbox, "a2")


def test_results_are_sentences_on_a_terminal_unless_firstmate_is_there(sandbox, chat, console):
    def said(*argv):
        shown = console(*argv)
        assert shown.wait() == 0, shown.output
        return shown.output

    started = said("fm-spawn", "-p", "-hello", "a1", "app", "--harness=chat")
    assert ("Started a1: chat is in " in started, "yolo" in started) == (True, False)
    assert "a1: waiting for its agent to come up" in started
    assert sandbox.agent("a1").start["argv"][-1].strip() == "-hello"
    one = said("fm-control", "a1")
    assert (one.splitlines()[1].split()[0], "record" in one, "endpoint" in one) == ("state", False, False)
    assert "The agent of a1 has stopped. Its work is kept.\n" in said("fm-fleet", "stop", "--all")
    assert said("fm-control", "a1", "stop").endswith("Next: fm-control a1 relaunch --resume\n")
    (marker := sandbox.home / ".fm-secondmate-home").touch()
    assert "already-stopped a1 harness=chat" in said("fm-control", "a1", "exit")
    marker.unlink()
    (sandbox.worktree("a1") / "new").touch()
    assert said("fm-teardown", "-f", "a1").endswith("Tore down a1.\n")


def test_a_record_or_a_pane_is_mentioned_when_something_is_wrong(sandbox, idle_record, console):
    idle_record("lost")
    idle_record("broken").write_text("damage\n")
    (shown := console("fm-fleet")).wait()
    assert "lost: its pane has gone" in shown.output
    assert "broken: its record is invalid" in shown.output


@pytest.mark.parametrize("task", ["-f", "-p"])
def test_a_task_that_is_named_like_a_short_option_is_still_a_task(sandbox, tmux, task):
    sandbox.ok("fm-spawn", task, "app", "--harness=claude")
    assert Fleet(sandbox.home).path(task).task == task
    assert sandbox.ok("fm-teardown", task).stdout.startswith(f"teardown {task} complete")


def test_next_goes_round_the_tasks_that_still_need_you(sandbox, chat):
    for task in "ab":
        chat(task, "--prompt=ask")
        control(sandbox, "wait", "--for=blocked", task=task)
    visited = [sandbox.ok("fm-fleet", "next", "--json").json["task"] for _ in range(4)]
    assert visited == ["a", "b", "a", "b"]


def test_a_notice_from_inside_tmux_reaches_the_terminal_around_it(sandbox, tmux, console):
    pane = tmux.open_window("desk", "events", sandbox.root)
    outer = console("tmux", "attach", "-t", "desk")
    sandbox.eventually(lambda: sandbox.ok("tmux", "list-clients").stdout)
    tmux.type(pane, "python -c 'from controlplane.cli.terminal import alert; alert(\"a1 asks\")'\r")
    outer.expect("\x1b]9;fm a1 asks\x1b\\")
