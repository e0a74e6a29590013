"""What an agent said and spent, through the commands."""

import json
import os
import signal
import time

import pytest

from lab.doubles.chat import messages, release
from tests.core.helpers import control, in_background, patched, refusal

LONG = "\\n".join(f"line {number}" for number in range(70))


def test_the_reply_is_whole_and_outlasts_the_agent(sandbox, night):
    night.finish("a1", "Count\nsay First.")
    sent = control(sandbox, "send", f"say {LONG}", "--wait")
    assert sent["reply"] == LONG.replace("\\n", "\n")
    control(sandbox, "exit")
    assert sandbox.ok("fm-control", "a1", "reply").stdout == f"{sent['reply']}\n"
    assert [each["text"] for each in control(sandbox, "reply", "--last=5")["replies"]] == [
        "First.",
        sent["reply"],
    ]
    row = night.rows()["a1"]
    assert (row["title"], row["said"], row["tokens"], row["partial"]) == ("Count", "line 0", 2200, False)
    assert row["cost"] == pytest.approx(0.009)


def test_a_turn_that_failed_does_not_give_the_reply_before_it(sandbox, night):
    night.finish("a1", "say First.")
    assert sandbox.run("fm-control", "a1", "send", "error", "--wait", "--json").json["reply"] is None


def test_reading_the_reply_is_looking(sandbox, night):
    night.finish("a1", "say First.")
    control(sandbox, "reply", "--unseen")
    assert night.rows()["a1"]["state"] == "finished"
    control(sandbox, "reply")
    assert night.rows()["a1"]["state"] == "idle"


def test_a_reply_cannot_command_the_terminal(sandbox, night):
    night.finish("a1", "say Before\x1b]0;title\x07\x1b[2Jafter")
    for command in (("fm-control", "a1", "reply"), ("fm-control", "a1", "status"), ("fm-fleet", "report")):
        shown = sandbox.ok(*command).stdout
        assert ("Before" in shown, "\x1b" in shown, "\x07" in shown) == (True, False, False)


def test_a_row_has_the_question_and_no_transcript_is_no_cost(sandbox, chat):
    chat("a1", "--prompt=ask")
    control(sandbox, "wait", "--timeout=60")
    row = control(sandbox, "status")
    assert (row["said"], row["tokens"], row["cost"]) == ("Allow this command?", None, None)
    assert refusal(sandbox, "reply")["code"] == "no_reply"


def test_a_conversation_that_was_begun_by_hand_is_taken_over(sandbox, night):
    tree, name = sandbox.root / "by-hand", "00000001-0000-4000-8000-000000000000"
    sandbox.git(sandbox.project, "worktree", "add", "-q", "-b", "mine", str(tree))
    adopting = ("fm-spawn", "a1", f"--worktree={tree}", "--resume", "--json")
    assert sandbox.run(*adopting, cwd=sandbox.project).status == 1
    assert night.rows() == {}
    folder = sandbox.root / "user/.claude/projects" / str(tree).replace("/", "-").replace("_", "-")
    folder.mkdir(parents=True)
    about = {"sessionId": name, "cwd": str(tree), "timestamp": "2026-01-02T03:04:05Z"}
    said = {"id": "m", "content": [{"type": "text", "text": "By hand."}], "stop_reason": "end_turn"}
    lines = [{"type": "user", "message": {"content": "Hello"}}, {"type": "assistant", "message": said}]
    (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(each | about)}\n" for each in lines))
    sandbox.ok(*adopting, cwd=sandbox.project)
    assert sandbox.agent("a1").start["argv"][-2:] == ["--resume", name]
    assert control(sandbox, "reply")["reply"] == "By hand."


def test_a_queued_message_whose_turn_is_interrupted_has_no_reply(sandbox, night):
    night.spawn("a1", "hold")
    agent = sandbox.agent("a1")
    sending = in_background(sandbox, "fm-control", "a1", "send", "for 600", "--wait", "--json")
    sandbox.eventually(lambda: messages(agent))
    release(sandbox, agent)
    sandbox.eventually(lambda: night.rows()["a1"]["said"] and night.rows()["a1"]["state"] == "working")
    control(sandbox, "interrupt")
    assert json.loads(sending.communicate(timeout=60)[0])["reply"] is None


def test_a_new_task_has_nothing_of_the_last_one_with_its_id(sandbox, night):
    night.finish("a1", "say Old.")
    sandbox.ok("fm-teardown", "a1")
    for transcript in (sandbox.root / "user/.claude").rglob("*.jsonl"):
        os.utime(transcript, (time.time() + 5,) * 2)  # as when the next spawn comes within a second
    night.spawn("a1", "hold")
    assert (refusal(sandbox, "reply")["code"], night.rows()["a1"]["said"]) == ("no_reply", None)


@pytest.mark.parametrize(("prompt", "state"), [("limit", "limited"), ("say Done.", "idle")])
def test_a_slash_command_that_begins_no_turn_changes_no_state(sandbox, night, prompt, state):
    night.finish("a1", prompt)
    control(sandbox, "peek")
    control(sandbox, "send", "/clear")
    assert night.rows()["a1"]["state"] == state


def test_a_restored_task_goes_on_in_the_conversation_that_it_was_in_last(sandbox, night):
    night.finish("a1", "say Old.")
    control(sandbox, "send", "/clear")
    control(sandbox, "send", "!touch work", "--wait")
    first = sandbox.record("a1")["fm_conversation"]
    sandbox.ok("fm-teardown", "a1", "--force")
    assert night.fleet("restore", "a1", "--relaunch").status == 0
    argv = sandbox.agent("a1").start["argv"]
    assert argv[argv.index("--resume") + 1] != first


def test_a_resume_that_cannot_be_done_leaves_the_running_agent(sandbox, night):
    night.finish("a1", "say First.")
    assert refusal(sandbox, "relaunch", "--resume", "--harness=aider")["code"] == "not_resumable"
    assert sandbox.agent("a1").untouched


def test_a_suspended_agent_needs_a_person(sandbox, night):
    night.finish("a1", "say First.")
    os.kill(sandbox.agent("a1").pid, signal.SIGSTOP)
    assert control(sandbox, "wait", "--timeout=60")["result"] == "stalled"


def test_the_whole_screen_of_a_question_is_shown_and_its_own_line_is_in_the_row(sandbox, night):
    lines = ["you: Can you fix it?", "rm -rf important", *["echo"] * 26, "Pick one.", ">1. Yes", " 2. No"]
    sandbox.behave(screen="\r\n".join(lines))
    night.spawn("a1", "hold")
    assert control(sandbox, "answer")["question"].splitlines()[-len(lines) :] == lines
    assert night.rows()["a1"]["said"] == "Pick one."


def test_a_killed_message_is_not_sent_again_after_another(sandbox, night):
    night.finish("a1", "say First.")
    dying = "import os; from controlplane.verbs import send; send._begins = lambda _: os.kill(os.getpid(), 9)"
    assert sandbox.run(*patched(dying, "fm-control", "a1", "send", "One")).status == -signal.SIGKILL
    control(sandbox, "send", "Two", "--wait")
    assert control(sandbox, "send", "One")["result"] == "already-sent"
    assert messages(sandbox.agent("a1")) == ["One", "Two"]
