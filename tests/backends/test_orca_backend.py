"""The Orca backend, called directly, against the double."""

import os
from pathlib import Path

import psutil
import pytest

from controlplane.sdk import ControlError, Malformed, Record, Refusal, RuntimeUnknown, Unproven
from fm_backend_orca import OrcaBackend
from lab.runtimes.orca import DoubleOrca

FIRSTMATES = Record(Path("/state/a1.meta")).changed(
    {"window": "fm-a1", "terminal": "term_1b16", "orca_worktree_id": "582d::/Users/me/my app/fm-a1"}
)


@pytest.fixture
def orca(sandbox):
    return DoubleOrca(sandbox)


@pytest.fixture
def backend(orca):
    with orca.driven_by(OrcaBackend) as backend:
        yield backend


@pytest.fixture
def app(orca):
    return str(orca.socket.parent)


@pytest.fixture
def spawn(backend, app, sandbox):
    def spawn():
        record = Record(FIRSTMATES.path).changed({"project": str(sandbox.project)})
        backend.start(app, record)
        base = sandbox.git(sandbox.project, "rev-parse", "HEAD")
        worktree = backend.create_worktree(app, "fm-a1", base, record)
        record = record.changed({**worktree.fields, "worktree": str(worktree.path)})
        pane = backend.create(app, "fm-a1", worktree.path, record)
        return pane, record.changed(backend.bind("a1", app, pane))

    return spawn


@pytest.mark.parametrize(
    ("change", "wording"),
    [
        ({"terminal": None}, ("missing terminal in /state/a1.meta; cannot close Orca endpoint",)),
        (
            {"orca_worktree_id": ""},
            ("missing orca_worktree_id in /state/a1.meta; cannot remove Orca worktree",),
        ),
        ({"window": "fm-b2"}, ()),
        ({"terminal": "two words"}, ()),
        ({"orca_worktree_id": "582d::relative"}, ()),
    ],
)
def test_a_real_worktree_id_is_valid_and_a_broken_record_is_not(backend, change, wording):
    assert backend.validate("a1", FIRSTMATES).target == "term_1b16"
    with pytest.raises(Malformed) as caught:
        backend.validate("a1", FIRSTMATES.changed(change))
    assert caught.value.args == wording


@pytest.mark.parametrize("old", [False, True])
def test_the_startup_terminal_is_reused_and_takes_bytes_unchanged(backend, app, spawn, orca, sandbox, old):
    orca.start()
    orca.call("double.set", old=old)
    pane, record = spawn()
    assert orca.handles() == [pane.id]
    assert psutil.Process(pane.pid).cwd() == record["worktree"]
    backend.send(app, pane, b"claude\r")
    sandbox.eventually(lambda: "stand-in agent ready" in backend.read(app, pane))
    glanced = backend.glance(app, [pane._replace(id="closed"), pane])
    assert [(key, "agent ready" in text) for key, text in glanced.items()] == (
        [] if old else [(pane.id, True)]
    )
    data = "--é \\n \x1b\x03\x15\n\r".encode()
    backend.send(app, pane, data)
    sandbox.eventually(lambda: sandbox.agents()[0].received == data)


def test_a_persons_terminal_is_never_taken_for_a_new_endpoint(backend, app, spawn, orca):
    pane, record = spawn()
    orca.split(record)
    backend.close(app, pane)
    [persons] = orca.handles()
    assert backend.create(app, "fm-a1", Path(record["worktree"]), record).id not in (persons, pane.id)


def test_a_name_that_orca_suffixed_still_gives_the_tasks_label(backend, app, spawn, sandbox):
    sandbox.git(sandbox.project, "branch", "me/fm-a1")
    pane, record = spawn()
    assert (pane.label, Path(record["worktree"]).name) == ("fm-a1", "fm-a1-2")
    by_name = record.changed({"orca_worktree_id": None})
    assert backend.find_worktree(app, "fm-a1", by_name).path == Path(record["worktree"])
    assert backend.find_worktree(app, "fm-a1-2", by_name) is None


def test_a_second_worktree_with_the_name_is_never_made_or_chosen(backend, app, spawn, orca):
    _, record = spawn()
    with pytest.raises(Refusal, match="already has a worktree named fm-a1"):
        spawn()
    orca.add_decoy(record, "fm-a1")
    orca.call("terminal.close", terminal=orca.handles()[-1])
    with pytest.raises(Refusal, match="2 worktrees named fm-a1"):
        backend.find_worktree(app, "fm-a1", record.changed({"orca_worktree_id": None}))
    with pytest.raises(Unproven, match="more than one worktree"):
        backend.prove(backend.validate("a1", record), ["fm-a1"], backend.snapshot(app))


def test_only_the_recorded_worktree_is_removed(backend, app, spawn, orca, sandbox):
    _, record = spawn()
    other = orca.open_worktree("mine")["worktree"]
    main = f"{other['repoId']}::{sandbox.project}"
    with pytest.raises(Refusal, match="is named 'mine'"):
        backend.find_worktree(app, "fm-a1", record.changed({"orca_worktree_id": other["id"]}))
    with pytest.raises(Refusal, match="not at"):
        backend.remove_worktree(app, record.changed({"orca_worktree_id": other["id"]}))
    with pytest.raises(Refusal, match="main worktree"):
        backend.remove_worktree(
            app, record.changed({"orca_worktree_id": main, "worktree": str(sandbox.project)})
        )
    for _ in range(2):
        backend.remove_worktree(app, record)
    assert backend.find_worktree(app, "fm-a1", record) is None
    assert (os.path.exists(record["worktree"]), os.path.exists(other["path"])) == (False, True)


def test_the_callers_environment_never_redirects_a_record(backend, spawn):
    pane, record = spawn()
    os.environ.update(ORCA_USER_DATA_PATH="/elsewhere", ORCA_ENVIRONMENT="far away")
    assert backend.snapshot(backend.validate("a1", record).server).panes == [pane]


def test_a_quit_app_says_nothing_of_its_worktrees_and_comes_back_with_new_handles(backend, app, spawn, orca):
    pane, record = spawn()
    orca.call("double.quit_app")
    assert not backend.snapshot(app).running
    with pytest.raises(RuntimeUnknown, match="runtime_unavailable"):
        backend.find_worktree(app, "fm-a1", record)
    backend.start(app, record)
    [back] = backend.snapshot(app).panes
    assert back.pid == pane.pid
    with pytest.raises(RuntimeUnknown, match="terminal_handle_stale"):
        backend.close(app, pane)


def test_an_app_that_cannot_be_opened_says_why(backend, app, sandbox):
    (sandbox.bin / "Orca-app").unlink()
    with pytest.raises(ControlError, match=r"cannot start Orca: .*runtime_unavailable"):
        backend.start(app, FIRSTMATES)


@pytest.mark.parametrize(
    ("quirk", "cause"),
    [
        ({"cap": 1}, "only 1 of 2"),
        ({"state": "starting"}, "not ready"),
        ({"state": "graph_not_ready"}, "not ready"),
    ],
)
def test_a_truncated_list_or_an_unready_app_is_unknown(backend, app, spawn, orca, quirk, cause):
    spawn()
    orca.call("double.set", **quirk)
    with pytest.raises(RuntimeUnknown, match=cause):
        backend.snapshot(app)


def test_a_restart_between_two_calls_is_unknown(backend, app, spawn, orca):
    def restart(_result):
        orca.call("double.quit_app")
        orca.call("open")

    spawn()
    with orca.rewriting("terminal.list", restart), pytest.raises(RuntimeUnknown, match="restarted"):
        backend.snapshot(app)


def test_a_terminal_with_no_pid_or_on_another_machine_is_unknown_and_not_dead(backend, app, spawn, orca):
    pane, _ = spawn()
    with orca.rewriting(
        "terminal.list", lambda result: result["terminals"][0].update(executionHostId="ssh:b")
    ):
        assert backend.snapshot(app).panes == [pane._replace(pid=None)]
    orca.call("double.set", blind=True)
    assert OrcaBackend(backend.home, {}, 20).snapshot(app).panes == [pane._replace(pid=None)]


def test_an_exited_terminal_is_dead_and_its_lingering_row_does_not_block_a_close(backend, app, spawn, orca):
    pane, record = spawn()
    orca.call("double.set", lingering=True)
    orca.close(record)
    assert backend.snapshot(app).panes == [pane._replace(pid=None, dead=True)]
    backend.close(app, pane)
    assert backend.snapshot(app).panes == []


def test_input_that_orca_did_not_accept_is_an_error(backend, app, spawn, orca):
    pane, _ = spawn()
    orca.call("double.set", unwritable=True)
    with pytest.raises(RuntimeUnknown, match="did not accept"):
        backend.send(app, pane, b"x")


def test_the_machine_is_swept_once_for_a_terminal(backend, app, spawn, orca):
    spawn()
    with orca.overheard() as exchanges:
        backend.snapshot(app)
    assert [request["method"] for request, _ in exchanges] == ["status", "terminal.list", "worktree.list"]


def test_a_closed_row_that_lingers_is_gone_only_once_its_process_is(backend, app, spawn, orca, sandbox):
    def pretend(request, forward):
        closed = {"ok": True, "result": {"close": {"handle": pane.id}}, "_meta": {"runtimeId": None}}
        return closed if request["method"] == "terminal.close" else forward()

    pane, record = spawn()
    orca.call("double.set", lingering=True)
    with orca.meddling(pretend):
        backend.close(app, pane)
    assert backend.snapshot(app).panes == [pane]
    orca.close(record)
    with orca.rewriting("terminal.read", lambda result: result["terminal"].update(status="unknown")):
        sandbox.eventually(lambda: not backend.snapshot(app).panes)


@pytest.mark.parametrize("verdict", ["unverifiable", "live"])
def test_a_close_that_orca_doubts_is_judged_by_the_shell(backend, app, spawn, orca, sandbox, verdict):
    pane, _ = spawn()
    orca.call("double.set", lingering=True, stop_verdict=verdict)
    backend.close(app, pane)
    sandbox.eventually(lambda: not backend.snapshot(app).panes)


def test_a_startup_terminal_that_is_listed_late_is_not_doubled(spawn, orca):
    hidden = [{"terminals": [], "totalCount": 0}]
    orca.start()
    with orca.rewriting("terminal.list", lambda result: hidden and result.update(hidden.pop())):
        pane, _ = spawn()
    assert orca.handles() == [pane.id]


def test_default_tabs_all_stay_if_one_of_the_terminals_may_be_a_persons(spawn, orca, sandbox):
    def with_a_person(result):
        sandbox.eventually(lambda: len(orca.handles()) == 2)
        orca.call("terminal.create", worktree=f"id:{result['worktree']['id']}")

    orca.start()
    orca.call("double.set", default_tabs=2)
    with orca.rewriting("worktree.create", with_a_person):
        pane, _ = spawn()
    assert orca.handles()[3:] == [pane.id]


def test_orcas_own_waits_do_not_count_against_the_timeout(backend, app, spawn, orca):
    pane, _ = spawn()
    orca.call("double.set", slow=dict.fromkeys(["worktree.list", "terminal.close"], 3))
    backend.timeout = 3
    assert backend.snapshot(app).panes == [pane]
    backend.close(app, pane)
    assert orca.handles() == []


def test_a_draft_is_read_where_the_agent_shows_it(backend, app, spawn, sandbox):
    box = ["───", "\u276f half a", "  thought", "───", "? for shortcuts"]
    sandbox.behave(screen="\r\n".join(box))
    pane, _ = spawn()
    backend.send(app, pane, b"claude\r")
    sandbox.eventually(lambda: "shortcuts" in backend.read(app, pane))
    assert "\n".join(box) in backend.read(app, pane)
