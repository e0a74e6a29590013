"""The main job as macOS allows it, and as a user who is not root."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.core.helpers import is_running, pane_of, status, write_plain_record

LIKE_MACOS = """
import psutil
from controlplane.processes import darwin, table
def denied(self):
    raise psutil.AccessDenied(self.pid)
psutil.Process.environ = denied
table.system = darwin
"""
NOBODY = 65534


def main_job(sandbox, tmux):
    sandbox.behave(tools=["exec sleep 600"])
    neighbour, agent = sandbox.spawn("a10"), sandbox.spawn("a1")
    tmux.split(sandbox.record("a1"))
    tmux.type(pane_of(sandbox), "draft")
    sandbox.ok("fm-control", "a1", "interrupt")
    sandbox.ok("fm-control", "a1", "relaunch", "--note", "Carry on.")
    assert (agent.received, agent.alive) == (b"draft\x1b", False)
    assert not is_running(agent.events("tool")[0]["pid"])
    assert status(sandbox)["pid"] == sandbox.agent("a1").pid
    assert sandbox.ok("fm-fleet", "status", "--json").json["complete"]
    sandbox.make_legacy("a1")
    sandbox.ok("fm-control", "a1", "exit")
    sandbox.ok("fm-teardown", "a1")
    assert len(tmux.panes()) == 2
    assert neighbour.untouched


@pytest.mark.slow
def test_with_ps_and_no_environ(sandbox, tmux):
    for command in ("spawn", "control", "teardown", "fleet"):
        script = f"#!{sys.executable}\n{LIKE_MACOS}\nfrom controlplane.cli.{command} import main\nmain()\n"
        sandbox.install_program(f"fm-{command}", script)
    main_job(sandbox, tmux)


@pytest.fixture
def as_nobody(sandbox, tmux):
    """Runs the commands and the tmux server as nobody, who may read the checkout wherever it lies."""
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("only root can become another user; any other user runs the whole suite unprivileged")
    reading = "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
    become = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {reading}"
    programs = [
        shutil.which("tmux"),
        *(f"{sysconfig.get_path('scripts')}/fm-{name}" for name in ("spawn", "control", "teardown", "fleet")),
    ]
    for program in programs:
        script = f'#!/bin/sh\n[ "$(id -u)" = 0 ] || exec {program} "$@"\nexec {become} {program} "$@"\n'
        sandbox.install_program(os.path.basename(program), script)
    sandbox.git(sandbox.root, "config", "--global", "safe.directory", "*")

    def hand_over():
        sandbox.ok("chown", "-R", f"{NOBODY}:{NOBODY}", sandbox.root)

    hand_over()
    edit = sandbox.edit_record
    sandbox.edit_record = lambda *task, **changes: (edit(*task, **changes), hand_over())
    return hand_over


@pytest.mark.slow
def test_unprivileged_beside_another_users_agent(sandbox, tmux, as_nobody):
    with subprocess.Popen(["claude", "600"], executable=shutil.which("sleep"), cwd=sandbox.root) as roots:
        try:
            main_job(sandbox, tmux)
            assert sandbox.record("a10").path.stat().st_uid == NOBODY
            assert roots.poll() is None
        finally:
            roots.kill()


def test_a_pane_headed_by_another_users_process(sandbox, tmux, as_nobody):
    """On macOS a root `login` heads each pane. Here a root tmux starts the user's shell under one."""
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    as_nobody()
    shell = (sandbox.bin / "tmux").read_text().splitlines()[-1].removeprefix("exec ").rsplit(" ", 2)[0]
    socket = sandbox.root / "root.sock"
    real = [shutil.which("tmux"), "-S", socket]
    login = f'cd /; sh -c "cd {worktree}; exec {shell} bash -l"; exit'
    sandbox.ok(*real, "new-session", "-d", "-s", "fleet", "-n", "fm-a1", "sh", "-c", login)
    sandbox.ok(*real, "server-access", "-a", "nobody")
    tty = sandbox.ok(*real, "display-message", "-p", "#{pane_tty}").stdout.strip()
    for path in (socket, tty):
        os.chown(path, NOBODY, NOBODY)
    sandbox.env["TMUX"] = f"{socket},1,0"
    tmux.type("%0", "claude\r")
    [agent] = sandbox.eventually(lambda: [each for each in sandbox.agents() if each.events("ready")])
    sandbox.ok("fm-control", "a1", "relaunch")
    assert not agent.alive
    assert pane_of(sandbox) == "%0"
    sandbox.ok("fm-teardown", "a1")
