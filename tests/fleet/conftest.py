import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import termios

import pytest

_TAKE_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Console:
    """A command on a terminal of its own."""

    def __init__(self, sandbox, argv, columns, env):
        self._sandbox = sandbox
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        self._output = b""
        self.process = subprocess.Popen(
            [sys.executable, "-c", _TAKE_TERMINAL, *argv],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            cwd=sandbox.root,
            env={**sandbox.env, **env},
            start_new_session=True,
        )
        os.close(slave)

    @property
    def output(self):
        with contextlib.suppress(OSError):
            while select.select([self._master], [], [], 0)[0] and (chunk := os.read(self._master, 1 << 16)):
                self._output += chunk
        return self._output.decode(errors="replace").replace("\r\n", "\n")

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, text):
        self._sandbox.eventually(lambda: text in self.output)

    def wait(self):
        self._sandbox.eventually(lambda: [self.output] and self.process.poll() is not None, 120)
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)


@pytest.fixture
def console(sandbox):
    with contextlib.ExitStack() as stack:

        def start(*argv, columns=100, env=None):
            return stack.enter_context(contextlib.closing(Console(sandbox, argv, columns, env or {})))

        yield start


@pytest.fixture
def configure(sandbox):
    def write(text):
        (sandbox.home / "config").mkdir(exist_ok=True)
        (sandbox.home / "config/controlplane.toml").write_text(text)

    return write


@pytest.fixture
def rows(sandbox):
    """`rows()` is the fleet's status, by task."""

    def look(*options):
        return {row["task"]: row for row in sandbox.ok("fm-fleet", "--json", *options).json["tasks"]}

    return look


@pytest.fixture
def idle_record(sandbox):
    """Write the record of a task whose pane and agent are long gone."""

    def write(task, **more):
        fields = {
            "window": f"firstmate:fm-{task}",
            "worktree": sandbox.root / "gone" / task,
            "project": sandbox.project,
            "harness": "claude",
            "tmux_socket": sandbox.root / "run/none",
            **more,
        }
        path = sandbox.home / "state" / f"{task}.meta"
        path.write_text("".join(f"{key}={value}\n" for key, value in fields.items()))
        return path

    return write


@pytest.fixture
def without_privilege(need):
    """The words before a command that make file modes bind it, even for root."""
    return [] if os.geteuid() else [need("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
