"""A teardown that was killed finishes when run again, and its journal never excuses newer work."""

import itertools
import os
import subprocess

import pytest

from tests.core.helpers import patched
from tests.core.test_crashes import KILL_AT

pytestmark = pytest.mark.agent(started=False)

KILL = "kill -9 $PPID; exit"
# The command does this, in place of the deletion of what it has set aside, and is then killed.
IN_THE_DELETION = """
    import os, subprocess
    from controlplane.worktrees import aside
    def cut_short(call):
        subprocess.run(["sh", "-ec", %r], cwd=aside.noted(call)["path"], check=True)
        os.kill(os.getpid(), 9)
    aside.delete = cut_short
"""
REMAINS = {
    "nothing removed": "true",
    "tracked files removed": "rm README .gitignore",
    "no longer a worktree": "rm .git README new",
    "an empty folder": "rm -rf .git .env .gitignore ./*",
    "half of git's own folder removed": "cd $(git rev-parse --git-dir); rm -rf $OLDPWD HEAD index",
    "all removed": "rm -rf $(git rev-parse --git-dir) $PWD",
}


@pytest.fixture
def busy(bench):
    bench.track("printf '.env\\nnode_modules/\\n' >.gitignore")
    bench.spawn()
    bench.commit()
    bench.sh(
        "echo s >.env; echo n >new; mkdir node_modules; echo c >node_modules/.package-lock.json\n"
        "echo 1 >>work; git add work"
    )
    bench.before = bench.files(bench.worktree)
    del bench.before["node_modules/.package-lock.json"]
    return bench


def kill_at(bench, words):
    bench.intercept(words, KILL)
    assert bench.sandbox.run("fm-teardown", "t1", "--force").status == -9


def kill_in_the_deletion(bench, script="true"):
    assert bench.sandbox.run(*patched(IN_THE_DELETION % script, "fm-teardown", "t1", "--force")).status == -9


def rescues(bench):
    return [each["name"] for each in bench.sandbox.ok("fm-fleet", "rescued", "--json").json["rescues"]]


@pytest.mark.parametrize("remains", REMAINS)
def test_a_removal_that_was_cut_short_is_finished(busy, remains):
    kill_in_the_deletion(busy, REMAINS[remains])
    assert "fm-fleet restore t1" in busy.teardown().stderr
    assert not list(busy.worktree.parent.iterdir())
    assert not list((busy.project / ".git").glob("worktrees/*"))
    assert not busy.refs("refs/heads/fm")
    assert rescues(busy) == ["t1@1"]
    assert busy.files(busy.restore()) == busy.before


@pytest.mark.parametrize("step", ["write-tree", "update-ref --stdin", "update-ref --no-deref -d"])
@pytest.mark.agent(started=True)
def test_a_kill_at_another_step_loses_nothing(busy, step):
    kill_at(busy, step)
    busy.teardown("--force")
    assert not busy.refs("refs/heads/fm")
    assert busy.files(busy.restore()) == busy.before
    busy.sandbox.ok("fm-fleet", "rescued", "--prune", "t1")
    assert not busy.refs("refs/fm-rescue")


def test_a_rerun_waits_for_the_git_that_outlived_the_kill(busy):
    done = busy.sandbox.root / "done"
    busy.intercept("update-ref --stdin", f'kill -9 $PPID; sleep 1; $real "$@"; echo $? >{done}; exit')
    assert busy.sandbox.run("fm-teardown", "t1", "--force").status == -9
    busy.teardown("--force")
    assert done.read_text() == "0\n"


AFTER_THE_RESCUE = """
    import os
    from controlplane.worktrees import aside
    aside.clear = lambda *_: os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("verb", ["relaunch", "exit"])
@pytest.mark.agent(started=True)
def test_work_after_a_killed_teardown_is_not_excused(busy, verb):
    assert busy.sandbox.run(*patched(AFTER_THE_RESCUE, "fm-teardown", "t1", "--force")).status == -9
    busy.sandbox.ok("fm-control", "t1", verb)
    busy.sh("echo again >>new; echo later >later; touch -t 200101010000 later")
    said = busy.refused()
    assert "untracked: new" in said
    assert "untracked: later" in said
    busy.sh("git add -A; git commit -qm Later")
    assert "Later" in busy.refused()
    after = busy.files(busy.worktree)
    del after["node_modules/.package-lock.json"]
    busy.teardown("--force")
    assert busy.files(busy.restore()) == after
    assert busy.files(busy.restore("t1@1")) == busy.before


def test_a_file_put_into_the_remains_is_not_deleted(busy):
    kill_in_the_deletion(busy, "rm .git README; echo later >notes")
    said = busy.teardown().stderr
    [left] = busy.worktree.parent.iterdir()
    assert (str(left) in said, busy.files(left).keys()) == (True, {"notes"})
    assert busy.files(busy.restore()) == busy.before


def test_a_pruned_rescue_excuses_nothing(busy):
    assert busy.sandbox.run(*patched(AFTER_THE_RESCUE, "fm-teardown", "t1", "--force")).status == -9
    busy.sandbox.ok("fm-fleet", "rescued", "--prune", "t1")
    assert "untracked: new" in busy.sandbox.run("fm-teardown", "t1").stderr
    busy.teardown("--force")
    assert busy.files(busy.restore()) == busy.before


@pytest.mark.agent(started=True)
def test_no_agent_is_started_in_a_half_removed_worktree(busy):
    kill_in_the_deletion(busy, REMAINS["tracked files removed"])
    assert "Next: fm-teardown t1" in busy.sandbox.run("fm-control", "t1", "relaunch").stderr
    assert not any(agent.alive for agent in busy.sandbox.agents())


@pytest.mark.parametrize("newcomer", ["mkdir $W", "git worktree add -q -b theirs $W"])
def test_a_new_folder_at_the_same_path_is_not_taken_for_the_remains(busy, newcomer):
    kill_in_the_deletion(busy, REMAINS["all removed"])
    busy.in_project(f"W={busy.worktree}; {newcomer}; echo theirs >$W/theirs")
    busy.teardown("--force")
    assert (busy.worktree / "theirs").exists()
    assert "git" not in newcomer or busy.sh("git branch --show-current") == "theirs"


@pytest.mark.agent(started=True)
def test_what_is_written_as_the_pane_closes_is_seen(bench):
    bench.spawn()
    bench.intercept("kill-pane", f"echo late >{bench.worktree}/late", "tmux")
    assert "untracked: late" in bench.sandbox.run("fm-teardown", "t1").stderr
    bench.round_trip("--force")


@pytest.mark.agent(started=True)
def test_nothing_that_is_written_during_the_teardown_is_lost(bench):
    bench.spawn()
    written = bench.sandbox.root / "written"
    loop = f"n=0; while n=$((n + 1)); echo $n >file$n; do echo $n >>{written}; sleep 0.005; done"
    with subprocess.Popen(["sh", "-c", loop], cwd=bench.worktree, stderr=subprocess.DEVNULL) as writer:
        bench.sandbox.eventually(written.exists)
        bench.teardown("--force")
        writer.kill()
    kept = {path.name for path in bench.sandbox.home.rglob("file[0-9]*")}
    assert {f"file{number}" for number in written.read_text().split()} <= kept


def test_an_edit_in_place_does_not_reach_a_large_rescue(bench):
    bench.track("printf '*.db\\n' >.gitignore")
    bench.spawn()
    bench.sh("for n in $(seq 300); do echo old >tail$n.db; done")
    still_open = [os.open(path, os.O_WRONLY) for path in bench.worktree.glob("*.db")]
    bench.teardown()
    for descriptor in still_open:
        os.write(descriptor, b"new")
        os.close(descriptor)
    assert [path.read_text() for path in bench.restore().glob("*.db")] == ["old\n"] * 300


@pytest.mark.slow
def test_a_restore_that_is_killed_at_any_step_is_finished(busy):
    before = busy.state(busy.worktree)[1]
    busy.teardown("--force")
    for step in itertools.count(1):
        place = busy.sandbox.root / f"back{step}"
        command = ("fm-fleet", "restore", "t1", "--to", str(place))
        if busy.sandbox.run(*patched(KILL_AT % (step, 9), *command)).status == 0:
            break
        again = busy.sandbox.run(*command)
        assert again.status == 0 or "is in use" in again.stderr  # it had all but said so
        assert busy.state(place) == (busy.before, before)
        busy.in_project(f"git worktree remove --force {place}; git branch -qD fm/t1")
    assert step > 10


def test_a_rerun_of_restore_keeps_what_was_written_there_meanwhile(busy):
    busy.teardown("--force")
    busy.intercept("checkout-index", KILL)
    assert busy.sandbox.run("fm-fleet", "restore", "t1").status == -9
    busy.sh("echo mine | tee README new")
    assert busy.restore() == busy.worktree
    assert busy.sh("cat README new .env").split() == ["mine", "mine", "s"]
