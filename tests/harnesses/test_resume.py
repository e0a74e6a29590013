"""The stand-in saves nothing, so these tests write each program's store in the shape that it has."""

import contextlib
import hashlib
import json
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

BRIEF = "Work on t."
SCREENS = {"gemini": " >   Type your message", "opencode": "  ╹▀▀▀\r\n ctrl+p commands"}
RESUME_WORDS = {"codex": "resume", "pi": "--session", "gemini": "--resume", "opencode": "--session"}


@pytest.fixture(autouse=True)
def plain_boxes(configure):
    """The stand-in does not show typed text where these two do."""
    configure("".join(f"[harnesses.{name}]\ndraft = ''\n" for name in SCREENS))


def write_lines(path, *entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries) + '{"cut off')


def save(sandbox, harness, name, *, prompt=BRIEF, folder=None, age=0, then=({"id": "a", "type": "gemini"},)):
    home, folder = Path(sandbox.env["HOME"]), str(folder or sandbox.worktree("t"))
    started = time.time() - age
    stamp = datetime.fromtimestamp(started, UTC).isoformat()
    head = {"id": name, "cwd": folder, "timestamp": stamp}
    message = {"role": "user", "content": [{"text": prompt}]}
    if harness == "claude":
        entry = {**head, "type": "user", "sessionId": name, "message": message}
        write_lines(home / f".claude/projects/p/{name}.jsonl", {"type": "mode"}, entry)
    elif harness == "qwen":
        entry = {**head, "type": "user", "sessionId": name, "message": {"parts": message["content"]}}
        write_lines(home / f".qwen/projects/p/chats/{name}.jsonl", entry)
    elif harness == "copilot":
        start = {"data": {"sessionId": name, "startTime": stamp, "context": head}}
        told = {"type": "user.message", "data": {"content": prompt}}
        write_lines(home / f".copilot/session-state/{name}/events.jsonl", start, told)
    elif harness == "grok":
        path = home / ".grok/sessions" / folder.replace("/", "%2F") / name / "events.jsonl"
        write_lines(path, {"type": "turn_started", "session_id": name, "ts": stamp})
    elif harness == "codex":
        path = home / f".codex/sessions/2026/01/01/rollout-{name}.jsonl"
        write_lines(path, {"payload": {**head, "source": "cli"}}, {"payload": message})
    elif harness == "pi":
        write_lines(home / f".pi/agent/sessions/p/{name}.jsonl", head, {"message": message})
    elif harness == "gemini":
        digest = hashlib.sha256(folder.encode()).hexdigest()
        head = {"sessionId": name, "projectHash": digest, "startTime": stamp, "kind": "main"}
        path = home / f".gemini/tmp/t/chats/session-{name}.jsonl"
        write_lines(path, head, {**message, "id": "q", "type": "user"}, *then)
    else:
        (store := home / ".local/share/opencode").mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(store / "opencode.db")) as database, database:
            for table, row in {
                "session (id, directory, parent_id, time_created)": (name, folder, None, started * 1000),
                "message (id, session_id, time_created)": (name, name, started * 1000),
                "part (message_id, data)": (name, json.dumps({"text": prompt})),
            }.items():
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)


def resume(sandbox, *options):
    result = sandbox.ok("fm-control", "t", "relaunch", "--resume", "--json", "--note", "The note.", *options)
    return result, sandbox.agent("t").start["argv"][1:]


def assert_starts_fresh(sandbox, *options, because):
    result, argv = resume(sandbox, *options)
    assert result.json["resumed"] is False
    assert because in result.stderr
    assert "it starts fresh, with the whole brief" in result.stderr
    assert argv[-1].startswith(BRIEF)
    assert argv[-1].endswith("The note.")
    assert not {"resume", "--resume", "--session"} & set(argv)


@pytest.mark.parametrize("harness", RESUME_WORDS)
def test_only_the_conversation_that_our_launch_began_is_resumed(sandbox, spawn, harness):
    sandbox.behave(screen=SCREENS.get(harness, ""))
    spawn(harness, "--unattended")
    save(sandbox, harness, "of-an-earlier-task", age=3600)
    save(sandbox, harness, "of-a-person", prompt="Something else.")
    save(sandbox, harness, "of-a-neighbour", folder=f"{sandbox.worktree('t')}2")
    assert_starts_fresh(sandbox, because="has saved no conversation of this task")

    prompt = sandbox.agent("t").start["argv"][-1]
    save(sandbox, harness, "ours", prompt=prompt)
    save(sandbox, harness, "of-a-person-later", prompt="Something else.")
    for _ in range(2):
        result, argv = resume(sandbox)
        assert (result.json["resumed"], argv[:2]) == (True, [RESUME_WORDS[harness], "ours"])
        assert sandbox.record("t")["fm_conversation"] == "ours"
        given = sandbox.agent("t").received.decode() if harness in SCREENS else argv[-1]
        assert "The note." in given
        assert BRIEF not in given


def test_claude_resumes_the_id_that_it_was_given_once_it_has_saved_it(sandbox, spawn):
    spawn("claude")
    save(sandbox, "claude", "same-prompt-but-not-ours")
    assert_starts_fresh(sandbox, because="claude has saved no conversation")

    ours = sandbox.record("t")["fm_conversation"]
    save(sandbox, "claude", ours)
    _, argv = resume(sandbox)
    assert argv[:2] == ["--resume", ours]
    assert "--session-id" not in argv

    sandbox.ok("fm-control", "t", "relaunch")
    assert sandbox.record("t")["fm_conversation"] != ours


def test_an_id_is_never_given_to_another_harness(sandbox, configure, spawn):
    configure("[harnesses.claude]\nhistory = ''\n[harnesses.twin]\nlike = 'claude'\n")
    spawn("claude")
    assert resume(sandbox)[0].json["resumed"] is True
    assert_starts_fresh(sandbox, "--harness", "twin", because="its last conversation was with claude")


def test_a_launch_with_no_prompt_claims_no_conversation(sandbox, tmux):
    sandbox.ok("fm-spawn", "t", "--harness", "codex", cwd=sandbox.project)
    save(sandbox, "codex", "anybodys", prompt="")
    result, _ = resume(sandbox)
    assert result.json["resumed"] is False
    assert "cannot be told from another's" in result.stderr


def test_a_prompt_that_gemini_took_back_is_given_again(sandbox, spawn):
    spawn("gemini", "--unattended")
    save(sandbox, "gemini", "ours", then=[{"id": "a", "type": "gemini"}, {"$rewindTo": "q"}])
    assert_starts_fresh(sandbox, because="has saved no conversation")


def test_a_saved_id_that_would_be_an_option_is_not_used(sandbox, spawn):
    spawn("codex")
    save(sandbox, "codex", "--last")
    assert_starts_fresh(sandbox, because="has saved no conversation")


def test_a_harness_or_a_record_with_no_way_to_resume_starts_fresh(sandbox, spawn):
    spawn("muse")
    sandbox.ok("fm-control", "t", "exit")  # a running agent would be left alone
    assert_starts_fresh(sandbox, because="muse has no way to name")
    sandbox.ok("fm-control", "t", "exit")
    sandbox.make_legacy("t", bound=True)
    assert_starts_fresh(sandbox, "--harness", "claude", because="no conversation was recorded")


@pytest.mark.parametrize("harness", ["copilot", "grok", "qwen"])
def test_an_id_of_our_choosing_is_resumed_only_once_it_has_been_saved(sandbox, spawn, harness):
    spawn(harness)
    save(sandbox, harness, "of-a-person")
    assert "has saved no conversation" in resume(sandbox)[0].stderr
    save(sandbox, harness, ours := sandbox.record("t")["fm_conversation"])
    assert resume(sandbox)[1][:2] == ["--resume", ours]
