"""The cmux backend, called directly, against the double."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from controlplane.sdk import ControlError, Malformed, Record, RuntimeUnknown, Unproven
from fm_backend_cmux import CmuxBackend
from lab.runtimes.cmux import DoubleCmux

NO_RECORD = Record(Path("a1.meta"))


@pytest.fixture
def cmux(sandbox):
    return DoubleCmux(sandbox)


@pytest.fixture
def backend(cmux):
    with cmux.driven_by(CmuxBackend) as backend:
        yield backend


@pytest.fixture
def app(cmux):
    return str(cmux.socket)


@pytest.fixture
def pane(backend, app, cmux, sandbox):
    backend.start(app, NO_RECORD)
    cmux.call("double.set", own_shell=True)
    return backend.create(app, "fm-a1", sandbox.project, NO_RECORD)


@pytest.fixture
def record(backend, app, pane, sandbox):
    return NO_RECORD.changed({**backend.bind("a1", app, pane), "worktree": str(sandbox.project)})


def listed(backend, app, pane):
    return next((other for other in backend.snapshot(app).panes if other.id == pane.id), None)


def test_a_record_that_disagrees_with_itself_is_malformed(backend, record):
    ref = {"cmux_workspace_id": "workspace:3", "window": f"workspace:3:{record['cmux_surface_id']}"}
    for change in ({"window": "A:B"}, {"cmux_surface_id": None}, {"cmux_socket": "cmux.sock"}, ref):
        with pytest.raises(Malformed):
            backend.validate("a1", record.changed(change))


def test_the_recorded_socket_wins_over_the_callers_and_follows_an_upgrade(backend, app, record):
    assert backend.validate("a1", record.changed({"cmux_socket": None})).server == app
    os.environ["CMUX_SOCKET_PATH"] = "/elsewhere/cmux.sock"
    assert backend.validate("a1", record).server == app
    older = app.replace(".local/state", "Library/Application Support")
    assert backend.validate("a1", record.changed({"cmux_socket": older})).server == app


def test_an_app_that_cannot_be_opened_says_why(backend, app, sandbox):
    assert backend.runtime_version() == "0.64.17"
    assert not backend.snapshot(app).running
    sandbox.install_program("open", "#!/bin/sh\necho 'no window server' >&2; exit 1\n")
    with pytest.raises(ControlError, match="cannot start cmux: no window server"):
        backend.start(app, NO_RECORD)


def test_a_background_workspace_gets_a_shell_and_bytes_unchanged(backend, app, pane, cmux, sandbox):
    assert psutil.Process(pane.pid).cwd() == str(sandbox.project)
    backend.send(app, pane, b"claude\r")
    sandbox.eventually(lambda: "stand-in agent ready" in backend.read(app, pane))
    glanced = backend.glance(app, [pane._replace(id="closed"), pane])
    assert [(key, "agent ready" in text) for key, text in glanced.items()] == [(pane.id, True)]
    data = "é \\n \x1b\x03\x15\t\r".encode()
    backend.send(app, pane, data)
    sandbox.eventually(lambda: sandbox.agents()[0].received == data)
    assert cmux.focus() != pane.id


def test_create_and_close_outwait_a_cached_listing(backend, app, cmux, sandbox):
    cmux.start()
    cmux.call("double.set", cache=0.5, own_shell=True)
    backend.snapshot(app)
    pane = backend.create(app, "fm-a1", sandbox.project, NO_RECORD)
    assert listed(backend, app, pane) == pane
    backend.close(app, pane)
    assert listed(backend, app, pane) is None


def test_a_split_that_the_cached_listing_misses_survives_the_close(backend, app, pane, record, cmux):
    cmux.call("double.set", cache=0.5)
    backend.snapshot(app)
    split = cmux.call("surface.split", workspace_id=pane.container, cwd=record["worktree"])
    backend.close(app, pane)
    assert [other.id for other in backend.snapshot(app).panes if other.label == "fm-a1"] == [
        split["surface_id"]
    ]


def test_the_last_workspace_of_a_window_is_really_closed(backend, app, pane, cmux):
    cmux.change("double.move_to_new_window", workspace_id=pane.container)
    backend.close(app, pane)
    assert cmux.titles() == [["~"], ["Terminal"]]


def test_parallel_closes_leave_no_task_as_a_windows_last_workspace(backend, app, pane, cmux, sandbox):
    other = backend.create(app, "fm-b2", sandbox.project, NO_RECORD)
    cmux.change("double.close", surface_id=cmux.focus())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda each: backend.close(app, each), [pane, other]))
    assert cmux.titles() == [["Terminal"]]


def test_a_pinned_workspace_is_named_as_the_cause(backend, app, pane, cmux):
    cmux.call("double.pin", workspace_id=pane.container, pinned=True)
    with pytest.raises(RuntimeUnknown, match="unpin it"):
        backend.close(app, pane)


def test_a_title_on_a_workspace_with_only_a_browser_spoils_the_proof(backend, app, record, cmux):
    decoy = cmux.open_workspace("fm-a1")
    cmux.call("surface.split", workspace_id=decoy["workspace_id"], cwd="/", type="browser")
    cmux.change("double.close", surface_id=decoy["surface_id"])
    with pytest.raises(Unproven, match="more than one workspace"):
        backend.prove(backend.validate("a1", record), ["fm-a1"], backend.snapshot(app))


def test_input_that_fell_back_on_the_focused_surface_is_an_error(backend, app, pane, cmux):
    def drop_ids(request, forward):
        request["params"] = {"text": request["params"]["text"]}
        return forward()

    with cmux.meddling(drop_ids), pytest.raises(RuntimeUnknown, match=f"not {pane.id}"):
        backend.send(app, pane, b"x")


def test_a_shell_that_cmux_cannot_see_is_unknown_and_not_dead(backend, app, pane, cmux):
    cmux.change("double.set", blind=True)
    assert listed(CmuxBackend(backend.home, {}, 20), app, pane) == pane._replace(pid=None, dead=False)


def test_a_restored_workspace_that_was_never_shown_has_no_process(backend, app, pane, record, cmux):
    cmux.stop(record)
    backend.start(app, record)
    restored = listed(backend, app, pane)
    assert (restored.label, restored.dead) == ("fm-a1", True)
    assert restored.container != pane.container


def test_a_terminal_nested_in_the_surface_is_not_taken_for_its_shell(backend, app, pane, cmux, sandbox):
    backend.send(app, pane, b"python -c 'import pty; pty.spawn(\"claude\")'\r")
    sandbox.eventually(sandbox.agents)
    cmux.call("double.expire_cache")
    assert listed(backend, app, pane).pid == pane.pid


@pytest.mark.parametrize(
    "damage",
    [
        lambda window: window["workspaces"].pop(),
        lambda window: window["workspaces"][1].pop("title"),
        lambda window: window["workspaces"][1].update(id="workspace:2"),
        lambda window: window["workspaces"][1]["panes"][0]["surfaces"].clear(),
        lambda window: window["workspaces"][1]["panes"][0]["surfaces"][0].update(cmux_process_pids=["1"]),
    ],
)
def test_a_short_or_odd_listing_is_unknown(backend, app, pane, cmux, damage):
    with cmux.rewriting("system.top", lambda top: damage(top["windows"][0])), pytest.raises(RuntimeUnknown):
        backend.snapshot(app)


def test_a_denial_names_the_setting_and_a_busy_app_is_asked_again(backend, app, pane, cmux):
    cmux.call("double.set", busy=2)
    assert listed(backend, app, pane) == pane
    cmux.call("double.set", denied=True)
    with pytest.raises(RuntimeUnknown, match="socketControlMode"):
        backend.snapshot(app)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_password_comes_from_the_homes_file(backend, app, pane, cmux, encoding):
    cmux.call("double.set", password="open sesame")
    with pytest.raises(RuntimeUnknown, match="cmux-socket-password"):
        backend.snapshot(app)
    backend.home.config.mkdir()
    (backend.home.config / "cmux-socket-password").write_text("\r\nopen sesame\r\n", encoding)
    backend.close(app, pane)
    assert listed(backend, app, pane) is None


def test_a_split_is_not_closed_with_the_workspace_where_surfaces_cannot_be(backend, app, pane, record, cmux):
    cmux.call("double.set", cache=0.4, lacks=["surface.close"])
    backend.snapshot(app)
    cmux.call("surface.split", workspace_id=pane.container, cwd=record["worktree"])
    with pytest.raises(RuntimeUnknown, match="only whole workspaces"):
        backend.close(app, pane)
    assert cmux.titles() == [["~", "fm-a1"]]


def test_no_close_is_sent_for_a_surface_that_has_gone(backend, app, pane, record, cmux):
    cmux.split(record)
    cmux.close(record)
    with cmux.overheard() as exchanges:
        backend.close(app, pane)
    assert [request["method"] for request, _ in exchanges] == ["system.top"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'Error: only processes started inside cmux can connect'", "socketControlMode"),
        ("echo 'Error: ERROR: Invalid password' >&2; exit 1", "cmux-socket-password"),
        ("echo 'Segmentation fault' >&2; exit 1", "Segmentation"),
        ("true", "cannot be read"),
    ],
)
def test_a_command_that_does_not_say_that_the_app_is_down_leaves_it_unknown(
    backend, app, sandbox, script, cause
):
    backend.settings = {"command": str(sandbox.install_program("odd-cmux", f"#!/bin/sh\n{script}\n"))}
    with pytest.raises(RuntimeUnknown, match=cause):
        backend.snapshot(app)
    assert not backend.snapshot(str(sandbox.root / "named.sock")).running


def test_a_shell_that_macos_hides_is_asked_for_its_pid(backend, app, cmux, sandbox):
    cmux.start()
    pane = backend.create(app, "fm-a1", sandbox.project, NO_RECORD)
    assert psutil.Process(pane.pid).environ()["CMUX_SURFACE_ID"] == pane.id
    assert os.getsid(pane.pid) == pane.pid
    assert listed(backend, app, pane) == pane
    assert listed(CmuxBackend(backend.home, {}, 20), app, pane) == pane._replace(pid=None)


def test_an_arrow_stays_one_key_where_escape_has_a_code_of_its_own(backend, app, pane, sandbox):
    sandbox.behave(screen="\x1b[>1ukitty")
    backend.send(app, pane, b"claude\r")
    sandbox.eventually(lambda: "kitty" in backend.read(app, pane))
    backend.send(app, pane, b"\x1b[B\x1b")
    sandbox.eventually(lambda: sandbox.agents()[0].received == b"\x1b[B\x1b[27u", 10)
