"""A teardown that was killed finishes when run again, and its journal never excuses newer work."""

import pytest

KILL = "kill -9 $PPID; exit"
REMAINS = {
    "nothing removed": "true",
    "tracked files removed": "rm README .gitignore",
    "no longer a worktree": "rm .git README new",
    "an empty folder": "rm -rf .git .env .gitignore ./*",
    "half of git's own folder removed": "cd $($real rev-parse --git-dir); rm -rf $OLDPWD HEAD index",
    "all removed": '$real "$@"',
}


@pytest.fixture
def busy(bench):
    bench.track("printf '.env\\nnode_modules/\\n' >.gitignore")
    bench.spawn()
    bench.commit()
    bench.sh(
        "echo s >.env; echo n >new; mkdir node_modules; echo c >node_modules/c; echo 1 >>work; git add work"
    )
    bench.before = bench.files(bench.worktree)
    del bench.before["node_modules/c"]
    return bench


def kill_at(bench, words, script="true"):
    bench.intercept(words, f"cd {bench.worktree}; {script}; {KILL}")
    assert bench.sandbox.run("fm-teardown", "t1", "--force").status == -9


def rescues(bench):
    return [each["name"] for each in bench.sandbox.ok("fm-fleet", "rescued", "--json").json["rescues"]]


@pytest.mark.parametrize("remains", REMAINS)
def test_a_removal_that_was_cut_short_is_finished(busy, remains):
    kill_at(busy, "worktree remove", REMAINS[remains])
    assert "fm-fleet restore t1" in busy.teardown().stderr
    assert not busy.worktree.exists()
    assert not list((busy.project / ".git").glob("worktrees/*"))
    assert not busy.refs("refs/heads/fm")
    assert rescues(busy) == ["t1@1"]
    assert busy.files(busy.restore()) == busy.before


@pytest.mark.parametrize("step", ["write-tree", "update-ref --stdin", "update-ref --no-deref -d"])
def test_a_kill_at_another_step_loses_nothing(busy, step):
    kill_at(busy, step)
    busy.teardown("--force")
    assert not busy.refs("refs/heads/fm")
    assert busy.files(busy.restore()) == busy.before
    busy.sandbox.ok("fm-fleet", "rescued", "--prune", "t1")
    assert not busy.refs("refs/fm-rescue")


def test_a_rerun_waits_for_the_git_that_outlived_the_kill(busy):
    # An alias keeps a real git running with the worktree among its arguments.
    slow = f"!sleep 1; $real -C {busy.project} worktree remove --force {busy.worktree}; echo $? >done; :"
    busy.intercept(
        "worktree remove",
        f"kill -9 $PPID; cd {busy.sandbox.root}\n"
        f'exec $real -c "alias.remove={slow}" remove {busy.worktree} >/dev/null 2>&1',
    )
    assert busy.sandbox.run("fm-teardown", "t1", "--force").status == -9
    busy.teardown("--force")
    assert (busy.sandbox.root / "done").read_text() == "0\n"


@pytest.mark.parametrize("relaunched", [True, False], ids=["relaunched", "removal journalled"])
def test_work_after_a_killed_teardown_is_not_excused(busy, relaunched):
    if relaunched:
        busy.intercept("kill-pane", KILL, "tmux")
        assert busy.sandbox.run("fm-teardown", "t1", "--force").status == -9
        busy.sandbox.ok("fm-control", "t1", "relaunch")
    else:
        kill_at(busy, "worktree remove")
    busy.sh("echo again >>new; echo later >later; touch -t 200101010000 later")
    said = busy.refused()
    assert "untracked: new" in said
    assert "untracked: later" in said
    busy.sh("git add -A; git commit -qm Later")
    assert "Later" in busy.refused()
    after = busy.files(busy.worktree)
    del after["node_modules/c"]
    busy.teardown("--force")
    assert busy.files(busy.restore()) == after
    assert busy.files(busy.restore("t1@1")) == busy.before


def test_a_file_put_into_the_remains_is_not_excused(busy):
    busy.sh("mkdir old; echo o >old/notes", busy.sandbox.root)
    kill_at(busy, "worktree remove", REMAINS["no longer a worktree"])
    busy.sh(f"mv {busy.sandbox.root}/old .")
    assert "old/notes" in busy.refused()
    busy.teardown("--force")
    assert busy.files(busy.restore()).keys() == {*busy.before, "old/notes"}


def test_a_pruned_rescue_excuses_nothing(busy):
    kill_at(busy, "worktree remove")
    busy.sandbox.ok("fm-fleet", "rescued", "--prune", "t1")
    assert "untracked: new" in busy.refused()
    busy.teardown("--force")
    assert busy.files(busy.restore()) == busy.before


def test_no_agent_is_started_in_a_half_removed_worktree(busy):
    kill_at(busy, "worktree remove", REMAINS["tracked files removed"])
    assert "Next: fm-teardown t1" in busy.sandbox.run("fm-control", "t1", "relaunch").stderr
    assert not any(agent.alive for agent in busy.sandbox.agents())


@pytest.mark.parametrize("newcomer", ["mkdir $W", "git worktree add -q -b theirs $W"])
def test_a_new_folder_at_the_same_path_is_not_taken_for_the_remains(busy, newcomer):
    kill_at(busy, "worktree remove", REMAINS["all removed"])
    busy.in_project(f"W={busy.worktree}; {newcomer}; echo theirs >$W/theirs")
    busy.teardown("--force")
    assert (busy.worktree / "theirs").exists()


def test_what_is_written_as_the_pane_closes_is_seen(bench):
    bench.spawn()
    bench.intercept("kill-pane", f"echo late >{bench.worktree}/late", "tmux")
    assert "untracked: late" in bench.sandbox.run("fm-teardown", "t1").stderr
    bench.round_trip("--force")


def test_a_rescue_stays_as_it_was_when_the_task_goes_on(bench):
    bench.track("printf '*.db\\n' >.gitignore")
    bench.spawn()
    bench.sh("echo old >small.db; for n in $(seq 300); do echo old >tail$n.db; done")
    bench.intercept("update-ref --stdin", f"$real -C {bench.project} worktree lock {bench.worktree}")
    assert "is locked" in bench.sandbox.run("fm-teardown", "t1").stderr
    kept = bench.sandbox.home / "data/t1/rescues/1/files"
    linked = [path for path in kept.iterdir() if path.stat().st_nlink > 1]
    assert len(linked) == 301 - 256
    bench.sandbox.ok("fm-control", "t1", "relaunch")
    bench.sh("for name in *.db; do echo new >$name; done")
    assert [path.read_text() for path in kept.iterdir()] == ["old\n"] * 301
