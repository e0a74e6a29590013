"""One caller's variables never reach another task, whichever runtime its command starts."""

import os

import psutil
import pytest

from controlplane.sdk import login_environment
from lab.runtimes.cmux import DoubleCmux
from lab.runtimes.herdr import DoubleHerdr, RealHerdr
from lab.runtimes.orca import DoubleOrca
from lab.runtimes.tmux import RealTmux
from lab.runtimes.zellij import RealZellij, ZellijDouble

REAL = [RealTmux, RealZellij, RealHerdr]
DOUBLES = [ZellijDouble, DoubleHerdr, DoubleCmux, DoubleOrca]


def spawn_as(sandbox, task, backend):
    """Spawn from a shell whose variables all have the word `private` in them."""
    venv = sandbox.root / f"private-{task}"
    own = {
        **dict.fromkeys(["DATABASE_URL", "SOME_API_KEY", "FM_SOMETHING"], f"private-{task}"),
        "VIRTUAL_ENV": str(venv),
        "PATH": f"{venv}/bin:{sandbox.env['PATH']}",
    }
    sandbox.ok("fm-spawn", task, "app", "--harness=claude", f"--backend={backend}", env=own)
    return sandbox.agent(task)


def private(environment):
    return {name: value for name, value in environment.items() if "private-" in value}


@pytest.mark.parametrize("kind", [*REAL, *DOUBLES])
def test_the_first_callers_variables_reach_neither_the_server_nor_a_later_task(sandbox, kind):
    if kind in REAL and not any(os.path.exists(f"{each}/{kind.backend}") for each in os.get_exec_path()):
        pytest.skip(f"{kind.backend} is not installed")
    kind(sandbox)
    spawn_as(sandbox, "a", kind.backend)
    agent = spawn_as(sandbox, "b", kind.backend)
    shell = psutil.Process(agent.pid).parent()
    assert private(agent.start["environment"]) == {}
    assert private(shell.environ()) == private(shell.parent().environ()) == {}
    assert agent.start["environment"]["LANG"] == sandbox.env["LANG"]
    assert shell.parent().cwd() == "/"


@pytest.mark.parametrize("server", ["ours", "theirs"])
def test_tmuxs_update_environment_carries_nothing_over(sandbox, tmux, server):
    (sandbox.root / "user/.tmux.conf").write_text("set -ga update-environment DATABASE_URL\n")
    if server == "theirs":
        tmux.open_window("work", "notes", sandbox.root)
    spawn_as(sandbox, "a", "tmux")
    with tmux.client("fm-control", "a", "attach", DATABASE_URL="private-attached"):
        assert private(spawn_as(sandbox, "b", "tmux").start["environment"]) == {}


def test_a_login_has_only_its_own_variables_and_the_runtimes(monkeypatch):
    login = {
        "HOME": "/home/me",
        "LC_ALL": "C",
        "XDG_CONFIG_HOME": "/c",
        "SSH_AUTH_SOCK": "/s",
        "PATH": "/bin",
    }
    others = {"HOMEBREW_TOKEN": "x", "FM_HOME": "/h", "PWD": "/w", "TMUX": "/t,1,0", "MUX_CONFIG": "/m"}
    monkeypatch.setattr(os, "environ", {**login, **others})
    assert login_environment() == login
    assert login_environment("MUX_") == {**login, "MUX_CONFIG": "/m"}


@pytest.mark.parametrize(
    ("marks", "folder", "stays"),
    [
        ({"VIRTUAL_ENV": "/p/.venv"}, "/p/.venv/bin", False),
        ({"VIRTUAL_ENV": "/p/.venv"}, "/p/.venv2/bin", True),
        ({"CONDA_PREFIX": "/conda/envs/p/"}, "/conda/envs/p/bin", False),
        ({"DIRENV_DIR": "-/home/me/p"}, "/home/me/p/bin", False),
        ({"DIRENV_DIR": "-/home/me"}, "/home/me/.local/bin", True),
        ({"VIRTUAL_ENV": "/usr"}, "/usr/bin", True),
        ({}, "/p/node_modules/.bin", False),
        ({}, "bin", False),
        ({}, "/opt/homebrew/bin", True),
    ],
)
def test_a_logins_path_lacks_the_callers_project(monkeypatch, marks, folder, stays):
    monkeypatch.setattr(os, "environ", {"HOME": "/home/me", "PATH": f"{folder}:/bin", **marks})
    assert login_environment()["PATH"] == (f"{folder}:/bin" if stays else "/bin")


@pytest.mark.parametrize(
    ("socket", "session", "stays"),
    [
        ("/tmp/ssh-XXXXabcd/agent.123", {"SSH_CONNECTION": "c"}, False),
        ("/home/me/.ssh/agent/s.abc.sshd.def", {"SSH_CONNECTION": "c"}, False),
        ("/run/user/1000/ssh-agent.socket", {"SSH_CONNECTION": "c"}, True),
        ("/tmp/ssh-XXXXabcd/agent.123", {"SSH_CONNECTION": "c", "SSH_TTY": "/dev/pts/1"}, True),
        ("/tmp/ssh-XXXXabcd/agent.123", {}, True),
    ],
)
def test_a_server_gets_no_ssh_agent_that_ends_with_the_command(monkeypatch, socket, session, stays):
    monkeypatch.setattr(os, "environ", {"SSH_AUTH_SOCK": socket, **session})
    assert ("SSH_AUTH_SOCK" in login_environment()) == stays
