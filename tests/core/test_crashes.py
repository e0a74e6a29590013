"""After a kill at any step, the same command finishes the job."""

import itertools
import os
import signal
import subprocess

import pytest

from tests.core.helpers import pane_of, patched, status

# The command signals itself just before its Nth effect: a rename (so every journal and record write), a
# removal, a new lock, a signal, or the start of another program.
KILL_AT = """
    import os, sys
    left = %d
    def count(event, arguments):
        global left
        effect = event in ("os.rename", "os.symlink", "os.rmdir", "subprocess.Popen")
        if event in ("os.rename", "os.remove"):
            effect = os.path.lexists(arguments[0]) and ".owner." not in str(arguments[0])
        if effect or (event == "os.kill" and arguments[1] and arguments[0] != os.getpid()):
            left -= 1
            if left == 0:
                os.kill(os.getpid(), %d)
    sys.addaudithook(count)
"""


pytestmark = pytest.mark.timeout(1200)


def killed_at_each_step(sandbox, command, prepare, number=signal.SIGKILL, stride=1):
    """Yield each step at which `command(step)` was killed, until it runs to its end."""
    for step in itertools.count(1, stride):
        prepare(step)
        result = sandbox.run(*patched(KILL_AT % (step, number), *command(step)), cwd=sandbox.project)
        if result.status == 0:
            assert step > 10
            return
        assert result.status in (-number, 128 + number), result.stderr
        yield step


def assert_tidy(sandbox, task):
    names = {path.name for path in (sandbox.home / "state").iterdir() if task in path.name}
    assert names - {f".guard-{task}"} == {f"{task}.meta", f"{task}.journal"}
    row = status(sandbox, task)
    assert (row["unfinished"], row["leftovers"]) == (None, [])
    return row


@pytest.mark.parametrize(
    ("number", "stride", "pane_gone"),
    [
        (signal.SIGKILL, 1, False),
        (signal.SIGKILL, 1, True),
        (signal.SIGINT, 1, False),
        pytest.param(signal.SIGHUP, 4, False, marks=pytest.mark.real_commands),
    ],
)
@pytest.mark.slow
def test_relaunch(sandbox, tmux, number, stride, pane_gone):
    sandbox.spawn("a1")

    def command(step):
        return "fm-control", "a1", "relaunch", "--note", f"Note {step}."

    def prepare(step):
        if pane_gone:
            agent = sandbox.agent("a1")
            tmux.close(sandbox.record("a1"))
            sandbox.eventually(lambda: not agent.alive)

    for step in killed_at_each_step(sandbox, command, prepare, number, stride):
        sandbox.ok(*command(step))
        agent = sandbox.agent("a1")
        assert agent.start["argv"][-1].endswith(f"Note {step}.")
        assert agent.untouched
        assert (sandbox.home / "data/a1/brief.md").read_text().count(f"Note {step}.") == 1
        assert tmux.panes() == [pane_of(sandbox)]
        assert assert_tidy(sandbox, "a1")["pid"] == agent.pid


@pytest.mark.slow
def test_exit(sandbox, tmux):
    sandbox.behave(tools=["exec env -u FM_TASK_TAG sleep 600"])
    sandbox.spawn("a1")
    command = ("fm-control", "a1", "exit")
    for _ in killed_at_each_step(
        sandbox, lambda _: command, lambda _: sandbox.ok("fm-control", "a1", "relaunch")
    ):
        sandbox.ok(*command)
        last = sandbox.agents()[-1]
        assert not last.alive
        assert not sandbox.run("ps", "-o", "state=", "-p", str(last.events("tool")[0]["pid"])).stdout.strip(
            "Z\n"
        )
        assert_tidy(sandbox, "a1")


@pytest.mark.slow
def test_spawn(sandbox, tmux):
    def command(step):
        return "fm-spawn", f"t{step}x", "--harness", "claude", "--prompt", "Go."

    for step in killed_at_each_step(sandbox, command, lambda _: None):
        task = f"t{step}x"
        again = sandbox.run(*command(step), cwd=sandbox.project)
        assert again.status == 0 or "already exists" in again.stderr, again.stderr
        assert sandbox.agent(task).start["argv"][-1].strip() == "Go."
        assert tmux.panes() == [pane_of(sandbox, task)]
        assert_tidy(sandbox, task)
        sandbox.ok("fm-teardown", task)


@pytest.mark.slow
def test_teardown(sandbox, tmux):
    def prepare(step):
        sandbox.spawn(f"t{step}x")
        (sandbox.worktree(f"t{step}x") / "work.txt").write_text(f"work of step {step}\n")

    def command(step):
        return "fm-teardown", f"t{step}x", "--force"

    for step in killed_at_each_step(sandbox, command, prepare):
        again = sandbox.run(*command(step))
        assert again.status == 0 or "no meta for task" in again.stderr, again.stderr
        assert not list((sandbox.home / "state").iterdir())
        assert not list((sandbox.home / "worktrees").iterdir())
        assert not tmux.panes()
        assert not any(agent.alive for agent in sandbox.agents())
        assert "work of step" not in sandbox.git(sandbox.project, "log", "-p", "-m", "--all")
        assert not list((sandbox.project / ".git").rglob("*.lock"))
        restored = sandbox.root / f"restored-{step}"
        sandbox.ok("fm-fleet", "restore", f"t{step}x", "--to", restored)
        assert (restored / "work.txt").read_text() == f"work of step {step}\n"


def test_a_launcher_that_was_never_run_is_revoked(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    shell = int(tmux.show(pane_of(sandbox), "pane_pid"))
    prelude = f"""
        import os, signal
        from fm_backend_tmux import TmuxBackend
        send = TmuxBackend.send
        def send_to_a_frozen_shell(self, server, pane, data):
            if b"/bin/sh" in data:
                self._run(server, "send-keys", "-t", pane.id, "read line < {sandbox.root}/gate", "Enter")
            send(self, server, pane, data)
            if b"/bin/sh" in data:
                os.kill(os.getpid(), signal.SIGKILL)
        TmuxBackend.send = send_to_a_frozen_shell
    """
    os.mkfifo(sandbox.root / "gate")
    assert sandbox.run(*patched(prelude, "fm-control", "a1", "relaunch")).status == -signal.SIGKILL
    assert "the launcher" in status(sandbox)["leftovers"][0]
    sandbox.ok("fm-control", "a1", "exit")
    (sandbox.root / "gate").write_text("go\n")
    sandbox.eventually(lambda: "No such file" in tmux.screen(pane_of(sandbox)))
    assert len(sandbox.agents()) == 1
    assert int(tmux.show(pane_of(sandbox), "pane_pid")) == shell


def test_a_cleanup_that_fails_is_kept_and_blocks_a_launch(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.behave(delay=600)
    powerless = """
        import os
        from controlplane.processes.table import Process
        send = Process.signal
        Process.signal = lambda self, *numbers: None if self.pid != %d else send(self, *numbers)
    """
    relaunch = patched(powerless % sandbox.agent("a1").pid, "fm-control", "a1", "relaunch")
    env = {"FM_CONTROL_LAUNCH_WAIT": "3", "FM_CONTROL_SETTLE_WAIT": "1", "FM_CONTROL_EXIT_WAIT": "3"}
    first = sandbox.run(*relaunch, env=env).stderr
    assert first.startswith("error: no running agent could be confirmed")
    assert "cleaning up failed too" in first
    assert "left over: the half-started pid" in first
    assert "half-started" in status(sandbox)["leftovers"][0]

    sandbox.behave()
    assert "cleanup failed again" in sandbox.run(*relaunch, env=env).stderr
    assert len(sandbox.agents()) == 2
    sandbox.ok("fm-control", "a1", "relaunch")
    assert [agent.alive for agent in sandbox.agents()] == [False, False, True]


def test_a_journal_never_applies_to_a_later_task(sandbox, tmux):
    sandbox.behave(ignore_term=True)
    old = sandbox.spawn("a1")
    sandbox.run("fm-control", "a1", "exit", env={"FM_CONTROL_EXIT_WAIT": "0.2"})
    journal = (sandbox.home / "state/a1.journal").read_bytes()
    assert str(old.pid).encode() in journal
    # The id goes to a new task, elsewhere, with the old journal left in place.
    other = sandbox.root / "elsewhere"
    other.mkdir()
    (sandbox.home / "state/a1.meta").write_text(
        f"window=x:fm-a1\nworktree={other}\nproject={other}\nharness=claude\n"
    )
    assert not status(sandbox)["unfinished"]
    assert sandbox.ok("fm-control", "a1", "exit", "--force").stdout.startswith("endpoint-gone")
    assert old.alive


def test_of_many_racing_commands_one_acts(sandbox, tmux):
    gate = sandbox.root / "gate"
    sandbox.behave(on_term=f"until [ -e {gate} ]; do sleep 0.05; done")
    sandbox.spawn("a1")
    racers = [
        subprocess.Popen(["fm-control", "a1", "relaunch"], env=sandbox.env, stderr=subprocess.PIPE, text=True)
        for _ in range(6)
    ]
    sandbox.eventually(lambda: sum(racer.poll() is not None for racer in racers) == 5)
    [winner] = [racer for racer in racers if racer.poll() is None]
    gate.touch()
    for racer in racers:
        told = racer.communicate()[1]
        assert racer.returncode == (racer is not winner)
        if racer is not winner:
            assert "another lifecycle action is already running for task a1" in told
            assert f"pid {winner.pid} " in told
    assert len(sandbox.agents()) == 2


def test_two_tasks_that_race_for_one_worktree_start_one_agent(sandbox, tmux):
    gate, shared = sandbox.root / "gate", sandbox.root / "shared"
    sandbox.git(sandbox.project, "worktree", "add", "-qb", "feature", str(shared))
    (sandbox.root / "user/.bashrc").write_text(f"until [ -e {gate} ]; do sleep 0.05; done\n")
    adopt = ["--harness", "claude", "--worktree", shared]
    with subprocess.Popen(["fm-spawn", "a1", *adopt], env=sandbox.env) as first:
        sandbox.eventually(tmux.panes)
        second = sandbox.run("fm-spawn", "b1", *adopt, env={"FM_CONTROL_LAUNCH_WAIT": "2"})
        gate.touch()
    assert "another command is starting an agent" in second.stderr
    assert (first.returncode, len(sandbox.agents())) == (0, 1)


def test_teardown_clears_the_locks_of_a_killed_relaunch(sandbox, tmux):
    sandbox.spawn("a1")
    killed = sandbox.run(*patched(KILL_AT % (8, signal.SIGKILL), "fm-control", "a1", "relaunch"))
    assert killed.status == -signal.SIGKILL
    assert (sandbox.home / "state/.spawn-a1.lock").is_symlink()
    sandbox.ok("fm-teardown", "a1")
    assert not list((sandbox.home / "state").iterdir())
