"""A rerun takes over from a killed command: nothing of that one runs on, and no check is skipped."""

import json
import subprocess

import pytest

from tests.core.helpers import is_running, patched, status

SPAWN = ("fm-spawn", "a1", "app", "--harness=claude", "--prompt=Go.")
KILLED_ONCE_LAUNCHED = """
    import os
    from controlplane.agents import start
    start.confirm_up = lambda *_: os.kill(os.getpid(), 9)
"""
MUCH_LATER = """
    import time
    now = time.time
    time.time = lambda: now() + 3600
"""


def test_a_set_up_command_does_not_run_on_beside_the_rerun(sandbox, tmux):
    first, beside = sandbox.root / "first", sandbox.root / "beside"
    setup = f"""
        [ -e {first} ] || {{ echo $$ >{first}; kill -9 $PPID; exec sleep 300; }}
        ps -o state= -p $(cat {first}) >{beside} || true
    """
    (sandbox.home / "config").mkdir()
    (sandbox.home / "config/controlplane.toml").write_text(f"projects.app.setup = {json.dumps(setup)}")
    assert sandbox.run(*SPAWN).status == -9
    sandbox.ok(*SPAWN, env={"FM_CONTROL_SETTLE_WAIT": "1"})
    assert (beside.read_text().strip("Z\n"), is_running(int(first.read_text()))) == ("", False)


def test_a_checkout_hook_ends_before_the_rerun_begins(sandbox, tmux):
    order, hook = sandbox.root / "order", sandbox.project / ".git/hooks/post-checkout"
    hook.parent.mkdir()
    kill = f"kill -9 $(cat {sandbox.home}/state/.control-a1.lock/pid)"
    hook.write_text(f"[ -e {order} ] || {{ {kill}; sleep 1; }}\necho $1 $3 >>{order}\n")
    hook.chmod(0o755)
    assert sandbox.run(*SPAWN).status == -9
    assert "waiting for pid" in sandbox.ok(*SPAWN).stderr
    assert order.read_text() == f"{'0' * 40} 1\n" * 2


def test_a_late_rerun_of_spawn_leaves_the_working_agent_alone(sandbox, tmux):
    assert sandbox.run(*patched(KILLED_ONCE_LAUNCHED, *SPAWN)).status == -9
    [agent] = sandbox.eventually(lambda: [each for each in sandbox.agents() if each.events("ready")])
    assert sandbox.ok(*patched(MUCH_LATER, *SPAWN), "--json").json["pid"] == agent.pid
    assert (agent.untouched, status(sandbox)["unfinished"]) == (True, None)


def test_a_rerun_of_spawn_passes_the_gates(sandbox, tmux):
    assert sandbox.run(*patched(KILLED_ONCE_LAUNCHED, *SPAWN)).status == -9
    gate = """
        from controlplane import firstmate, sdk
        @sdk.hookimpl
        def refuse(call):
            raise sdk.Refusal("closed", "the gate is closed")
        firstmate.fm_check = refuse
    """
    assert "the gate is closed" in sandbox.run(*patched(gate, *SPAWN)).stderr


def test_a_spawn_that_was_not_undone_is_forgotten_once_the_task_runs(sandbox, tmux, need):
    sandbox.behave(die=1)
    deaf = sandbox.install_program(
        "tmux", f'#!/bin/sh\ncase "$*" in *kill-pane*) exit;; esac\nexec {need("tmux")} "$@"\n'
    )
    assert "undoing the spawn failed" in sandbox.run(*SPAWN, env={"FM_CONTROL_SETTLE_WAIT": "1"}).stderr
    deaf.unlink()
    sandbox.behave(ignore_term=True)
    sandbox.ok("fm-control", "a1", "relaunch")
    sandbox.run("fm-control", "a1", "exit", env={"FM_CONTROL_EXIT_WAIT": "0.1"})
    findings = sandbox.run("fm-fleet", "doctor", "--json").json["findings"]
    assert [each["fix"] for each in findings] == ["fm-control a1 exit"]


def test_the_workers_of_a_killed_bulk_verb_end_with_it(sandbox, tmux):
    sandbox.behave(ignore_term=True)
    agent = sandbox.spawn("a1")
    with subprocess.Popen(["fm-fleet", "exit", "--all"], env=sandbox.env) as bulk:
        sandbox.eventually(lambda: agent.events("signal"))
        bulk.kill()
    sandbox.eventually(lambda: not status(sandbox)["busy"], 10)
    sandbox.ok("fm-fleet", "exit", "--all", "--force", env={"FM_CONTROL_SETTLE_WAIT": "0.2"})
    assert not agent.alive


@pytest.mark.parametrize(
    ("command", "dies"),
    [
        (SPAWN, "write = Journal._write; Journal._write = lambda *given: (write(*given), die())"),
        (("fm-teardown", "a1"), "Journal.remove = die"),
    ],
    ids=["spawn", "teardown"],
)
def test_a_teardown_that_finds_only_a_journal_is_in_the_history(sandbox, tmux, command, dies):
    if command != SPAWN:
        sandbox.ok(*SPAWN)
    prelude = "import os\nfrom controlplane.store.journal import Journal\n"
    prelude += f"def die(*_): os.kill(os.getpid(), 9)\n{dies}"
    assert sandbox.run(*patched(prelude, *command)).status == -9
    assert not (sandbox.home / "state/a1.meta").exists()
    sandbox.ok("fm-teardown", "a1")
    last = sandbox.ok("fm-control", "a1", "log", "--json").json["events"][-1]
    assert (last["verb"], last["event"]) == ("teardown", "complete")


@pytest.mark.parametrize("then", [SPAWN, ("fm-teardown", "a1", "--force")], ids=["spawn", "teardown"])
@pytest.mark.parametrize("failing", ["_write_brief", "launch"], ids=["no record", "record"])
def test_an_undoing_killed_as_it_moves_the_worktree_is_finished(sandbox, tmux, failing, then):
    prelude = f"""
        import os
        from controlplane.errors import ControlError
        from controlplane.verbs.spawn import steps
        from controlplane.worktrees import aside
        real = steps.{failing}
        def fail(task, *given):
            real(task, *given)
            with open(task.record["worktree"] + "/notes", "w") as file:
                file.write("keep")
            raise ControlError("broken", "it broke")
        steps.{failing} = fail
        aside._tell_git = lambda *_: os.kill(os.getpid(), 9)
    """
    assert sandbox.run(*patched(prelude, *SPAWN)).status == -9
    assert (sandbox.home / "state/a1.meta").exists() == (failing == "launch")
    sandbox.ok(*then)
    assert [each.name for each in (sandbox.home / "worktrees").iterdir()] == (["a1"] if then == SPAWN else [])
    assert (sandbox.home / "data/a1/rescues/1/files/notes").read_text() == "keep"


def test_a_spawn_that_undoes_an_earlier_one_and_then_fails_says_so(sandbox, tmux):
    dying = """
        import os
        from controlplane.verbs.spawn import steps
        steps.launch = lambda *_: os.kill(os.getpid(), 9)
    """
    assert sandbox.run(*patched(dying, *SPAWN)).status == -9
    sandbox.behave(die=1)
    assert sandbox.run(*SPAWN, "--json").json["changes"] == ["undid an unfinished spawn"]


def test_ctrl_c_just_after_a_change_does_not_say_that_nothing_was_changed(sandbox, tmux):
    prelude = """
        from controlplane.worktrees import provision
        real = provision.create
        def interrupted(call):
            real(call)
            raise KeyboardInterrupt
        provision.create = interrupted
    """
    done = sandbox.run(*patched(prelude, *SPAWN))
    assert (done.status, "Nothing was changed" in done.stderr) == (130, False)
