import os
import re
import signal
import time

import pytest

from controlplane.cli.wording.table import table
from controlplane.survey.rows import TaskRow

HARNESS = """
[harnesses.helper]
programs = ["helper"]
working = "thinking"
ready = "agent ready"
dialogs = { permission = "Allow this" }
"""


def test_every_state_is_told_and_nothing_is_written(sandbox, tmux, rows, idle_record):
    running = sandbox.spawn("running")
    for task in ("stopped", "closed"):
        sandbox.spawn(task)
    sandbox.ok("fm-control", "stopped", "exit")
    closed = sandbox.agent("closed")
    tmux.close(sandbox.record("closed"))
    sandbox.eventually(lambda: not closed.alive)
    idle_record("far", remote_host="elsewhere")
    before = sandbox.stored()

    found = rows()

    assert {task: (row["record"], row["endpoint"], row["agent"]) for task, row in found.items()} == {
        "closed": ("valid", "gone", "stopped"),
        "far": ("remote", "unknown", "unknown"),
        "running": ("valid", "present", "alive"),
        "stopped": ("valid", "present", "stopped"),
    }
    assert found["running"]["pid"] == running.pid
    assert found["running"]["memory"] > 2**20
    assert (found["stopped"]["intent"], found["closed"]["intent"]) == ("stopped", "running")
    assert sandbox.ok("fm-fleet", "status", "--json").json["complete"]
    assert {path: data for path, data in sandbox.stored().items() if "/usage." not in path} == before
    assert running.untouched


def test_an_empty_home_says_how_to_begin(sandbox):
    assert "fm-spawn" in sandbox.ok("fm-fleet").stdout


def test_the_runtime_is_called_as_often_for_three_tasks_as_for_one(sandbox, tmux, need, rows):
    log = sandbox.root / "calls"

    def calls():
        spy = sandbox.install_program("tmux", f'#!/bin/sh\necho >> {log}\nexec {need("tmux")} "$@"\n')
        log.write_text("")
        rows()
        spy.unlink()
        return len(log.read_text())

    sandbox.spawn("a")
    for_one = calls()
    sandbox.spawn("b")
    sandbox.spawn("c")
    assert calls() == for_one <= 2


def test_waiting_shows_the_agents_that_need_a_person(sandbox, tmux, configure, rows):
    configure(HARNESS)
    sandbox.install_agent("helper")
    for task, screen in {"busy": "thinking", "asking": "thinking Allow this?", "resting": ""}.items():
        sandbox.behave(screen=screen)
        sandbox.spawn(task, "--harness", "helper")

    assert {task: row["activity"] for task, row in rows().items()} == {
        "asking": "blocked",
        "busy": "working",
        "resting": "idle",
    }
    assert list(rows("--waiting")) == ["asking", "resting"]
    assert all(agent.untouched for agent in sandbox.agents())

    sandbox.ok("fm-control", "resting", "exit")
    died = sandbox.agent("busy")
    os.kill(died.pid, 9)
    sandbox.eventually(lambda: not died.alive)
    assert list(rows("--waiting")) == ["asking", "busy"]


def test_unlanded_work_is_counted_only_when_asked_for(sandbox, tmux, rows):
    sandbox.spawn("a")
    (sandbox.worktree("a") / "new").write_text("work")
    sandbox.git(sandbox.worktree("a"), "add", "new")
    sandbox.git(sandbox.worktree("a"), "commit", "-m", "Work")
    (sandbox.worktree("a") / "draft").write_text("more")

    assert "unlanded" not in rows()["a"]
    assert rows("--unlanded")["a"]["unlanded"] == {"uncommitted": 1, "commits": 1}
    assert "1 commit, 1 uncommitted" in sandbox.ok("fm-fleet", "--unlanded").stdout


def test_colour_is_for_a_terminal_that_wants_it(sandbox, console, idle_record):
    os.utime(idle_record("a"), (0, time.time() - 90_000))
    coloured, plain = console("fm-fleet"), console("fm-fleet", env={"NO_COLOR": "1"})
    assert (coloured.wait(), plain.wait()) == (0, 0)
    assert "\x1b[" in coloured.output
    assert re.sub(r"\x1b\[\d+m", "", coloured.output) == plain.output
    assert "\x1b" not in sandbox.ok("fm-fleet").stdout


def test_control_characters_in_a_record_never_reach_the_terminal(console, idle_record):
    idle_record("a", harness="\x1b]0;x\x07\x9b")
    idle_record("b", worktree="/\x1b]0;y\x07")
    for argv in (["fm-fleet"], ["fm-fleet", "doctor"], ["fm-control", "a", "status"]):
        shown = console(*argv, columns=200)
        shown.wait()
        assert "\\x1b]0;" in shown.output
        assert not re.search("[\x00-\x09\x0b-\x1f\x9b]", re.sub(r"\x1b\[\d+m", "", shown.output))


@pytest.mark.parametrize("width", [20, 40, 60, 79, 120])
def test_the_table_fits_and_keeps_task_and_state(width):
    row = {"task": "a-long-name-" * 5 + "7", "backend": "tmux", "harness": "界" * 30, "state": "idle"}
    heading, line = table([TaskRow.from_json({**row, "memory": 2**31})], width)
    assert len(heading) <= width
    assert len(line) + line.count("界") <= width
    assert re.match(r"a-l\S+7 .*idle", line)


def test_watch_follows_changes_until_ctrl_c(console, idle_record):
    idle_record("first")
    watching = console("fm-fleet", "--watch")
    watching.expect("first")
    idle_record("second")
    watching.expect("second")
    watching.type("\x03")
    assert watching.wait() == 0


def test_watch_ends_when_its_reader_does(sandbox):
    assert "fm-fleet status at" in sandbox.ok("sh", "-c", "fm-fleet --watch | head -1").stdout


def test_one_tasks_status_is_its_row_of_the_fleets(sandbox, tmux, rows):
    agent = sandbox.spawn("a")
    one, row = sandbox.ok("fm-control", "a", "status", "--json").json, rows()["a"]
    steady = set(row) - {"age", "memory"}
    assert {key: one[key] for key in steady} == {key: row[key] for key in steady}
    assert f"alive (pid {agent.pid}," in sandbox.ok("fm-control", "a", "status").stdout


def test_a_failed_relaunch_and_a_later_death_are_shown(sandbox, tmux):
    agent = sandbox.spawn("a")
    os.kill(agent.pid, signal.SIGKILL)
    sandbox.eventually(lambda: not agent.alive)
    assert "stopped, and not by fm-control exit" in sandbox.ok("fm-control", "a", "status").stdout

    sandbox.behave(die=3)
    assert sandbox.run("fm-control", "a", "relaunch").status == 1
    shown = sandbox.ok("fm-control", "a", "status").stdout
    assert "relaunch did not finish" in shown
    assert "agent_died" in shown


def test_a_detached_workers_result_is_shown(sandbox, tmux):
    sandbox.spawn("a")
    tmux.type(sandbox.record("a")["tmux_pane_id"], "!fm-control a exit\r")
    sandbox.eventually(lambda: "a detached exit succeeded" in sandbox.ok("fm-control", "a", "status").stdout)


@pytest.mark.parametrize(
    ("argv", "offer"),
    [
        (["fm-control", "parsre", "status"], "'parser'"),
        (["fm-control", "parser", "stauts"], "'status'"),
        (["fm-fleet", "docter"], "'doctor'"),
        (["fm-fleet", "exit", "parsre"], "'parser'"),
        (["fm-fleet", "--wating"], "'--waiting'"),
    ],
)
def test_a_slip_is_answered_with_the_nearest_word(sandbox, idle_record, argv, offer):
    idle_record("parser")
    result = sandbox.run(*argv)
    assert result.status != 0
    assert f"did you mean {offer}" in result.stderr


def test_attach_takes_the_terminal_unless_json_is_asked_for(sandbox, tmux, console):
    sandbox.spawn("a")
    printing = console("fm-control", "a", "attach", "--json")
    assert printing.wait() == 0
    assert '"attach-session"' in printing.output
    console("fm-control", "a", "attach").expect("stand-in agent ready")


def test_peek_shows_the_live_screen_and_then_the_saved_one(sandbox, tmux):
    sandbox.behave(screen="the last words")
    sandbox.spawn("a")
    assert sandbox.ok("fm-control", "a", "peek", "--json").json["source"] == "live"
    sandbox.ok("fm-control", "a", "exit")
    tmux.close(sandbox.record("a"))
    saved = sandbox.ok("fm-control", "a", "peek", "--json").json
    assert saved["source"] == "saved"
    assert "the last words" in saved["screen"]


def test_an_agent_of_unknown_activity_is_not_said_to_need_nobody(sandbox, tmux):
    sandbox.spawn("a")
    data = sandbox.ok("fm-fleet", "--waiting", "--json").json
    assert (data["tasks"], data["complete"]) == ([], False)
    assert [(each["code"], each["task"]) for each in data["diagnostics"]] == [("activity_unknown", "a")]


def test_a_worktree_that_git_cannot_read_is_not_said_to_hold_no_work(sandbox, idle_record):
    worktree = sandbox.root / "broken"
    worktree.mkdir()
    (worktree / ".git").write_text("gitdir: /nowhere\n")
    (worktree / "draft").write_text("work")
    idle_record("a", worktree=worktree)
    data = sandbox.ok("fm-fleet", "--unlanded", "--json").json
    assert (data["tasks"][0]["unlanded"], data["complete"]) == (None, False)
    assert [each["code"] for each in data["diagnostics"]] == ["unlanded_unknown"]


def test_tasks_that_nobody_stopped_are_named_under_the_table(sandbox, idle_record):
    for task in ("fallen", "parked"):
        idle_record(task)
    sandbox.ok("fm-control", "parked", "exit")
    assert sandbox.ok("fm-fleet").stdout.endswith("meant to be running: fallen; see fm-fleet recover\n")


def test_watch_says_that_it_is_incomplete_when_the_reason_is_cut_off(console, idle_record):
    for number in range(30):
        idle_record(f"task{number}")
    idle_record("unsound").write_bytes(b"\xff")
    console("fm-fleet", "--watch").expect("(incomplete)")


@pytest.mark.parametrize("command", ["fm-fleet", "fm-fleet exit", "fm-control", "fm-spawn", "fm-teardown"])
def test_help_is_one_object_under_json(sandbox, command):
    words = [*command.split(), "--help"]
    assert sandbox.ok(*words, "--json").json["help"] == sandbox.ok(*words).stdout
