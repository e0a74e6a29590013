"""Playing the night: queue the plan, start the runner, and do each kill when the script comes to it."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from lab.night import morning, script
from lab.night.model import Part, ScriptedModel
from lab.runtimes.tmux import RealTmux
from lab.story import Story

#: The night has failed if the runner says nothing for this long.
_LONGEST_SILENCE = 180
_RUN = ("fm-fleet", "run", "--jobs", "4")


class Night:
    def __init__(self, story: Story, model: ScriptedModel) -> None:
        self.story, self.sandbox, self.model = story, story.sandbox, model
        self._output = self.sandbox.root / "runner-output"
        self._shown, self._heard_at = "", time.monotonic()
        #: A landing's check makes the first of these files, and then waits for the second.
        self._in_a_check, self._check_may_end = (self.sandbox.root / name for name in ("checking", "go-on"))
        self._runner: subprocess.Popen[bytes]

    @property
    def settings(self) -> str:
        """For the home's configuration."""
        check = "sh check.sh"
        for part in self._with("runner killed"):
            waiting = f"until test -e {self._check_may_end}; do touch {self._in_a_check}; sleep 0.2; done"
            check += f" && if test -e parts/{part.task.beside}; then {waiting}; fi"
        return f"[projects.{self.sandbox.project.name}]\ncheck = '{check}'\n"

    def play(self, agents: Sequence[Mapping[str, str]]) -> None:
        story, sandbox = self.story, self.sandbox
        tasks = [part.task for part in self.model.parts.values()]
        for name, text in script.PROJECT.items():
            (sandbox.project / name).parent.mkdir(exist_ok=True)
            (sandbox.project / name).write_text(text)
        sandbox.git(sandbox.project, "add", ".")
        sandbox.git(sandbox.project, "commit", "-qm", "Add a check")
        start, began = sandbox.git(sandbox.project, "rev-parse", "main"), time.time()
        (sandbox.root / "plan.toml").write_text(script.plan(tasks, agents))

        story.chapter(f"In the evening, queue a plan of {len(tasks)} tasks. The model is a scripted mock.")
        story.command("fm-fleet", "queue", "../plan.toml")
        story.chapter("Leave them to the runner.")
        self._start_runner()
        try:
            self._see_through()
        finally:
            self._runner.kill()
            self._runner.wait()
        story.check_same("it ends by itself, and says that not all is done", self._runner.returncode, 1)
        story.chapter("In the morning, read the report. Check it against git and the mock's log.")
        morning.check(story, self.model, start, began)

    def _with(self, trouble: script.Trouble) -> list[Part]:
        return [part for part in self.model.parts.values() if part.task.trouble == trouble]

    def _start_runner(self) -> None:
        self.story.tell(f"$ {shlex.join(_RUN)}")
        with self._output.open("a") as output:
            self._runner = subprocess.Popen(
                _RUN,
                cwd=self.sandbox.project,
                env=self.sandbox.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _see_through(self) -> None:
        kills: dict[script.Trouble, Callable[[], bool]] = {
            "agent killed": self._kill_agent,
            "tmux killed": self._kill_tmux,
            "runner killed": self._kill_runner,
        }
        to_come = {trouble: kill for trouble, kill in kills.items() if self._with(trouble)}
        while self._runner.poll() is None:
            self._show_output()
            for trouble, kill in list(to_come.items()):
                if all(part.is_in_trouble for part in self._with(trouble)) and kill():
                    del to_come[trouble]
            if time.monotonic() > self._heard_at + _LONGEST_SILENCE:
                self.story.command("fm-fleet")
                raise AssertionError(f"the runner has said nothing for {_LONGEST_SILENCE} s")
            time.sleep(0.25)
        self._show_output()
        if to_come:
            raise AssertionError(f"the runner ended before this could happen: {', '.join(to_come)}")

    def _show_output(self) -> None:
        text = self._output.read_text()
        if news := text[len(self._shown) : text.rfind("\n") + 1]:
            self.story.quote(news)
            self._shown, self._heard_at = self._shown + news, time.monotonic()

    # Each kill returns False if its moment has not quite come.

    def _kill_agent(self) -> bool:
        (part,) = self._with("agent killed")
        row = self.sandbox.ok("fm-control", part.task.name, "status", "--json").json
        if row["state"] == "busy":
            return False
        self.story.tell(f"(kill -9 the agent of {part.task.name}, with half of its work done)")
        os.kill(row["pid"], signal.SIGKILL)
        return True

    def _kill_tmux(self) -> bool:
        # A response that an agent has not yet written down would be in the mock's log and in no transcript.
        self.model.is_silent = True
        rows = self.sandbox.ok("fm-fleet", "--json").json["tasks"]
        parts = [self.model.parts[row["task"]] for row in rows if row["state"] in ("working", "busy")]
        if not all(part.is_kept_waiting or not part.turns for part in parts):
            return False
        server = int(RealTmux(self.sandbox).tmux("display-message", "-p", "#{pid}"))
        running = " ".join(row["task"] for row in rows if row["agent"] == "alive")
        self.story.tell(f"(kill -9 the tmux server, under the agents of {running})")
        os.kill(server, signal.SIGKILL)
        self.model.is_silent = False
        return True

    def _kill_runner(self) -> bool:
        if not self._in_a_check.exists():
            return False
        (part,) = self._with("runner killed")
        self.story.tell(f"(kill -9 the runner, while it lands {part.task.beside} and {part.task.name} works)")
        self._runner.kill()
        self._runner.wait()
        self.model.runner_is_dead.set()
        self._check_may_end.touch()
        self._start_runner()
        return True
