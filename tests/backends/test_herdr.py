"""The commands on herdr: the double, and a real herdr when one is on PATH."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from controlplane.testing.conformance import Conformance
from lab.runtimes.herdr import DoubleHerdr, RealHerdr


@pytest.fixture(params=[DoubleHerdr, RealHerdr], ids=["double", "real"])
def runtime(request, sandbox):
    if request.param is RealHerdr and not shutil.which("herdr"):
        pytest.skip("herdr is not installed")
    return request.param(sandbox)


class TestHerdr(Conformance):
    pass


@pytest.fixture
def secondmate(sandbox, runtime):
    """The agent of `ops`, started by hand in pane wW:p2, with the record that an old firstmate wrote."""
    home = sandbox.make_project(sandbox.root / "ops")
    for folder in ("bin", "state", "data"):
        (home / folder).mkdir()
    (home / ".fm-secondmate-home").write_text("ops\n")
    (home / "AGENTS.md").write_text("A secondmate.\n")
    (home / "data/charter.md").write_text("Keep the lights on.\n")
    (sandbox.home / "data/ops").mkdir(parents=True)
    (sandbox.home / "data/ops/brief.md").write_text("Keep the lights on.\n")

    runtime.start()
    runtime.open_workspace("2ndmate-ops", sandbox.root)
    runtime.stop()
    saved = runtime.socket.with_name("session.json")
    saved.write_text(re.sub(r'"w1(?=[":])', '"wW', saved.read_text()))
    runtime.start()
    pane = runtime.call("tab.create", workspace_id="wW", cwd=str(home), label="fm-ops")["root_pane"]
    assert pane["pane_id"] == "wW:p2"
    runtime.call("pane.send_text", pane_id="wW:p2", text="claude\r")
    (sandbox.home / "state/ops.meta").write_text(
        f"window=personal:wW:p2\nworktree={home}\nproject={home}\nharness=claude\nkind=secondmate\n"
        "mode=secondmate\nyolo=off\nmodel=default\neffort=default\nbackend=herdr\nherdr_session=personal\n"
        f"herdr_workspace_id=wW\nherdr_tab_id=wW:t2\nherdr_pane_id=wW:p2\nhome={home}\nprojects=app\n"
    )
    [agent] = sandbox.eventually(lambda: sandbox.agents(home))
    sandbox.eventually(lambda: agent.events("ready"))
    return agent


def test_a_legacy_secondmate_is_relaunched_and_bound_once(sandbox, runtime, secondmate):
    result = sandbox.ok("fm-control", "ops", "relaunch")
    assert "backend=herdr endpoint=personal:wW:p2 " in result.stdout
    assert not secondmate.alive
    assert sandbox.agent("ops").untouched
    healed = sandbox.record("ops")
    assert (healed.exact("endpoint_task_id"), healed["window"]) == ("ops", "personal:wW:p2")

    with runtime.overheard() as exchanges:
        assert sandbox.ok("fm-control", "ops", "rebind").stdout.startswith("already-bound ops ")
        assert exchanges == []
        sandbox.ok("fm-control", "ops", "status")
        assert exchanges
    assert sandbox.record("ops").text == healed.text


def test_a_legacy_secondmate_heals_through_teardown(sandbox, runtime, secondmate):
    assert "bound the legacy record of ops" in sandbox.ok("fm-teardown", "ops", "--force").stderr
    assert not secondmate.alive
    assert not (sandbox.home / "state/ops.meta").exists()
    assert runtime.labels() == ["2ndmate-ops"]


def test_a_legacy_secondmate_is_refused_until_its_label_is_back(sandbox, runtime, secondmate):
    record, stored = sandbox.record("ops"), sandbox.stored()
    runtime.relabel(record, "notes")
    result = sandbox.run("fm-control", "ops", "exit")
    assert result.stderr.startswith(
        "REFUSED: legacy Herdr endpoint metadata for task ops lacks an exact task binding; preserving task"
    )
    assert (result.status, sandbox.stored(), secondmate.untouched) == (1, stored, True)
    runtime.relabel(record, "fm-ops")
    assert sandbox.ok("fm-control", "ops", "exit").stdout.startswith("stopped ops ")
    assert sandbox.record("ops").exact("endpoint_task_id") == "ops"


@pytest.mark.parametrize("label", ["fm-b2", "fm-a1"], ids=["another task", "another home's a1"])
def test_ids_that_a_restart_gave_away_are_foreign(sandbox, runtime, label):
    sandbox.spawn("a1", "--backend", "herdr")
    record = sandbox.record("a1")
    runtime.close(record)
    runtime.stop()
    runtime.start()
    workspace = runtime.open_workspace("mine", sandbox.root)["workspace_id"]
    pane = runtime.call("tab.create", workspace_id=workspace, cwd=str(sandbox.project), label=label)[
        "root_pane"
    ]
    assert (pane["pane_id"], pane["tab_id"]) == (record["herdr_pane_id"], record["herdr_tab_id"])
    runtime.call("pane.send_text", pane_id=pane["pane_id"], text="claude\r")
    [stranger] = sandbox.eventually(lambda: sandbox.agents(sandbox.project))

    assert sandbox.run("fm-control", "a1", "status", "--json").json["endpoint"] == "foreign"
    assert sandbox.run("fm-control", "a1", "interrupt").status == 1
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("endpoint-gone a1 ")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.record("a1")["herdr_pane_id"] != pane["pane_id"]
    sandbox.ok("fm-teardown", "a1")
    assert stranger.untouched
    assert runtime.labels() == ["mine", label]


@pytest.fixture
def stopped_with_a_conversation(sandbox, runtime):
    sandbox.spawn("a1", "--backend", "herdr")
    record = sandbox.record("a1")
    runtime.report_conversation(record["herdr_pane_id"], "c0ffee")
    runtime.stop()
    return record


def test_a_restart_that_resumes_the_agent_yields_no_second_one(sandbox, runtime, stopped_with_a_conversation):
    # The resumed agent may be stopped before it has written its own log.
    (sandbox.root / "user/.bashrc").write_text('claude() { echo "$@" >>~/typed; command claude "$@"; }\n')
    sandbox.ok("fm-control", "a1", "relaunch", "--note", "Carry on.")
    assert (sandbox.root / "user/typed").read_text() == "--resume c0ffee\n"
    replacement = sandbox.agent("a1")
    assert "Carry on." in replacement.start["argv"][-1]
    assert [job.pid for job in psutil.Process(replacement.pid).parent().children()] == [replacement.pid]
    assert sandbox.record("a1")["window"] == stopped_with_a_conversation["window"]
    assert runtime.labels() == ["fm-a1"]


@pytest.mark.usefixtures("stopped_with_a_conversation")
def test_an_abandoned_tab_that_comes_back_yields_no_second_agent(sandbox):
    sandbox.ok("fm-control", "a1", "rebind", "--abandon")
    result = sandbox.run("fm-control", "a1", "relaunch")
    [resumed] = sandbox.eventually(lambda: sandbox.agents(sandbox.worktree("a1"))[1:])
    assert (result.status, f"pid {resumed.pid} " in result.stderr) == (1, True), result.stderr
    assert (resumed.start["argv"][1], resumed.untouched) == ("--resume", True)


def test_a_pane_moved_to_another_workspace_is_followed_only_if_pinned(sandbox, runtime):
    agent = sandbox.spawn("a1", "--backend", "herdr")
    record = sandbox.record("a1")
    mine = runtime.open_workspace("mine", sandbox.root)["workspace_id"]
    runtime.move_to(record, mine)
    sandbox.edit_record("a1", fm_tag=None)
    assert sandbox.run("fm-control", "a1", "relaunch").status == 1
    assert agent.untouched
    record.write()
    sandbox.ok("fm-control", "a1", "relaunch")
    assert (sandbox.record("a1")["herdr_workspace_id"], sandbox.record("a1")["fm_pane"]) == (
        mine,
        record["fm_pane"],
    )


def test_parallel_spawns_and_teardowns_all_succeed(sandbox, runtime):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda task: sandbox.spawn(task, "--backend", "herdr"), "abcd"))
        assert runtime.labels("workspaces") == ["firstmate"]
        list(pool.map(lambda task: sandbox.ok("fm-teardown", task), "abcd"))
    assert runtime.labels() == []


def test_spawn_picks_the_herdr_that_it_runs_inside(sandbox, runtime):
    runtime.start()
    own = runtime.open_workspace("mine", sandbox.root)
    sandbox.env.update(HERDR_ENV="1", HERDR_SOCKET_PATH=str(runtime.socket), HERDR_PANE_ID=own["pane_id"])
    del sandbox.env["HERDR_SESSION"]
    sandbox.spawn("a1")
    assert sandbox.record("a1")["window"] == f"personal:{own['workspace_id']}:p2"


def test_settings_choose_the_session_and_the_workspace(sandbox, runtime):
    (sandbox.home / "config").mkdir()
    settings = '[plugins.herdr]\nsession = "personal"\nworkspace = "crew"\n'
    (sandbox.home / "config/controlplane.toml").write_text(settings)
    sandbox.env["HERDR_SESSION"] = "other"
    sandbox.spawn("a1", "--backend", "herdr")
    assert runtime.labels("workspaces") == ["crew"]
