"""From a harness and a user's choices to the command that starts it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane import programs
from controlplane.agents.environment import agent_environment
from controlplane.errors import ControlError, Refusal
from controlplane.harnesses import conversation
from controlplane.harnesses.harness import Harness
from controlplane.hookspecs import Call, Choice, Launch
from controlplane.programs import ProgramError
from controlplane.store import files

# An older cursor refuses it. That one asks whether to trust the folder, which is reported as any dialog is.
_FLAGS_OF_NEWER_VERSIONS = ("--trust",)
_ONLY_WITHOUT_A_TERMINAL = re.compile(r"headless\s+mode|only\s+works\s+with\s+--print")
_FLAGS_VERSION = 1
_FLAGS_FILE = ".harness-flags.json"
_HELP_SECONDS = 15


class Command(NamedTuple):
    argv: Sequence[str]
    environment: Mapping[str, str | None]
    fields: Mapping[str, str | None]  # for the record
    resumed: bool = False
    typed: str = ""  # the prompt, if it has to be typed


def find_program(harness: Harness, search_paths: Sequence[str | None] = (None,)) -> Path | None:
    """The harness's executable on the first of these PATH values that has it. None is the caller's."""
    for search_path in search_paths:
        for name in harness.programs:
            if found := shutil.which(os.path.expanduser(name), path=search_path):
                return Path(found).absolute()
    return None


def require_program(harness: Harness, search_paths: Sequence[str | None]) -> Path:
    if program := find_program(harness, search_paths):
        return program
    raise ControlError(
        "harness_missing",
        f"the program of harness {harness.name}, '{harness.programs[0]}', is not on PATH",
        next_step="install it, or choose another with --harness",
    )


def build_command(
    call: Call, harness: Harness, choice: Choice, launch: Launch, *, unattended: bool, resumed_id: str | None
) -> Command:
    """Return the command that starts the agent.

    `resumed_id` names the task's own last conversation, or is None to start a new one.
    """
    argv = [str(launch.program), *_filled(harness.arguments, "worktree", call.record.worktree)]
    if resumed_id:
        argv += _filled(harness.resume, "conversation", resumed_id)
    standalone = harness.standalone_flag
    if (
        standalone
        and standalone not in (*argv, *launch.arguments)
        and has_flag(call, launch.program, standalone)
    ):
        argv.append(standalone)
    if unattended:
        for word in harness.unattended:
            if word not in _FLAGS_OF_NEWER_VERSIONS or has_flag(call, launch.program, word):
                argv.append(word)
    chosen = [*_model_and_effort(call, harness, choice), *launch.arguments]
    argv += chosen

    fields: dict[str, str | None] = {conversation.ID: resumed_id}
    if not resumed_id:
        fields[conversation.START] = conversation.start_of(harness, launch.prompt)
        if harness.new_conversation:
            fields[conversation.ID] = new_id = conversation.new_id()
            argv += _filled(harness.new_conversation, "conversation", new_id)

    typed = harness.types_prompt(unattended=unattended, resumed=bool(resumed_id))
    if launch.prompt and not typed:
        argv += _filled(harness.prompt, "prompt", _as_text(launch.prompt))
    given = {
        **harness.environment,
        **(harness.unattended_environment if unattended else {}),
        **launch.environment,
    }
    environment = agent_environment(harness, os.environ, given, [*harness.arguments, *chosen])
    return Command(argv, environment, fields, bool(resumed_id), launch.prompt if typed else "")


def why_not_taken(harness: Harness, option: str, value: str) -> str | None:
    """Say why the harness cannot take this "model" or "effort", or return None if it can."""
    if value == "default":
        return None
    if not (harness.model if option == "model" else harness.effort):
        return f"{harness.name} takes no {option} option"
    if option == "effort" and value not in harness.efforts:
        return f"{harness.name} takes only the efforts {', '.join(harness.efforts)}"
    return None


def _model_and_effort(call: Call, harness: Harness, choice: Choice) -> list[str]:
    words = []
    if choice.model and _is_taken(call, harness, "model", choice.model):
        words += _filled(harness.model, "model", choice.model)
    if choice.effort and _is_taken(call, harness, "effort", choice.effort):
        words += _filled(harness.effort, "effort", harness.effort_names.get(choice.effort, choice.effort))
    return words


def _is_taken(call: Call, harness: Harness, option: str, value: str) -> bool:
    """Refuse a value that this command asked for and the harness cannot take."""
    if not (cause := why_not_taken(harness, option, value)):
        return True
    if option in call.options:
        raise Refusal(
            "unsupported",
            f"{cause}, so it cannot run with --{option} {value}",
            next_step=f"change or leave out --{option}, or choose another agent with --harness",
        )
    # firstmate records a value that it does not pass on. Such a task has to come back as it ran.
    call.warn(f"{cause}, so the recorded {option} '{value}' is not passed on")
    return False


def _as_text(prompt: str) -> str:
    """Put a space before a prompt that would read as an option, an @file or a subcommand.

    `--` would guard only against the first of those.
    """
    return f" {prompt}" if re.match(r"[-@]|[a-z][a-z0-9_-]*\Z", prompt) else prompt


def _filled(template: Sequence[str], name: str, value: str) -> list[str]:
    return [word.replace(f"{{{name}}}", value) for word in template]


def has_flag(call: Call, program: Path, flag: str) -> bool:
    """Whether its `--help` lists the flag for use on a terminal. Raise `ProgramError` if that fails."""
    cache, real = call.home.state / _FLAGS_FILE, program.resolve()
    about = real.stat()
    key, build = f"{program} {flag}", f"{real} {about.st_ino} {about.st_size} {about.st_ctime_ns}"
    listed = _known_flags(cache)
    # A dry run does not ask, since a program may write its own files even for --help.
    if listed.get(key) == build or call.dry_run:
        return True
    reply = programs.run([program, "--help"], timeout=_HELP_SECONDS, cwd="/")
    # From the flag to the line that begins the next option.
    entry_pattern = rf"(?<![\w-]){re.escape(flag)}(?![\w-]).*(\n(?! *-[\w-]+(,| |$)).+)*"
    entry = re.search(entry_pattern, os.fsdecode(reply.stdout + reply.stderr))
    if not entry and reply.status:
        # What it printed is likely a stack trace, which would read as one of ours.
        raise ProgramError(
            "program_failed",
            f"`{program} --help` failed with status {reply.status}, so it is unknown if it takes {flag}",
            next_step=f"run `{program} --help` to see what is wrong with it",
        )
    if not entry or _ONLY_WITHOUT_A_TERMINAL.search(entry[0]):
        # Not kept: behind an unchanged wrapper, the program may be upgraded at any time.
        return False
    with contextlib.suppress(OSError):
        stored = {"version": _FLAGS_VERSION, "listed": {**listed, key: build}}
        files.write_private(cache, json.dumps(stored), durable=False)
    return True


def _known_flags(cache: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, files.BadFile, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(files.read_text(cache))
        if stored["version"] == _FLAGS_VERSION:
            return dict(stored["listed"])
    return {}
