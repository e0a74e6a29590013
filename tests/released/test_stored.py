"""The changelog's second promise: what a release has stored opens whole."""

import json
import signal
from pathlib import Path

import pytest

from lab.doubles.chat import messages
from tests.released.helpers import both, install_released_chat, old, only_second

pytestmark = [pytest.mark.slow, pytest.mark.real_commands]


@only_second
def test_its_home_after_a_day_of_work_opens_whole(sandbox, tmux, released):
    def then(*argv):
        return sandbox.ok(*old(released, *argv), cwd=sandbox.project)

    def now(*argv):
        return sandbox.ok(*argv, cwd=sandbox.project)

    def lasting(status):
        keys = "task instance record endpoint agent state intent pid worktree branch base"
        return [[row[key] for key in keys.split()] for row in status.json["tasks"]]

    install_released_chat(sandbox)
    (sandbox.project / ".fm.toml").write_text('copy = [".env"]\nsetup = "true"\ncheck = "test -e one"\n')
    (sandbox.project / ".env").write_text("KEY=secret\n")
    then("fm-fleet", "accept")
    for task in ("asleep", "gone", "seen", "squashed", "unseen"):
        then("fm-spawn", task, "--harness", "chat", "--prompt", "Work", "--env", "MODE=test")
    then("fm-fleet", "wait", "--all", "--each")
    then("fm-control", "seen", "peek")
    conversation = sandbox.record("asleep")["fm_conversation"]
    then("fm-control", "asleep", "peek")
    then("fm-control", "asleep", "sleep")
    sandbox.ok(
        "sh", "-ec", "rm .env; touch one; git add one; git commit -qm One", cwd=sandbox.worktree("squashed")
    )
    then("fm-control", "squashed", "land", "--squash")
    then("fm-control", "squashed", "exit")
    (sandbox.worktree("gone") / "notes").write_text("kept\n")
    then("fm-teardown", "gone", "--force")
    rows, history = then("fm-fleet", "--unlanded", "--json"), then("fm-fleet", "events", "--json").stdout
    log, rescues = (
        then("fm-control", "gone", "log", "--json").json,
        then("fm-fleet", "rescued", "--json").json,
    )

    assert lasting(now("fm-fleet", "--unlanded", "--json")) == lasting(rows)
    assert len(history.splitlines()) > 8
    assert now("fm-fleet", "events", "--json").stdout == history
    assert now("fm-control", "gone", "log", "--json").json["events"] == log["events"]
    (rescue,) = now("fm-fleet", "rescued", "--json").json["rescues"]
    assert rescues["rescues"][0].items() <= rescue.items()
    assert now("fm-fleet", "doctor", "--json").json["findings"] == []
    assert now("fm-fleet", "report", "--json").json["complete"]

    assert now("fm-control", "asleep", "send", "Wake up", "--wait", "--json").json["woke"]
    woken = sandbox.agent("asleep")
    assert (conversation in woken.start["argv"], woken.start["environment"]["MODE"]) == (True, "test")
    assert messages(woken) == ["Wake up"]
    # Its acceptance of the check still holds, and the file that it copied is still no work.
    now("fm-control", "seen", "send", "!touch two", "--wait")
    now("fm-control", "seen", "land", "--commit", "--teardown")
    assert sandbox.git(sandbox.project, "ls-tree", "--name-only", "main").split() == ["README", "one", "two"]
    assert now("fm-control", "squashed", "land", "--squash", "--teardown").stdout.startswith("already-landed")
    now("fm-fleet", "restore", "gone", "--relaunch")
    assert (sandbox.worktree("gone") / "notes").read_text() == "kept\n"
    assert sandbox.agent("gone").alive


@only_second
def test_a_landing_of_its_own_that_was_killed_is_finished(sandbox, tmux, released):
    sandbox.ok(*old(released, "fm-spawn", "a", sandbox.project, "--harness", "claude", "--prompt", "Work"))
    sandbox.ok(*old(released, "fm-control", "a", "exit"))
    sandbox.ok("sh", "-ec", "touch one; git add one; git commit -qm One", cwd=sandbox.worktree("a"))
    pid, hook = sandbox.root / "pid", sandbox.project / ".git/hooks/prepare-commit-msg"
    hook.parent.mkdir()
    hook.write_text(f"#!/bin/sh\nrm {hook}; kill -9 $(cat {pid}); exit 1\n")
    hook.chmod(0o755)
    noting = f"import os, pathlib; pathlib.Path('{pid}').write_text(str(os.getpid()))"
    killed = sandbox.run(*old(released, "fm-control", "a", "land", "--squash", prelude=noting))
    assert killed.status == -signal.SIGKILL
    assert (
        len(sandbox.git(sandbox.project, "worktree", "list").splitlines()) == 3
    )  # with its scratch checkout
    sandbox.ok("fm-control", "a", "land", "--squash", "--teardown")
    assert (sandbox.project / "one").exists()
    assert len(sandbox.git(sandbox.project, "worktree", "list").splitlines()) == 1


@both
def test_its_live_task_and_its_rescue_open_whole(sandbox, tmux, released):
    for task in ("live", "kept"):
        sandbox.ok(
            *old(released, "fm-spawn", task, sandbox.project, "--harness", "claude", "--prompt", "Work")
        )
    agent = sandbox.agent("live")
    sandbox.ok(
        "sh", "-ec", "echo 1 >done; git add .; git commit -qm Done; echo 2 >new", cwd=sandbox.worktree("kept")
    )
    sandbox.ok(*old(released, "fm-teardown", "kept", "--force"))

    assert sandbox.ok("fm-fleet", "doctor", "--json").json["findings"] == []
    restored = Path(sandbox.ok("fm-fleet", "restore", "kept", "--json").json["worktree"])
    assert [(restored / name).read_text() for name in ("done", "new")] == ["1\n", "2\n"]
    assert sandbox.ok("fm-control", "live", "status", "--json").json["pid"] == agent.pid
    sandbox.ok("fm-control", "live", "relaunch")
    assert sandbox.ok("fm-teardown", "live", "--json").json["deleted_branch"] == "fm/live"


@both
@pytest.mark.parametrize("tidied", [False, True])
def test_its_rescue_of_a_paused_merge_restores_whole_and_leaves_the_project(sandbox, tmux, released, tidied):
    def sh(script, directory):
        return sandbox.ok("sh", "-ec", script, cwd=directory).stdout

    sandbox.ok(*old(released, "fm-spawn", "a", sandbox.project, "--harness", "claude", "--prompt", "Work"))
    state = "git status --porcelain=v2 --branch; git show :staged :2:README :3:README; cat staged new"
    before = sh(
        "touch other; git add other; git commit -qm Other; git switch -qc side; echo 1 >README\n"
        "git commit -qam Side; git switch -q fm/a; echo 2 >README; git commit -qam Mine; echo secret >other\n"
        "git merge --autostash side >/dev/null || true\n"
        f"echo secret 1 >staged; git add staged; echo secret 2 | tee staged >new; {state}",
        sandbox.worktree("a"),
    )
    sandbox.ok(*old(released, "fm-teardown", "a", "--force"))
    if tidied:
        sandbox.spawn("b")
        sandbox.ok("fm-teardown", "b")
    published = sh(
        "git reflog expire --expire=now --all; git gc -q --prune=now; git log -p -m --all", sandbox.project
    )
    assert ("secret" in published) != tidied
    restored = sandbox.ok("fm-fleet", "restore", "a", "--json").json["worktree"]
    assert sh(state, restored) == before
    assert sh("git checkout -q staged; git merge --abort 2>/dev/null >&2; cat other", restored) == "secret\n"


@both
def test_what_it_kept_of_a_retired_checkout_stays_whole_and_is_not_published(sandbox, tmux, released):
    def sh(script, directory=sandbox.project):
        return sandbox.ok("sh", "-ec", script, cwd=directory).stdout

    sandbox.spawn("b")
    checkout, kept = sandbox.root / "mate", sandbox.home / "data/ops/retired/1/data/sub/retired/1/checkout"
    sh(f"git worktree add -q --detach {checkout}; mkdir -p {kept}")
    mine = sh(
        "touch other; git add other; git commit -qm Other; git switch -qc side; echo 1 >README\n"
        "git commit -qam Side; git switch -q --detach HEAD^; echo 2 >README; git commit -qam Mine\n"
        "echo secret stashed >other; git merge --autostash side >/dev/null || true\n"
        "echo secret staged >staged; git add staged; git rev-parse HEAD",
        checkout,
    )
    keep = "from pathlib import Path; from controlplane.worktrees.clones import rescue"
    keep += f"; rescue(Path('{checkout}'), Path('{kept}')); sys.exit()"
    sandbox.ok(*old(released, "fm-teardown", prelude=keep))
    sh(f"git worktree remove --force {checkout}")
    published = "git reflog expire --expire=now --all; git gc -q --prune=now; git log -p -m --all"
    assert "secret staged" in sh(published)

    sandbox.ok("fm-teardown", "b")
    assert "secret" not in sh(published)
    assert mine in sh("git rev-list --all")
    packed = " ".join(json.loads((kept / "clone.json").read_text())["packed"].values())
    whole = sh(f"git index-pack --stdin <{kept}/uncommitted.pack; git log -p -m {packed}")
    assert all(text in whole for text in ("secret staged", "secret stashed", "3/README"))


@both
@pytest.mark.parametrize(
    ("command", "entry"),
    [
        ("fm-spawn a --harness claude --prompt Work", "'setup'"),
        ("fm-spawn a --harness claude --prompt Work", "'confirm'"),
        ("fm-control a relaunch --note Again --model big", "'confirm'"),
        ("fm-teardown a --force", "'release'"),
        ("fm-teardown a --force", "'state'"),
    ],
)
def test_a_command_of_its_own_that_was_killed_is_finished(sandbox, tmux, released, command, entry):
    if "spawn" not in command:
        sandbox.ok(
            *old(released, "fm-spawn", "a", sandbox.project, "--harness", "claude", "--prompt", "Work")
        )
        (sandbox.worktree("a") / "new").write_text("work")
    dying = f"""
import os
from controlplane.store.journal import Journal
put = Journal.put
def put_and_die(self, **entries):
    put(self, **entries)
    if {entry} in (entries.get('stage'), *entries):
        os.kill(os.getpid(), 9)
Journal.put = put_and_die
"""
    killed = sandbox.run(*old(released, *command.split(), prelude=dying), cwd=sandbox.project)
    assert killed.status == -signal.SIGKILL
    sandbox.ok(*command.split(), cwd=sandbox.project)
    if "teardown" in command:
        assert (sandbox.home / "data/a/rescues/1/files/new").read_text() == "work"
        assert not [*(sandbox.home / "state").iterdir(), *(sandbox.home / "worktrees").iterdir()]
    else:
        # The same request finds the agent that was started, and starts no other.
        assert len(sandbox.agents()) == 1 + ("relaunch" in command)
        assert sandbox.agent("a").untouched
