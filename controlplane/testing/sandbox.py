"""A private machine for one test: its own HOME, fleet home, project and stand-in agents."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import psutil

from controlplane.paths import inside
from controlplane.store.record import Record
from controlplane.waiting import wait_for

T = TypeVar("T")
_MARK = "FM_SANDBOX"
_COMMAND_SECONDS = 240
#: Names a file that gets each sandbox's root on a line, so that a run can clear away after a killed test.
ROOTS_FILE = "FM_SANDBOX_ROOTS"


class Result(NamedTuple):
    """A finished command."""

    status: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


class Agent:
    """One run of the stand-in, seen through its log."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self.pid = int(log.stem)

    def events(self, kind: str) -> list[dict[str, Any]]:
        """Its `start`, `ready`, `input`, `submit`, `signal` or `tool` events."""
        lines = self._log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    @property
    def start(self) -> dict[str, Any]:
        """Its `argv`, `cwd`, `environment` and start `time`."""
        return self.events("start")[0]

    @property
    def received(self) -> bytes:
        """Every byte that reached its terminal."""
        return b"".join(bytes.fromhex(event["hex"]) for event in self.events("input"))

    @property
    def alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            return process.status() != psutil.STATUS_ZOMBIE and self.start["argv"][0] in process.cmdline()
        except psutil.Error:
            return False

    @property
    def untouched(self) -> bool:
        """Alive, and never sent a byte or a SIGTERM."""
        return self.alive and not self.received and not self.events("signal")


def execute(argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str], timeout: float) -> Result:
    """Run a program to its end, in a session of its own and with no input."""
    done = subprocess.run(
        argv,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        start_new_session=True,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def clear_away(root: Path) -> None:
    """Kill the processes of the sandbox at `root`, and remove its folder."""
    wait_for(lambda: not _kill_processes_of(root), 5)
    shutil.rmtree(root, ignore_errors=True)


def _kill_processes_of(root: Path) -> bool:
    found = False
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError, SystemError):
            if pid != os.getpid() and _belongs_to(root, process := psutil.Process(pid)):
                process.kill()
                found = True
    return found


def _belongs_to(root: Path, process: psutil.Process) -> bool:
    if environment := process.environ():
        # A server that is given only a login's variables loses the mark, and so do its panes.
        return environment.get(_MARK) == str(root) or environment.get("HOME") == str(root / "user")
    # macOS hides the environment of its own programs, so there the directory has to tell.
    return inside(process.cwd(), str(root))


class Sandbox:
    """Runs the real commands with a clean environment, under a folder short enough for Unix sockets.

    Leaving the `with` block kills whatever was started with that environment or its HOME, and removes the
    folder.
    """

    #: How `run` starts a program. A suite may put a faster way in its place.
    execute = staticmethod(execute)

    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="fm", dir="/tmp")).resolve()
        if listing := os.environ.get(ROOTS_FILE):
            with open(listing, "a") as file:
                file.write(f"{self.root}\n")
        self.home = self.root / "home"
        self.bin = self.root / "bin"
        self.project = self.root / "app"
        for name in ("home/state", "bin/agents", "user", "run", "tmp"):
            (self.root / name).mkdir(mode=0o700, parents=True)
        self.env = {
            _MARK: str(self.root),
            "FM_HOME": str(self.home),
            "GIT_CONFIG_NOSYSTEM": "1",
            "HOME": str(self.root / "user"),
            "LANG": "C.UTF-8",
            "PATH": os.pathsep.join([str(self.bin), sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "SHELL": shutil.which("bash") or "/bin/sh",
            "TERM": "xterm-256color",
            "TMPDIR": str(self.root / "tmp"),
            "TMUX_TMPDIR": str(self.root / "run"),
            "XDG_RUNTIME_DIR": str(self.root / "run"),
        }
        user = self.root / "user"
        (user / ".gitconfig").write_text("[user]\nname = Sandbox\nemail = sandbox@example.invalid\n")
        # A login shell's system profile would put the machine's real agents back on PATH.
        (user / ".bash_profile").write_text(f"PATH='{self.env['PATH']}'\n. ~/.bashrc\n")
        (user / ".bashrc").write_text("PS1='$ '\nunset HISTFILE\n")
        (user / ".zshrc").touch()
        self.behave()
        self.install_agent("claude")
        self.install_agent("codex")
        self.make_project(self.project)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        clear_away(self.root)

    def install_agent(self, name: str) -> Path:
        """Put the stand-in on PATH under this name."""
        source = Path(__file__).with_name("standin.py").read_text()
        return self.install_program(name, f"#!{os.path.realpath(sys.executable)} -SE\n{source}")

    def install_program(self, name: str, script: str) -> Path:
        path = self.bin / name
        path.write_text(script)
        path.chmod(0o755)
        return path

    def behave(self, **behaviour: object) -> None:
        """Set how the stand-ins that start from now on behave. `standin.py` lists the keys."""
        (self.bin / "behaviour.json").write_text(json.dumps(behaviour))

    def make_project(self, path: Path) -> Path:
        """A repository with one commit on `main` and no remote."""
        path.mkdir(parents=True)
        (path / "README").write_text("a project\n")
        for arguments in (["init", "-qb", "main", "--template="], ["add", "."], ["commit", "-qm", "Start"]):
            self.git(path, *arguments)
        return path

    def git(self, directory: Path, *arguments: str | Path) -> str:
        return self.ok("git", "-C", directory, *arguments).stdout.strip()

    def run(self, *argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Result:
        """Run a command to its end. A traceback fails the test, whatever the exit status."""
        done = self.execute(argv, cwd or self.root, {**self.env, **(env or {})}, _COMMAND_SECONDS)
        assert "Traceback (most recent" not in done.stderr, done.stderr
        assert "error: unexpected " not in done.stderr.replace("unexpected argument", ""), done.stderr
        return done

    def ok(self, *argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Result:
        """As `run`, and require exit status 0."""
        result = self.run(*argv, cwd=cwd, env=env)
        assert result.status == 0, f"{argv} exited {result.status}:\n{result.stdout}{result.stderr}"
        return result

    def spawn(self, task: str, *options: str | Path) -> Agent:
        """Spawn a task with the stand-in as claude, and return its agent."""
        arguments: Sequence[str | Path] = ("--harness", "claude", *options)
        if "--brief" not in options:
            arguments = ("--prompt", f"Work on {task}.", *arguments)
        self.ok("fm-spawn", task, *arguments, cwd=self.project)
        return self.agent(task)

    def record(self, task: str) -> Record:
        return Record.read(self.home / "state" / f"{task}.meta")

    def worktree(self, task: str) -> Path:
        return Path(self.record(task)["worktree"])

    def edit_record(self, task: str, **changes: str | None) -> None:
        """Set keys, or remove them with None."""
        self.record(task).changed(changes).write()

    def make_legacy(self, task: str, *, bound: bool = False) -> None:
        """Strip all that we recorded at launch, and the binding too unless `bound`."""
        ours = [key for key in self.record(task) if key.startswith("fm_")]
        self.edit_record(task, **dict.fromkeys(ours if bound else [*ours, "endpoint_task_id"]))
        (self.home / "state" / f"{task}.journal").unlink(missing_ok=True)

    def agents(self, directory: Path | None = None) -> list[Agent]:
        """Every stand-in that has started, in `directory` if one is given, oldest first."""
        found = [agent for agent in map(Agent, self.bin.glob("agents/*.log")) if agent.events("start")]
        wanted = [agent for agent in found if not directory or agent.start["cwd"] == str(directory.resolve())]
        return sorted(wanted, key=lambda agent: agent.start["time"])

    def agent(self, task: str) -> Agent:
        """The one live stand-in in the task's worktree."""
        alive = [agent for agent in self.agents(self.worktree(task)) if agent.alive]
        assert len(alive) == 1, f"{len(alive)} agents work in the worktree of {task}"
        return alive[0]

    def stored(self) -> dict[str, bytes]:
        """Every file of the home's state and data, to show that a command changed nothing."""
        paths = [path for name in ("state", "data") for path in (self.home / name).rglob("*")]
        return {str(path): path.read_bytes() if path.is_file() else b"" for path in paths}

    @staticmethod
    def eventually(evidence: Callable[[], T], timeout: float = 30) -> T:
        """Wait for a true result, or fail the test."""
        result = wait_for(evidence, timeout)
        assert result, f"still false after {timeout} s"
        return result
