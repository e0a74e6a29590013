import json
import os
from datetime import datetime

import pytest

from controlplane.transcripts import lines
from controlplane.transcripts.resets import reset_time
from controlplane.transcripts.turns import last_turn, replies, transcript_of


def transcript(chat):
    return transcript_of(chat.harness, chat.worktree, os.getenv, conversation=chat.id)


def said(chat, last=9):
    return [reply.text for reply in replies(transcript(chat), last=last)]


def test_the_last_turn_follows_the_conversation(begin, program):
    chat = begin(program)
    chat.ask()
    assert last_turn(transcript(chat)).state == "under_way"
    chat.answer("Let me look.", tool=True)
    chat.delegate("A subagent's words.")
    assert last_turn(transcript(chat)).state == "under_way"
    chat.answer("Done.\nAll of it.")
    assert last_turn(transcript(chat))[:3] == ("ended", pytest.approx(chat.at, abs=0.1), "Done.\nAll of it.")
    chat.ask()
    chat.interrupt()
    assert last_turn(transcript(chat))[::2] == ("interrupted", "", None)
    chat.ask()
    chat.fail(500, "It broke")
    assert last_turn(transcript(chat)).state == "failed"
    assert "It broke" in last_turn(transcript(chat)).error
    chat.ask()
    chat.fail(429, "Try again in 2 hours 5 minutes.")
    assert last_turn(transcript(chat)).state == "limited"
    assert last_turn(transcript(chat)).resets_at == pytest.approx(chat.at + 7500, abs=1)
    chat.turn("Again.")
    assert said(chat) == ["Done.\nAll of it.", "Again."]
    assert said(chat, 1) == ["Again."]


def test_with_no_id_it_is_the_worktrees_latest(begin, program, worktree):
    first, second = begin(program).turn("One"), begin(program)
    second.at += 5
    second.turn("Two")
    os.utime(first.path, (first.at - 1, first.at - 1))
    # claude and qwen file this folder under the same name.
    other = begin(program, worktree.with_name("my-tree"), at=second.at + 5).turn("Another task's")
    os.utime(other.path, (other.at, other.at))
    assert transcript_of(first.harness, str(worktree), os.getenv).id == second.id
    assert transcript_of(first.harness, str(worktree), os.getenv, since=other.at + 60) is None
    assert transcript_of(first.harness, str(worktree), os.getenv, conversation="nobodys") is None


def test_an_old_conversation_is_found_by_its_id(begin, program):
    chat = begin(program, at=1e9).turn("Long ago")
    for path in (chat.path, chat.path.parent):
        os.utime(path, (1e9, 1e9))
    assert transcript_of(chat.harness, chat.worktree, os.getenv, conversation=chat.id, since=1.5e9)


def test_a_reply_cannot_steer_a_terminal(begin):
    chat = begin("claude").turn("a\x1b]52;c;eA==\x07\rb\x9b\u202e\ud800\r\n\t[b]$(x) 👩\u200d🔬")
    assert said(chat) == ["a\\x1b]52;c;eA==\\x07\\rb\\x9b\\u202e\\ud800\n\t[b]$(x) 👩\u200d🔬"]


def test_claudes_reply_is_every_block_and_a_local_command_is_no_turn(begin):
    chat = begin("claude")
    chat.ask()
    chat.answer("First block.", "Second block. " * 20_000 + "End.")
    chat.ask("<command-name>/model</command-name>")
    chat.ask("A caveat", isMeta=True)
    chat.append('[1]\n{"type": "assistant"}\n{"type": "user", "mess')
    assert last_turn(transcript(chat)).reply == "First block.\n\n" + "Second block. " * 20_000 + "End."


def test_codex_resets_when_its_last_full_window_does(begin):
    chat = begin("codex")
    chat.ask()
    windows = {
        "primary": {"used_percent": 100, "resets_at": 5},
        "secondary": {"used_percent": 9, "resets_at": 7},
    }
    chat.line("event_msg", type="token_count", info=None, rate_limits=windows)
    chat.fail(429, "You've hit your usage limit.")
    assert last_turn(transcript(chat)).resets_at == 5


def test_what_was_taken_back_is_no_reply(begin):
    pi, gemini = begin("pi").turn("Kept"), begin("gemini").turn("Kept")
    trunk = pi.leaf
    pi.turn("Abandoned").leaf = trunk
    gemini.turn("Abandoned").write({"$rewindTo": gemini.asked})
    assert said(pi.turn("New")) == said(gemini.turn("New")) == ["Kept", "New"]


def test_an_error_that_pi_retries_has_not_ended_the_turn(begin):
    chat = begin("pi")
    chat.fail(429, "Slow down")
    chat.line("context_edit", targetId=chat.leaf)
    assert last_turn(transcript(chat)).state == "under_way"


@pytest.mark.parametrize("block", [1, 2, 7, 64, 4096])
def test_lines_read_backwards_are_the_lines_read_forwards(tmp_path, monkeypatch, block):
    monkeypatch.setattr(lines, "_BLOCK", block)
    entries = [{"text": "é" * length} for length in (0, 1, 30, 2, 100)]
    path = tmp_path / "t.jsonl"
    path.write_text("\r\n\n".join(json.dumps(each, ensure_ascii=False) for each in entries), "utf-8-sig")
    read = list(lines.forwards(str(path), 0))
    assert [entry for entry, _ in read] == entries
    assert list(lines.backwards(str(path))) == entries[::-1]
    assert list(lines.backwards(str(path), stop=read[2][1])) == entries[:2:-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("You've hit your limit · resets 3pm (Asia/Tokyo)", "2026-12-31T15:00+09:00"),
        ("resets 12:30am (UTC)", "2026-12-31T00:30Z"),
        ("resets Jan 2, 9am (UTC)", "2027-01-02T09:00Z"),
        ("or try again at Jan 3rd, 2027 4:05 PM.", "2027-01-03T16:05"),
        ("Try again in ~47 min.", "2026-12-30T22:47Z"),
        ("Your quota will reset after 1h2m3s.", "2026-12-30T23:02:03Z"),
        ('{\\"resets_at\\": 1798710296}', "2026-12-31T09:44:56Z"),
        ("resets 3pm (No/Where)", None),
        ("Too many requests", None),
    ],
)
def test_a_reset_is_read_as_it_is_worded(text, expected):
    said_at = datetime.fromisoformat("2026-12-30T22:00Z").timestamp()
    assert reset_time(text, said_at) == (expected and datetime.fromisoformat(expected).timestamp())


@pytest.mark.parametrize(
    ("program", "at_the_prompt"),
    [("claude", False), ("qwen", False), ("copilot", True)],
    indirect=["program"],
)
def test_an_open_turn_says_whether_escape_would_have_shown(begin, program, at_the_prompt):
    chat = begin(program)
    chat.ask()
    assert last_turn(transcript(chat)).would_show_a_stop == at_the_prompt
    chat.answer("Let me look.", tool=True)
    assert last_turn(transcript(chat)).would_show_a_stop
