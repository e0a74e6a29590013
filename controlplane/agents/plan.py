"""Everything about a launch that can be settled, or refused, while the old agent still runs."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from controlplane.agents.command import Command, build_command, require_program
from controlplane.agents.daemon import daemon_holds, may_use_daemon, require_no_daemon_turn
from controlplane.agents.launcher import Launcher
from controlplane.agents.reporting import plan_hooks
from controlplane.agents.turns import turns_of
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.harnesses.conversation import ID, NothingToResume, own_conversation
from controlplane.harnesses.harness import Harness
from controlplane.harnesses.hooks import Hooks
from controlplane.hookspecs import Capability, Choice, Launch
from controlplane.processes.table import Process
from controlplane.processes.tag import VARIABLE, Tag
from controlplane.store import files
from controlplane.store.record import FORMAT, Record
from controlplane.text import printable

# Linux allows 128 KiB in one argument, and macOS counts the environment against its total.
_LARGEST_ARGUMENT = 100_000
_LARGEST_COMMAND = 200_000
# A terminal's input queue takes this much whole, even where the program is slow to read.
_LONGEST_TYPED = 900
# Or a dialog, a banner or a spinner that the last agent left would be read as this one's.
_CLEAR_SCREEN = "printf '\\033[H\\033[2J'\n"


class LaunchPlan(NamedTuple):
    harness: Harness
    choice: Choice
    launch: Launch
    command: Command
    tag: Tag
    hooks: Hooks | None

    def script(self, txn: Transaction) -> str:
        environment = {
            "FM_TASK_INDEX": txn.record.get("fm_index"),
            **self.command.environment,
            VARIABLE: str(self.tag),
        }
        # A value that only the pane has is the user's own setting, which the hooks must not displace.
        defaults = {}
        for name, value in self.hooks.environment.items() if self.hooks else ():
            if name in environment:
                environment[name] = value
            else:
                defaults[name] = value
        script = self.launcher(txn).script(txn.record.worktree, environment, self._argv(), defaults)
        return _CLEAR_SCREEN + script

    def _argv(self) -> list[str]:
        """The hooks' arguments go after a subcommand, and before the user's own, which can override them."""
        argv, harness = self.command.argv, self.harness
        at = 1 + len(harness.arguments) + (len(harness.resume) if self.command.resumed else 0)
        return [*argv[:at], *(self.hooks.arguments if self.hooks else ()), *argv[at:]]

    def launcher(self, txn: Transaction) -> Launcher:
        return Launcher(txn.home.launch_folder(txn.task_id), self.tag.launch)

    def fields(self) -> dict[str, str | None]:
        """The record keys that describe this launch."""
        return {
            "harness": self.harness.name,
            **choice_fields(self.choice.model, self.choice.effort),
            "spawn_gen": self.tag.launch,
            "fm_format": FORMAT,
            "fm_tag": str(self.tag),
            "fm_agent": None,
            **self.command.fields,
            **self.launch.fields,
        }

    def describe(self) -> str:
        words = (word if len(word) <= 60 else f"{word[:57]}..." for word in self.command.argv)
        typing = ", and type its prompt" if self.command.typed else ""
        return f"launch {' '.join(map(repr, words))}{typing}"


def choice_fields(model: str | None, effort: str | None) -> dict[str, str | None]:
    """`model=` must fit on one line, so a name that does not is also kept, encoded, in `fm_model=`."""
    model = model or "default"
    exact = None if model == printable(model).strip() else quote(model, errors="surrogateescape")
    return {"model": printable(model), "effort": effort or "default", "fm_model": exact}


def recorded_choice(record: Record, brief: Path) -> Choice:
    model, effort = (record.get(key) or "default" for key in ("model", "effort"))
    exact = unquote(record.get("fm_model", ""), errors="surrogateescape")
    return Choice(
        harness=record.harness,
        model=None if model == "default" else exact if printable(exact).strip() == model.strip() else model,
        effort=None if effort == "default" else effort,
        brief=brief,
        notes_in_brief=record.kind != "secondmate",
    )


def extra_fields(variables: Mapping[str, str | None], arguments: Sequence[str]) -> dict[str, str | None]:
    """The user's own additions to every launch. A variable with no value is the caller's, each time."""
    return {
        "fm_env": json.dumps(variables) if variables else None,
        "fm_args": json.dumps(arguments) if arguments else None,
    }


def _stored(txn: Transaction, key: str, kind: type) -> Any:
    with contextlib.suppress(ValueError):
        value = json.loads(txn.record[key]) if key in txn.record else kind()
        items = [each or "" for each in value.values()] if isinstance(value, dict) else value
        if isinstance(value, kind) and all(isinstance(each, str) for each in items):
            return value
    message = f"{key} in {txn.record.path} is not the JSON that was written there"
    raise ControlError("record_invalid", message, next_step="correct or delete that line")


def _given_variables(txn: Transaction) -> dict[str, str | None]:
    return dict(_stored(txn, "fm_env", dict))


def _add_extras(txn: Transaction, harness: Harness, launch: Launch) -> None:
    variables, arguments = _given_variables(txn), _stored(txn, "fm_args", list)
    for name, value in variables.items():
        if (value := txn.context.caller.environment.get(name) if value is None else value) is None:
            missing = f"{name} is not set here, and task {txn.task_id} has --env {name}"
            raise Refusal("variable_missing", missing, next_step=f"set {name}, and run this command again")
        launch.environment[name] = value
    if arguments and harness.name != txn.record.get("harness"):
        txn.warn(f"the task's own arguments were for {txn.record.get('harness')}, and are dropped")
        launch.fields["fm_args"] = None
    else:
        launch.arguments += arguments


def plan_launch(
    txn: Transaction,
    choice: Choice,
    prompt: str,
    *,
    resume_with: str | None = None,
    nearby: Sequence[Process] = (),
) -> LaunchPlan:
    """`nearby` are processes on the task's pane, whose PATH may have a program that the caller's lacks.

    `resume_with` is what a resumed agent is told. If that is nothing, the conversation has to be found.
    """
    txn.require(Capability.SEND)
    harness = txn.context.harnesses.named(choice.harness)
    if choice.model and choice.model.startswith("-"):
        raise ControlError("bad_value", f"the model '{choice.model}' would be read as an option")
    search_paths = [None, *filter(None, (process.variable("PATH") for process in nearby))]
    program = require_program(harness, search_paths)
    # A turn that still has its agent is interrupted by the stop.
    if not any(may_use_daemon(txn, process) for process in nearby):
        require_no_daemon_turn(txn, harness)
    resumed_id = (
        None if resume_with is None else _conversation_or_warning(txn, harness, nearby, must=not resume_with)
    )
    # A task that firstmate started has no such key, and keeps firstmate's flags.
    unattended = txn.record.get("fm_unattended", "yes") == "yes"
    typed = harness.types_prompt(unattended=unattended, resumed=bool(resumed_id))
    if resumed_id and resume_with is not None:
        prompt = _resuming_prompt(choice, resume_with, typed=typed)
    else:
        prompt = _opening_prompt(txn, harness, choice, prompt, typed=typed)

    launch = Launch(harness=harness.name, program=program, prompt=prompt.strip("\n"))
    _add_extras(txn, harness, launch)
    txn.call_hook("fm_plan_launch", launch=launch)
    command = build_command(txn.call, harness, choice, launch, unattended=unattended, resumed_id=resumed_id)
    generation = f"s{int(time.time())}.{os.getpid()}.{int.from_bytes(os.urandom(2))}"
    hooks = plan_hooks(txn, harness, program, generation, command.environment)
    if command.typed:
        _require_typable(txn, harness, command.typed)
    sizes = [len(os.fsencode(word)) for word in command.argv]
    if max(sizes) > _LARGEST_ARGUMENT + 4096 or sum(sizes) > _LARGEST_COMMAND:
        raise ControlError(
            "launch_too_large", f"the command for {harness.name} is too large: {sum(sizes)} bytes"
        )

    assert txn.journal.instance
    plan = LaunchPlan(
        harness,
        choice,
        launch,
        command,
        Tag.new(txn.home.state, txn.task_id, txn.journal.instance, generation),
        hooks,
    )
    # Each of these raises now what would otherwise fail after the stop.
    plan.script(txn)
    txn.record.changed(plan.fields())
    files.require_real_folder(txn.home.launch_folder(txn.task_id))
    files.require_real_folder(txn.home.data / txn.task_id)
    return plan


def resumable_conversation(txn: Transaction, harness: Harness, nearby: Sequence[Process]) -> str:
    """Its id, or raise `NothingToResume`."""

    def variable(name: str) -> str | None:
        values = (harness.environment.get(name), *(each.variable(name) for each in nearby))
        return next(filter(None, (*values, _given_variables(txn).get(name), os.getenv(name))), None)

    # After `/clear` the agent is in another conversation than the one that it was launched with.
    turns, record = turns_of(txn.view), dict(txn.record)
    if turns.is_of(txn.view) and turns.conversation:
        record[ID] = turns.conversation
    found = own_conversation(record, harness, variable)
    if harness.standalone_flag and daemon_holds(txn, harness, found):
        raise NothingToResume(f"the shared {harness.name} daemon still holds its conversation")
    return found


def can_resume(txn: Transaction, choice: Choice, nearby: Sequence[Process]) -> bool:
    with contextlib.suppress(NothingToResume):
        return bool(resumable_conversation(txn, txn.context.harnesses.named(choice.harness), nearby))
    return False


def _conversation_or_warning(
    txn: Transaction, harness: Harness, nearby: Sequence[Process], *, must: bool
) -> str | None:
    try:
        return resumable_conversation(txn, harness, nearby)
    except NothingToResume as cause:
        message = f"nothing to resume for task {txn.task_id}: {cause}"
        if must:
            raise ControlError(
                "not_resumable", message, next_step=f"fm-control {txn.task_id} relaunch"
            ) from None
        txn.warn(f"{message}; it starts fresh, with the whole brief")
        return None


def _opening_prompt(txn: Transaction, harness: Harness, choice: Choice, brief: str, *, typed: bool) -> str:
    if not brief.strip():
        return ""
    if harness.prompt:
        # At the start of a box, a sign may begin a command.
        whole = f"Follow this brief exactly.\n\n{brief}" if typed and not brief[0].isalnum() else brief
        if len(whole.encode(errors="replace")) <= _LARGEST_ARGUMENT:
            return whole
        txn.context.say(f"the brief is too large for an argument; the agent is told to read {choice.brief}")
    note = "" if choice.notes_in_brief else txn.call.options.get("note", "")
    if not harness.opens_files:
        return f"Follow this brief exactly.\n\n{brief}\n\n{note}"
    return f"Read the brief at {choice.brief} and follow it exactly.\n\n{note}"


def _resuming_prompt(choice: Choice, notice: str, *, typed: bool) -> str:
    if (
        len(notice.encode(errors="replace")) > (_LONGEST_TYPED if typed else _LARGEST_ARGUMENT)
        and choice.notes_in_brief
    ):
        return f"Read the last progress note in {choice.brief} and carry on."
    return notice


def _require_typable(txn: Transaction, harness: Harness, prompt: str) -> None:
    txn.require(Capability.READ)
    if len(os.fsencode(prompt)) > _LARGEST_ARGUMENT:
        raise ControlError("launch_too_large", f"the prompt is too large to be typed into {harness.name}")
    if "\n" in prompt and b"\x1b" in txn.backend.unsendable and not txn.backend.can(Capability.PASTE):
        raise ControlError(
            "unsupported", f"{txn.backend.name} cannot paste the prompt that {harness.name} must have typed"
        )
