"""Where a task starts, which branch it works on, and which branches are its to delete."""

import pytest

PUSH = "echo theirs >theirs; git add .; git commit -qm Theirs; git push -q origin HEAD:{}; git rev-parse HEAD"


def spawn(bench, *options):
    result = bench.sandbox.ok("fm-spawn", "t1", "app", "--harness=claude", *options)
    bench.worktree = bench.sandbox.worktree("t1")
    return result.stderr


def test_a_task_starts_from_a_colleagues_push_and_says_so(bench):
    bench.add_origin()
    pushed = bench.elsewhere(PUSH.format("main"))
    assert "fm/t1 starts from main at" in spawn(bench, "--no-fetch")
    bench.teardown()
    assert f"fm/t1 starts from origin/main at {pushed[:9]}" in spawn(bench)
    assert bench.sh("git rev-parse HEAD") == pushed != bench.in_project("git rev-parse main")
    row = bench.sandbox.ok("fm-fleet", "--json").json["tasks"][0]
    assert (row["project"], row["branch"], row["base"]) == (str(bench.project), "fm/t1", "main")


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("git commit -q --allow-empty -m Mine", "main and origin/main have diverged"),
        ("git remote set-url origin /nowhere", "could not fetch from origin"),
        ("git config remote.origin.uploadpack 'sleep 600 #'", "could not fetch from origin"),
    ],
)
def test_a_doubtful_base_is_a_warning(bench, script, warning):
    bench.add_origin()
    bench.elsewhere(PUSH.format("main"))
    bench.in_project(script)
    bench.sandbox.env["FM_CONTROL_FETCH_WAIT"] = "1" if "sleep" in script else "60"
    assert warning in spawn(bench)
    assert bench.sh("git rev-parse HEAD") == bench.in_project("git rev-parse main")


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_a_persons_new_branch_of_the_tasks_name_stays(bench, options):
    spawn(bench)
    bench.sh("git switch -qc other; git branch -qD fm/t1")
    tip = bench.in_project("git switch -qc fm/t1; git commit -q --allow-empty -m Mine; git rev-parse HEAD")
    bench.in_project("git switch -q main")
    bench.teardown(*options)
    assert bench.in_project("git rev-parse fm/t1") == tip


def test_work_merged_into_the_tasks_own_base_has_landed(bench):
    bench.in_project("git branch feature")
    spawn(bench, "--base=feature")
    bench.commit()
    bench.refused()
    bench.in_project("git fetch -q . fm/t1:feature")
    bench.teardown()
    assert bench.rescued_commits() == []


def test_a_branch_that_was_there_is_never_deleted(bench):
    bench.in_project("git branch topic")
    assert "works on the existing branch topic" in spawn(bench, "--branch=topic")
    tip = bench.commit()
    bench.teardown("--force")
    assert bench.in_project("git rev-parse topic") == tip
    assert (
        "is checked out in"
        in bench.sandbox.run("fm-spawn", "t2", "app", "--harness=claude", "--branch=main").stderr
    )


@pytest.mark.parametrize(
    ("name", "options"), [("topic", ["--branch=topic"]), ("topic", ["--branch=origin/topic"]), ("fm/t1", [])]
)
def test_a_branch_on_the_remote_is_carried_on(bench, name, options):
    bench.add_origin()
    pushed = bench.elsewhere(PUSH.format(name))
    assert f"starts from origin/{name}" in spawn(bench, *options)
    assert bench.sh("git rev-parse HEAD; git rev-parse --abbrev-ref @{u}").split() == [
        pushed,
        f"origin/{name}",
    ]
    bench.teardown()
    assert bench.sandbox.git(bench.origin, "rev-parse", name) == pushed


@pytest.mark.parametrize(
    ("script", "settings", "branch"),
    [
        ("git branch fm", "", "fm-t1"),
        ("true", "branch_prefix = 'me/'", "me/t1"),
        ("true", "branch_prefix = ''", "t1"),
    ],
)
def test_the_prefix_is_a_setting_and_a_branch_of_its_name_blocks_nothing(bench, script, settings, branch):
    before = bench.in_project(f"{script}; git branch")
    bench.configure(settings)
    spawn(bench)
    assert bench.sh("git branch --show-current") == branch
    bench.teardown()
    assert bench.in_project("git branch") == before


def refusal(bench, *options):
    before = bench.refs("refs/heads")
    error = bench.sandbox.run("fm-spawn", "t1", "app", "--harness=claude", "--json", *options).json["error"]
    assert bench.refs("refs/heads") == before
    return error


def test_a_prefix_that_the_user_set_is_not_swapped_for_another(bench):
    bench.in_project("git branch me")
    bench.configure("branch_prefix = 'me/'")
    assert "a branch is called me" in refusal(bench)["message"]


@pytest.mark.parametrize("option", ["--base", "--branch"])
def test_a_remote_that_is_spelt_out_is_the_one_that_is_fetched(bench, option):
    bench.add_origin()
    bench.in_project("git push -q origin main:topic; git clone -q --bare . ../other.git")
    bench.in_project("git remote add other ../other.git")
    assert refusal(bench, f"{option}=other/topic")["code"] in ("bad_base", "bad_branch")
    bench.origin = bench.sandbox.root / "other.git"
    pushed = bench.elsewhere(PUSH.format("topic"))
    spawn(bench, f"{option}=other/topic")
    assert bench.sh("git rev-parse HEAD") == pushed


def test_a_remotes_branch_is_not_swapped_for_a_local_one_that_is_behind(bench):
    bench.add_origin()
    bench.in_project("git branch topic")
    pushed = bench.elsewhere(PUSH.format("topic"))
    error = refusal(bench, "--branch=origin/topic")
    assert error["code"] == "branch_behind"
    bench.in_project(error["next"].removeprefix("bring it up to date with ").partition(",")[0])
    spawn(bench, "--branch=origin/topic")
    assert bench.sh("git rev-parse HEAD") == pushed


@pytest.mark.parametrize("name", ["a b", "-x", "HEAD", "a..b"])
def test_a_name_that_git_would_not_take_is_refused(sandbox, name):
    result = sandbox.run("fm-spawn", "t1", "app", "--harness=claude", f"--branch={name}", "--json")
    assert result.json["error"]["code"] == "bad_branch"


@pytest.mark.parametrize("options", [[], ["--branch=topic"]])
def test_a_task_can_be_named_as_the_base(bench, options):
    spawn(bench, *options)
    tip, branch = bench.commit(), bench.sh("git branch --show-current")
    bench.sandbox.spawn("t2", "--base=t1")
    record = bench.sandbox.record("t2")
    assert (record["fm_base"], record["fm_base_branch"]) == (tip, branch)


def test_a_ref_comes_before_a_task_and_another_projects_task_is_no_base(bench):
    spawn(bench)
    bench.commit()
    other = bench.sandbox.make_project(bench.sandbox.root / "other")
    bench.sandbox.git(other, "branch", "fm/t1")
    result = bench.sandbox.run("fm-spawn", "t2", other, "--harness=claude", "--base=t1", "--json")
    assert result.json["error"]["code"] == "bad_base"
    tagged = bench.in_project("git tag t1; git rev-parse HEAD")
    bench.sandbox.spawn("t2", "--base=t1")
    assert bench.sandbox.record("t2")["fm_base"] == tagged
