import pytest

from tests.core.helpers import patched, start_by_hand


def assert_nothing_is_left(sandbox, tmux):
    assert sandbox.stored().keys() <= {f"{sandbox.home}/data/.history.jsonl"}
    assert not tmux.panes()
    assert sandbox.git(sandbox.project, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(sandbox.git(sandbox.project, "worktree", "list").splitlines()) == 1


def test_it_makes_a_private_task_outside_the_project(sandbox, tmux):
    agent = sandbox.spawn("a1")
    worktree = sandbox.worktree("a1")
    assert worktree == sandbox.home / "worktrees/a1"
    assert sandbox.git(worktree, "branch", "--show-current") == "fm/a1"
    assert agent.start["argv"][-1] == "Work on a1."
    for name in ("state/a1.meta", "state/a1.journal", "data/a1/brief.md"):
        assert (sandbox.home / name).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("unattended", [True, False])
def test_permission_prompts_stay_on_unless_asked(sandbox, tmux, unattended):
    sandbox.spawn("a1", *(["--unattended"] if unattended else []))
    sandbox.ok("fm-control", "a1", "relaunch")
    flags = ["--dangerously-skip-permissions" in agent.start["argv"] for agent in sandbox.agents()]
    assert flags == [unattended, unattended]


def test_a_second_spawn_refuses(sandbox, tmux):
    agent = sandbox.spawn("a1")
    stored = sandbox.stored()
    result = sandbox.run(
        "fm-spawn", "a1", "--harness", "claude", "--prompt", "Work on a1.", cwd=sandbox.project
    )
    assert (result.status, "already exists" in result.stderr) == (1, True)
    assert sandbox.stored() == stored
    assert agent.untouched


def test_a_failed_spawn_undoes_its_steps(sandbox, tmux):
    sandbox.behave(die=1)
    result = sandbox.run("fm-spawn", "a1", "--harness", "claude", "--prompt", "Go.", cwd=sandbox.project)
    assert (result.status, "dying as asked" in result.stderr) == (1, True)
    assert_nothing_is_left(sandbox, tmux)
    sandbox.behave()
    sandbox.spawn("a1")


def test_a_runtime_that_fails_undoes_the_worktree(sandbox, tmux, need):
    script = (
        f'#!/bin/sh\ncase "$*" in *new-session*) echo no room >&2; exit 1;; esac\nexec {need("tmux")} "$@"\n'
    )
    sandbox.install_program("tmux", script)
    result = sandbox.run("fm-spawn", "a1", "--harness", "claude", "--json", cwd=sandbox.project)
    assert (result.json["error"]["stage"], result.json["error"]["message"]) == ("endpoint", "tmux: no room")
    assert_nothing_is_left(sandbox, tmux)


def test_a_failed_spawn_keeps_an_adopted_worktree(sandbox, tmux):
    adopted = sandbox.root / "mine"
    sandbox.git(sandbox.project, "worktree", "add", "-qb", "feature", str(adopted))
    (adopted / "draft").write_text("mine")
    sandbox.behave(die=1)
    assert sandbox.run("fm-spawn", "a1", "--harness", "claude", "--worktree", adopted).status == 1
    assert (adopted / "draft").read_text() == "mine"
    sandbox.behave()
    assert sandbox.spawn("a1", "--worktree", adopted).start["cwd"] == str(adopted)


def test_a_worktree_with_an_agent_in_it_is_not_adopted(sandbox, tmux):
    adopted = sandbox.root / "mine"
    sandbox.git(sandbox.project, "worktree", "add", "-qb", "feature", str(adopted))
    _, theirs = start_by_hand(tmux, "mine", "work", adopted)
    assert (
        f"pid {theirs.pid} "
        in sandbox.run("fm-spawn", "a1", "--harness", "claude", "--worktree", adopted).stderr
    )


def test_a_lost_record_does_not_allow_a_second_agent(sandbox, tmux):
    agent = sandbox.spawn("a1")
    (sandbox.home / "state/a1.meta").unlink()
    other = sandbox.make_project(sandbox.root / "other")
    sandbox.git(other, "worktree", "add", "-qb", "feature", str(sandbox.root / "mine"))
    result = sandbox.run("fm-spawn", "a1", "--harness", "claude", "--worktree", sandbox.root / "mine")
    assert (result.status, f"pid {agent.pid} " in result.stderr) == (1, True)


def test_an_earlier_tasks_brief_is_kept(sandbox, tmux):
    sandbox.spawn("a1", "--prompt", "First job.")
    sandbox.ok("fm-teardown", "a1")
    assert sandbox.spawn("a1", "--prompt", "Second job.").start["argv"][-1] == "Second job."
    briefs = {path.read_text() for path in (sandbox.home / "data/a1").glob("brief*.md")}
    assert briefs == {"First job.\n", "Second job.\n"}


def test_with_no_home_named_it_makes_the_users_own(sandbox, tmux):
    del sandbox.env["FM_HOME"]
    assert "no task 'a1'" in sandbox.run("fm-control", "a1", "exit").stderr
    sandbox.home = sandbox.root / "user/.local/state/fm-controlplane"
    assert not sandbox.home.exists()
    sandbox.spawn("a1")
    sandbox.ok("fm-teardown", "a1")


def test_an_id_may_begin_with_a_dash(sandbox, tmux):
    sandbox.spawn("-x")
    sandbox.ok("fm-control", "-x", "relaunch")
    sandbox.ok("fm-teardown", "-x")
    assert not tmux.panes()


def test_a_scout_is_told_where_its_report_goes(sandbox, tmux):
    prompt = sandbox.spawn("a1", "--scout").start["argv"][-1]
    assert prompt == f"Work on a1.\n\nWrite your report to {sandbox.home}/data/a1/report.md."


def test_an_earlier_tasks_screen_is_not_shown_as_this_ones(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-teardown", "a1")
    sandbox.spawn("a1")
    tmux.stop(sandbox.record("a1"))
    assert "no screen to show" in sandbox.run("fm-control", "a1", "peek").stderr


def test_a_new_pane_that_its_backend_doubts_is_not_cleaned_up(sandbox, tmux):
    prelude = """
        from controlplane.sdk import Unproven
        from fm_backend_tmux import TmuxBackend
        create = TmuxBackend.create
        def doubt(self, *arguments):
            raise Unproven(f"pane {create(self, *arguments).id} may be a stranger's")
        TmuxBackend.create = doubt
    """
    result = sandbox.run(*patched(prelude, "fm-spawn", "a1", "app", "--harness=claude"))
    [pane] = tmux.panes()
    assert (result.status, f"pane {pane} may be a stranger's" in result.stderr) == (1, True)
    assert not sandbox.agents()
    sandbox.spawn("a1")
    assert sandbox.record("a1")["tmux_pane_id"] != pane


def test_a_new_task_keeps_an_earlier_ones_draft_and_does_not_show_it(sandbox, tmux):
    agent = sandbox.spawn("a1")
    tmux.type(sandbox.record("a1")["window"], "my draft")
    sandbox.eventually(lambda: b"my draft" in agent.received)
    sandbox.ok("fm-teardown", "a1")
    sandbox.spawn("a1")
    assert "my draft" in (sandbox.home / "data/a1/earlier-screen.txt").read_text()
    assert not (sandbox.home / "data/a1/last-screen.txt").exists()
