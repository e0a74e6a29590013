"""The herdr backend, called directly, against the double and against a real herdr."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from controlplane.sdk import ControlError, Malformed, Record, RuntimeUnknown, Unproven
from fm_backend_herdr import HerdrBackend
from lab.runtimes.herdr import DoubleHerdr, RealHerdr

EMPTY = Record(Path("a1.meta"))
LEGACY = EMPTY.changed(
    {
        "window": "personal:wW:p2",
        "herdr_session": "personal",
        "herdr_workspace_id": "wW",
        "herdr_tab_id": "wW:t2",
        "herdr_pane_id": "wW:p2",
    }
)
on_the_double = pytest.mark.parametrize("herdr", ["double"], indirect=True)


@pytest.fixture(params=["double", "real"])
def herdr(request, sandbox):
    if request.param == "real" and not shutil.which("herdr"):
        pytest.skip("herdr is not installed")
    return (RealHerdr if request.param == "real" else DoubleHerdr)(sandbox)


@pytest.fixture
def backend(herdr):
    with herdr.driven_by(HerdrBackend) as backend:
        yield backend


@pytest.fixture
def server(herdr):
    return str(herdr.socket)


@pytest.fixture
def open_task(backend, server, sandbox):
    def open_task(task):
        backend.start(server, EMPTY)
        pane = backend.create(server, f"fm-{task}", sandbox.project, EMPTY)
        return pane, EMPTY.changed({**backend.bind(task, server, pane), "worktree": str(sandbox.project)})

    return open_task


@on_the_double
@pytest.mark.parametrize(
    "change",
    [
        {"window": "personal:wW:p3"},
        {"window": "other:wW:p2"},
        {"herdr_tab_id": None},
        {"herdr_workspace_id": "w W"},
        {"herdr_session": "..", "window": "..:wW:p2"},
        {"herdr_socket": "herdr.sock"},
        {"herdr_socket": "/home/me/.config/herdr/sessions/other/herdr.sock"},
    ],
)
def test_a_record_that_disagrees_with_itself_is_malformed(backend, change):
    assert backend.validate("a1", LEGACY)[1:] == ("personal:wW:p2", "wW:p2", "wW:t2", "wW")
    with pytest.raises(Malformed):
        backend.validate("a1", LEGACY.changed(change))


@on_the_double
def test_the_callers_environment_never_redirects_a_record(backend, server, open_task):
    _, ours = open_task("a1")
    os.environ.update(HERDR_SOCKET_PATH="/elsewhere/herdr.sock", HERDR_SESSION="other")
    assert backend.validate("a1", LEGACY).server == server
    os.environ.update(XDG_CONFIG_HOME="/elsewhere")
    assert backend.validate("a1", ours).server == server
    assert backend.server_for(ours.changed(dict.fromkeys(["window", *backend.endpoint_keys]))) == server


def test_looking_starts_no_server_and_writes_nothing(backend, server, herdr):
    assert not backend.snapshot(server).running
    assert not herdr.socket.parent.exists()


def test_a_new_pane_is_proven_takes_bytes_unchanged_and_closes(backend, server, open_task, herdr, sandbox):
    pane, record = open_task("a1")
    assert psutil.Process(pane.pid).cwd() == str(sandbox.project)
    assert backend.prove(backend.validate("a1", record), ["fm-a1"], backend.snapshot(server)) == pane
    assert (herdr.labels("workspaces"), herdr.labels()) == (["firstmate"], ["fm-a1"])
    backend.send(server, pane, b"claude\r")
    sandbox.eventually(lambda: "stand-in agent ready" in backend.read(server, pane))
    glanced = backend.glance(server, [pane._replace(id="closed"), pane])
    assert [(key, "agent ready" in text) for key, text in glanced.items()] == [(pane.id, True)]
    data = "é \\n \x1b\x03\x15\n\r".encode()
    backend.send(server, pane, data)
    sandbox.eventually(lambda: sandbox.agents()[0].received == data)
    backend.close(server, pane)
    assert backend.snapshot(server) == ([], True, True)


def test_parallel_spawns_share_one_server_and_one_workspace(open_task, herdr):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_task, "abcd"))
    assert herdr.labels("workspaces") == ["firstmate"]
    assert sorted(herdr.labels()) == ["fm-a", "fm-b", "fm-c", "fm-d"]


def test_a_caller_inside_herdr_gets_the_tab_in_its_own_workspace(open_task, herdr, server, sandbox):
    herdr.start()
    own = herdr.open_workspace("mine", sandbox.root)
    os.environ.update(HERDR_ENV="1", HERDR_SOCKET_PATH=server, HERDR_PANE_ID=own["pane_id"])
    assert open_task("a1")[0].scope == own["workspace_id"]
    assert herdr.focus() == own["pane_id"]


def test_a_server_that_we_start_does_not_seem_to_be_inside_tmux(open_task):
    os.environ["TMUX"] = "/tmp/none,1,0"
    pane, _ = open_task("a1")
    assert "TMUX" not in psutil.Process(pane.pid).parent().environ()


def test_the_alias_of_a_moved_pane_is_neither_proven_nor_acted_on(backend, server, open_task, herdr, sandbox):
    pane, record = open_task("a1")
    herdr.move_to(record, herdr.open_workspace("mine", sandbox.root)["workspace_id"])
    with pytest.raises(Unproven, match="does not exist"):
        backend.prove(backend.validate("a1", record), ["fm-a1"], backend.snapshot(server))
    with pytest.raises(RuntimeUnknown, match="moved"):
        backend.close(server, pane)
    assert "elsewhere" in herdr.labels()


def test_an_id_that_a_restart_gave_to_another_pane_gets_nothing(backend, server, open_task, herdr, sandbox):
    herdr.start()
    herdr.open_workspace("mine", sandbox.root)
    old, record = open_task("a1")
    herdr.close(record)
    herdr.stop()
    new, _ = open_task("b2")
    assert new.id == old.id
    with pytest.raises(RuntimeUnknown, match="restarted"):
        backend.send(server, old, b"exit\r")
    with pytest.raises(RuntimeUnknown, match="restarted"):
        backend.close(server, old)
    assert "fm-b2" in herdr.labels()


@pytest.mark.parametrize("agent_is_installed", [True, False])
def test_start_waits_for_a_resumed_agent(backend, server, open_task, herdr, sandbox, agent_is_installed):
    pane, _ = open_task("a1")
    backend.send(server, pane, b"claude\r")
    sandbox.eventually(sandbox.agents)
    herdr.report_conversation(pane.id, "c0ffee")
    herdr.stop()
    (sandbox.root / "user/.bashrc").write_text("sleep 1\n")
    if not agent_is_installed:
        sandbox.install_program("claude", "#!/bin/false\n")
    backend.start(server, EMPTY)
    [restored] = backend.snapshot(server).panes
    commands = [child.cmdline()[-2:] for child in psutil.Process(restored.pid).children()]
    assert commands == ([["--resume", "c0ffee"]] if agent_is_installed else [])
    assert (restored.id, restored.label) == (pane.id, "fm-a1")


@on_the_double
def test_a_server_that_cannot_start_says_why(backend, server, sandbox):
    sandbox.install_program("herdr", "#!/bin/sh\nexit 7\n")
    with pytest.raises(ControlError, match=r"cannot start herdr session 'personal'.*status 7"):
        backend.start(server, EMPTY)


@on_the_double
@pytest.mark.parametrize(
    "damage",
    [
        lambda snapshot: snapshot["panes"].pop(),
        lambda snapshot: snapshot["tabs"].pop(),
        lambda snapshot: snapshot["workspaces"].pop(),
        lambda snapshot: snapshot["panes"].append(snapshot["panes"][0]),
        lambda snapshot: snapshot["panes"][0].update(workspace_id="w9"),
        lambda snapshot: snapshot["panes"][0].update(tab_id=[]),
        lambda snapshot: snapshot["tabs"][0].pop("label"),
        lambda snapshot: snapshot.update(panes=None),
        lambda snapshot: snapshot.update(protocol=13),
    ],
)
def test_a_short_or_odd_listing_is_unknown(backend, server, open_task, herdr, damage):
    open_task("a1")
    with herdr.rewriting("session.snapshot", lambda r: damage(r["snapshot"])), pytest.raises(RuntimeUnknown):
        backend.snapshot(server)


@on_the_double
def test_the_oldest_release_is_listed_and_keeps_the_focus(backend, server, open_task, herdr, sandbox):
    herdr.start()
    own = herdr.open_workspace("mine", sandbox.root)
    herdr.open_workspace("also mine", sandbox.root)
    herdr.call("double.set", protocol=14)
    pane, _ = open_task("a1")
    assert pane in backend.snapshot(server).panes
    backend.close(server, pane)
    herdr.call("double.set", protocol=20)
    assert herdr.focus() == own["pane_id"]


@pytest.mark.parametrize("herdr", ["real"], indirect=True)
def test_attaching_from_inside_focuses_the_tab(backend, server, open_task, herdr):
    open_task("a1")
    pane, _ = open_task("b2")
    os.environ.update(HERDR_ENV="1", HERDR_SOCKET_PATH=server, XDG_CONFIG_HOME="/elsewhere")
    subprocess.run(backend.attach_command(server, pane), check=True, timeout=60)
    assert herdr.focus() == pane.id


@pytest.fixture(scope="module")
def schema():
    if not shutil.which("herdr"):
        pytest.skip("herdr, which prints its API schema, is not installed")
    return json.loads(subprocess.check_output(["herdr", "api", "schema", "--json"]))


@on_the_double
def test_our_requests_and_the_doubles_replies_fit_herdrs_schema(schema, backend, server, open_task, herdr):
    import jsonschema

    herdr.start()
    with herdr.overheard() as exchanges:
        pane, record = open_task("a1")
        herdr.report_conversation(pane.id, "c0ffee")
        herdr.relabel(record, "fm-a1")
        herdr.split(record)
        backend.send(server, pane, b"x")
        backend.paste(server, pane, "x")
        backend.read(server, pane)
        backend.history(server, pane, 5)
        herdr.move(record)
        backend.close(server, pane)
        with pytest.raises(RuntimeUnknown):
            backend.read(server, pane)
        herdr.call("double.set", protocol=14)
        backend.close(server, open_task("b2")[0])
    checked = {(request["method"], "error" in reply): (request, reply) for request, reply in exchanges}
    del checked["double.set", False]
    assert len(checked) >= 18
    for request, reply in checked.values():
        for kind, message in ("request", request), ("error" if "error" in reply else "success", reply):
            reference = f"#/schemas/{kind}{'' if kind == 'request' else '_response'}"
            jsonschema.Draft202012Validator({**schema, "$ref": reference}).validate(message)
