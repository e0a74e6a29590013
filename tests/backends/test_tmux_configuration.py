"""A task's life under what people have in their tmux configuration, on the real program."""

import pytest

CONFIGURATIONS = {
    "default-command": 'set -g default-command "${SHELL}"',
    "a default-command that leaves the directory": "set -g default-command 'cd; exec bash'",
    "default-shell": "set -g default-shell /bin/sh",
    "remain-on-exit": "set -g remain-on-exit on",
    "destroy-unattached": "set -g destroy-unattached on",
    "exit-unattached": "set -s exit-unattached on",
    "exit-empty": "set -s exit-empty off",
    "numbering": "set -g base-index 1; set -g pane-base-index 1; set -g renumber-windows on",
    "renaming": "set -g automatic-rename on; set -g allow-rename on; set -g automatic-rename-format x",
    "sizes": "set -g aggressive-resize on; set -g window-size smallest; set -g pane-border-status top",
    "keys": "set -s extended-keys on; set -g prefix C-c; set -g mode-keys vi; set -g synchronize-panes on",
    "aliases": "set -s command-alias[90] 'new-window=new-window -a -n work -c /'",
    "a hook that splits": "set-hook -g after-new-window 'split-window -c \"#{pane_current_path}\"'\n"
    "set-hook -g after-new-session 'split-window -h'",
    "a hook that renames": "set-hook -g after-new-window 'rename-window x'\n"
    "set-hook -g after-new-session 'rename-window x'",
    "a hook that asks for a name": "set-hook -g after-new-window 'command-prompt \"rename-window %%\"'\n"
    "set-hook -g after-new-session 'command-prompt \"rename-window %%\"'",
    "a hook that prints and fails": "set-hook -g after-new-window 'display -p hello; run-shell false'\n"
    "set-hook -g after-new-session 'display -p hello; run-shell false'",
    "a hook that tidies the layout": "set-hook -g after-kill-pane 'select-layout tiled'",
    "a session": "new-session -n main",
    "our session": "new-session -d -s firstmate",
    "an error": "set -g no-such-option on\nsource-file /no/such/file",
    "slow plugins": "run-shell 'sleep 6'",
}


def configure(sandbox, text):
    (sandbox.root / "user/.tmux.conf").write_text(f"{text}\n")


def live_a_life(sandbox, tmux):
    agent = sandbox.spawn("a1", "--backend=tmux")
    pane = sandbox.record("a1")["tmux_pane_id"]
    assert tmux.show(pane, "window_name") == "fm-a1"
    sandbox.ok("fm-control", "a1", "interrupt")
    sandbox.eventually(lambda: agent.received == b"\x1b")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert (agent.alive, sandbox.record("a1")["tmux_pane_id"]) == (False, pane)
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("stopped a1 ")
    sandbox.ok("fm-teardown", "a1")
    assert pane not in tmux.panes()


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_life_on_a_server_that_we_start(sandbox, tmux, name):
    configure(sandbox, CONFIGURATIONS[name])
    first = sandbox.spawn("a0", "--backend=tmux")
    assert tmux.show(sandbox.record("a0")["tmux_pane_id"], "window_name") == "fm-a0"
    live_a_life(sandbox, tmux)
    assert first.untouched


@pytest.mark.parametrize("name", ["destroy-unattached", "exit-unattached", "a hook that asks for a name"])
def test_a_life_beside_a_person_whose_options_stay(sandbox, tmux, name):
    def options():
        return [tmux.tmux("show-options", *scope) for scope in (["-s"], ["-g"], ["-t", "=work:"])]

    with tmux.client("tmux", "new-session", "-s", "work"):
        configure(sandbox, CONFIGURATIONS[name])
        tmux.tmux("source-file", sandbox.root / "user/.tmux.conf")
        before = options()
        sandbox.spawn("a0", "--backend=tmux")
        live_a_life(sandbox, tmux)
        assert options() == before


def test_a_pane_that_remains_after_its_shell_is_replaced(sandbox, tmux):
    configure(sandbox, CONFIGURATIONS["remain-on-exit"])
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    old = sandbox.record("a1")["tmux_pane_id"]
    tmux.type(old, "exit\r")
    sandbox.eventually(lambda: tmux.show(old, "pane_dead") == "1")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert tmux.panes() == [sandbox.record("a1")["tmux_pane_id"]] != [old]


def test_an_older_pane_that_a_hook_brings_along_is_not_closed(sandbox, tmux):
    tmux.open_window("firstmate", "notes", sandbox.root)
    sidebar = tmux.open_window("firstmate", "sidebar", sandbox.root)
    tmux.tmux("set-hook", "-g", "after-new-window", f"join-pane -d -s {sidebar}")
    sandbox.spawn("a1")
    assert tmux.show(sidebar, "window_name") == "fm-a1"
    sandbox.ok("fm-teardown", "a1")
    assert sidebar in tmux.panes()
