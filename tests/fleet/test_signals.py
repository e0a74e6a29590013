"""States that come from hooks, on the double of a chat agent."""

import json
import os
import signal
import time

import pytest

from controlplane import Fleet
from controlplane.agents.turns import turns_in
from controlplane.store import signals
from controlplane.store.home import Home
from lab.doubles.chat import install_chat, release
from tests.core.helpers import control, pane_of


@pytest.fixture
def hooked(sandbox, chat):
    install_chat(sandbox, hooks=True)
    return chat


def waited(sandbox, *options, task="a1"):
    return control(sandbox, "wait", "--timeout=60", *options, task=task)["result"]


def prompt_of(agent):
    argv = agent.start["argv"]
    return argv[-1] if "--say" in argv else None


def test_a_limit_and_an_error_are_states_that_end_a_wait(sandbox, hooked, rows):
    hooked("a1", "--prompt=limit")
    hooked("a2", "--prompt=error")
    assert [waited(sandbox), waited(sandbox, task="a2")] == ["limited", "failed"]
    assert waited(sandbox, "--for=idle") == "idle"
    limited, failed = rows()["a1"], rows()["a2"]
    assert (limited["state"], failed["state"], limited["activity"]) == ("limited", "failed", "idle")
    assert limited["resets_at"] == pytest.approx(limited["since"] + 3600, abs=5)
    assert "usage limit until" in sandbox.ok("fm-control", "a1", "status").stdout
    control(sandbox, "send", "Try again.", "--wait")
    assert (rows()["a1"]["state"], rows()["a1"]["resets_at"]) == ("finished", None)


def test_a_turn_with_a_background_job_is_not_finished_and_does_not_sleep(sandbox, hooked, rows):
    agent = hooked("a1", "--prompt=job")
    sandbox.eventually(lambda: rows()["a1"]["background"])
    assert (rows()["a1"]["state"], rows()["a1"]["activity"]) == ("working", "working")
    refused = sandbox.run("fm-control", "a1", "sleep")
    assert (refused.status, "in the background" in refused.stderr, agent.alive) == (1, True, True)
    assert control(sandbox, "send", "More.")["result"] == "sent"
    release(sandbox, agent)
    assert (waited(sandbox), rows()["a1"]["state"]) == ("idle", "finished")


def test_a_menu_that_no_pattern_knows_is_a_question_and_a_number_picks_a_choice(sandbox, chat):
    agent = chat("a1", "--prompt=menu")
    assert waited(sandbox) == "blocked"
    assert control(sandbox, "answer")["choices"] == ["Amber", "Teal", "Plum"]
    refused = sandbox.run("fm-control", "a1", "answer", "4")
    assert (refused.status, "no choice 4" in refused.stderr, agent.events("input")) == (1, True, [])
    assert control(sandbox, "answer", "2")["result"] == "answered"
    assert [each["row"] for each in agent.events("answer")] == [2]


@pytest.mark.parametrize("hooks", [True, False])
def test_news_outlasts_a_sleep_and_a_wake_makes_none(sandbox, chat, rows, hooks):
    install_chat(sandbox, hooks=hooks)
    chat("a1", "--prompt=Work.")
    waited(sandbox)
    control(sandbox, "sleep")
    assert (rows()["a1"]["state"], rows()["a1"]["agent"]) == ("finished", "stopped")
    control(sandbox, "peek")
    assert rows()["a1"]["state"] == "asleep"
    control(sandbox, "attach")
    waited(sandbox)
    assert rows()["a1"]["state"] == "idle"


def test_a_redraw_makes_no_news_and_does_not_move_the_time(sandbox, tmux, hooked, rows):
    hooked("a1", "--prompt=Work.")
    waited(sandbox)
    control(sandbox, "peek")
    before = rows()["a1"]
    os.utime(tmux.show(pane_of(sandbox), "pane_tty"), (time.time(), time.time() + 60))
    assert (rows()["a1"]["state"], rows()["a1"]["since"]) == ("idle", before["since"])


def test_escape_fires_no_hook_and_the_screen_ends_the_turn(sandbox, hooked):
    hooked("a1", "--prompt=hold")
    control(sandbox, "interrupt")
    assert waited(sandbox) == "idle"


def test_a_wake_goes_to_the_conversation_that_clear_began(sandbox, hooked):
    first = hooked("a1", "--prompt=Work.").start["argv"]
    waited(sandbox)
    control(sandbox, "send", "/clear", "--wait")
    control(sandbox, "sleep")
    control(sandbox, "send", "More.", "--wait")
    argv = sandbox.agent("a1").start["argv"]
    resumed = argv[argv.index("--resume") + 1]
    assert resumed.startswith("cleared-")
    sandbox.ok("fm-teardown", "a1")
    (kept,) = signals.paths(Home.at(sandbox.home), "a1")
    assert list(turns_in(kept).conversations) == [first[first.index("--new") + 1], resumed]


def test_turns_are_in_the_history_with_no_follower_and_are_not_a_later_tasks(sandbox, hooked, rows):
    hooked("a1", "--prompt=ask")
    waited(sandbox)
    control(sandbox, "answer", "yes")
    waited(sandbox)
    control(sandbox, "send", "limit", "--wait")
    sandbox.ok("fm-teardown", "a1")
    for events in (Fleet(sandbox.home).log("a1").events, Fleet(sandbox.home).events().events):
        turns = [each.event for each in events if each.verb == "watch"]
        assert turns == ["working", "blocked", "working", "idle", "working", "limited"]
    hooked("a1")
    assert rows()["a1"]["state"] == "idle"


def test_what_a_user_wrote_is_not_kept_and_cannot_pass_for_a_signal(sandbox, hooked):
    hooked()
    forged = 'secret", "session_id": "forged", "background_tasks": [{ $(touch ran) \\'
    control(sandbox, "send", forged, "--wait")
    (path,) = signals.paths(Home.at(sandbox.home), "a1")
    assert not {"secret", "forged", "background"} & set(path.read_text().replace('"', " ").split())
    kinds = [json.loads(line)["signal"] for line in path.read_text().splitlines()]
    assert kinds == ["launched", "opened", "prompted", "began", "ended"]


def told_to_go_on(sandbox, agents):
    """Kill the agents, recover, and return the tasks that were given a prompt."""
    for agent in agents.values():
        os.kill(agent.pid, signal.SIGKILL)
    sandbox.eventually(lambda: not any(agent.alive for agent in agents.values()))
    sandbox.ok("fm-fleet", "recover")
    revived = {task: sandbox.agent(task) for task in agents}
    assert all("--resume" in agent.start["argv"] for agent in revived.values())
    prompts = {task: prompt for task, agent in revived.items() if (prompt := prompt_of(agent))}
    assert all("carry on" in prompt for prompt in prompts.values())
    return list(prompts)


def test_recover_tells_only_an_agent_that_was_cut_off_in_a_turn_to_go_on(sandbox, chat):
    install_chat(sandbox, transcript=True)
    agents = {"unknown": chat("unknown", "--prompt=tool")}
    install_chat(sandbox, hooks=True, transcript=True)
    agents |= {task: chat(task, f"--prompt={task}") for task in ("tool", "ask", "done", "limit")}
    for task in ("ask", "done", "limit"):
        waited(sandbox, task=task)
    assert told_to_go_on(sandbox, agents) == ["tool"]


@pytest.mark.parametrize("transcript", [True, False])
def test_recover_tells_nothing_to_an_agent_that_a_person_may_have_stopped(sandbox, tmux, chat, transcript):
    install_chat(sandbox, hooks=True, transcript=transcript)
    agents = {task: chat(task, f"--prompt={task}") for task in ("hold", "tool")}
    for task in agents:
        tmux.type(pane_of(sandbox, task), "\x1b")
        assert waited(sandbox, task=task) == "idle"
    assert told_to_go_on(sandbox, agents) == []


def test_hooks_that_would_have_told_of_an_interrupt_are_enough_to_go_on(sandbox, hooked):
    with (sandbox.home / "config/controlplane.toml").open("a") as file:
        file.write('hooks.Interrupt = "interrupted"\n')
    assert told_to_go_on(sandbox, {"a1": hooked("a1", "--prompt=hold")}) == ["a1"]


def test_an_agent_that_its_user_quit_has_not_died_and_is_not_recovered(sandbox, tmux, chat, rows):
    chat("a1")
    chat("a2")
    tmux.type(pane_of(sandbox), "/quit\r")
    tmux.type(pane_of(sandbox, "a2"), "die\r")
    sandbox.eventually(lambda: [row["state"] for row in rows().values()] == ["stopped", "died"])
    results = sandbox.ok("fm-fleet", "recover", "--json").json["results"]
    assert [each["outcome"] for each in results] == ["skipped", "done"]
    control(sandbox, "relaunch")
    os.kill(sandbox.agent("a1").pid, signal.SIGKILL)
    sandbox.eventually(lambda: rows()["a1"]["state"] == "died")


@pytest.mark.parametrize(
    ("prompt", "words"),
    [("Work.", []), ("Work.", ["send", "More."]), ("ask", ["answer", "yes"]), ("hold", ["interrupt"])],
)
def test_our_own_keys_do_not_make_a_shutdown_a_users_quitting(sandbox, tmux, chat, rows, prompt, words):
    sandbox.behave(term_status=0)
    agent = chat("a1", f"--prompt={prompt}")
    if words:
        control(sandbox, *words)
    os.kill(agent.pid, signal.SIGTERM)
    # The pane's shell runs this last.
    sandbox.eventually(lambda: not Home.at(sandbox.home).guard_path("a1").exists())
    assert rows()["a1"]["state"] == "died"
    sandbox.ok("fm-fleet", "recover")
    assert rows()["a1"]["agent"] == "alive"


def test_a_shutdown_in_the_middle_of_a_send_is_no_quitting_either(sandbox, chat, rows):
    sandbox.behave(die_after=3)  # with status 0
    chat("a1")
    assert sandbox.run("fm-control", "a1", "send", "More.").status == 1
    sandbox.eventually(lambda: not Home.at(sandbox.home).guard_path("a1").exists())
    assert rows()["a1"]["state"] == "died"


def test_a_user_can_quit_straight_after_our_keys_or_through_them(sandbox, tmux, chat, rows):
    chat("a1")
    chat("a2")
    control(sandbox, "send", "More.", "--wait")
    tmux.type(pane_of(sandbox), "/quit\r")
    sandbox.run("fm-control", "a2", "send", "/quit")
    sandbox.eventually(lambda: [row["state"] for row in rows().values()] == ["stopped", "stopped"])


@pytest.mark.slow
def test_silence_on_an_unknown_screen_needs_a_person(sandbox, tmux, chat, rows):
    sandbox.behave(screen="Something new")
    chat()
    assert rows()["a1"]["state"] == "unknown"
    assert waited(sandbox) == "stalled"
    waiting = sandbox.ok("fm-fleet", "status", "--waiting", "--json").json
    assert [(row["state"], row["activity"]) for row in waiting["tasks"]] == [("stalled", "unknown")]
