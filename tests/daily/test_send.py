"""A message goes to a proven agent once, whole, or not at all."""

import os
import signal
import time

import pytest

from controlplane.waiting import wait_for
from lab.doubles.chat import HARNESS, messages, release
from tests.core.helpers import control, in_background, pane_of, patched, refusal, wait_for_prompt

LARGE = "\n".join(f"line {number} é 日本語 🙂 $(touch x) '\"" for number in range(2500))


def test_each_message_arrives_once_and_whole(sandbox, chat):
    agent = chat()
    texts = ["one line", "--two\n\tlines é", LARGE]
    for text in texts:
        (sandbox.root / "message").write_text(text)
        sent = control(sandbox, "send", "--file", "message", "--wait")
        assert (sent["result"], sent["state"]) == ("sent", "idle")
    assert len(LARGE.encode()) > 100_000
    assert messages(agent) == texts
    assert len(agent.events("idle")) == len(texts)


def test_a_file_saved_on_windows_and_control_characters_press_no_key(sandbox, chat):
    agent = chat()
    (sandbox.root / "message").write_bytes("\ufeffa\r\nb\x1b[201~\x03\x04c\r\n".encode())
    control(sandbox, "send", "--file", "message")
    assert messages(agent) == ["a\nbc"]


def test_nothing_is_typed_into_a_draft_a_question_or_a_shell(sandbox, tmux, chat):
    agent = chat()
    tmux.type(pane_of(sandbox), "ask")
    sandbox.eventually(lambda: "chat> ask" in tmux.screen(pane_of(sandbox)))
    assert refusal(sandbox, "send", "hello", "--force")["code"] == "draft_in_box"
    tmux.type(pane_of(sandbox), "\r")
    control(sandbox, "wait", "--for=blocked")
    error = refusal(sandbox, "send", "hello", "--force")
    assert (error["code"], error["next"]) == ("agent_blocked", "fm-control a1 answer")
    control(sandbox, "exit")
    refusal(sandbox, "send", "hello", "--force")
    assert agent.received == b"ask\r"
    assert "hello" not in tmux.screen(pane_of(sandbox))


def test_an_unknown_screen_needs_force(sandbox, chat):
    sandbox.behave(screen="something new")
    agent = chat()
    assert refusal(sandbox, "send", "hello")["code"] == "screen_unknown"
    assert control(sandbox, "send", "hello", "--force", "--dry-run")["steps"][0].startswith("send 5 bytes")
    assert agent.untouched


def test_a_working_agent_gets_it_only_if_its_harness_queues(sandbox, chat):
    agent = chat("a1", "--prompt=hold")
    configuration = sandbox.home / "config/controlplane.toml"
    configuration.write_text(HARNESS.replace("queues = true", ""))
    assert refusal(sandbox, "send", "next")["code"] == "agent_working"
    assert agent.untouched
    configuration.write_text(HARNESS)
    with in_background(sandbox, "fm-control", "a1", "send", "!sleep 1; touch done", "--wait") as sender:
        sandbox.eventually(lambda: messages(agent))
        release(sandbox, agent)
        assert sender.communicate(timeout=60)[0] == "queued a1 harness=chat state=idle\n"
    assert (sandbox.worktree("a1") / "done").exists()


def test_an_interrupted_wait_does_not_advise_sending_again(sandbox, chat):
    agent = chat()
    with in_background(sandbox, "fm-control", "a1", "send", "hold", "--wait") as sender:
        sandbox.eventually(lambda: messages(agent))
        sandbox.eventually(lambda: not sandbox.run("fm-control", "a1", "rebind").status)
        sender.send_signal(signal.SIGINT)
        assert "the message has arrived; fm-control a1 wait" in sender.communicate(timeout=60)[1]


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh", "fish"])
def test_no_shell_runs_the_rest_when_the_agent_dies_in_the_middle(sandbox, tmux, chat, need, shell):
    sandbox.env["SHELL"] = need(shell)
    sandbox.behave(die_after=100)
    chat()
    ran, later = sandbox.root / "ran", sandbox.root / "later"
    assert refusal(sandbox, "send", f"touch {ran}\n" * 2000)["code"] == "message_undelivered"
    sandbox.eventually(lambda: tmux.show(pane_of(sandbox), "pane_current_command") == shell)
    # The guard swallows what is typed before the shell has its terminal back.
    sandbox.eventually(lambda: tmux.type(pane_of(sandbox), f"\rtouch {later}\r") or wait_for(later.exists, 3))
    assert not ran.exists()


@pytest.fixture
def started_by_a_person(sandbox, tmux, chat):
    """No guard stands behind it, so it gets a message line by line."""
    chat()
    control(sandbox, "exit")
    wait_for_prompt(tmux, pane_of(sandbox))
    tmux.type(pane_of(sandbox), "chat\r")
    return sandbox.eventually(lambda: [each for each in sandbox.agents()[1:] if each.events("ready")])[0]


def send_three_lines_until(sandbox, method, call, ending="os.kill(os.getpid(), 9)"):
    prelude = f"""
        import itertools, os
        from controlplane.agents.console import Console
        real, calls = Console.{method}, itertools.count(1)
        Console.{method} = lambda *given: {ending} if next(calls) == {call} else real(*given)
    """
    assert sandbox.run(*patched(prelude, "fm-control", "a1", "send", "one\ntwo\nthree")).status


def test_an_agent_that_a_person_started_gets_several_lines_too(sandbox, started_by_a_person):
    control(sandbox, "send", "one\ntwo\nthree")
    assert messages(started_by_a_person) == ["one\ntwo\nthree"]


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os.kill(os.getpid(), 2)", "False"])
@pytest.mark.parametrize("following", ["one\ntwo\nthree", "another"])
def test_the_lines_of_a_send_that_was_cut_short_join_no_later_message(
    sandbox, started_by_a_person, following, ending
):
    send_three_lines_until(sandbox, "_press", 3, ending)
    error = refusal(sandbox, "send", following)
    assert error["code"] == "message_undelivered"
    assert "clear its box" in error["next"]
    assert refusal(sandbox, "send", following)["code"] == "draft_in_box"
    assert messages(started_by_a_person) == []


def test_a_send_killed_before_its_first_line_leaves_the_box_clean(sandbox, started_by_a_person):
    send_three_lines_until(sandbox, "_press", 1)
    assert "send nothing" in control(sandbox, "send", "hello", "--dry-run")["steps"][0]
    assert started_by_a_person.untouched
    assert refusal(sandbox, "send", "hello")["code"] == "message_undelivered"
    control(sandbox, "send", "hello")
    assert messages(started_by_a_person) == ["hello"]


def test_a_send_killed_after_its_last_line_is_finished_by_its_rerun(sandbox, started_by_a_person):
    send_three_lines_until(sandbox, "_settles", 1)
    control(sandbox, "send", "one\ntwo\nthree")
    assert messages(started_by_a_person) == ["one\ntwo\nthree"]


@pytest.mark.parametrize(
    ("method", "after"), [("_paste", False), ("_paste", True), ("_submit", False), ("_submit", True)]
)
def test_a_killed_send_is_finished_and_not_doubled_by_its_rerun(sandbox, chat, method, after):
    agent = chat()
    prelude = f"""
        import os
        from controlplane.agents.console import Console
        real = Console.{method}
        Console.{method} = lambda *given: ({after} and real(*given), os.kill(os.getpid(), 9))
    """
    assert sandbox.run(*patched(prelude, "fm-control", "a1", "send", "one\ntwo")).status == -9
    control(sandbox, "send", "one\ntwo", "--wait")
    assert messages(agent) == ["one\ntwo"]
    control(sandbox, "send", "one\ntwo")
    assert messages(agent) == ["one\ntwo"] * 2


def test_the_guard_of_a_killed_send_does_not_refuse_a_relaunch(sandbox, tmux, chat):
    agent = chat()
    prelude = """
        import os
        from controlplane.agents import guard
        real = guard.post
        guard.post = lambda *given, **options: (real(*given, **options), os.kill(os.getpid(), 9))
    """
    assert sandbox.run(*patched(prelude, "fm-control", "a1", "send", "one\ntwo")).status == -9
    terminal = tmux.show(pane_of(sandbox), "pane_tty")
    os.kill(agent.pid, signal.SIGKILL)
    sandbox.eventually(lambda: "cat" in sandbox.ok("ps", "-o", "comm=", "-t", terminal).stdout.split())
    with in_background(sandbox, "fm-control", "a1", "relaunch") as relaunch:
        for _ in range(8):  # the guard drains for as long as input keeps coming
            tmux.type(pane_of(sandbox), " ")
            time.sleep(0.4)
        assert relaunch.communicate(timeout=60)[0].startswith("relaunched a1 ")


def test_one_message_goes_to_many_and_a_stopped_task_is_left_out(sandbox, chat):
    agents = [chat(task) for task in ("a1", "a2", "a3")]
    control(sandbox, "exit", task="a3")
    done = sandbox.ok("fm-fleet", "send", "--all", "--message", "hello", "--json").json
    assert [each["outcome"] for each in done["results"]] == ["done", "done", "skipped"]
    assert list(map(messages, agents)) == [["hello"], ["hello"], []]


@pytest.mark.parametrize("words", [[], [" \n"], ["a", "--timeout=1"], ["a", "--file=-"], ["a", "b"]])
def test_a_message_that_is_missing_or_ambiguous_is_a_usage_error(sandbox, words):
    assert refusal(sandbox, "send", *words)["code"] == "usage"


def test_an_ending_that_would_take_the_enter_is_closed_with_a_space(sandbox, chat):
    agent = chat()
    for text in ("see @READ", "C:\\", "a@b"):
        control(sandbox, "send", text, "--wait")
    assert messages(agent) == ["see @READ ", "C:\\ ", "a@b"]


def test_a_message_that_the_agent_would_give_to_a_shell_is_refused(sandbox, chat):
    agent = chat()
    (sandbox.home / "config/controlplane.toml").write_text(HARNESS.replace("shell_signs = []", ""))
    assert refusal(sandbox, "send", "\n ![a picture](a.png)", "--force")["code"] == "shell_command"
    assert agent.untouched
