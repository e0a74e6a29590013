"""Keys are pressed only at a question that is recognised, and only when the user asks."""

import psutil
import pytest

from controlplane.store.home import Home
from controlplane.store.journal import Journal
from lab.doubles.chat import messages
from tests.core.helpers import control, pane_of, refusal


def answers(agent):
    return [(event["question"], event["key"]) for event in agent.events("answer")]


@pytest.mark.parametrize(("words", "key"), [(["yes"], "1"), (["no"], "3"), (["--keys", "2"], "2")])
def test_the_question_is_printed_and_answered_with_its_own_key(sandbox, chat, words, key):
    agent = chat("a1", "--prompt=ask")
    assert "Allow this command?\n 1. Yes, once" in sandbox.ok("fm-control", "a1", "answer").stdout
    assert control(sandbox, "answer", *words, "--dry-run")["steps"][0].startswith(f"press {key} at")
    assert agent.untouched
    assert control(sandbox, "answer", *words)["result"] == "answered"
    assert answers(agent) == [("Allow this command?", key)]
    assert refusal(sandbox, "answer", *words)["code"] == refusal(sandbox, "answer")["code"] == "no_question"
    assert agent.received == key.encode()


def test_keys_that_come_after_the_question_has_gone_are_not_pressed(sandbox, chat):
    agent = chat("a1", "--prompt=ask")
    assert refusal(sandbox, "answer", "--keys", "1", "x", "enter")["code"] == "no_question"
    assert agent.received == b"1"


@pytest.mark.parametrize(("dropped", "chosen"), [(0, [3]), (1, [3]), (9, [])])
def test_an_arrow_that_was_dropped_never_makes_enter_choose_another_answer(sandbox, chat, dropped, chosen):
    sandbox.behave(drops_arrows=dropped)
    agent = chat("a1", "--prompt=ask")
    done = sandbox.run("fm-control", "a1", "answer", "--keys", "down", "down", "enter")
    assert ([event["row"] for event in agent.events("answer")], done.status) == (chosen, int(not chosen))


@pytest.mark.parametrize(("marked", "chosen"), [("2", [2]), ("3", [])])
def test_enter_follows_an_arrow_only_if_the_mark_is_then_on_the_answer(sandbox, chat, marked, chosen):
    agent = chat("a1", "--prompt=menu")
    with (sandbox.home / "config/controlplane.toml").open("a") as file:
        file.write(
            "[harnesses.twin]\nlike = 'chat'\nanswers = ["
            f"{{ when = '^>1', yes = ['down', 'enter'] }}, {{ when = '^>{marked}', yes = ['enter'] }}]\n"
        )
    sandbox.edit_record("a1", harness="twin")
    done = sandbox.run("fm-control", "a1", "answer", "yes")
    assert ([event["row"] for event in agent.events("answer")], done.status) == (chosen, int(not chosen))


def test_a_number_is_not_typed_into_the_choice_where_a_person_left_the_mark(sandbox, tmux, chat):
    sandbox.behave(text_row=3)
    agent = chat("a1", "--prompt=menu")
    tmux.type(pane_of(sandbox), "\x1b[B\x1b[B")
    sandbox.eventually(lambda: ">3." in tmux.screen(pane_of(sandbox)))
    assert control(sandbox, "answer", "2")["result"] == "answered"
    assert ([event["row"] for event in agent.events("answer")], agent.events("typed")) == ([2], [])


def test_trust_answers_that_question_alone_and_again_after_a_relaunch(sandbox, chat):
    sandbox.behave(trust=True)
    assert chat("a2").untouched
    for start in (lambda: chat("a1", "--trust", "--prompt=ask"), lambda: control(sandbox, "relaunch")):
        start()
        assert answers(sandbox.agent("a1")) == [("Do you trust this folder?", "1")]
    assert answers(sandbox.agents(sandbox.worktree("a1"))[0]) == [("Do you trust this folder?", "1")]


@pytest.fixture
def held(sandbox, chat):
    """Start an agent that, like gemini, must not have its prompt before its folder is trusted."""

    def start(*options, settings=""):
        sandbox.behave(trust=True)
        with (sandbox.home / "config/controlplane.toml").open("a") as file:
            file.write(f"attended_types_prompt = true\n{settings}")
        agent = chat("a1", "--prompt=Work\nwell.", *options)
        assert "--say" not in agent.start["argv"]
        return agent

    return start


def holds_a_prompt(sandbox):
    return bool(Journal(Home.at(sandbox.home).journal_path("a1"), None).state["typing"])


@pytest.mark.parametrize("way", ["--trust", "answer", "in the pane"])
def test_a_held_prompt_goes_once_when_the_folder_is_trusted(sandbox, tmux, held, way):
    agent = held(*[way] * (way == "--trust"))
    assert agent.untouched == (way != "--trust")
    if way == "answer":
        control(sandbox, "answer", "yes")
        assert not holds_a_prompt(sandbox)
    elif way == "in the pane":
        tmux.type(pane_of(sandbox), "1")
    control(sandbox, "wait", "--for=idle", "--timeout=120")
    assert (messages(agent), holds_a_prompt(sandbox)) == (["Work\nwell."], False)


@pytest.mark.parametrize("way", ["answer", "in the pane"])
def test_a_held_prompt_is_dropped_if_the_folder_is_not_trusted(sandbox, tmux, held, way):
    if way == "answer":
        agent = held()
        assert "has not been given its prompt" in sandbox.ok("fm-control", "a1", "answer", "no").stderr
    else:
        agent = held(settings="distrusted = '^chat>'\n")
        tmux.type(pane_of(sandbox), "2")
    sandbox.eventually(lambda: not holds_a_prompt(sandbox))
    assert agent.received == b"2"


def test_a_held_prompt_is_not_glued_to_a_persons_draft(sandbox, tmux, held):
    agent = held()
    tmux.type(pane_of(sandbox), "1half")
    sandbox.eventually(lambda: "chat> half" in tmux.screen(pane_of(sandbox)))
    tmux.type(pane_of(sandbox), "\r")
    sandbox.eventually(lambda: len(messages(agent)) == 2)
    assert messages(agent) == ["half", "Work\nwell."]


def couriers(sandbox):
    workers = (each for each in psutil.process_iter(["cmdline", "environ"]) if each.info["environ"])
    ours = (each for each in workers if each.info["environ"].get("HOME") == sandbox.env["HOME"])
    return [each for each in ours if "controlplane.verbs.worker" in " ".join(each.info["cmdline"])]


def test_nothing_waits_to_deliver_a_prompt_once_its_agent_has_gone(sandbox, held):
    held()
    sandbox.eventually(lambda: couriers(sandbox))
    control(sandbox, "exit")
    sandbox.eventually(lambda: not couriers(sandbox))


def test_a_message_does_not_overtake_a_held_prompt_that_nobody_has_delivered(sandbox, tmux, held):
    agent = held()
    sandbox.eventually(lambda: couriers(sandbox))[0].kill()
    sandbox.eventually(lambda: not couriers(sandbox))
    tmux.type(pane_of(sandbox), "1")
    sandbox.eventually(lambda: "chat>" in tmux.screen(pane_of(sandbox)))
    control(sandbox, "send", "And test it.", "--wait")
    assert messages(agent) == ["Work\nwell.", "And test it."]


def test_a_resumed_agent_gets_the_prompt_that_was_still_held(sandbox, held):
    held()
    control(sandbox, "exit")
    control(sandbox, "relaunch", "--resume", "--note=Mind the tests.")
    control(sandbox, "answer", "yes")
    (message,) = messages(sandbox.agent("a1"))
    assert message.startswith("Work\nwell.")
    assert message.endswith("Mind the tests.")


@pytest.mark.parametrize("words", [["always"], ["--keys", "ctrl-c"], ["--keys", "\x03"], ["yes", "--keys=1"]])
def test_no_other_answer_is_taken(sandbox, words):
    assert refusal(sandbox, "answer", *words)["code"] == "usage"
