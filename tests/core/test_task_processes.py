"""What a task started is reaped, and nothing else is."""

import os
import signal
import subprocess
import sys

import pytest

from controlplane.processes.table import read_process
from tests.core.helpers import QUICK, is_running, pane_of, patched, status, wait_for_prompt


def pid_in(sandbox, name):
    path = sandbox.root / name
    return int(sandbox.eventually(lambda: path.exists() and path.read_text()))


def note_pid(sandbox, name):
    # Not `sleep`: macOS would hide its tag.
    return f'echo $$ > {sandbox.root}/{name}; exec {sys.executable} -SEc "import time; time.sleep(600)"'


@pytest.mark.parametrize("command", ["fm-control a1 exit", "fm-control a1 relaunch", "fm-teardown a1"])
def test_tools_are_reaped_however_they_hide(sandbox, tmux, command):
    tools = {
        "plain": note_pid(sandbox, "plain"),
        "stubborn": f"trap '' TERM HUP; {note_pid(sandbox, 'stubborn')}",
        "detached": f"cd /; sh -c '{note_pid(sandbox, 'detached')}' &",
        "untagged": f"exec env -u FM_TASK_TAG sh -c '{note_pid(sandbox, 'untagged')}'",
    }
    sandbox.behave(tools=list(tools.values()), on_term=f"sh -c '{note_pid(sandbox, 'late')}' & sleep 0.1")
    sandbox.spawn("a1")
    sandbox.behave()
    pids = [pid_in(sandbox, name) for name in tools]
    sandbox.ok(*command.split(), env=QUICK | {"FM_CONTROL_EXIT_WAIT": "10"})
    assert not [pid for pid in (*pids, pid_in(sandbox, "late")) if is_running(pid)]


def test_tools_of_a_crashed_agent_are_reaped(sandbox, tmux):
    sandbox.behave(tools=[note_pid(sandbox, "orphan")])
    agent = sandbox.spawn("a1")
    orphan = pid_in(sandbox, "orphan")
    os.kill(agent.pid, signal.SIGKILL)
    sandbox.eventually(lambda: not agent.alive)
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("already-stopped")
    assert not is_running(orphan)


def test_the_real_agent_under_a_killed_wrapper_is_still_the_tasks(sandbox, tmux):
    real = sandbox.install_agent("claude.exe")
    sandbox.install_program("claude", f'#!/bin/sh\n{real} "$@"\nexit $?\n')
    # It must not read again: a terminal that its shell has taken back would end it.
    sandbox.behave(ignore_term=True, on_term="sleep 600")
    agent = sandbox.spawn("a1")
    assert status(sandbox)["pid"] != agent.pid
    assert "exit=unconfirmed" in sandbox.run("fm-control", "a1", "exit", env=QUICK).stderr
    assert status(sandbox)["agent"] == "alive"
    sandbox.ok("fm-control", "a1", "exit", "--force", env=QUICK)
    assert not agent.alive


def test_nothing_counts_through_a_server_that_the_agent_started(sandbox, tmux):
    sandbox.behave(tools=[f"tmux -L theirs new-session -d -c / '{note_pid(sandbox, 'guest')}'"])
    sandbox.spawn("a1")
    guest = pid_in(sandbox, "guest")
    assert "(tmux: server), which may serve others too" in sandbox.ok("fm-teardown", "a1").stderr
    assert is_running(guest)
    assert sandbox.ok("tmux", "-L", "theirs", "list-panes").stdout


def test_nothing_counts_through_a_shared_daemon(sandbox, tmux):
    sandbox.install_program("codex", f"#!/bin/sh\ncd /; sh -c '{note_pid(sandbox, 'served')}'; exit\n")
    sandbox.behave(tools=["exec codex app-server"])
    sandbox.spawn("a1")
    served = pid_in(sandbox, "served")
    sandbox.ok("fm-teardown", "a1")
    assert is_running(served)


def test_a_task_that_an_agent_spawned_is_not_its_tool(sandbox, tmux):
    sandbox.spawn("a1")
    spawn = f"fm-spawn b1 {sandbox.project} --harness claude; {note_pid(sandbox, 'spawned')}"
    tmux.type(pane_of(sandbox), f"!unset TMUX; export TMUX_TMPDIR={sandbox.root}/tmp; {spawn}\r")
    pid_in(sandbox, "spawned")
    server = sandbox.record("b1")["tmux_socket"]
    assert server != sandbox.record("a1")["tmux_socket"]
    assert "FM_TASK_TAG" not in sandbox.ok("tmux", "-S", server, "show-environment", "-g").stdout
    sandbox.ok("fm-teardown", "a1")
    assert sandbox.agent("b1").untouched


def test_a_persons_editor_in_another_terminal_survives_and_is_mentioned(sandbox, tmux):
    sandbox.spawn("a1")
    editor = tmux.open_window("mine", "edit", sandbox.worktree("a1"), "tail", "-f", "/dev/null", "codex")
    pid = int(tmux.show(editor, "pane_pid"))
    assert f"pid {pid} (tail)" in sandbox.ok("fm-teardown", "a1", "--force").stderr
    assert is_running(pid)


def test_teardown_from_inside_the_worktree_spares_the_callers_shell(sandbox, tmux):
    sandbox.spawn("a1")
    worktree = sandbox.worktree("a1")
    result = sandbox.ok("sh", "-c", "fm-teardown a1 && echo survived", cwd=worktree)
    assert result.stdout.splitlines()[1:] == ["survived"]
    assert "stands in the worktree" not in result.stderr
    assert not worktree.exists()


def test_teardown_typed_into_the_tasks_own_pane_finishes(sandbox, tmux):
    sandbox.spawn("a1")
    worktree = sandbox.worktree("a1")
    sandbox.ok("fm-control", "a1", "exit")
    wait_for_prompt(tmux, pane_of(sandbox))
    tmux.type(pane_of(sandbox), "fm-teardown a1\r")
    sandbox.eventually(lambda: not list((sandbox.home / "state").iterdir()))
    assert (worktree.exists(), tmux.panes()) == (False, [])


def test_work_written_as_the_agent_dies_refuses_the_teardown(sandbox, tmux):
    sandbox.behave(on_term="echo last words > late.txt")
    agent = sandbox.spawn("a1")
    result = sandbox.run("fm-teardown", "a1")
    assert (result.status, "late.txt" in result.stderr) == (1, True)
    assert "stopped the agent" in result.stderr
    assert not agent.alive
    assert (sandbox.worktree("a1") / "late.txt").exists()
    sandbox.ok("fm-control", "a1", "relaunch")


def test_teardown_kills_an_agent_that_ignores_sigterm(sandbox, tmux):
    sandbox.behave(ignore_term=True)
    agent = sandbox.spawn("a1")
    sandbox.ok("fm-teardown", "a1", env=QUICK)
    assert not agent.alive


def test_a_close_that_fails_keeps_the_record_and_the_worktree(sandbox, tmux, need):
    sandbox.spawn("a1")
    deaf = sandbox.install_program(
        "tmux", f'#!/bin/sh\ncase "$*" in *kill-pane*) exit 0;; esac\nexec {need("tmux")} "$@"\n'
    )
    result = sandbox.run("fm-teardown", "a1", "--force", "--json", env={"FM_CONTROL_SETTLE_WAIT": "1"})
    assert (result.status, result.json["error"]["stage"]) == (1, "close")
    assert sandbox.worktree("a1").exists()
    deaf.unlink()
    sandbox.ok("fm-teardown", "a1")


def test_a_stopped_server_does_not_block_teardown(sandbox, tmux):
    agent = sandbox.spawn("a1")
    tmux.stop(sandbox.record("a1"))
    sandbox.eventually(lambda: not agent.alive)
    sandbox.ok("fm-teardown", "a1")
    assert not list((sandbox.home / "state").iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="the fault is injected into the /proc reader")
def test_a_scan_that_could_not_be_completed_says_so(sandbox, tmux, pytestconfig):
    if pytestconfig.option.darwin:
        pytest.skip("macOS lists every process or none")
    agent = sandbox.spawn("a1")
    prelude = """
        from controlplane.processes import linux
        read = linux.read
        def failing(pid):
            if pid == %d:
                raise OSError(5, "Input/output error")
            return read(pid)
        linux.read = failing
    """
    result = sandbox.run(*patched(prelude % agent.pid, "fm-teardown", "a1", "--force"))
    assert (result.status, "scan is incomplete" in result.stderr, "errno 5" in result.stderr) == (
        1,
        True,
        True,
    )
    assert agent.untouched


def test_an_unrecognised_program_under_a_wrapper_script_is_not_hurried(sandbox, tmux):
    real = sandbox.install_agent("core")
    sandbox.install_program("claude", f'#!/bin/sh\n{real} "$@"\necho bye\n')
    sandbox.behave(on_term=f"sleep 2.5; touch {sandbox.root}/saved")
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    assert (sandbox.root / "saved").exists()


def test_ctrl_c_reaches_a_teardown_that_was_handed_to_a_worker(sandbox, tmux):
    sandbox.behave(ignore_term=True)
    agent = sandbox.spawn("a1")
    person = tmux.open_window("mine", "shell", sandbox.worktree("a1"))
    wait_for_prompt(tmux, person)
    tmux.type(person, "FM_CONTROL_SETTLE_WAIT=30 fm-teardown a1\r")
    sandbox.eventually(lambda: agent.events("signal"))
    tmux.type(person, "\x03")
    sandbox.eventually(lambda: "error: interrupted" in tmux.screen(person))
    assert "signalled the agent" in tmux.screen(person)
    assert status(sandbox)["failure"]["code"] == "interrupted"
    assert agent.alive


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_variable_is_found_however_large_the_environment(sandbox, padding):
    env = {**sandbox.env, "PADDING": "x" * padding, "NOT_WANTED": "1", "LAST": "here"}
    argv = [sys.executable, "-c", "print(flush=True); input()"]
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        found = [read_process(child.pid).variable(name) for name in ("LAST", "WANTED", "ABSENT")]
        child.communicate(b"\n")
    assert found == ["here", None, None]
