"""Everything about a launch that can be settled, or refused, while the old agent still runs."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from controlplane.agents.launcher import Launcher
from controlplane.errors import ControlError
from controlplane.harnesses.command import Command, build_command, require_program
from controlplane.harnesses.harness import Harness
from controlplane.hookspecs import Capability, Choice, Launch
from controlplane.processes.table import Process
from controlplane.processes.tag import VARIABLE, Tag
from controlplane.store import files
from controlplane.store.record import FORMAT, Record
from controlplane.task import Task
from controlplane.text import printable

# Linux allows 128 KiB in one argument, and macOS counts the environment against its total.
_LARGEST_ARGUMENT = 100_000
_LARGEST_COMMAND = 200_000


class Plan(NamedTuple):
    harness: Harness
    choice: Choice
    launch: Launch
    command: Command
    tag: Tag

    def script(self, task: Task) -> str:
        environment = {**self.command.environment, VARIABLE: str(self.tag)}
        return self.launcher(task).script(task.record["worktree"], environment, self.command.argv)

    def launcher(self, task: Task) -> Launcher:
        return Launcher(task.home.launch_folder(task.task), self.tag.launch)

    def fields(self) -> dict[str, str | None]:
        """The record keys that describe this launch."""
        model = self.choice.model or "default"
        return {
            "harness": self.harness.name,
            "model": printable(model),
            "effort": self.choice.effort or "default",
            "spawn_gen": self.tag.launch,
            "fm_format": FORMAT,
            "fm_model": None if model == printable(model).strip() else quote(model, errors="surrogateescape"),
            "fm_tag": str(self.tag),
            "fm_agent": None,
            **self.command.fields,
            **self.launch.fields,
        }

    def describe(self) -> str:
        words = (word if len(word) <= 60 else f"{word[:57]}..." for word in self.command.argv)
        return f"launch {' '.join(map(repr, words))}"


def recorded_model(record: Record) -> str | None:
    """`model=` must fit on one line, so a name that does not is also kept, encoded, in `fm_model=`."""
    model = record.get("model") or "default"
    exact = unquote(record.get("fm_model", ""), errors="surrogateescape")
    return None if model == "default" else exact if printable(exact).strip() == model else model


def plan_launch(
    task: Task, choice: Choice, prompt: str, *, resume_with: str | None = None, nearby: Sequence[Process] = ()
) -> Plan:
    """`nearby` are processes on the task's pane, whose PATH may have a program that the caller's lacks."""
    task.require(Capability.SEND)
    harness = task.context.harnesses.named(choice.harness)
    if choice.model and choice.model.startswith("-"):
        raise ControlError("bad_value", f"the model '{choice.model}' would be read as an option")
    search_paths = [None, *filter(None, (process.variable("PATH") for process in nearby))]
    program = require_program(harness, search_paths)
    if len(os.fsencode(prompt)) > _LARGEST_ARGUMENT:
        task.context.say(f"the brief is too large for an argument; the agent is told to read {choice.brief}")
        note = "" if choice.notes_in_brief else task.options.get("note", "")
        prompt = f"Read the brief at {choice.brief} and follow it exactly.\n\n{note}"
    if resume_with and len(os.fsencode(resume_with)) > _LARGEST_ARGUMENT:
        resume_with = f"Read the last progress note in {choice.brief} and carry on."

    launch = Launch(harness=harness.name, program=program, prompt=prompt.strip("\n"))
    task.context.plugins.call("fm_plan_launch", call=task, launch=launch)
    # A task that firstmate started has no such key, and keeps firstmate's flags.
    unattended = task.record.get("fm_unattended", "yes") == "yes"
    command = build_command(task, harness, choice, launch, unattended=unattended, resume_with=resume_with)
    sizes = [len(os.fsencode(word)) for word in command.argv]
    if max(sizes) > _LARGEST_ARGUMENT + 4096 or sum(sizes) > _LARGEST_COMMAND:
        raise ControlError(
            "launch_too_large", f"the command for {harness.name} is too large: {sum(sizes)} bytes"
        )

    assert task.journal.instance
    generation = f"s{int(time.time())}.{os.getpid()}.{int.from_bytes(os.urandom(2))}"
    plan = Plan(
        harness, choice, launch, command, Tag.new(task.home, task.task, task.journal.instance, generation)
    )
    # Each of these raises now what would otherwise fail after the stop.
    plan.script(task)
    task.record.changed(plan.fields())
    files.require_real_folder(task.home.launch_folder(task.task))
    return plan
