"""What an agent said and spent, through the commands."""

import json

import pytest

from tests.core.helpers import control, refusal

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
