"""The task's pane is acted on, and no other."""

import shutil

import pytest

from tests.core.helpers import (
    is_running,
    pane_of,
    start_by_hand,
    status,
    wait_for_prompt,
    write_plain_record,
)


def whole_life(sandbox, task, env=None):
    for verb in ("interrupt", "relaunch", "exit"):
        sandbox.ok("fm-control", task, verb, env=env)
    sandbox.ok("fm-teardown", task, env=env)


@pytest.mark.parametrize(
    ("task", "decoy_session", "decoy_label"),
    [
        ("a1", "fleet2", "fm-a1"),
        ("a1", "fleet", "fm-a10"),
        ("v1.0", "fleet", "fm-v1"),
        ("v1", "fleet", "fm-v1.0"),
    ],
)
def test_similar_names_are_not_confused(sandbox, tmux, task, decoy_session, decoy_label):
    decoy_pane, decoy = start_by_hand(tmux, decoy_session, decoy_label, sandbox.root)
    worktree = write_plain_record(sandbox, task, f"fleet:fm-{task}")
    _, agent = start_by_hand(tmux, "fleet", f"fm-{task}", worktree)
    whole_life(sandbox, task)
    assert (agent.received, agent.alive) == (b"\x1b", False)
    assert decoy.untouched
    assert tmux.panes() == [decoy_pane]


def test_a_session_is_not_matched_by_prefix(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    _, decoy = start_by_hand(tmux, "fleet2", "fm-a1", worktree)
    for verb in ("interrupt", "exit", "relaunch"):
        assert f"pid {decoy.pid}" in sandbox.run("fm-control", "a1", verb).stderr
    assert sandbox.run("fm-teardown", "a1", "--force").status == 1
    assert decoy.untouched


@pytest.mark.parametrize("window", ["", "fleet", "fleet:", ":fm-a1", "fleet:fm-a", "fleet:fm-a1.0", "%0"])
def test_a_half_written_window_refuses_and_has_a_way_out(sandbox, tmux, window):
    _, decoy = start_by_hand(tmux, "fleet", "fm-a1", sandbox.root)
    write_plain_record(sandbox, "a1", window)
    stored = sandbox.stored()
    for command in (["fm-control", "a1", "exit"], ["fm-teardown", "a1", "--force"]):
        result = sandbox.run(*command)
        assert result.status == 1
        assert result.stderr.startswith("REFUSED: ")
        assert "rebind --abandon" in result.stderr
    assert sandbox.stored() == stored
    sandbox.ok("fm-control", "a1", "rebind", "--abandon")
    sandbox.ok("fm-teardown", "a1")
    assert decoy.untouched


@pytest.mark.quick
def test_another_homes_window_with_the_same_id_is_foreign(sandbox, tmux):
    pane, theirs = start_by_hand(tmux, "fleet", "fm-a1", sandbox.root)
    write_plain_record(sandbox, "a1", "fleet:fm-a1")
    assert status(sandbox)["endpoint"] == "foreign"
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("endpoint-gone a1 ")
    sandbox.ok("fm-control", "a1", "relaunch")
    whole_life(sandbox, "a1")
    assert theirs.untouched
    assert tmux.panes() == [pane]


def test_a_record_copied_to_another_home_brings_no_pins(sandbox, tmux):
    agent = sandbox.spawn("a1")
    other = sandbox.root / "other"
    shutil.copytree(sandbox.home, other, ignore=shutil.ignore_patterns("worktrees"))
    env = {"FM_HOME": str(other)}
    assert sandbox.run("fm-control", "a1", "exit", env=env).status == 1
    assert "worktree left to task a1" in sandbox.ok("fm-teardown", "a1", "--force", env=env).stdout
    assert agent.untouched
    assert sandbox.worktree("a1").exists()


def test_the_callers_tmux_never_redirects_a_verb(sandbox, tmux):
    agent = sandbox.spawn("a1")
    elsewhere = sandbox.root / "other.sock"
    other = ["tmux", "-S", elsewhere]
    sandbox.ok(*other, "new-session", "-d", "-s", "firstmate", "-n", "fm-a1", "-c", sandbox.root, "cat")
    whole_life(sandbox, "a1", env={"TMUX": f"{elsewhere},1,0", "TMUX_TMPDIR": str(sandbox.root)})
    assert not agent.alive
    assert sandbox.ok(*other, "capture-pane", "-p").stdout.strip() == ""


def test_spawn_inside_tmux_uses_that_server_and_session(sandbox, tmux):
    pane = tmux.open_window("my work", "shell", sandbox.root)
    sandbox.env.update(TMUX=f"{tmux.show(pane, 'socket_path')},1,0", TMUX_PANE=pane)
    sandbox.spawn("a1")
    assert sandbox.record("a1")["window"] == "my work:fm-a1"


MEDDLING = {
    "copy mode": ["copy-mode", "-t", "{pane}"],
    "choose-tree": ["choose-tree", "-t", "{pane}"],
    "renamed session": ["rename-session", "-t", "{pane}", "renamed"],
    "odd window name": ["rename-window", "-t", "{pane}", "é: x\n%0:@0:1:0:firstmate:fm-a1"],
    "grouped session": ["new-session", "-d", "-s", "view", "-t", "firstmate"],
    "swapped panes": ["swap-pane", "-s", "{pane}", "-t", "{beside}"],
    "broken out": ["break-pane", "-d", "-s", "{pane}"],
    "zoomed split": ["resize-pane", "-Z", "-t", "{beside}"],
    "synchronized panes": ["set-option", "-w", "-t", "{pane}", "synchronize-panes", "on"],
    "remain-on-exit": ["set-option", "-g", "remain-on-exit", "on"],
}


@pytest.mark.parametrize("meddling", MEDDLING)
def test_whatever_a_person_does_to_the_terminal(sandbox, tmux, meddling):
    agent = sandbox.spawn("a1")
    pane = pane_of(sandbox)
    beside = tmux.tmux("split-window", "-P", "-F", "#{pane_id}", "-t", pane, "-c", sandbox.root, "claude")
    theirs = sandbox.eventually(lambda: [a for a in sandbox.agents(sandbox.root) if a.events("ready")])[0]
    tmux.tmux(*(word.format(pane=pane, beside=beside) for word in MEDDLING[meddling]))
    sandbox.ok("fm-control", "a1", "interrupt")
    assert sandbox.eventually(lambda: agent.received) == b"\x1b"
    sandbox.ok("fm-control", "a1", "relaunch")
    assert pane_of(sandbox) == pane
    if meddling == "synchronized panes":
        assert tmux.show(pane, "pane_synchronized") == "1"
    sandbox.ok("fm-teardown", "a1")
    assert theirs.untouched
    assert set(tmux.panes()) == {beside}


def test_a_pane_with_its_input_off_refuses_keys_and_still_exits(sandbox, tmux):
    agent = sandbox.spawn("a1")
    tmux.tmux("select-pane", "-d", "-t", pane_of(sandbox))
    for verb in ("interrupt", "relaunch"):
        assert "input to tmux pane" in sandbox.run("fm-control", "a1", verb).stderr
        assert agent.untouched
    sandbox.ok("fm-control", "a1", "exit")


def test_a_split_is_not_adopted_once_the_tasks_pane_is_gone(sandbox, tmux):
    agent = sandbox.spawn("a1")
    record = sandbox.record("a1")
    tmux.split(record)
    tmux.close(record)
    sandbox.eventually(lambda: not agent.alive)
    [split] = tmux.panes()
    wait_for_prompt(tmux, split)
    tmux.type(split, "half a thought")
    sandbox.ok("fm-control", "a1", "relaunch")
    sandbox.ok("fm-teardown", "a1")
    assert tmux.screen(split).endswith("$ half a thought")


def test_an_unpinned_pane_is_remembered_after_its_agent_exits(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    pane, _ = start_by_hand(tmux, "fleet", "fm-a1", worktree)
    split = tmux.tmux("split-window", "-b", "-P", "-F", "#{pane_id}", "-t", pane, "-c", worktree)
    before = sandbox.record("a1").text
    sandbox.ok("fm-control", "a1", "exit")
    assert sandbox.record("a1").text == before
    sandbox.ok("fm-teardown", "a1")
    assert tmux.panes() == [split]


def test_two_shells_that_fit_equally_are_both_left_alone(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    panes = [tmux.open_window("fleet", "fm-a1", worktree) for _ in range(2)]
    assert "fit the task equally" in sandbox.ok("fm-teardown", "a1").stderr
    assert tmux.panes() == panes


def test_a_reused_pid_is_not_the_agent(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    _, stranger = start_by_hand(tmux, "other", "work", sandbox.root)
    start = sandbox.record("a1")["fm_agent"].partition(":")[2]
    sandbox.edit_record("a1", fm_agent=f"{stranger.pid}:{start}")
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("already-stopped")
    assert stranger.untouched


def test_a_pane_with_no_process_is_replaced(sandbox, tmux):
    sandbox.spawn("a1")
    pane = pane_of(sandbox)
    sandbox.ok("fm-control", "a1", "exit")
    tmux.tmux("set-option", "-g", "remain-on-exit", "on")
    shell = int(tmux.show(pane, "pane_pid"))
    tmux.type(pane, "exit\r")
    sandbox.eventually(lambda: not is_running(shell))
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("endpoint-gone")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert tmux.panes() == [pane_of(sandbox)] != [pane]


def test_a_split_is_not_taken_for_a_pane_whose_shell_has_wandered_off(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    pane = tmux.open_window("fleet", "fm-a1", sandbox.root)
    wait_for_prompt(tmux, pane)
    tmux.tmux("split-window", "-t", pane, "-c", worktree, "sleep", "600")
    assert "split off an older pane" in sandbox.ok("fm-teardown", "a1").stderr
    assert len(tmux.panes()) == 2


def test_a_pane_that_a_person_has_put_to_other_use_refuses_teardown(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    tmux.type(pane_of(sandbox), f"cd {sandbox.project}; cat\r")
    sandbox.eventually(lambda: tmux.show(pane_of(sandbox), "pane_current_command") == "cat")
    assert "(cat) runs in the pane" in sandbox.run("fm-teardown", "a1", "--force").stderr
    assert "is still open" in sandbox.ok("fm-control", "a1", "rebind", "--abandon").stderr
    sandbox.ok("fm-teardown", "a1")
    assert tmux.show(tmux.panes()[0], "pane_current_command") == "cat"
