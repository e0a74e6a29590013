"""The commands on zellij: on the double, and on each real release on PATH."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from controlplane.processes.table import find_pinned
from controlplane.sdk import Home
from controlplane.testing.conformance import Conformance
from lab.runtimes.zellij import every_zellij, private_zellij
from tests.core.helpers import patched

UNBOUND = "legacy Zellij endpoint metadata for task a1 lacks an exact task binding"


@pytest.fixture(params=every_zellij())
def zellij(request, sandbox, need):
    if request.param == "missing":
        need("zellij")
    return private_zellij(sandbox, request.param)


@pytest.mark.slow
class TestZellij(Conformance):
    @pytest.fixture
    def runtime(self, zellij):
        return zellij


def spawn(sandbox, task="a1"):
    return sandbox.spawn(task, "--backend", "zellij")


def scoped(sandbox, task="a1"):
    return Home.at(sandbox.home).scoped_label(task)


def endpoint(sandbox):
    return sandbox.ok("fm-control", "a1", "status", "--json").json["endpoint"]


@pytest.mark.parametrize("title", ["scoped", "bare"])
def test_firstmates_record_heals_under_either_title(sandbox, zellij, title):
    agent = spawn(sandbox)
    assert scoped(sandbox) in zellij.tab_names()
    if title == "bare":
        zellij.relabel(sandbox.record("a1"), "fm-a1")
    sandbox.make_legacy("a1")
    sandbox.edit_record("a1", zellij_socket_dir=None)
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.record("a1").exact("endpoint_task_id") == "a1"
    assert not agent.alive
    assert sandbox.agent("a1").untouched


def test_a_bare_title_proves_nothing_beside_a_scoped_one(sandbox, zellij):
    agent = spawn(sandbox)
    record = sandbox.record("a1")
    zellij.relabel(record, "fm-a1")
    zellij.add_decoy(record, scoped(sandbox))
    sandbox.make_legacy("a1")
    stored = sandbox.stored()
    assert UNBOUND in sandbox.run("fm-control", "a1", "exit").stderr
    assert sandbox.stored() == stored
    assert agent.untouched


def test_a_legacy_record_whose_pane_is_in_another_tab_refuses(sandbox, zellij):
    other, agent = spawn(sandbox, "a10"), spawn(sandbox)
    theirs = sandbox.record("a10")
    sandbox.make_legacy("a1")
    sandbox.edit_record("a1", window=theirs["window"], zellij_pane_id=theirs["zellij_pane_id"])
    stored = sandbox.stored()
    assert UNBOUND in sandbox.run("fm-teardown", "a1", "--force").stderr
    assert sandbox.stored() == stored
    assert (agent.untouched, other.untouched) == (True, True)


def test_ids_that_a_new_server_gave_to_another_task_are_foreign(sandbox, zellij):
    spawn(sandbox)
    mine = sandbox.record("a1")
    zellij.stop(mine)
    other = spawn(sandbox, "b2")
    keys = ("window", "zellij_tab_id", "zellij_pane_id")
    assert [sandbox.record("b2")[key] for key in keys] == [mine[key] for key in keys]
    assert endpoint(sandbox) == "foreign"
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.record("a1")["window"] != mine["window"]
    sandbox.ok("fm-teardown", "a1")
    assert other.untouched


def test_a_resurrected_session_never_yields_a_second_agent(sandbox, zellij):
    zellij.configure(resurrect=True)
    for task in ("gone", "a1", "b2"):
        spawn(sandbox, task)
    sandbox.ok("fm-teardown", "gone")  # so that the others come back with each other's ids
    assert scoped(sandbox, "gone") not in zellij.tab_names()
    zellij.await_saved_commands(2)
    zellij.stop(sandbox.record("a1"))
    for task in ("a1", "b2"):
        sandbox.ok("fm-control", task, "relaunch")
    for task in ("a1", "b2"):
        assert len(sandbox.agents(sandbox.worktree(task))) == 2
        assert sandbox.agent(task).untouched
    assert sorted(zellij.tab_names()) == sorted(["Tab #1", scoped(sandbox), scoped(sandbox, "b2")])


def test_a_teardown_killed_as_the_pane_closes_leaves_no_shell_behind(sandbox, zellij):
    other = spawn(sandbox, "b2")
    spawn(sandbox)
    shell = sandbox.record("a1")["fm_pane"]
    prelude = """
        import os
        from fm_backend_zellij import socket_driver
        socket_driver.hang_up = lambda *_: os._exit(9)
    """
    if sandbox.run(*patched(prelude, "fm-teardown", "a1")).status == 0:
        pytest.skip("this zellij hangs up by itself")
    assert find_pinned(shell)
    sandbox.ok("fm-teardown", "a1")
    assert not find_pinned(shell)
    assert other.untouched


def test_the_callers_environment_never_redirects_a_verb(sandbox, zellij):
    agent = spawn(sandbox)
    elsewhere = {
        "ZELLIJ_SOCKET_DIR": str(sandbox.root / "run/other"),
        "XDG_CACHE_HOME": str(sandbox.root / "cache"),
        "FM_ZELLIJ_SESSION": "other",
        "ZELLIJ_SESSION_NAME": "other",
        "ZELLIJ_PANE_ID": "0",
    }
    sandbox.ok("fm-control", "a1", "interrupt", env=elsewhere)
    sandbox.eventually(lambda: agent.received == b"\x1b")
    zellij.close(sandbox.record("a1"))
    sandbox.eventually(lambda: not agent.alive)
    sandbox.ok("fm-control", "a1", "relaunch", env=elsewhere)
    assert scoped(sandbox) in zellij.tab_names()
    assert not os.path.exists(elsewhere["ZELLIJ_SOCKET_DIR"])


def test_spawn_inside_zellij_uses_that_session(sandbox, zellij):
    sandbox.ok(
        "fm-spawn",
        "a0",
        "--backend=zellij",
        "--harness=claude",
        "--prompt=Go.",
        cwd=sandbox.project,
        env={"FM_ZELLIJ_SESSION": "mine"},
    )
    sandbox.env.update(ZELLIJ="0", ZELLIJ_SESSION_NAME="mine", ZELLIJ_PANE_ID="0")
    sandbox.spawn("a1")
    assert (sandbox.record("a1")["backend"], sandbox.record("a1")["zellij_session"]) == ("zellij", "mine")


def test_several_spawns_at_once_share_one_new_session(sandbox, zellij):
    tasks = ["a1", "b2", "c3", "d4"]
    with ThreadPoolExecutor(len(tasks)) as pool:
        agents = list(pool.map(lambda task: spawn(sandbox, task), tasks))
    assert all(agent.untouched for agent in agents)
    assert len({sandbox.record(task)["window"] for task in tasks}) == len(tasks)
    assert sorted(zellij.tab_names()) == ["Tab #1", *(scoped(sandbox, task) for task in tasks)]


@pytest.mark.parametrize("release", [name for name in every_zellij() if name not in ("double", "missing")])
def test_two_people_each_keep_their_tab_through_a_spawn(sandbox, release):
    zellij = private_zellij(sandbox, release)
    agent = spawn(sandbox)
    first, pane = zellij.attach(), sandbox.record("a1")["zellij_pane_id"]
    zellij.action("go-to-tab", "2")
    sandbox.eventually(lambda: zellij.focused_panes() == [pane])
    zellij.person = None
    second = zellij.attach()
    # zellij's own commands act for whoever typed last, or on 0.43 for the first to come.
    sandbox.eventually(lambda: first.write(b"1") or agent.received)
    zellij.action("go-to-tab", "1")
    sandbox.eventually(lambda: len(set(zellij.focused_panes())) == 2)
    sandbox.eventually(lambda: second.write(b"2") or b"2" in agent.received)
    before = zellij.focused_panes()
    spawn(sandbox, "b2")
    assert zellij.focused_panes() == before


# The command kills itself once the named method of its driver has returned.
KILL_AFTER = """
import importlib.metadata, os, sys
from fm_backend_zellij.cli_driver import CliDriver
from fm_backend_zellij.socket_driver import SocketDriver
for driver in (CliDriver, SocketDriver):
    def fatal(*arguments, method=getattr(driver, sys.argv[1])):
        method(*arguments)
        os.kill(os.getpid(), 9)
    setattr(driver, sys.argv[1], fatal)
del sys.argv[1]
importlib.metadata.entry_points(group="console_scripts")["fm-spawn"].load()()
"""


@pytest.mark.parametrize("method", ["_open_tab", "create", "send"])
def test_a_killed_spawn_is_finished_and_leaves_no_tab_but_a_strangers(sandbox, zellij, method):
    # Neither the directory nor the number of panes tells the task's tab from another.
    zellij.configure(tab="pane; pane;")
    with (sandbox.root / "user/.bashrc").open("a") as file:
        file.write("cd /\n")
    arguments = ("a1", "app", "--harness=claude", "--backend=zellij")
    assert sandbox.run(sys.executable, "-c", KILL_AFTER, method, *arguments).status == -9
    sandbox.eventually(lambda: len(zellij.tab_names()) == 2)
    stranger = zellij.open_pane("new-tab", f"--name={scoped(sandbox)}", "--cwd", sandbox.root)
    sandbox.ok("fm-spawn", *arguments)
    assert sandbox.agent("a1").untouched
    assert zellij.tab_names() == ["Tab #1", scoped(sandbox), scoped(sandbox)]
    sandbox.ok("fm-teardown", "a1")
    sandbox.eventually(lambda: zellij.tab_names() == ["Tab #1", scoped(sandbox)])
    assert stranger in zellij.shells()


def test_a_spawn_with_nobody_attached_gets_one_tab_and_one_shell(sandbox, zellij):
    spawn(sandbox)
    assert (zellij.tab_names(), len(zellij.shells())) == (["Tab #1", scoped(sandbox)], 2)


def test_a_release_whose_new_tab_takes_the_focus_gives_it_back(sandbox):
    zellij = private_zellij(sandbox, "double")
    sandbox.env["ZELLIJ_DOUBLE_LINE"] = "0.44"
    spawn(sandbox, "a10")
    before = zellij.focus(sandbox.record("a10"))
    spawn(sandbox)
    assert (zellij.focused_panes(), len(zellij.tab_names())) == (before, 3)


def test_a_large_session_has_time_to_list_its_panes(sandbox):
    zellij = private_zellij(sandbox, "double")
    sandbox.env["ZELLIJ_DOUBLE_PANE_DELAY"] = "0.2"
    spawn(sandbox)
    for number in range(14):
        zellij.add_decoy(sandbox.record("a1"), str(number))
    sandbox.env["FM_CONTROL_RUNTIME_WAIT"] = "3"
    assert endpoint(sandbox) == "present"
