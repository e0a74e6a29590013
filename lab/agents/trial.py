"""One throwaway machine with real agents on its PATH, a private tmux server and the mock model."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import psutil

from controlplane.harnesses.builtin import BUILT_IN
from controlplane.harnesses.harness import Harness
from controlplane.sdk import ControlError, wait_for
from controlplane.testing import Result, Sandbox
from lab.agents.mock import ANSWER, MockModel, Reply, Turn
from lab.agents.programs import PROGRAMS, Program, Site
from lab.runtimes.tmux import RealTmux

T = TypeVar("T")
TASK = "t"
BRIEF = "Build the amber lighthouse"
_TOOL = ["sleep", "987"]
_PATIENCE = 180
_BEFORE_A_PROMPT = {
    "codex": ["--no-daemon"],
    "opencode": ["--prompt"],
    **{name: ["-i"] for name in ("gemini", "copilot", "qwen")},
}


class Failed(Exception):
    """A scenario saw something else than it must."""


def require(condition: object, claim: str) -> None:
    if not condition:
        raise Failed(f"not true: {claim}")


def eventually(evidence: Callable[[], T | None], claim: str, timeout: float = _PATIENCE) -> T:
    if result := wait_for(evidence, timeout, longest_pause=0.25):
        return result
    raise Failed(f"not true after {timeout:g} s: {claim}")


def working_in(folder: Path) -> list[psutil.Process]:
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


class Trial:
    def __init__(self, sandbox: Sandbox, mock: MockModel, program: Program) -> None:
        self.sandbox = sandbox
        self.mock = mock
        self.program = program
        self.tmux = RealTmux(sandbox)
        self.changes = 0  #: How many the scenario `changes` plays.
        self.notes: list[str] = []  #: Printed below the result.

    def set_up(self, *, trusted: bool) -> None:
        """Write every program's settings. Do it before the first pane opens, whose shell reads some."""
        sandbox = self.sandbox
        folders = [sandbox.project, sandbox.root, sandbox.home / "worktrees" / TASK] if trusted else []
        site = Site(Path(sandbox.env["HOME"]), self.mock.url, folders)
        for program in PROGRAMS.values():
            sandbox.env.update(variables := program.set_up(site))
            with (site.home / ".bashrc").open("a") as file:
                print("export", shlex.join(map("=".join, variables.items())), file=file)

    def run(self, *argv: str | Path) -> Result:
        result = self.sandbox.run(*argv, cwd=self.sandbox.project)
        require(not result.status, f"{' '.join(map(str, argv))} succeeds\n{result.stdout}{result.stderr}")
        return result

    def spawn(self, prompt: str, *options: str | Path, task: str = TASK, unattended: bool = True) -> Result:
        chosen = ["--backend", "tmux", "--harness", self.program.name, "--model", self.program.model]
        flags = ["--unattended"] if unattended else []
        return self.run("fm-spawn", task, *chosen, *flags, f"--prompt={prompt}", *options)

    def control(self, *arguments: str, task: str = TASK) -> Result:
        return self.run("fm-control", task, *arguments)

    def refused(self, code: str, *arguments: str) -> None:
        result = self.sandbox.run("fm-control", TASK, *arguments, "--json")
        got = result.json.get("error", {}).get("code")
        require((result.status, got) == (1, code), f"{arguments[0]} ends with {code}: {result.stdout}")

    def start(self, brief: str = BRIEF, *, unattended: bool = True) -> None:
        spawned = self.spawn(brief, unattended=unattended)
        require("warning" not in spawned.stderr, f"spawn has nothing to warn of\n{spawned.stderr}")
        self.await_answer(brief)

    def await_answer(self, text: str) -> str:
        """Return all that the model was sent with this text."""
        turn = self.await_turn(text)

        def below_it() -> str:
            # codex may repeat the text in its footer, as the session's title.
            return self.screen().replace(f" · {text}", "").rpartition(text)[2]

        eventually(lambda: not turn.open and ANSWER in below_it(), "the answer shows")
        self.await_activity("idle")
        return turn.body

    def last_screens(self) -> str:
        """The end of every pane's, for a failure's report."""
        with contextlib.suppress(AssertionError, OSError):
            screens = {pane: _last_lines(self.tmux.screen(pane)) for pane in self.tmux.panes()}
            return "\n".join(f"pane {pane}:\n{screen}" for pane, screen in screens.items())
        return ""

    def screen(self, task: str = TASK) -> str:
        return self.tmux.screen(self.sandbox.record(task)["tmux_pane_id"])

    def type(self, text: str, task: str = TASK) -> None:
        self.tmux.type(self.sandbox.record(task)["tmux_pane_id"], text)

    def processes(self, task: str = TASK) -> list[psutil.Process]:
        """Whatever works in the task's worktree, apart from its shell. This does not use the product."""
        record = self.sandbox.record(task)
        shell = int(self.tmux.show(record["tmux_pane_id"], "pane_pid"))
        return [process for process in working_in(Path(record["worktree"])) if process.pid != shell]

    def command_by_hand(self, prompt: str) -> str:
        """How a person starts the program in a shell."""
        name = self.program.name
        return shlex.join([name, "--model", self.program.model, *_BEFORE_A_PROMPT.get(name, ()), prompt])

    def harness(self) -> Harness:
        return next(each for each in BUILT_IN if each.name == self.sandbox.record(TASK)["harness"])

    def await_activity(self, wanted: str) -> None:
        eventually(lambda: self.harness().activity(self.screen()) == wanted, f"the screen reads as {wanted}")

    def await_turn(self, text: str) -> Turn:
        return eventually(lambda: self.mock.turn_with(text), f"the model is sent '{text}'")

    def draft(self, text: str) -> None:
        """Type into the box as a person would."""
        self.type(text)
        eventually(lambda: text in self.screen(), f"the box shows '{text}'")

    def erase(self, draft: str) -> None:
        self.type("\x7f" * len(draft))
        eventually(lambda: draft[:4] not in self.screen(), "the box is empty")

    def say(self, text: str, reply: Reply) -> None:
        self.mock.reply = reply
        self.draft(text)

        def submitted() -> Turn | None:
            # An Enter that follows the text closely is taken for part of a paste.
            self.type("\r")
            return wait_for(lambda: self.mock.turn_with(text), 3)

        eventually(submitted, f"the model is sent '{text}'")

    def configure(self, toml: str) -> None:
        (self.sandbox.home / "config").mkdir(exist_ok=True)
        (self.sandbox.home / "config/controlplane.toml").write_text(toml)

    def tool_runs(self) -> bool:
        return any(process.info["cmdline"] == _TOOL for process in psutil.process_iter(["cmdline"]))


@contextlib.contextmanager
def new_trial(program: Program, installed: Path, model: MockModel | None = None) -> Iterator[Trial]:
    if not os.access(installed / "node_modules/.bin", os.R_OK | os.X_OK):
        raise ControlError("unreadable", f"an unprivileged user cannot read {installed}; pass another --dir")
    command = f"touch made-by-the-tool && {' '.join(_TOOL)}"
    with model or MockModel(command, has_tools=program.has_tools) as mock, Sandbox() as sandbox:
        for name, each in PROGRAMS.items():
            (sandbox.bin / name).unlink(missing_ok=True)
            if each.from_pypi:
                _install_script(sandbox, name, f"{name}.main", [str(installed / each.package)])
            else:
                (sandbox.bin / name).symlink_to(installed / "node_modules/.bin" / name)
        paths = os.environ["PYTHONPATH"].split(os.pathsep)
        for name in ("spawn", "control", "teardown", "fleet"):
            _install_script(sandbox, f"fm-{name}", f"controlplane.cli.{name}", paths)
        # pi asks for trust only in a project that has settings for it.
        (sandbox.project / ".pi").mkdir()
        (sandbox.project / ".pi/settings.json").write_text("{}")
        sandbox.git(sandbox.project, "add", ".")
        sandbox.git(sandbox.project, "commit", "-qm", "Add settings")
        trial = Trial(sandbox, mock, program)
        trial.set_up(trusted=True)
        yield trial


def _last_lines(screen: str) -> str:
    lines = [re.sub(r"(.)\1{20,}", r"\1" * 20, line.rstrip()) for line in screen.splitlines()]
    return "\n".join([line for line in lines if line.strip(" █")][-20:])


def _install_script(sandbox: Sandbox, name: str, module: str, paths: list[str]) -> None:
    """An installed script names an interpreter that this user may be unable to run."""
    lines = [f"#!{sys.executable}", "import sys", f"sys.path[:0] = {paths}", f"from {module} import main"]
    sandbox.install_program(name, "\n".join([*lines, "sys.exit(main())\n"]))
