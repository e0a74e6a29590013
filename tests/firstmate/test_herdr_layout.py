"""firstmate's lock and journal for herdr's layout."""

import hashlib
import json
from types import SimpleNamespace

import pytest

from controlplane.errors import Refusal
from controlplane.firstmate import herdr
from controlplane.store.home import Home


@pytest.fixture
def call(sandbox):
    record = {"window": "s:w1:p2", "herdr_session": "s", "herdr_workspace_id": "w1", "herdr_pane_id": "w1:p2"}
    call = SimpleNamespace(home=Home.at(sandbox.home), task="t", record=record, warnings=[], locks=[])
    call.warn, call.hold_lock = call.warnings.append, lambda path, *_, **__: call.locks.append(path)
    return call


def test_the_lock_is_that_of_the_running_sessions_socket(sandbox, call, monkeypatch):
    sessions = [
        {"name": name, "running": True, "socket_path": f"{sandbox.root}/{name}.sock"} for name in "rs"
    ]
    sandbox.install_program("herdr", f"#!/bin/sh\necho '{json.dumps({'sessions': sessions})}'\n")
    monkeypatch.setenv("PATH", sandbox.env["PATH"])
    monkeypatch.setattr(herdr, "_LOCKS", sandbox.root / "run")
    herdr.hold_layout_lock(call)
    key = hashlib.sha256(f"s\0{sandbox.root}/s.sock".encode()).hexdigest()[:32]
    assert call.locks == [sandbox.root / f"run/order-{key}.lock"]
    (sandbox.root / "run").chmod(0o777)
    with pytest.raises(Refusal, match="not a private folder"):
        herdr.hold_layout_lock(call)


@pytest.mark.parametrize(("pane", "removed"), [("w1:p2", True), ("w1:p3", False)])
def test_only_a_journal_of_the_tasks_pane_is_removed(call, pane, removed):
    journal = call.home.state / "t.herdr-presentation"
    journal.write_text(f"version=2\ntask_id=t\nsession=s\nworkspace_id=w1\npane_id={pane}\n")
    marker, *rest = herdr.state_files(call)
    assert marker.name == ".herdr-escalated-s_w1_p2"
    assert rest == ([journal] if removed else [])
    assert bool(call.warnings) != removed
