"""Where a new task works, what is put there, and what a failed spawn leaves."""

import pytest

from controlplane.errors import ControlError
from controlplane.store.home import Home
from controlplane.worktrees import provision, starting_point


@pytest.fixture
def plan(sandbox):
    def make(task="t1", project=sandbox.project, base=None, adopt=None, home=sandbox.home, **config):
        home, found = Home.at(home), provision.Project.find(Home.at(home), str(project or adopt or "."))
        if adopt:
            return provision.plan_adoption(home, task, found, str(adopt))
        start = starting_point.choose(task, starting_point.Wanted(base), found.checkout, lambda _: None)
        return provision.plan_new(home, config, task, found) | start.fields

    return make


def test_a_task_starts_from_the_default_branch_of_the_primary_checkout(sandbox, plan):
    main = sandbox.git(sandbox.project, "rev-parse", "main")
    sandbox.git(sandbox.project, "worktree", "add", "-q", "../side")
    sandbox.git(sandbox.root / "side", "commit", "--allow-empty", "-qm", "Side")
    assert plan(project=sandbox.root / "side") == {
        "project": str(sandbox.project),
        "worktree": str(sandbox.home / "worktrees/t1"),
        "fm_branch": "fm/t1",
        "fm_base": main,
        "fm_base_branch": "main",
        "mode": "local-only",
    }
    assert plan(project=sandbox.root / "side", base="HEAD")["fm_base"] != main


def test_a_worktree_is_never_inside_the_project(sandbox, plan):
    beside = str(sandbox.root / "app-worktrees/t1")
    assert plan(home=sandbox.project)["worktree"] == beside
    assert plan(worktrees=str(sandbox.project / "trees"))["worktree"] == beside


def test_a_bare_name_is_found_among_the_homes_projects(sandbox, plan):
    listed = sandbox.make_project(sandbox.home / "projects/web")
    assert plan(project="web")["project"] == str(listed)


def test_every_id_gets_a_legal_branch_of_its_own(sandbox, plan):
    ids = ["a..b", "a.b", "a...b", "a.", "a..", "a.lock", "a..lock", "-a"]
    names = {plan(task)["fm_branch"] for task in ids}
    assert len(names) == len(ids)
    for name in names:
        sandbox.git(sandbox.project, "branch", name)


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("rm -rf .git", {}, "is not in a git repository"),
        ("rm -rf .git; git init -q", {}, "has no commit"),
        ("true", {"base": "--all"}, "names no commit"),
        ("git branch fm/t1", {}, "branch fm/t1 already exists"),
        ("git branch fm/t1/more", {}, "so git cannot make fm/t1"),
        ("mkdir -p ../home/worktrees/t1", {}, "already exists"),
        ("true", {"adopt": "."}, "is the primary checkout"),
    ],
)
def test_what_cannot_be_planned_is_named(sandbox, plan, monkeypatch, script, options, cause):
    monkeypatch.chdir(sandbox.project)
    sandbox.ok("sh", "-c", script, cwd=sandbox.project)
    with pytest.raises(ControlError, match=cause):
        plan(project=None, **options)


def test_another_tasks_worktree_cannot_be_adopted_from_any_home(bench, plan):
    bench.spawn()
    for home in (bench.sandbox.home, bench.sandbox.root / "other"):
        with pytest.raises(ControlError, match="already belongs to task t1"):
            plan("t2", None, adopt=bench.worktree, home=home)


def test_listed_files_are_copied_before_the_set_up_command(bench):
    bench.track("printf '.env*\\nmade\\n' >.gitignore")
    bench.in_project("echo s >.env; echo l >.env.local; echo edited >README")
    bench.configure('[projects.app]\ncopy = [".env*", "README"]\nsetup = "cat .env .env.local README >made"')
    bench.spawn()
    assert (bench.worktree / "made").read_text() == "s\nl\na project\n"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('setup = "echo $((6*7)) >&2; exit 3"', "42"),
        ('setup = "echo $((6*7)); sleep 600"', "42"),
        ('setup = "exit 3"\ncopy = [".env"]', "exited with status 3"),
        ('copy = ["../user"]', "not a file in the project"),
    ],
    ids=["fails", "hangs", "fails after a copy", "copies from outside"],
)
def test_a_failed_set_up_is_shown_and_leaves_nothing(bench, settings, cause):
    bench.track("echo .env | tee .gitignore .env")
    bench.configure(f'[projects."{bench.project}"]\n{settings}')
    sandbox, before = bench.sandbox, bench.refs()
    spawn = ("fm-spawn", "t1", bench.project, "--harness", "claude", "--prompt", "Work.")
    failed = sandbox.run(*spawn, env={"FM_CONTROL_SETUP_WAIT": "2"})
    assert failed.status == 1
    assert cause in failed.stderr
    assert bench.refs() == before
    assert not (sandbox.home / "worktrees/t1").exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("rm .git", "is not a git worktree root"),
        ("echo junk >$(git rev-parse --git-path index)", "status cannot be inspected"),
        ("echo junk >$(git rev-parse --git-path refs/heads/fm/t1)", "HEAD cannot be inspected"),
    ],
)
def test_relaunch_refuses_a_broken_worktree_before_the_stop(bench, script, cause):
    bench.spawn()
    if "refs/heads" in script and (bench.project / ".git/reftable").exists():
        pytest.skip("a reftable has no file for each ref")
    bench.sh(script)
    assert cause in bench.sandbox.run("fm-control", "t1", "relaunch").stderr
    assert bench.agent.untouched


@pytest.mark.parametrize(
    ("change", "rescued"),
    [
        ("true", False),
        ("echo t >.env", True),
        ("ln -sf $PWD/.env $PROJECT/.env", True),
        ("echo n >new", True),
    ],
    ids=["untouched", "edited", "the only copy", "beside other work"],
)
def test_a_copied_file_alone_calls_for_no_rescue(bench, change, rescued):
    bench.track("echo .env >.gitignore")
    bench.in_project("echo s >.env")
    bench.configure('[projects.app]\ncopy = [".env"]')
    bench.spawn()
    bench.sh(f"PROJECT={bench.project}; {change}")
    bench.teardown("--force")
    assert (bench.sandbox.home / "data/t1/rescues/1/files/.env").exists() == rescued
