"""Whatever a runtime replies, a backend gives a well-formed answer or `RuntimeUnknown`."""

import contextlib
import json
import socket
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controlplane.sdk import Finished, Home, Pane, RuntimeUnknown
from fm_backend_cmux import CmuxBackend
from fm_backend_herdr import HerdrBackend
from fm_backend_orca import OrcaBackend
from fm_backend_zellij.cli_driver import CliDriver
from fm_backend_zellij.metadata import read_metadata
from fm_backend_zellij.private_client import PrivateClient
from fm_backend_zellij.server import Server

quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)
MISSING = object()
# One of each kind, and the values that equal an id once they are made text.
ODD = [MISSING, None, True, 1, -1, 10**400, 0.5, "", "1", "\0\ud800", [], [[]], {}, {"id": {}}]
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
HOME = Home.at(Path("/nonexistent"))
PANE = Pane("1", "1", "fm-a1")


def encoded(reply):
    return reply if isinstance(reply, bytes) else json.dumps(reply).encode()


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    if copy[path[0]] is MISSING:
        del copy[path[0]]
    return copy


def over_socket(module, backend):
    def look(replies):
        def ask(path, request, timeout):
            return encoded(replies.get(json.loads(request)["method"], b""))

        with mock.patch(f"{module}.ask_socket", ask):
            runtime = backend(HOME, {}, 0.01)
            with contextlib.suppress(RuntimeUnknown):
                assert isinstance(runtime.read("/s", PANE), str)
            return runtime.snapshot("/s").panes

    return look


def look_at_orca(replies):
    def run(argv, timeout, env):
        return Finished(0, encoded(replies.get(" ".join(w for w in argv[1:] if w[0] != "-"), b"")), b"")

    with mock.patch("fm_backend_orca.cli.run_runtime", run):
        backend = OrcaBackend(HOME, {"command": "/bin/sh"}, 0.01)
        with contextlib.suppress(RuntimeUnknown):
            assert isinstance(backend.read("/s", PANE), str)
        return backend.snapshot("/s").panes


def look_at_zellij(replies):
    server = Server("/firstmate", 0.01)
    server.run = lambda *arguments, timeout: Finished(0, encoded(replies.get(arguments[2], b"")), b"")
    server.turn = contextlib.nullcontext
    ours, theirs = socket.socketpair()
    with theirs, mock.patch("fm_backend_zellij.cli_driver.peer_pid", return_value=0):
        theirs.sendall(b"here")
        driver = CliDriver(server, Path("/"), ours)
    assert not (driver.restored() and not driver.tab_names())
    return [row.pane for row in driver.rows()]


def enveloped(envelope, results):
    return {method: {**envelope, "result": result} for method, result in results.items()}


IDS = {"pane_id": "1", "tab_id": "1", "workspace_id": "1"}
HERDR = {
    "session.snapshot": {
        "snapshot": {
            "protocol": 20,
            "workspaces": [{"workspace_id": "1", "label": "w", "tab_count": 1, "focused": True}],
            "tabs": [{"tab_id": "1", "workspace_id": "1", "label": "fm-a1", "pane_count": 1}],
            "panes": [{**IDS, "agent_status": "unknown", "agent": "a", "agent_session": {"value": "c"}}],
        }
    },
    "pane.process_info": {"process_info": {"pane_id": "1", "shell_pid": None}},
    "pane.read": {"read": {"pane_id": "1", "text": "$"}},
}
SURFACE = {"id": "1", "type": "terminal", "cmux_process_pids": [], "root_pids": []}
WORKSPACE = {"id": "1", "title": "fm-a1", "panes": [{"id": "1", "surface_ids": ["1"], "surfaces": [SURFACE]}]}
CMUX = {"system.top": {"windows": [{"id": "1", "workspace_count": 1, "workspaces": [WORKSPACE]}]}}
BUSY = {"ok": False, "error": {"code": "overloaded", "message": "busy", "data": {"retry_after_ms": 500}}}
WHOLE = {"truncated": False, "totalCount": 1, "hostScope": {"omittedHostIds": []}}
ORCA = {
    "status": {"runtime": {"state": "ready", "reachable": True}},
    "terminal list": {"terminals": [{"handle": "1", "worktreeId": "1", "ptyId": "p"}], **WHOLE},
    "worktree list": {"worktrees": [{"id": "1", "path": "/w", "displayName": "fm-a1"}], **WHOLE},
    "diagnostics memory": {"worktrees": [{"sessions": [{"sessionId": "p", "paneKey": "t:l", "pid": 0}]}]},
    "terminal read": {"terminal": {"handle": "1", "status": "running", "tail": ["$"], "draft": "x"}},
}
FLAGS = {"is_plugin": False, "is_held": False, "exited": False}
ZELLIJ = {
    "list-panes": [{"id": 1, "tab_id": 1, "tab_name": "fm-a1", **FLAGS}],
    "list-tabs": [{"tab_id": 1, "name": "fm-a1", "active": True}],
}
RUNTIMES = {
    "herdr": (over_socket("fm_backend_herdr.session", HerdrBackend), enveloped({"id": "fm"}, HERDR)),
    "cmux": (
        over_socket("fm_backend_cmux.app", CmuxBackend),
        {**enveloped({"id": 1, "ok": True}, CMUX), "surface.read_text": BUSY},
    ),
    "orca": (look_at_orca, enveloped({"ok": True, "_meta": {"runtimeId": "r"}}, ORCA)),
    "zellij": (look_at_zellij, ZELLIJ),
}


def require_well_formed(panes):
    for pane in panes:
        assert {type(pane.id), type(pane.container), type(pane.label)} == {str}
        assert type(pane.dead) is bool
        assert pane.pid is None or pane.pid > 1


@pytest.mark.parametrize("name", RUNTIMES)
def test_any_one_field_may_be_missing_or_of_another_kind(name):
    look, replies = RUNTIMES[name]
    assert [pane[:3] for pane in look(replies)] == [PANE[:3]]
    for path in filter(None, places(replies)):
        for value in ODD:
            with contextlib.suppress(RuntimeUnknown):
                require_well_formed(look(replaced(replies, path, value)))


@pytest.mark.parametrize("name", RUNTIMES)
@quick
@given(data=st.data())
def test_any_bytes_as_a_reply_and_any_json_within_one(name, data):
    look, replies = RUNTIMES[name]
    path = data.draw(st.sampled_from([path for path in places(replies) if path]))
    method = data.draw(st.sampled_from(list(replies)))
    for damage in ((path, data.draw(any_json)), ((method,), data.draw(st.binary()))):
        with contextlib.suppress(RuntimeUnknown):
            require_well_formed(look(replaced(replies, *damage)))


METADATA = """tabs { tab { position 0 ; name "fm-a1" ; is_sync_panes_active false ; } ; }
panes { pane { id 1 ; is_plugin false ; exited false ; is_held false ; tab_position 0 ;
pane_x 0 ; pane_y 0 ; pane_rows 9 ; pane_columns 9 ; } ; }
connected_clients 0
"""
WORDS = METADATA.encode().split(b" ")


@pytest.fixture(scope="module")
def metadata_file(tmp_path_factory):
    return tmp_path_factory.mktemp("zellij") / "session-metadata.kdl"


def read_with(file, position, word):
    file.write_bytes(b" ".join(replaced(WORDS, (position,), word)))
    if state := read_metadata(file):
        require_well_formed(row.pane for row in state.rows)
        assert all(type(number) is int for number in state.size)
    return state


def test_any_one_value_in_zellijs_metadata_may_be_of_another_kind(metadata_file):
    assert read_with(metadata_file, 0, b"tabs").names == ["fm-a1"]
    for position in range(len(WORDS)):
        for word in (b"", b"null", b"7", b"0.5", b'"x"', b"(t)1", b"true"):
            read_with(metadata_file, position, word)


def test_zellijs_metadata_counts_only_whole(metadata_file):
    for end in range(METADATA.index("connected_clients")):
        metadata_file.write_text(METADATA[:end])
        assert read_metadata(metadata_file) is None


@quick
@given(position=st.integers(0, len(WORDS) - 1), word=st.binary())
def test_any_bytes_in_zellijs_metadata(metadata_file, position, word):
    read_with(metadata_file, position, word)


@quick
@given(start=st.sampled_from([b"", b"\x92", b"\x92\x81\xa3Log"]), rest=st.binary())
def test_any_bytes_on_zellijs_socket(start, rest):
    ours, theirs = socket.socketpair()
    with theirs, contextlib.closing(PrivateClient(ours, "zellij", 20)) as client:
        theirs.sendall(start + rest)
        theirs.shutdown(socket.SHUT_WR)
        with contextlib.suppress(RuntimeUnknown):
            assert all(isinstance(name, str) for name in client.tab_names())
