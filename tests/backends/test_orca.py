"""The commands on the double of Orca."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from controlplane.testing.conformance import Conformance
from lab.runtimes.orca import DoubleOrca


@pytest.fixture
def runtime(sandbox):
    orca = DoubleOrca(sandbox)
    orca.start()
    return orca


@pytest.mark.slow
class TestOrca(Conformance):
    pass


def names(runtime):
    return [row["displayName"] for row in runtime.call("worktree.list")["worktrees"]]


def test_a_record_with_no_binding_resolves_with_no_call(sandbox, runtime):
    sandbox.spawn("a1", "--backend", "orca")
    sandbox.make_legacy("a1")
    sandbox.edit_record("a1", orca_user_data=None)
    with runtime.overheard() as exchanges:
        sandbox.ok("fm-control", "a1", "rebind")
        assert exchanges == []
        assert sandbox.ok("fm-control", "a1", "status", "--json").json["endpoint"] == "present"
        assert exchanges


def test_the_record_of_firstmates_failed_spawn_has_a_way_out(sandbox, runtime):
    worktree = runtime.open_worktree("fm-a1")["worktree"]
    meta = sandbox.home / "state/a1.meta"
    meta.write_text(
        f"window=fm-a1\nworktree={worktree['path']}\nproject={sandbox.project}\nharness=claude\nkind=ship\n"
        f"mode=local-only\nbackend=orca\norca_worktree_id={worktree['id']}\n"
    )
    refusal = f"REFUSED: missing terminal in {meta}; cannot close Orca endpoint; preserving task state."
    assert sandbox.run("fm-teardown", "a1").stderr.startswith(refusal)
    runtime.call("terminal.close", terminal=runtime.handles()[0])
    sandbox.ok("fm-control", "a1", "rebind", "--abandon")
    sandbox.ok("fm-teardown", "a1")
    assert names(runtime) == ["main"]


def test_an_agent_that_outlived_the_app_is_replaced_under_its_new_handle(sandbox, runtime):
    agent = sandbox.spawn("a1", "--backend", "orca")
    before = sandbox.record("a1")
    runtime.call("double.quit_app")
    assert sandbox.run("fm-teardown", "a1", "--force").status == 1
    assert sandbox.run("fm-control", "a1", "relaunch").status == 1
    assert agent.untouched
    runtime.start()
    sandbox.ok("fm-control", "a1", "relaunch")
    after = sandbox.record("a1")
    assert sandbox.agent("a1").pid != agent.pid
    assert (after["fm_pane"], [after["terminal"]]) == (before["fm_pane"], runtime.handles())
    assert after["terminal"] != before["terminal"]


def test_a_shell_that_outlived_the_app_is_not_taken_for_gone(sandbox, runtime):
    sandbox.spawn("a1", "--backend", "orca")
    sandbox.ok("fm-control", "a1", "exit")
    runtime.call("double.quit_app")
    assert sandbox.run("fm-control", "a1", "status", "--json").json["endpoint"] == "unknown"
    runtime.start()
    sandbox.ok("fm-control", "a1", "relaunch")
    assert runtime.handles() == [sandbox.record("a1")["terminal"]]


def test_spawn_opens_the_app(sandbox):
    orca = DoubleOrca(sandbox)
    sandbox.spawn("a1", "--backend", "orca")
    assert names(orca) == ["main", "fm-a1"]


def test_a_failed_spawn_takes_its_suffixed_worktree_away(sandbox, runtime):
    sandbox.git(sandbox.project, "branch", "me/fm-a1")
    sandbox.behave(die=3)
    result = sandbox.run("fm-spawn", "a1", "--backend", "orca", "--harness", "claude", cwd=sandbox.project)
    assert (result.status, names(runtime), runtime.handles()) == (1, ["main"], [])
    assert sandbox.git(sandbox.project, "branch", "--list", "me/*") == "me/fm-a1"


def test_a_worktree_that_orca_made_at_another_commit_is_taken_away(sandbox, runtime):
    with runtime.rewriting("worktree.create", lambda result: result["worktree"].update(head="0" * 40)):
        result = sandbox.run(
            "fm-spawn", "a1", "--backend", "orca", "--harness", "claude", cwd=sandbox.project
        )
    assert (result.status, f"at commit {'0' * 40}" in result.stderr, names(runtime)) == (1, True, ["main"]), (
        result.stderr
    )


def test_a_failed_set_up_takes_the_worktree_away_with_its_startup_terminal(sandbox, runtime):
    (sandbox.home / "config").mkdir()
    (sandbox.home / "config/controlplane.toml").write_text(
        f'[projects."{sandbox.project}"]\nsetup = "exit 9"\n'
    )
    result = sandbox.run("fm-spawn", "a1", "--backend", "orca", "--harness", "claude", cwd=sandbox.project)
    assert (result.status, names(runtime), runtime.handles()) == (1, ["main"], []), result.stderr


@pytest.mark.parametrize("quirk", ["unwritable", "phone"])
def test_an_agent_is_not_stopped_for_a_relaunch_that_orca_would_not_type(sandbox, runtime, quirk):
    agent = sandbox.spawn("a1", "--backend", "orca")
    runtime.call("double.set", **{quirk: True})
    assert "does not take input" in sandbox.run("fm-control", "a1", "relaunch").stderr
    assert agent.untouched


def test_unlanded_commits_outlive_orcas_deletion_of_the_branch(sandbox, runtime):
    sandbox.spawn("a1", "--backend", "orca")
    sandbox.git(sandbox.worktree("a1"), "commit", "--allow-empty", "-m", "Work")
    commit = sandbox.git(sandbox.worktree("a1"), "rev-parse", "HEAD")
    sandbox.ok("fm-teardown", "a1", "--force")
    assert names(runtime) == ["main"]
    assert sandbox.git(sandbox.project, "for-each-ref", "--contains", commit)


def test_parallel_spawns_each_get_one_worktree_and_one_terminal(sandbox, runtime):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda task: sandbox.spawn(task, "--backend", "orca"), "abc"))
    assert sorted(names(runtime)) == ["fm-a", "fm-b", "fm-c", "main"]
    assert sorted(runtime.handles()) == sorted(sandbox.record(task)["terminal"] for task in "abc")


def test_a_task_lives_on_a_release_that_gives_no_pids(sandbox, runtime):
    runtime.call("double.set", old=True, lacks=["diagnostics.memory"])
    agent = sandbox.spawn("a1", "--backend", "orca")
    sandbox.make_legacy("a1")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").pid != agent.pid
    sandbox.ok("fm-teardown", "a1")
    assert (names(runtime), runtime.handles()) == (["main"], [])


def test_a_suffixed_worktree_that_cannot_be_renamed_is_not_left_behind(sandbox, runtime):
    sandbox.git(sandbox.project, "branch", "me/fm-a1")
    runtime.call("double.set", lacks=["worktree.set"])
    result = sandbox.run("fm-spawn", "a1", "--backend", "orca", "--harness", "claude", cwd=sandbox.project)
    assert (result.status, "cannot rename" in result.stderr, names(runtime)) == (1, True, ["main"])
    assert sandbox.git(sandbox.project, "branch", "--list", "me/*") == "me/fm-a1"


@pytest.mark.parametrize("uninstalled", [False, True], ids=["quit", "uninstalled"])
def test_a_task_whose_orca_is_gone_has_a_way_on(sandbox, runtime, uninstalled):
    agent, worktree = sandbox.spawn("a1", "--backend", "orca"), sandbox.worktree("a1")
    (worktree / "draft").write_text("mine")
    runtime.stop(sandbox.record("a1"))
    sandbox.eventually(lambda: not agent.alive)
    if uninstalled:
        for command in sandbox.bin.glob("orca*"):
            command.unlink()
        findings = sandbox.run("fm-fleet", "doctor", "--json").json["findings"]
        assert [each["fix"] for each in findings] == ["fm-teardown a1 --force"]
    assert "fm-teardown a1 --force" in sandbox.run("fm-teardown", "a1").stderr
    sandbox.ok("fm-teardown", "a1", "--force")
    assert not worktree.exists()
    assert [path.read_text() for path in sandbox.home.rglob("draft")] == ["mine"]


def test_a_projects_default_tabs_do_not_block_the_teardown(sandbox, runtime):
    runtime.call("double.set", default_tabs=3)
    sandbox.spawn("a1", "--backend", "orca")
    sandbox.ok("fm-teardown", "a1")
    assert (names(runtime), runtime.handles()) == (["main"], [])


def test_a_worktree_that_orcas_git_cannot_list_is_not_reported_removed(sandbox, runtime):
    agent = sandbox.spawn("a1", "--backend", "orca")
    runtime.call("double.set", git_fails=True)
    result = sandbox.run("fm-teardown", "a1")
    assert (result.status, "cannot list the worktrees" in result.stderr, agent.untouched) == (1, True, True)
    runtime.call("double.set", git_fails=False)
    sandbox.ok("fm-teardown", "a1")
    assert names(runtime) == ["main"]
