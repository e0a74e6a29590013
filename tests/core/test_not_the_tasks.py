"""What only stands near a task, or once had its name, is neither stopped nor handed on."""

import pytest

from tests.core.helpers import is_running, pane_of, wait_for_prompt


def start_job(tmux, pane, line):
    """Type a line that ends in `&`, and return the job's pid."""
    noted = tmux.sandbox.root / "job"
    wait_for_prompt(tmux, pane)
    tmux.type(pane, f"{line} echo $! >{noted}\r")
    return int(tmux.sandbox.eventually(lambda: noted.exists() and noted.read_text()))


@pytest.fixture
def exited(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    return pane_of(sandbox)


def test_a_persons_job_in_the_pane_outlives_the_teardown(sandbox, tmux, exited):
    job = start_job(tmux, exited, f"cd {sandbox.project}; nohup sleep 300 >/dev/null &")
    sandbox.eventually(lambda: "sleep" in sandbox.ok("ps", "-o", "comm=", "-p", str(job)).stdout)
    assert f"pid {job} (sleep)" in sandbox.ok("fm-teardown", "a1").stderr
    assert (is_running(job), tmux.panes()) == (True, [])


def test_a_persons_job_that_would_end_with_the_pane_refuses(sandbox, tmux, exited):
    job = start_job(tmux, exited, f"cd {sandbox.project}; sleep 300 &")
    result = sandbox.run("fm-teardown", "a1", "--force")
    assert (result.status, f"pid {job} (sleep)" in result.stderr, is_running(job)) == (1, True, True)


def test_a_job_in_the_worktree_goes_with_the_task(sandbox, tmux, exited):
    job = start_job(tmux, exited, "nohup sleep 300 >/dev/null &")
    sandbox.ok("fm-teardown", "a1")
    assert not is_running(job)


def test_a_helper_of_the_shell_does_not_block_the_teardown(sandbox, tmux):
    (sandbox.root / "user/.bashrc").write_text("(cd /; exec sleep 300) &\n")
    sandbox.spawn("a1")
    sandbox.ok("fm-teardown", "a1")
    assert not tmux.panes()


@pytest.mark.parametrize("server_ends", [False, True], ids=["server runs", "server has ended"])
def test_a_job_detached_from_the_agents_own_server_lives(sandbox, tmux, server_ends):
    noted = {name: sandbox.root / name for name in ("theirs", "tool")}
    detach = "setsid -f sh -c 'echo $$ >{}; exec sleep 300'"
    sandbox.behave(tools=[f"tmux -L own new-session -d -c /; {detach.format(noted['tool'])}"])
    sandbox.spawn("a1")
    sandbox.eventually(noted["tool"].exists)
    sandbox.ok("tmux", "-L", "own", "new-window", f"{detach.format(noted['theirs'])}; sleep 300")
    pids = {
        name: int(sandbox.eventually(lambda p=path: p.exists() and p.read_text()))
        for name, path in noted.items()
    }
    if server_ends:
        sandbox.ok("tmux", "-L", "own", "kill-server")
    sandbox.ok("fm-control", "a1", "exit")
    assert {name: is_running(pid) for name, pid in pids.items()} == {"theirs": True, "tool": False}


def test_an_earlier_tasks_prompt_is_not_run_again(sandbox, tmux):
    sandbox.spawn("a1", "--prompt", "Delete the tests.")
    sandbox.ok("fm-teardown", "a1")
    other = sandbox.make_project(sandbox.root / "other")
    assert "an earlier task's" in sandbox.ok("fm-spawn", "a1", other, "--harness=claude").stderr
    sandbox.ok("fm-control", "a1", "relaunch")
    assert not [agent for agent in sandbox.agents()[1:] if "Delete" in " ".join(agent.start["argv"])]
    assert "Delete the tests.\n" in {path.read_text() for path in (sandbox.home / "data/a1").glob("brief.*")}


def test_a_brief_written_for_the_new_task_is_used(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-teardown", "a1")
    brief, ended = (sandbox.home / "data/a1" / name for name in ("brief.md", ".ended"))
    sandbox.eventually(
        lambda: brief.write_text("Next job.") and brief.stat().st_mtime > ended.stat().st_mtime
    )
    sandbox.ok("fm-spawn", "a1", "app", "--harness=claude")
    assert sandbox.agent("a1").start["argv"][-1] == "Next job."


def test_an_earlier_scouts_report_does_not_pass_for_this_ones(sandbox, tmux):
    sandbox.spawn("a1", "--scout")
    (sandbox.home / "data/a1/report.md").write_text("Old findings.")
    sandbox.ok("fm-teardown", "a1")
    sandbox.spawn("a1", "--scout")
    assert "has no report" in sandbox.run("fm-teardown", "a1").stderr
    assert [path.read_text() for path in (sandbox.home / "data/a1").glob("report.*")] == ["Old findings."]


def test_a_harness_gets_its_own_variables_from_each_caller(sandbox, tmux):
    def seen(*argv, **variables):
        sandbox.ok(*argv, env=variables)
        return {name: sandbox.agent(argv[1]).start["environment"].get(name) for name in variables}

    for task in ("a1", "b1"):
        given = {"ANTHROPIC_API_KEY": f"dummy of {task}", "DATABASE_URL": task, "OPENAI_API_KEY": "dummy"}
        found = seen("fm-spawn", task, "app", "--harness=claude", **given)
        assert found == {**dict.fromkeys(given), "ANTHROPIC_API_KEY": f"dummy of {task}"}
    assert seen("fm-control", "a1", "relaunch", ANTHROPIC_API_KEY="new") == {"ANTHROPIC_API_KEY": "new"}
    assert not [name for name, data in sandbox.stored().items() if b"dummy of" in data]
