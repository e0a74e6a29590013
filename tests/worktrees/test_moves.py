"""A home, a project or a worktree that has moved is followed, and one that is gone leaves a way on."""

import shlex
import shutil

import pytest


def findings(bench):
    return bench.sandbox.run("fm-fleet", "doctor", "--json").json["findings"]


def move_home(bench):
    sandbox = bench.sandbox
    sandbox.home = sandbox.home.rename(sandbox.root / "renamed")
    sandbox.env["FM_HOME"] = str(sandbox.home)
    bench.worktree = sandbox.home / "worktrees/t1"


def move_project(bench, name="app2"):
    (bench.sandbox.root / name).parent.mkdir(exist_ok=True)
    bench.project = bench.project.rename(bench.sandbox.root / name)


def move_project_and_tell_git(bench):
    move_project(bench, "user/app3")
    bench.in_project("git worktree repair")


def move_worktree(bench):
    bench.worktree = bench.worktree.rename(bench.worktree.with_name("other"))


def move_worktree_with_git(bench):
    bench.in_project(f"git worktree move {bench.worktree} {bench.sandbox.root}/far")
    bench.worktree = bench.sandbox.root / "far"


@pytest.fixture
def working(bench):
    bench.spawn()
    bench.sh("echo draft >draft")
    return bench


@pytest.mark.parametrize(
    ("move", "code"),
    [
        (move_home, "home_moved"),
        (move_project, "project_moved"),
        (move_project_and_tell_git, "project_moved"),
        (move_worktree, "worktree_moved"),
        (move_worktree_with_git, "worktree_moved"),
    ],
)
def test_doctor_names_what_moved_and_its_fix_works(working, move, code):
    move(working)
    [row] = working.sandbox.ok("fm-fleet", "status", "--unlanded", "--json").json["tasks"]
    assert row["unlanded"] in (None, {"commits": 0, "uncommitted": 1})
    [finding] = findings(working)
    assert finding["code"] == code
    working.sandbox.ok(*shlex.split(finding["fix"]))
    assert (findings(working), working.sandbox.worktree("t1")) == ([], working.worktree)
    assert "untracked: draft" in working.refused()
    working.round_trip("--force")
    assert not working.agent.alive


def test_the_agent_of_a_renamed_home_is_still_seen_and_stopped(working):
    move_home(working)
    assert working.sandbox.ok("fm-control", "t1", "status", "--json").json["pid"] == working.agent.pid
    assert "Next: follow it" in working.sandbox.run("fm-teardown", "t1", "--dry-run").stderr
    working.teardown("--force")
    assert (working.agent.alive, working.worktree.exists()) == (False, False)
    assert (working.restore() / "draft").exists()


def test_a_copy_of_a_home_has_no_claim_on_the_originals_agent(working):
    sandbox = working.sandbox
    sandbox.ok("tmux", "rename-window", "-t", sandbox.record("t1")["tmux_pane_id"], "notes")
    copy = shutil.copytree(sandbox.home, sandbox.root / "copy", symlinks=True)
    for command in ("fm-control t1 exit", "fm-teardown t1 --force", "fm-fleet doctor --fix"):
        sandbox.run(*command.split(), env={"FM_HOME": str(copy)})
    assert working.agent.untouched
    assert (
        f"kill {working.agent.pid}"
        not in sandbox.run("fm-fleet", "doctor", env={"FM_HOME": str(copy)}).stdout
    )
    assert "untracked: draft" in working.refused()


def test_a_rescue_is_restored_and_pruned_from_its_projects_new_place(working):
    working.teardown("--force")
    move_project(working)
    assert "in its new place" in working.sandbox.run("fm-fleet", "restore", "t1").stderr
    working.sandbox.ok("fm-fleet", "restore", "t1", cwd=working.project)
    assert (working.worktree / "draft").exists()
    working.sandbox.ok("fm-fleet", "rescued", "--prune=t1", cwd=working.project)
    assert working.in_project("git for-each-ref refs/fm-rescue") == ""


def test_of_two_copies_of_a_project_neither_is_guessed(working):
    shutil.copytree(working.project, working.sandbox.root / "backup")
    move_project(working)
    assert [each["code"] for each in findings(working)] == ["project_missing"]


@pytest.mark.parametrize("home_too", [False, True])
def test_the_files_of_a_deleted_project_are_saved(working, home_too):
    before = working.files(working.worktree)
    shutil.rmtree(working.project)
    if home_too:
        move_home(working)
    assert "Next: keep all its files as a rescue" in working.sandbox.run("fm-teardown", "t1").stderr
    [finding] = findings(working)
    assert "fm-fleet restore t1" in working.sandbox.ok(*shlex.split(finding["fix"])).stderr
    assert (working.agent.alive, working.worktree.exists()) == (False, False)
    assert working.files(working.restore()) == before


@pytest.mark.agent(started=True)
def test_path_follows_a_moved_home_and_writes_nothing(working):
    move_home(working)
    before = working.sandbox.record("t1")
    assert working.sandbox.ok("fm-control", "t1", "path").stdout == f"{working.worktree}\n"
    assert working.sandbox.record("t1") == before


@pytest.mark.parametrize("move", [move_project, move_worktree])
def test_submodules_work_after_a_move(bench, move):
    library = bench.sandbox.make_project(bench.sandbox.root / "library")
    bench.track(f"git -c protocol.file.allow=always submodule -q add {library} lib")
    bench.spawn()
    move(bench)
    bench.sandbox.ok("fm-control", "t1", "rebind", cwd=bench.project)
    assert bench.sh("touch lib/new; git -C lib status --porcelain") == "?? new"
