"""From a harness and a user's choices to the command that starts it."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.harnesses import conversation
from controlplane.harnesses.harness import Harness
from controlplane.hookspecs import Call, Choice, Launch
from controlplane.programs import ProgramError
from controlplane.store import files

# No agent reaches its model without these, where they are set.
_NETWORK_VARIABLES = (
    *(
        spelling
        for name in ("all", "http", "https", "no")
        for spelling in (f"{name}_proxy", f"{name.upper()}_PROXY")
    ),
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
)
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
    """`resumed_id` names the task's own last conversation, or is None to start a new one."""
    argv = [str(launch.program), *_filled(harness.arguments, "worktree", call.record["worktree"])]
    if resumed_id:
        argv += _filled(harness.resume, "conversation", resumed_id)
    if harness.standalone_flag and harness.standalone_flag not in (*argv, *launch.arguments):
        argv += _standalone_flag(call, harness, launch.program)
    argv += [*(harness.unattended if unattended else ()), *_model_and_effort(call, harness, choice)]
    argv += launch.arguments

    fields: dict[str, str | None] = {conversation.ID: resumed_id}
    if not resumed_id:
        fields[conversation.START] = conversation.start_of(harness, launch.prompt)
        if harness.new_conversation:
            fields[conversation.ID] = new_id = conversation.new_id()
            argv += _filled(harness.new_conversation, "conversation", new_id)

    typed = not harness.prompt or bool(resumed_id and harness.resume_types_prompt)
    if launch.prompt and not typed:
        argv += _filled(harness.prompt, "prompt", _as_text(launch.prompt))
    environment = {
        **_from_the_caller((*_NETWORK_VARIABLES, *harness.variables)),
        **harness.environment,
        **(harness.unattended_environment if unattended else {}),
    }
    return Command(
        argv, {**environment, **launch.environment}, fields, bool(resumed_id), launch.prompt if typed else ""
    )


def _from_the_caller(patterns: Sequence[str]) -> dict[str, str]:
    wanted = re.compile("|".join(map(fnmatch.translate, patterns)))
    settable = (name for name in os.environ if name.isascii() and name.isidentifier())
    return {name: os.environ[name] for name in settable if wanted.match(name)}


def _standalone_flag(call: Call, harness: Harness, program: Path) -> list[str]:
    flag = harness.standalone_flag
    try:
        return [flag] if has_flag(call, program, flag) else []
    except ProgramError as error:
        call.warn(f"{harness.name} starts without {flag}, and may use its shared daemon: {error.message}")
        return []


def _model_and_effort(call: Call, harness: Harness, choice: Choice) -> list[str]:
    words = []
    if choice.model and harness.model:
        words += _filled(harness.model, "model", choice.model)
    elif choice.model:
        call.warn(f"{harness.name} takes no model option, so the model '{choice.model}' is not passed on")
    if choice.effort and harness.effort and choice.effort in harness.efforts:
        words += _filled(harness.effort, "effort", harness.effort_names.get(choice.effort, choice.effort))
    elif choice.effort:
        takes = f"only the efforts {', '.join(harness.efforts)}" if harness.effort else "no effort option"
        call.warn(f"{harness.name} takes {takes}, so the effort '{choice.effort}' is not passed on")
    return words


def _as_text(prompt: str) -> str:
    """A space in front keeps it from being an option, an @file or a subcommand. `--` does only the first."""
    return f" {prompt}" if re.match(r"[-@]|[a-z][a-z0-9_-]*\Z", prompt) else prompt


def _filled(template: Sequence[str], name: str, value: str) -> list[str]:
    return [word.replace(f"{{{name}}}", value) for word in template]


def has_flag(call: Call, program: Path, flag: str) -> bool:
    """Whether its `--help` lists the flag. Raise `ProgramError` if it gives no answer."""
    cache, real = call.home.state / _FLAGS_FILE, program.resolve()
    about = real.stat()
    key, build = f"{program} {flag}", f"{real} {about.st_ino} {about.st_size} {about.st_ctime_ns}"
    listed = _known_flags(cache)
    # A dry run does not ask, since a program may write its own files even for --help.
    if listed.get(key) == build or call.dry_run:
        return True
    reply = programs.run([program, "--help"], timeout=_HELP_SECONDS, cwd="/")
    if not re.search(rb"(?<![\w-])%b(?![\w-])" % re.escape(os.fsencode(flag)), reply.stdout + reply.stderr):
        if reply.status:
            # What it printed is likely a stack trace, which would read as one of ours.
            failed = f"`{program} --help` failed with status {reply.status}"
            raise programs.ProgramError("program_failed", failed)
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
