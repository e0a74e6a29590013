"""A task that is stacked on another follows it, and a failure goes back to the task's own agent."""

import pytest

from lab.doubles.chat import release
from tests.core.helpers import control, refusal
from tests.worktrees.test_land import land, refused
from tests.worktrees.test_land_safety import files_of

pytestmark = pytest.mark.agent(started=False)


@pytest.fixture
def stacked(bench):
    """`t1` is stacked on `p`, and edits a line that `p` has added."""
    bench.sandbox.spawn("p")
    bench.parent = bench.sandbox.worktree("p")
    bench.sh("echo p >shared; echo p >gone; git add .; git commit -qm Parent", bench.parent)
    bench.spawn("--base=p")
    bench.sh("echo child >shared; git commit -qam Child")
    bench.sh("git rm -q gone; git commit -qm 'Parent again'", bench.parent)
    return bench


def assert_only_its_own_work_lands(bench):
    assert bench.sandbox.ok("fm-control", "t1", "diff", "--name-only").stdout == "shared\n"
    assert land(bench)["into"] == "main"
    subjects = bench.in_project("git log --format=%s").splitlines()
    assert (subjects[0], subjects.count("Parent")) == ("Child", 1)
    assert bench.in_project("cat shared; git ls-files").split() == ["child", "README", "shared"]


@pytest.mark.parametrize("method", ["--squash", "--rebase", "--merge"])
def test_an_idle_child_follows_a_parent_that_lands(stacked, method):
    control(stacked.sandbox, "land", method, "--teardown", task="p")
    assert not (stacked.worktree / "gone").exists()
    stacked.sh("git rebase -q main")
    assert_only_its_own_work_lands(stacked)


def test_a_child_that_cannot_follow_now_does_at_its_landing(stacked):
    stacked.sh("echo draft >draft")
    control(stacked.sandbox, "land", "--squash", "--teardown", task="p")
    stacked.sh("rm draft")
    assert_only_its_own_work_lands(stacked)


@pytest.mark.parametrize("torn_down", [False, True])
def test_a_child_follows_a_parent_that_somebody_else_has_squashed(stacked, torn_down):
    stacked.in_project("git merge -q --squash fm/p; git commit -qm Parent")
    if torn_down:
        stacked.sandbox.ok("fm-teardown", "p")
        stacked.sandbox.spawn("p")
    control(stacked.sandbox, "update", task="t1")
    assert_only_its_own_work_lands(stacked)


def test_a_child_whose_parent_was_thrown_away_is_asked_what_it_wants(stacked):
    stacked.sh("git reset -q --hard HEAD~")
    stacked.commit()
    stacked.sandbox.ok("fm-teardown", "p", "--force")
    assert "update --onto main" in refused(stacked, "land")["next"]
    findings = stacked.sandbox.run("fm-fleet", "doctor", "--json").json["findings"]
    assert [(each["code"], each["task"]) for each in findings] == [("base_gone", "t1")]
    control(stacked.sandbox, "update", "--onto=main", task="t1")
    land(stacked)
    assert stacked.in_project("git log --format=%s; git ls-files").splitlines() == [
        "Add work",
        "Start",
        "README",
        "work",
    ]


def test_the_push_setting_does_not_publish_a_parents_branch(stacked):
    stacked.in_project(f"git init -q --bare {stacked.origin}; git remote add origin {stacked.origin}")
    stacked.configure("[projects.app]\npush = true\n")
    assert land(stacked)["pushed"] is False
    assert stacked.in_project("git ls-remote origin") == ""


def test_a_task_cannot_be_stacked_on_its_own_child(stacked):
    assert refusal(stacked.sandbox, "update", "--onto=t1", task="p")["code"] == "bad_base"


def test_a_task_that_has_joined_another_branch_takes_it_for_its_base(bench):
    bench.spawn()
    bench.commit()
    bench.in_project("git switch -qc side; echo >side; git add .; git commit -qm Side; git switch -q main")
    land(bench, "--into=side")
    bench.commit("more")
    assert land(bench)["into"] == "side"
    assert files_of(bench) == ["README"]


@pytest.mark.parametrize("resting", ["status", "sleep", "exit"])
def test_a_failed_check_is_handed_back_to_the_agent(sandbox, bench, chat, resting):
    chat("t1", "--prompt=hello")
    with open(sandbox.home / "config/controlplane.toml", "a") as file:
        file.write("\n[projects.app]\ncheck = 'echo the widget is broken; false'\n")
    bench.worktree = sandbox.worktree("t1")
    bench.commit()
    control(sandbox, "wait", task="t1")
    control(sandbox, resting, task="t1")
    error = refusal(sandbox, "land", "--hand-back", task="t1")
    assert (error["code"], error["next"]) == (
        "check_failed",
        "fm-control t1 wait, then run this command again",
    )
    agent = sandbox.agent("t1")
    assert "    the widget is broken" in str([agent.start["argv"], agent.events("submit")])


def test_a_turn_that_begins_during_the_check_is_not_stopped(sandbox, bench, chat, tmux):
    agent = chat("t1", "--prompt=hello")
    pane, socket = sandbox.record("t1")["tmux_pane_id"], sandbox.record("t1")["tmux_socket"]
    press = f"tmux -S {socket} send-keys -t {pane}"
    begin = f"{press} hold; sleep 0.5; {press} Enter; sleep 1"
    with open(sandbox.home / "config/controlplane.toml", "a") as file:
        file.write(f"\n[projects.app]\ncheck = '{begin}'\n")
    bench.worktree = sandbox.worktree("t1")
    bench.commit()
    control(sandbox, "wait", task="t1")
    assert refusal(sandbox, "land", "--teardown", task="t1")["code"] == "agent_working"
    assert agent.alive
    release(sandbox, agent)
