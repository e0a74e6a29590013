"""Launching under each shell, whatever state a person left it in."""

import pytest

from tests.core.helpers import pane_of

RC_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish", "dash": ".profile"}
HOSTILE = 'it\'s "$(touch pwned)" `touch pwned` \\n $HOME !! & ; %s {model} é\nwindow=x\n\ttouch pwned #'


@pytest.fixture(params=RC_FILES)
def rc_file(request, sandbox, need):
    sandbox.env["SHELL"] = need(request.param)
    path = sandbox.root / "user" / RC_FILES[request.param]
    path.parent.mkdir(parents=True, exist_ok=True)
    # fish would otherwise index the machine's manual pages in the background.
    for folder in (".local/share", ".cache"):
        (sandbox.root / "user" / folder / "fish/generated_completions").mkdir(parents=True)
    return path


def run_in_pane(tmux, marker, command="true"):
    tmux.type(pane_of(tmux.sandbox), f"{command}; touch {marker}\r")
    tmux.sandbox.eventually(marker.exists)


@pytest.mark.parametrize("half_line", ["touch pwned", "touch pwned \\\r", "touch pwned; echo 'open\r", ""])
def test_a_wandered_shell_with_half_a_line(sandbox, tmux, rc_file, half_line):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    run_in_pane(tmux, sandbox.root / "moved", f"cd {sandbox.root}")
    tmux.type(pane_of(sandbox), half_line)
    pane = pane_of(sandbox)
    sandbox.ok("fm-control", "a1", "relaunch")
    assert len(sandbox.agents()) == len(sandbox.agents(sandbox.worktree("a1"))) == 2
    assert pane_of(sandbox) == pane
    assert not list(sandbox.root.rglob("pwned*"))


def test_a_slow_rc_file_runs_to_its_end(sandbox, tmux, rc_file):
    rc_file.write_text("sleep 2\nexport RC_DONE=yes\n")
    assert sandbox.spawn("a1").start["environment"]["RC_DONE"] == "yes"
    sandbox.ok("fm-control", "a1", "exit")
    tmux.tmux("respawn-pane", "-k", "-t", pane_of(sandbox), "-c", sandbox.worktree("a1"))
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").start["environment"]["RC_DONE"] == "yes"
    assert len(sandbox.agents()) == 2


def test_an_rc_file_that_swallows_the_line(sandbox, tmux):
    (sandbox.root / "user/.bashrc").write_text("read -rn 200 -p 'update? ' answer\n")
    sandbox.spawn("a1")
    assert len(sandbox.agents()) == 1


def test_exit_leaves_a_usable_shell(sandbox, tmux, rc_file):
    sandbox.behave(leave_raw=True, screen="\x1b[?1049h\x1b[?1003h\x1b[?25l")
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    run_in_pane(tmux, sandbox.root / "done", f"stty -a > {sandbox.root}/modes")
    assert {"icanon", "echo", "isig", "opost"} <= set((sandbox.root / "modes").read_text().split())
    shown = [tmux.show(pane_of(sandbox), name) for name in ("alternate_on", "mouse_any_flag")]
    assert shown == ["0", "0"]


def test_a_terminal_that_a_crashed_agent_left_raw(sandbox, tmux, rc_file):
    sandbox.behave(leave_raw=True)
    agent = sandbox.spawn("a1")
    tmux.type(pane_of(sandbox), "/exit\r")
    sandbox.eventually(lambda: not agent.alive)
    tmux.type(pane_of(sandbox), "touch pwned")
    sandbox.behave(delay=0.5)
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").events("ready")  # the old raw mode was not taken for the new agent's
    assert not list(sandbox.root.rglob("pwned*"))


def test_users_text_stays_text(sandbox, tmux, rc_file):
    real = sandbox.home.rename(sandbox.root / "hôme 'q' \"$(touch pwned)\" \\ !x")
    sandbox.home.symlink_to(real)
    sandbox.env.update(FM_HOME=str(real), LANG="C")
    assert sandbox.spawn("a1", "--prompt", HOSTILE).start["argv"][-1] == HOSTILE
    result = sandbox.ok("fm-control", "a1", "relaunch", "--note", f"- {HOSTILE}", "--model", HOSTILE)
    assert result.stdout.count("\n") == 1
    sandbox.ok("fm-control", "a1", "relaunch")
    argv = sandbox.agent("a1").start["argv"]
    assert argv[argv.index("--model") + 1] == HOSTILE
    assert argv[-1].endswith(f"- {HOSTILE}")
    assert len(sandbox.record("a1").line_numbers("window")) == 1
    assert not list(sandbox.root.rglob("pwned*"))


WRAPPER = '[ -n "$WRAPPED" ] || { export WRAPPED=1; %s; }'
START_UP_FILES = {
    "a wrapper in the shell's place": WRAPPER % "exec script -qfc bash /dev/null",
    "a wrapper under the shell": WRAPPER % "script -qfc bash /dev/null; exit",
    "another shell": "exec zsh",
    "another directory": "cd /",
    "vi keys": "set -o vi",
    "strict options": "set -uC; alias mv='mv -i'; stty -ixon",
}


@pytest.mark.parametrize("kind", START_UP_FILES)
def test_a_whole_life_under_a_common_start_up_file(sandbox, tmux, need, kind):
    need("zsh" if "shell" in kind.split()[1:] else "script")
    (sandbox.root / "user/.bashrc").write_text(START_UP_FILES[kind] + "\n")
    first, pane = sandbox.spawn("a1"), pane_of(sandbox)
    sandbox.ok("fm-control", "a1", "interrupt")
    sandbox.eventually(lambda: first.received == b"\x1b")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert (first.alive, pane_of(sandbox)) == (False, pane)
    sandbox.make_legacy("a1")
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("stopped")
    sandbox.ok("fm-teardown", "a1")
    assert not tmux.panes()


def test_a_terminal_inside_a_persons_program_is_not_typed_into(sandbox, tmux, need):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    run_in_pane(tmux, sandbox.root / "ready")
    tmux.type(pane_of(sandbox), f"{need('script')} -qfc 'touch {sandbox.root}/inside; exec bash' /dev/null\r")
    sandbox.eventually((sandbox.root / "inside").exists)
    assert "(script) is in the foreground" in sandbox.run("fm-control", "a1", "relaunch").stderr
