"""Files and processes really change here, at a chosen moment of the scan."""

import errno
import os
import signal

import pytest

from controlplane.context import Context
from controlplane.store.home import Home
from controlplane.survey import survey as surveying
from controlplane.survey.rows import report
from controlplane.survey.survey import Survey


@pytest.fixture
def scan(sandbox, monkeypatch):
    """`scan(owner, name, change)` reports on the home, making `change` as soon as that step has returned."""

    def run(owner, name, change):
        step = getattr(owner, name)

        def then_change(*arguments):
            result = step(*arguments)
            change()
            return result

        monkeypatch.setattr(owner, name, then_change)
        return report(Survey(Context(Home.at(sandbox.home)))).as_json()

    return run


MOMENTS = [(Home, "tasks"), (surveying, "list_entries"), (Context, "census")]


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("linked", [False, True])
def test_a_record_that_vanishes_costs_its_own_row_alone(scan, idle_record, moment, linked):
    first, doomed, _ = map(idle_record, "abc")
    if linked:
        doomed.unlink()
        doomed.symlink_to(first)

    data = scan(*moment, doomed.unlink)

    assert [(row["task"], row["agent"]) for row in data["tasks"]] == [("a", "stopped"), ("c", "stopped")]
    assert not data["complete"]
    (lost,) = data["diagnostics"]
    assert (lost["code"], lost["path"], lost["errno"]) == ("record_missing", str(doomed), errno.ENOENT)


@pytest.mark.parametrize("moment", MOMENTS[1:])
def test_a_record_that_is_replaced_is_not_believed(scan, idle_record, moment):
    path, _ = map(idle_record, "ab")
    successor = path.with_suffix(".next")
    successor.write_text(path.read_text())

    changed, steady = scan(*moment, lambda: successor.replace(path))["tasks"]

    assert (changed["agent"], changed["diagnostic"]["code"]) == ("unknown", "identity_changed")
    assert (steady["agent"], steady["diagnostic"]) == ("stopped", None)


def test_an_agent_that_ends_in_mid_scan_is_not_called_alive(sandbox, tmux, scan):
    doomed, _ = sandbox.spawn("a"), sandbox.spawn("b")

    def end():
        os.kill(doomed.pid, signal.SIGKILL)
        sandbox.eventually(lambda: not doomed.alive)

    data = scan(Context, "census", end)

    assert [row["agent"] for row in data["tasks"]] == ["unknown", "alive"]
    assert [(each["code"], each["errno"]) for each in data["diagnostics"]] == [
        ("process_vanished", errno.ESRCH)
    ]


def test_a_pid_that_passes_to_another_process_is_not_the_agent(sandbox, tmux):
    agent = sandbox.spawn("a")
    survey = Survey(Context(Home.at(sandbox.home)))
    # No system reuses a pid on request, so the process that was seen is given an earlier start.
    survey.census.table.get(agent.pid).pin = f"{agent.pid}:0:0"
    (row,) = report(survey).as_json()["tasks"]
    assert (row["agent"], row["pid"], row["diagnostic"]["code"]) == ("unknown", None, "identity_changed")


def test_missing_invalid_and_unreadable_are_three_answers(sandbox, idle_record, without_privilege):
    idle_record("invalid").write_bytes(b"window=\xff\n")
    idle_record("unreadable").chmod(0)
    os.mkfifo(sandbox.home / "state/fifo.meta")

    def status(task):
        return sandbox.run(*without_privilege, "fm-control", task, "status", "--json").json

    assert status("missing")["error"]["code"] == "no_task"
    for task, state in {"invalid": "invalid", "fifo": "invalid", "unreadable": "unreadable"}.items():
        row = status(task)
        assert (row["record"], row["agent"], row["complete"]) == (state, "unknown", False)
        assert row["diagnostic"]["code"] == f"record_{state}"
    assert status("unreadable")["diagnostic"]["errno"] == errno.EACCES


def test_a_hung_runtime_is_asked_once_and_hides_only_its_own_tasks(sandbox, tmux, need, idle_record):
    for task in "ab":
        sandbox.spawn(task)
    idle_record("elsewhere")
    log = sandbox.root / "calls"

    with tmux.hung(sandbox.record("a")):
        sandbox.install_program("tmux", f'#!/bin/sh\necho "$3" >> {log}\nexec {need("tmux")} "$@"\n')
        data = sandbox.ok("fm-fleet", "--json", env={"FM_CONTROL_RUNTIME_WAIT": "2"}).json

    assert [(row["endpoint"], row["agent"]) for row in data["tasks"]] == [
        ("unknown", "alive"),
        ("unknown", "alive"),
        ("gone", "stopped"),
    ]
    assert not data["complete"]
    assert {each["code"] for each in data["diagnostics"]} == {"runtime_unreachable"}
    assert log.read_text().split().count(sandbox.record("a")["tmux_socket"]) == 1
