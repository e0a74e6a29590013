"""Stopping, looking, telling and freeing space all work when the disk is full."""

import contextlib
import json

import pytest

from lab.doubles.chat import messages
from tests.core.helpers import control, in_background, status


@pytest.fixture
def fill(sandbox):
    """Puts the home and the temp folder on a small disk. `fill()` uses up its blocks, or its inodes too."""
    if sandbox.run("mount", "-t", "tmpfs", "-o", "size=1m,nr_inodes=300", "none", sandbox.home).status:
        pytest.skip("this user cannot mount a small file system")
    for name in ("state", "tmp", "filler"):
        (sandbox.home / name).mkdir(mode=0o700)
    sandbox.env["TMPDIR"] = str(sandbox.home / "tmp")

    def use_up(*, inodes=False):
        with contextlib.suppress(OSError), open(sandbox.home / "filler/blocks", "ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        with contextlib.suppress(OSError):
            for number in range(300 if inodes else 0):
                (sandbox.home / f"filler/{number}").touch()

    yield use_up
    sandbox.ok("umount", "--lazy", sandbox.home)


@pytest.mark.parametrize("inodes", [False, True])
def test_an_agent_is_seen_told_and_stopped(sandbox, fill, chat, inodes):
    agent, other = chat("a1"), chat("a2")
    fill(inodes=inodes)
    for verb in ("status", "peek", "log", "path", "wait"):
        control(sandbox, verb)
    sandbox.ok("fm-fleet", "doctor")
    assert "No space left" in sandbox.run("fm-control", "a1", "relaunch").stderr
    assert agent.untouched

    control(sandbox, "send", "stop\nwriting", "--wait")
    assert messages(agent) == ["stop\nwriting"]
    control(sandbox, "interrupt")
    control(sandbox, "exit")
    sandbox.ok("fm-fleet", "exit", "--all")

    assert not agent.alive
    assert not other.alive
    assert [status(sandbox, task)["state"] for task in ("a1", "a2")] == ["stopped", "stopped"]


def test_an_agent_with_no_journal_to_write_in_is_stopped_all_the_same(sandbox, fill, chat):
    agent = chat()
    for name in ("a1.journal", ".guard-a1"):  # the guard would free its block as the agent ends
        (sandbox.home / "state" / name).unlink()
    fill()
    assert "will show as died" in sandbox.ok("fm-control", "a1", "exit").stderr
    assert not agent.alive


def test_a_teardown_frees_space_and_loses_no_work(sandbox, fill, chat):
    chat("a1"), chat("a2")
    clean, work = sandbox.worktree("a1"), sandbox.worktree("a2") / ".env"
    (sandbox.project / ".git/info").mkdir(exist_ok=True)
    (sandbox.project / ".git/info/exclude").write_text(".env\n")
    work.write_text("only here\n")
    fill()
    assert "No space left" in sandbox.run("fm-teardown", "a2").stderr
    assert work.read_text() == "only here\n"

    fill()
    sandbox.ok("fm-teardown", "a1")
    assert not clean.exists()


def test_a_commit_that_runs_out_of_room_leaves_the_index_as_it_was_and_unlocked(sandbox, fill, chat):
    project = sandbox.project = sandbox.make_project(sandbox.home / "projects/app")
    chat()
    (sandbox.worktree("a1") / "work").write_text("done\n")
    control(sandbox, "wait")
    (project / ".git/hooks").mkdir()
    hook = sandbox.install_program("pre-commit", f"#!/bin/sh\ncat /dev/zero >{sandbox.home}/filler/blocks\n")
    (project / ".git/hooks/pre-commit").symlink_to(hook)
    assert sandbox.run("fm-control", "a1", "land", "--commit").status == 1
    hook.unlink()
    (sandbox.home / "filler/blocks").unlink()
    assert sandbox.git(sandbox.worktree("a1"), "status", "--porcelain") == "?? work"
    assert control(sandbox, "land", "--commit")["result"] == "landed"


def test_rescues_are_pruned(sandbox, fill, chat):
    chat()
    (sandbox.worktree("a1") / "work").write_text("unsaved\n")
    sandbox.ok("fm-teardown", "a1", "--force")
    fill()
    sandbox.ok("fm-fleet", "rescued", "--prune", "a1")
    assert sandbox.ok("fm-fleet", "rescued").stdout == "no rescues\n"
    assert not sandbox.git(sandbox.project, "for-each-ref", "refs/fm-rescue")


def test_a_follower_tells_of_a_question_and_it_is_answered(sandbox, fill, chat):
    chat()
    (sandbox.home / "data/.history.jsonl").write_text(
        json.dumps(
            {"task": "a1", "event": "spawned", "at": 1.0, "verb": "spawn", "message": "", "version": 1}
        ).ljust(4095)
        + "\n"
    )
    fill()
    follower = in_background(sandbox, "timeout", "60", "fm-fleet", "events", "--follow", "--json")
    assert json.loads(follower.stdout.readline())["event"] == "spawned"
    control(sandbox, "send", "ask")
    assert any(json.loads(line)["event"] == "blocked" for line in follower.stdout)
    follower.terminate()
    follower.communicate()
    assert control(sandbox, "answer", "no")["result"] == "answered"
