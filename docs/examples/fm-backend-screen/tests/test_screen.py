"""The conformance suite on real GNU screen, and what is particular to this backend."""

import contextlib
import os
import pty
import shutil
import subprocess

import psutil
import pytest

from controlplane.testing import Runtime
from controlplane.testing.conformance import Conformance


class RealScreen(Runtime):
    """Sessions in a private folder. A window cannot change sessions, and there is no reply to garble."""

    backend = "screen"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.folder = sandbox.root / "run/screen"
        sandbox.env["SCREENDIR"] = str(self.folder)

    def screen(self, record, *arguments):
        return self.sandbox.ok("screen", "-S", f"{record['screen_session']}.", *arguments).stdout

    def relabel(self, record, label):
        self.screen(record, "-X", "sessionname", label)
        self.sandbox.eventually((self.folder / f"{record['screen_session']}.{label}").exists)

    def add_decoy(self, record, label):
        before = set(self.folder.iterdir())
        self.sandbox.ok("screen", "-dmS", label)
        (socket,) = self.sandbox.eventually(lambda: set(self.folder.iterdir()) - before)
        self.sandbox.eventually(psutil.Process(int(socket.name.partition(".")[0])).children)

    def close(self, record):
        shell = psutil.Process(int(record["screen_pane"]))
        self.screen(record, "-p", f"pane-{shell.pid}.", "-X", "kill")
        self.sandbox.eventually(lambda: not shell.is_running())

    def stop(self, record):
        shell = psutil.Process(int(record["screen_pane"]))
        self.screen(record, "-X", "quit")
        self.sandbox.eventually(lambda: not shell.is_running())

    def split(self, record):
        before = self.focus(record)
        self.screen(record, "-X", "chdir", record["worktree"])
        self.screen(record, "-X", "screen")
        self.sandbox.eventually(lambda: self.focus(record) != before)

    def focus(self, record):
        return self.screen(record, "-Q", "@number")

    @contextlib.contextmanager
    def hung(self, record):
        server = psutil.Process(int(record["screen_session"]))
        server.suspend()
        try:
            self.sandbox.eventually(lambda: server.status() == psutil.STATUS_STOPPED)
            yield
        finally:
            server.resume()


class TestScreen(Conformance):
    @pytest.fixture
    def runtime(self, sandbox):
        if not shutil.which("screen"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("screen is not installed")
        return RealScreen(sandbox)

    def test_keys_miss_a_persons_window_that_took_the_agents_number(self, sandbox, runtime, agent):
        record = sandbox.record("a1")
        attach = sandbox.ok("fm-control", "a1", "attach", "--dry-run", "--json").json["command"]
        with contextlib.ExitStack() as stack:
            keyboard, terminal = (stack.enter_context(open(end, "r+b", 0)) for end in pty.openpty())
            person = subprocess.Popen(attach, env=sandbox.env, stdin=terminal, stdout=terminal)
            stack.callback(person.wait)
            stack.callback(person.kill)
            sandbox.eventually(lambda: "(Attached)" in sandbox.run("screen", "-ls").stdout)
            keyboard.write(b"\x01c\x01:number 0\r")
            sandbox.eventually(lambda: runtime.screen(record, "-p", "1", "-Q", "@title").startswith("pane-"))
            sandbox.ok("fm-control", "a1", "interrupt")
            sandbox.eventually(lambda: agent.received == b"\x1b")
            assert "stand-in agent ready" in sandbox.ok("fm-control", "a1", "peek").stdout
            sandbox.ok("fm-teardown", "a1")
            assert runtime.focus(record).startswith("0 ")

    def test_a_retitled_window_gets_no_keys(self, sandbox, runtime, agent):
        runtime.screen(sandbox.record("a1"), "-p", "0", "-X", "title", "notes")
        for verb in ("interrupt", "relaunch"):
            result = sandbox.run("fm-control", "a1", verb, env={"FM_CONTROL_RUNTIME_WAIT": "2"})
            assert (result.status, "no window titled 'pane-" in result.stderr) == (1, True)
        assert agent.untouched

    def test_a_screenrc_and_a_prompt_hook_do_no_harm(self, sandbox, runtime):
        (sandbox.root / "user/.screenrc").write_text("screen -t mail 0\n")
        with (sandbox.root / "user/.bashrc").open("a") as file:
            print(r"""PROMPT_COMMAND='printf "\033kbash\033\\\\"'""", file=file)
        sandbox.spawn("a1", "--backend", "screen")
        sandbox.ok("fm-control", "a1", "relaunch")
        assert sandbox.agent("a1").untouched

    def test_socket_dir_is_a_setting_and_a_task_keeps_its_own(self, sandbox, runtime):
        config, folder = sandbox.home / "config/controlplane.toml", sandbox.root / "run/fleet"
        config.parent.mkdir()
        config.write_text('[plugins.screen]\nsocket_dir = "here"\n')
        refused = sandbox.run("fm-spawn", "a1", sandbox.project, "--backend=screen", "--harness=claude")
        assert "socket_dir must be an absolute path" in refused.stderr
        config.write_text(f'[plugins.screen]\nsocket_dir = "{folder}"\n')
        sandbox.spawn("a1", "--backend", "screen")
        config.unlink()
        assert [socket.suffix for socket in folder.iterdir()] == [".fm-a1"]
        sandbox.ok("fm-teardown", "a1")
        sandbox.eventually(lambda: not list(folder.iterdir()))
