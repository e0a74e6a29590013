"""The main job as macOS allows it, and as a user who is not root.

On Linux a test that is marked `darwin` runs on the double of macOS.
"""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import sysconfig

import psutil
import pytest

from controlplane.errors import ControlError
from controlplane.processes import darwin, table
from lab.doubles import darwin as double
from lab.runtimes.every import every_runtime, private_runtime
from tests.core.helpers import is_running, pane_of, start_by_hand, status, write_plain_record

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


@pytest.mark.darwin
def test_the_main_job_on_macos(sandbox, tmux):
    main_job(sandbox, tmux)


@pytest.mark.darwin
@pytest.mark.slow
@pytest.mark.parametrize("name", every_runtime())
def test_a_life_on_macos_on_each_runtime(sandbox, name):
    backend = private_runtime(sandbox, name).backend
    first = sandbox.spawn("a1", "--backend", backend)
    sandbox.ok("fm-control", "a1", "exit")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert (first.alive, status(sandbox)["endpoint"]) == (False, "present")
    head = psutil.Process(table.pid_of(sandbox.record("a1")["fm_pane"]))
    assert sys.platform != "linux" or head.name() == "login"
    sandbox.ok("fm-teardown", "a1")
    sandbox.eventually(lambda: not is_running(head.pid))


@pytest.mark.darwin
@pytest.mark.slow
def test_agents_in_a_deleted_folder_block_no_other_task(sandbox, tmux):
    (sandbox.root / "old").mkdir()
    forgotten = []
    while len({agent.pid % 2 for agent in forgotten}) < 2:  # the double has two ways to say it
        forgotten.append(start_by_hand(tmux, "mine", "old", sandbox.root / "old", "env -u PWD claude")[1])
    (sandbox.root / "old").rmdir()
    sandbox.spawn("a1")
    sandbox.ok("fm-teardown", "a1")
    assert all(agent.untouched for agent in forgotten)


@pytest.mark.darwin
def test_an_agent_whose_worktree_was_deleted_is_still_the_tasks(sandbox, tmux):
    worktree = write_plain_record(sandbox, "a1", "fleet:fm-a1")
    _, agent = start_by_hand(tmux, "fleet", "fm-a1", worktree)
    shutil.rmtree(worktree)
    assert sandbox.ok("fm-control", "a1", "exit").stdout.startswith("stopped a1 ")
    assert not agent.alive


def titled_node(sandbox, need, name):
    """A command that does as npm does, and a way to get its pid."""
    note = sandbox.root / name
    script = sandbox.root / f"{name}.js"
    script.write_text(
        f'process.title = "npm run dev"; require("fs").writeFileSync("{note}", `${{process.pid}}`);\n'
        "setInterval(() => {}, 1000);\n"
    )
    return f"{need('node')} {script}", lambda: int(
        sandbox.eventually(lambda: note.exists() and note.read_text())
    )


@pytest.mark.darwin
def test_an_orphan_that_set_its_title_is_reaped_but_not_a_shared_daemons(sandbox, tmux, need):
    orphan, orphans_pid = titled_node(sandbox, need, "orphan")
    served, served_pid = titled_node(sandbox, need, "served")
    # The shell between the daemon and its job shows no tag.
    run = f"import subprocess; subprocess.run(['/bin/sh', '-c', '{served}; exit'], start_new_session=True)"
    sandbox.install_program("codex", f"#!{os.path.realpath(sys.executable)} -SE\n{run}\n")
    sandbox.behave(tools=[f"cd /; {orphan} &", "cd /; exec codex app-server"])
    sandbox.spawn("a1")
    pids = orphans_pid(), served_pid()
    sandbox.ok("fm-control", "a1", "exit")
    assert list(map(is_running, pids)) == [False, True]


@pytest.fixture
def kernel(monkeypatch):
    """This process reads the table as on macOS."""
    if sys.platform == "linux":
        double.install(monkeypatch.setattr)


@pytest.mark.usefixtures("kernel")
def test_the_kernels_table_agrees_with_what_a_process_was_given(sandbox):
    master, slave = os.openpty()
    program = "import fcntl, signal, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    program += "signal.signal(signal.SIGHUP, signal.SIG_IGN); print(flush=True); signal.pause()"
    argv, variables = [sys.executable, "-c", program, "FAKE=1"], {**sandbox.env, "GIVEN": "a=é"}
    with subprocess.Popen(argv, stdin=slave, stdout=slave, env=variables, start_new_session=True) as child:
        try:
            os.read(master, 1)
            seen = table.ProcessTable.scan().get(child.pid)
            assert (seen.parent, seen.group, seen.session) == (os.getpid(), child.pid, child.pid)
            assert (seen.tty, seen.in_foreground, seen.ignores_hangup) == (os.ttyname(slave), True, True)
            assert (seen.variable("GIVEN"), seen.variable("FAKE")) == ("a=é", None)
            assert child.pid in darwin.children(os.getpid())
            assert table.read_process(os.getpid()).state == "R"
            sandbox.eventually(lambda: seen.again().state == "S")
            child.send_signal(signal.SIGSTOP)
            sandbox.eventually(lambda: seen.again().suspended)
        finally:
            child.kill()
            os.close(master)
            os.close(slave)
    assert seen.again() is None


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("fault", ["denied", "growing", "another form", "empty"])
def test_a_table_that_cannot_be_read_is_never_taken_for_empty(monkeypatch, fault):
    class Faulty:
        def sysctl(self, name, length, buffer, size, *new):
            size[0] = {"another form": 650}.get(fault, 0)
            ctypes.set_errno(errno.EPERM if fault == "denied" else errno.ENOMEM)
            return -(fault in ("denied", "growing"))

    monkeypatch.setattr(darwin, "_libc", Faulty)
    with pytest.raises(ControlError, match="cannot list processes"):
        table.ProcessTable.scan()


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
    if "server-access" in sandbox.ok(*real, "list-commands").stdout:  # from 3.3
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
