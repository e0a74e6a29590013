"""The commands on the double of cmux."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from controlplane.sdk import Home
from controlplane.testing.conformance import Conformance
from lab.runtimes.cmux import DoubleCmux


@pytest.fixture
def runtime(sandbox):
    return DoubleCmux(sandbox)


class TestCmux(Conformance):
    pass


def test_firstmates_oldest_record_heals_under_a_bare_title(sandbox, runtime):
    agent = sandbox.spawn("a1", "--backend", "cmux")
    runtime.relabel(sandbox.record("a1"), "fm-a1")
    sandbox.make_legacy("a1")
    sandbox.edit_record("a1", cmux_socket=None)
    sandbox.ok("fm-control", "a1", "exit")
    assert (agent.alive, sandbox.record("a1")["endpoint_task_id"]) == (False, "a1")


@pytest.mark.parametrize("shown", [True, False], ids=["shown since", "never shown"])
def test_a_restart_with_new_workspace_ids_leaves_one_workspace_and_one_agent(sandbox, runtime, shown):
    sandbox.spawn("a1", "--backend", "cmux")
    before = sandbox.record("a1")
    runtime.stop(before)
    if shown:
        runtime.start()
        runtime.change("surface.send_text", surface_id=before["cmux_surface_id"], text="claude --resume\r")
        sandbox.eventually(lambda: len(sandbox.agents()) == 2)
    sandbox.ok("fm-control", "a1", "relaunch")
    after = sandbox.record("a1")
    assert sandbox.agent("a1").untouched
    assert after["cmux_workspace_id"] != before["cmux_workspace_id"]
    assert (after["cmux_surface_id"] == before["cmux_surface_id"]) == shown
    assert runtime.titles() == [["~", Home.at(sandbox.home).scoped_label("a1")]]


def test_tasks_that_fill_a_window_are_spawned_and_torn_down_in_parallel(sandbox, runtime):
    with ThreadPoolExecutor(3) as pool:
        runtime.start()
        list(pool.map(lambda task: sandbox.spawn(task, "--backend", "cmux"), "abc"))
        runtime.change("double.close", surface_id=runtime.focus())
        list(pool.map(lambda task: sandbox.ok("fm-teardown", task), "abc"))
    assert set(*runtime.titles()) == {"Terminal"}


def test_an_app_that_turns_us_away_is_no_proof_of_absence(sandbox, runtime):
    sandbox.spawn("a1", "--backend", "cmux")
    sandbox.ok("fm-control", "a1", "exit")
    runtime.call("double.set", denied=True)
    result = sandbox.run("fm-teardown", "a1", "--force")
    assert (result.status, "socketControlMode" in result.stderr) == (1, True)
    assert sandbox.worktree("a1").exists()


def test_an_app_that_only_its_own_command_can_find_is_not_taken_for_stopped(sandbox, runtime):
    agent = sandbox.spawn("a1", "--backend", "cmux")
    runtime.socket = runtime.socket.rename(sandbox.root / "tmp/cmux.sock")
    sandbox.make_legacy("a1")
    sandbox.edit_record("a1", cmux_socket=None)
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").pid != agent.pid
    sandbox.ok("fm-teardown", "a1")
    assert runtime.titles() == [["~"]]


def test_a_task_lives_on_a_release_with_no_process_listing_and_no_surface_close(sandbox, runtime):
    runtime.start()
    runtime.call("double.set", lacks=["system.top", "surface.close"])
    sandbox.spawn("a1", "--backend", "cmux")
    sandbox.ok("fm-control", "a1", "relaunch")
    sandbox.ok("fm-teardown", "a1")
    runtime.call("double.set", lacks=[])
    assert runtime.titles() == [["~"]]
