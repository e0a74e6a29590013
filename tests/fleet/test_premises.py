"""A task that has changed since it was picked is left alone."""

import json

import psutil
import pytest

from controlplane.verbs.premise import STALE
from tests.fleet.test_status import HARNESS


def assuming(**premise):
    return {"FM_PREMISES": json.dumps({"a": premise})}


def land(sandbox, task):
    (sandbox.worktree(task) / task).write_text("work\n")
    sandbox.git(sandbox.worktree(task), "add", ".")
    sandbox.git(sandbox.worktree(task), "commit", "-qm", "Work")
    sandbox.git(sandbox.project, "merge", "-q", sandbox.git(sandbox.worktree(task), "rev-parse", "HEAD"))


def test_each_condition_refuses_and_one_that_holds_does_not(sandbox, tmux):
    agent = sandbox.spawn("a")
    for premise in (
        {"instance": "another"},
        {"backend": "zellij"},
        {"harness": "codex"},
        {"intent": "asleep"},
        {"landed": True},
        {"pane_gone": True},
        {"stopped": True},
        {"idle_for": 3600},
    ):
        refused = sandbox.run("fm-control", "a", "exit", "--json", env=assuming(**premise))
        assert refused.json["error"]["code"] == STALE, premise
    assert sandbox.run("fm-control", "a", "exit", env=assuming(of_a_later_release=True)).status == 2
    assert agent.untouched

    true = {"instance": sandbox.record("a")["fm_instance"], "harness": "claude", "intent": "running"}
    sandbox.ok("fm-control", "a", "exit", env=assuming(**true, backend="tmux", no_turn=True))
    assert not agent.alive


@pytest.mark.parametrize("where", [[], ["--host", "."]])
def test_teardown_spares_a_new_task_that_took_the_id_while_it_asked(sandbox, tmux, console, where):
    sandbox.spawn("a")
    asking = console("fm-fleet", "teardown", "a", *where)
    asking.expect("[y/N]")
    sandbox.ok("fm-teardown", "a")
    newcomer = sandbox.spawn("a")
    asking.type("y\r")

    assert asking.wait() == 0
    assert "another task has its id now" in asking.output
    assert newcomer.untouched


def test_teardown_of_landed_tasks_spares_a_turn_that_began_while_it_asked(
    sandbox, tmux, console, rows, configure
):
    configure(HARNESS)
    sandbox.install_agent("helper")
    agent = sandbox.spawn("a", "--harness", "helper")
    land(sandbox, "a")
    asking = console("fm-fleet", "teardown", "--landed")
    asking.expect("Tear down 1 task? [y/N]")
    with open(psutil.Process(agent.pid).terminal(), "w") as screen:
        screen.write("thinking")
    sandbox.eventually(lambda: rows()["a"]["activity"] == "working")
    asking.type("y\r")

    assert asking.wait() == 0
    assert "skipped a: its agent has begun a turn meanwhile" in asking.output
    assert agent.untouched


def test_recover_leaves_a_task_that_was_stopped_while_it_waited_its_turn(sandbox, tmux):
    for task in "ab":
        sandbox.spawn(task)
        tmux.close(sandbox.record(task))
    script = """if True:
        import subprocess
        from controlplane import Fleet

        def stop_the_second(event):
            if event.message.endswith("0/2: a"):
                subprocess.run(["fm-control", "b", "exit"], check=True, capture_output=True)

        print(*(each.outcome for each in Fleet(on_event=stop_the_second).recover(jobs=1).results))
    """
    assert sandbox.ok("python", "-c", script).stdout == "done skipped\n"
    assert not any(agent.alive for agent in sandbox.agents(sandbox.worktree("b")))
