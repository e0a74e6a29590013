"""Every state of a task has a way on."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.core.helpers import (
    QUICK,
    is_running,
    pane_of,
    start_by_hand,
    status,
    wait_for_prompt,
    write_plain_record,
)


@pytest.mark.real_commands
@pytest.mark.slow
def test_the_success_lines_are_firstmates(sandbox, tmux):
    spawned = sandbox.ok("fm-spawn", "a1", "--harness", "claude", "--prompt", "Go.", cwd=sandbox.project)
    worktree = sandbox.worktree("a1")
    where = f"backend=tmux endpoint=firstmate:fm-a1 worktree={worktree}\n"
    assert spawned.stdout == (
        "spawned a1 harness=claude kind=ship mode=local-only yolo=off "
        f"window=firstmate:fm-a1 worktree={worktree}\n"
    )
    assert "fm-control a1 attach" in spawned.stderr
    expected = [
        (
            "interrupt",
            "interrupt-delivered a1 harness=claude backend=tmux verified=agent-alive cancel=unconfirmed\n",
        ),
        (
            "relaunch --harness codex --model m --effort high",
            f"relaunched a1 harness=codex from=claude model=m effort=high {where}",
        ),
        ("relaunch", f"relaunched a1 harness=codex from=codex model=m effort=high {where}"),
        (
            "relaunch --effort default",
            f"relaunched a1 harness=codex from=codex model=m effort=default {where}",
        ),
        (
            "relaunch --harness claude",
            f"relaunched a1 harness=claude from=codex model=default effort=default {where}",
        ),
        ("exit", f"stopped a1 harness=claude {where}"),
        ("exit", f"already-stopped a1 harness=claude {where}"),
    ]
    for verb, line in expected:
        assert sandbox.ok("fm-control", "a1", *verb.split()).stdout == line
    complete = f"teardown a1 complete (window firstmate:fm-a1, worktree {worktree})\n"
    assert sandbox.ok("fm-teardown", "a1").stdout == complete


@pytest.mark.parametrize("verb", ["exit", "relaunch"])
def test_a_draft_is_saved_and_never_submitted(sandbox, tmux, verb):
    agent = sandbox.spawn("a1")
    tmux.type(pane_of(sandbox), "touch draft")
    sandbox.eventually(lambda: "touch draft" in tmux.screen(pane_of(sandbox)))
    sandbox.ok("fm-control", "a1", verb)
    assert (agent.received, agent.events("submit")) == (b"touch draft", [])
    assert "touch draft" in (sandbox.home / "data/a1/last-screen.txt").read_text()


@pytest.mark.parametrize("verb", ["exit", "relaunch"])
@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("backgrounded", [True, False])
def test_a_suspended_agent_is_stopped(sandbox, tmux, verb, pinned, backgrounded):
    agent = sandbox.spawn("a1")
    pane = pane_of(sandbox)
    os.kill(agent.pid, signal.SIGTSTP)
    wait_for_prompt(tmux, pane)
    if backgrounded:
        tmux.type(pane, "bg\r")
        sandbox.eventually(lambda: "&" in tmux.screen(pane))
    if not pinned:
        sandbox.make_legacy("a1")
    assert status(sandbox)["agent"] == "alive"
    assert "not in the foreground" in sandbox.run("fm-control", "a1", "interrupt").stderr
    sandbox.ok("fm-control", "a1", verb)
    assert not agent.alive
    assert status(sandbox)["agent"] == ("alive" if verb == "relaunch" else "stopped")


@pytest.mark.parametrize("verb", ["exit", "relaunch"])
def test_an_agent_that_ignores_sigterm_needs_force(sandbox, tmux, verb):
    sandbox.behave(ignore_term=True)
    agent = sandbox.spawn("a1")
    note = ["--note", "Try again."] if verb == "relaunch" else []
    brief = (sandbox.home / "data/a1/brief.md").read_text()
    result = sandbox.run("fm-control", "a1", verb, *note, env=QUICK)
    assert result.status == 1
    assert "exit=unconfirmed" in result.stderr
    assert f"fm-control a1 {verb} --force" in result.stderr
    assert "Nothing was changed" not in result.stderr
    assert sandbox.agent("a1").pid == agent.pid
    assert (sandbox.home / "data/a1/brief.md").read_text() == brief
    tmux.type(pane_of(sandbox), "x")  # it has its raw terminal back
    assert sandbox.eventually(lambda: agent.received) == b"x"

    sandbox.ok("fm-control", "a1", verb, *note, "--force", env=QUICK)
    assert not agent.alive
    assert not status(sandbox)["unfinished"]


def test_a_persons_program_in_the_foreground_is_left_alone(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    tmux.type(pane_of(sandbox), "cat -v > ../typed\r")
    sandbox.eventually(lambda: tmux.show(pane_of(sandbox), "pane_current_command") == "cat")
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("already-stopped")
    result = sandbox.run("fm-control", "a1", "relaunch")
    assert (result.status, "(cat) is in the foreground" in result.stderr) == (1, True)
    assert tmux.show(pane_of(sandbox), "pane_current_command") == "cat"
    assert (sandbox.worktree("a1").parent / "typed").read_text() == ""


def test_a_persons_program_over_a_suspended_agent_refuses_before_the_stop(sandbox, tmux):
    agent = sandbox.spawn("a1")
    os.kill(agent.pid, signal.SIGTSTP)
    wait_for_prompt(tmux, pane_of(sandbox))
    tmux.type(pane_of(sandbox), "cat\r")
    sandbox.eventually(lambda: tmux.show(pane_of(sandbox), "pane_current_command") == "cat")
    assert "(cat) is in the foreground" in sandbox.run("fm-control", "a1", "relaunch").stderr
    assert agent.untouched


def test_a_replacement_that_dies_fails_with_its_screen(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.behave(die=3)
    result = sandbox.run("fm-control", "a1", "relaunch", "--note", "Once.", "--json")
    assert (result.status, result.json["error"]["code"]) == (1, "agent_died")
    assert "| stand-in: dying as asked" in result.stderr
    assert status(sandbox)["failure"]["stage"] == "confirm"
    sandbox.behave()
    sandbox.ok("fm-control", "a1", "relaunch", "--note", "Once.")
    assert sandbox.agent("a1").start["argv"][-1].count("Once.") == 1
    assert not status(sandbox)["failure"]


def test_a_replacement_that_never_comes_up_is_not_left_running(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.behave(delay=600)
    result = sandbox.run("fm-control", "a1", "relaunch", env={"FM_CONTROL_LAUNCH_WAIT": "3"})
    assert (result.status, "was not up within 3 s" in result.stderr) == (1, True)
    assert [agent.alive for agent in sandbox.agents()] == [False, False]


def test_a_slow_agent_is_waited_for(sandbox, tmux):
    sandbox.behave(delay=1)
    assert sandbox.spawn("a1").events("ready")


@pytest.mark.parametrize("spelling", ["{wt}", "{wt}/sub", "{root}/link"])
def test_another_agent_in_the_worktree_refuses_a_relaunch(sandbox, tmux, spelling):
    ours = sandbox.spawn("a1")
    worktree = sandbox.worktree("a1")
    (worktree / "sub").mkdir()
    (sandbox.root / "link").symlink_to(worktree)
    (sandbox.root / "helper").symlink_to(sandbox.bin / "codex")
    directory = Path(spelling.format(wt=worktree, root=sandbox.root))
    relative = os.path.relpath(sandbox.root / "helper", directory.resolve())
    _, theirs = start_by_hand(tmux, "other", "work", directory, relative)
    result = sandbox.run("fm-control", "a1", "relaunch")
    assert (result.status, f"pid {theirs.pid} " in result.stderr) == (1, True)
    assert ours.untouched
    assert f"pid {theirs.pid} " in sandbox.ok("fm-control", "a1", "exit").stderr
    assert psutil.Process(theirs.pid).is_running()
    assert not theirs.events("signal")


def test_an_agent_in_a_neighbouring_folder_is_no_duplicate(sandbox, tmux):
    sandbox.spawn("wt")
    beside = sandbox.spawn("wt2")
    sandbox.ok("fm-control", "wt", "relaunch")
    assert beside.untouched


def test_an_unreachable_server_never_gets_a_second_agent(sandbox, tmux):
    agent = sandbox.spawn("a1")
    os.unlink(sandbox.record("a1")["tmux_socket"])
    env = {"FM_CONTROL_SETTLE_WAIT": "0.5"}
    assert sandbox.run("fm-control", "a1", "relaunch", env=env).status == 1
    assert agent.untouched
    sandbox.ok("fm-control", "a1", "exit", env=env)
    sandbox.ok("fm-control", "a1", "rebind", "--abandon")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").pid != agent.pid


def test_an_unpinned_agent_on_a_hung_server_refuses(sandbox, tmux):
    agent = sandbox.spawn("a1")
    sandbox.make_legacy("a1")
    with tmux.hung(sandbox.record("a1")):
        assert sandbox.run("fm-control", "a1", "exit", env={"FM_CONTROL_RUNTIME_WAIT": "0.5"}).status == 1
    assert agent.untouched


def test_an_agent_with_no_shell_under_it_gets_a_new_pane(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    tmux.open_window("fleet", "fm-a1", worktree, "claude", "go")
    [agent] = sandbox.eventually(lambda: [each for each in sandbox.agents() if each.events("ready")])
    assert "endpoint=fleet:fm-a1 " in sandbox.ok("fm-control", "a1", "relaunch").stdout
    assert not agent.alive
    assert "--dangerously-skip-permissions" in sandbox.agent("a1").start["argv"]


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("command", ["fm-control a1 exit", "fm-control a1 relaunch", "fm-teardown a1"])
def test_an_agent_can_end_its_own_task(sandbox, tmux, command, pinned):
    agent = sandbox.spawn("a1")
    if not pinned:
        sandbox.make_legacy("a1")
    tmux.type(pane_of(sandbox), f"!env -u {'FM_HOME' if pinned else 'FM_TASK_TAG'} {command}\r")
    if "teardown" in command:
        sandbox.eventually(lambda: not list((sandbox.home / "state").iterdir()))
    else:
        assert sandbox.eventually(lambda: status(sandbox)["worker"])["ok"]
        assert status(sandbox)["agent"] == ("alive" if "relaunch" in command else "stopped")
    assert not is_running(agent.pid)


def test_what_is_missing_refuses_before_the_stop(sandbox, tmux):
    agent = sandbox.spawn("a1")
    (sandbox.home / "config").mkdir()
    (sandbox.home / "config/controlplane.toml").write_text(
        '[harnesses.absent]\nprograms = ["no-such-agent"]\n'
    )
    for options, cause in [
        (["--harness", "absent"], "is not on PATH"),
        (["--harness", "clod"], "not a verified harness"),
        (["--note-file", "nowhere"], "is not a readable file"),
        (["--model=-x"], "would be read as an option"),
    ]:
        assert cause in sandbox.run("fm-control", "a1", "relaunch", *options).stderr
    (sandbox.home / "data/a1/brief.md").unlink()
    assert "no instructions" in sandbox.run("fm-control", "a1", "relaunch").stderr
    assert agent.untouched


def test_a_brief_too_large_for_an_argument_goes_by_reference(sandbox, tmux):
    (sandbox.root / "long.md").write_text("word " * 100_000)
    prompt = sandbox.spawn("a1", "--brief", sandbox.root / "long.md").start["argv"][-1]
    assert f"Read the brief at {sandbox.home}/data/a1/brief.md" in prompt


def test_the_agent_gets_the_panes_environment_and_not_the_callers(sandbox, tmux):
    with (sandbox.root / "user/.bashrc").open("a") as file:
        file.write("export FROM_THE_PANE=1\n")
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "relaunch", env={"FROM_THE_CALLER": "1"})
    environment = sandbox.agent("a1").start["environment"]
    assert ("FROM_THE_PANE" in environment, "FROM_THE_CALLER" in environment) == (True, False)


def test_dry_runs_list_their_steps_and_change_nothing(sandbox, tmux):
    agent = sandbox.spawn("a1")
    stored = sandbox.stored()
    for command, step in [
        ("fm-control a1 interrupt", f"send escape to pid {agent.pid}"),
        ("fm-control a1 exit", f"stop agent pid {agent.pid}"),
        ("fm-control a1 relaunch --note hi", "add the note"),
        ("fm-control a1 rebind", "change nothing"),
        ("fm-teardown a1", f"close pane {pane_of(sandbox)}"),
        ("fm-spawn b1 app --harness claude", "make the worktree"),
    ]:
        assert step in sandbox.ok(*command.split(), "--dry-run").stdout
    assert sandbox.stored() == stored
    assert agent.untouched
    assert "fm/b1" not in sandbox.git(sandbox.project, "branch")


def test_an_agent_that_the_servers_configuration_brings_back_gets_no_twin(sandbox, tmux):
    first = sandbox.spawn("a1")
    tmux.stop(sandbox.record("a1"))
    sandbox.eventually(lambda: not first.alive)
    restore = f"new-session -d -s old -n fm-a1 -c {sandbox.worktree('a1')} claude go\n"
    (sandbox.root / "user/.tmux.conf").write_text(restore)
    result = sandbox.run("fm-control", "a1", "relaunch")
    sandbox.eventually(lambda: len(sandbox.agents()) == 2)
    assert (result.status, f"pid {sandbox.agent('a1').pid} " in result.stderr) == (1, True)


def test_an_undeclared_harness_is_not_taken_for_no_agent(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    sandbox.edit_record("a1", harness="robot")
    sandbox.install_agent("robot")
    pane, agent = start_by_hand(tmux, "fleet", "renamed", worktree, "robot")
    assert status(sandbox)["agent"] == "unknown"
    for command in (["fm-teardown", "a1", "--force"], ["fm-control", "a1", "rebind", "--abandon"]):
        assert f"pid {agent.pid} " in sandbox.run(*command).stderr
    tmux.tmux("rename-window", "-t", pane, "fm-a1")
    assert status(sandbox)["pid"] == agent.pid
    assert "no verified control mechanics" in sandbox.run("fm-control", "a1", "exit").stderr
    assert agent.untouched
    sandbox.ok("fm-teardown", "a1")


@pytest.mark.parametrize("script", ["claude; exec bash", "claude; true"])
def test_a_pane_that_runs_a_script_around_its_agent(sandbox, tmux, script):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    tmux.open_window("fleet", "fm-a1", worktree, "bash", "-c", script)
    [agent] = sandbox.eventually(lambda: [each for each in sandbox.agents() if each.events("ready")])
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").pid != agent.pid


def test_a_failed_relaunch_says_what_it_recorded(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    sandbox.behave(die=1)
    result = sandbox.run("fm-control", "a1", "relaunch", "--model", "typo", "--json")
    assert "recorded harness=claude model=typo" in result.json["changes"]


def test_what_is_typed_at_a_stopping_agent_never_reaches_the_shell(sandbox, tmux):
    gate = sandbox.root / "gate"
    sandbox.behave(on_term=f"until [ -e {gate} ]; do sleep 0.05; done; sleep 1")
    agent = sandbox.spawn("a1")
    with subprocess.Popen(["fm-control", "a1", "exit"], env=sandbox.env):
        sandbox.eventually(lambda: agent.events("signal"))
        tmux.type(pane_of(sandbox), "touch typed\r")
        gate.touch()
    tmux.type(pane_of(sandbox), "touch later\r")
    sandbox.eventually((sandbox.worktree("a1") / "later").exists)
    assert not (sandbox.worktree("a1") / "typed").exists()


def test_an_agent_that_outlives_a_killed_exit_gets_its_terminal_back(sandbox, tmux):
    sandbox.behave(ignore_term=True)
    agent = sandbox.spawn("a1")
    with subprocess.Popen(["fm-control", "a1", "exit"], env=sandbox.env) as command:
        sandbox.eventually(lambda: agent.events("signal"))
        command.kill()
    sandbox.ok("fm-control", "a1", "interrupt")
    assert sandbox.eventually(lambda: agent.received) == b"\x1b"


def test_a_slow_prompt_does_not_strand_a_relaunch(sandbox, tmux):
    (sandbox.root / "user/.bashrc").write_text("PROMPT_COMMAND='sleep 1.5'\n")
    first = sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").pid != first.pid


def test_a_script_that_may_restart_the_agent_is_named(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    sandbox.install_program("keep", "#!/bin/sh\nwhile :; do claude; sleep 600; done\n")
    start_by_hand(tmux, "fleet", "fm-a1", worktree, "keep")
    assert "(keep), which had started the agent" in sandbox.ok("fm-control", "a1", "exit").stderr
    assert sandbox.run("fm-control", "a1", "relaunch").status == 1
    assert len(sandbox.agents()) == 1


def test_no_agent_is_started_in_another_tasks_work_or_the_primary_checkout(sandbox, tmux):
    write_plain_record(sandbox, "old", "fleet:fm-old")
    theirs = write_plain_record(sandbox, "new", "fleet:fm-new")
    for worktree, cause in [(theirs, "now belongs to new"), (sandbox.project, "primary checkout")]:
        sandbox.edit_record("old", worktree=str(worktree))
        assert cause in sandbox.run("fm-control", "old", "relaunch").stderr
    assert not sandbox.agents()


def test_a_moved_worktree_is_pointed_to(sandbox, tmux):
    agent = sandbox.spawn("a1")
    moved = sandbox.root / "moved"
    sandbox.git(sandbox.project, "worktree", "move", str(sandbox.worktree("a1")), str(moved))
    for command in (["fm-control", "a1", "relaunch"], ["fm-teardown", "a1"]):
        said = sandbox.run(*command).stderr
        assert (str(moved) in said, "fm-control a1 rebind" in said) == (True, True)
    assert agent.untouched
    sandbox.ok("fm-control", "a1", "rebind")
    sandbox.ok("fm-teardown", "a1")
