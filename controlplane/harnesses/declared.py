"""Harnesses that a user or a plugin declares: checking a table, and laying it over what is there."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from controlplane.errors import ControlError
from controlplane.harnesses.harness import ANSWER_KEYS, CLICK, EFFORTS, KEYS, SIGNALS, Harness, is_answer_key
from controlplane.harnesses.matcher import Matcher
from controlplane.store.config import sift
from controlplane.text import suggestion

_SHAPE: dict[str, object] = {
    "like": str,
    "programs": [str],
    "packages": [str],
    "daemon_commands": [str],
    "standalone_flag": str,
    "names_by_prefix": bool,
    "arguments": [str],
    "environment": {"*": str},
    "variables": [str],
    "unattended": [str],
    "unattended_environment": {"*": str},
    "model": [str],
    "effort": [str],
    "efforts": [str],
    "effort_names": {"*": str},
    "prompt": [str],
    "attended_types_prompt": bool,
    "opens_files": bool,
    "up": str,
    "own_files": [str],
    "new_conversation": [str],
    "resume": [str],
    "resume_types_prompt": bool,
    "history": str,
    "hook_format": str,
    "hooks": {"*": str},
    "interrupt": [str],
    "interrupt_gap": float,
    "starting": str,
    "ready": str,
    "draft": str,
    "queues": bool,
    "shell_signs": [str],
    "working": str,
    "background": str,
    "popup": str,
    "blocked": [str],
    "dialogs": {"*": str},
    "distrusted": str,
    "answers": [{"when": str, "yes": [str], "no": [str]}],
}
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
# The placeholder that each of these lists must hold, unless it is empty.
_PLACEHOLDERS = {
    "model": "{model}",
    "effort": "{effort}",
    "prompt": "{prompt}",
    "new_conversation": "{conversation}",
    "resume": "{conversation}",
}
_LONGEST_GAP = 10

Fault = tuple[str, str]  # a key, and what is wrong with it


def declare(
    known: dict[str, Harness], tables: object, source: str, on_fault: Callable[[ControlError], None]
) -> None:
    """Add each table to `known`, or replace the keys that it gives. A fault names `source` and the key."""
    faults: list[ControlError] = []
    for name, table in (sift(_plain(tables), {"*": _SHAPE}, source, faults, "harnesses") or {}).items():
        try:
            known[name] = _declared(known, name, table, source)
        except ControlError as fault:
            faults.append(fault)
    for each in faults:
        on_fault(each)


def _declared(known: Mapping[str, Harness], name: str, table: dict[str, Any], source: str) -> Harness:
    like = table.pop("like", None)
    if not re.fullmatch(_NAME, name) or name == "default":
        raise _bad(source, name, "cannot be the name of a harness")
    if like is not None and like not in known:
        raise _bad(source, f"{name}.like", f"names no harness{suggestion(like, known)}")
    harness = known.get(like or name, Harness(name, ()))._replace(**{"name": name, **table})
    if not harness.programs:
        hint = "" if name in known else suggestion(name, known)
        raise _bad(source, f"{name}.programs", f"must name a program{hint}")
    for key, fault in (*_recognition_faults(harness), *_launch_faults(harness), *_screen_faults(harness)):
        raise _bad(source, f"{name}.{key}", fault)
    return harness


def _bad(source: str, key: str, fault: str) -> ControlError:
    return ControlError("bad_config", f"{source}: 'harnesses.{key}' {fault}")


def _plain(value: object) -> object:
    """A copy in TOML's types, since a plugin may use tuples and any mapping."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _recognition_faults(harness: Harness) -> Iterator[Fault]:
    # A harness that took in shells would make every pane look like an agent, and `exit` would stop it.
    matcher = Matcher([harness])
    for program in ("sh", "bash", "zsh", "fish", "node", "python3", "env"):
        if matcher.match(_Bare(program)):
            key = "programs" if Matcher([harness._replace(packages=())]).match(_Bare(program)) else "packages"
            yield key, f"would take every '{program}' for an agent; name the agent's own script"
    for position, program in enumerate(harness.programs):
        if not program or program.endswith("/") or ("/" in program and program[0] not in "/~"):
            yield f"programs[{position}]", "must be a program's name, or a path that begins with / or ~"


class _Bare:
    """A program that runs with no arguments."""

    cwd = None

    def __init__(self, name: str) -> None:
        self.argv, self.exe = [name], f"/usr/bin/{name}"


def _launch_faults(harness: Harness) -> Iterator[Fault]:
    for key, placeholder in _PLACEHOLDERS.items():
        if (words := getattr(harness, key)) and not any(placeholder in word for word in words):
            yield key, f"must hold {placeholder}, or be empty"
    for key in ("arguments", "unattended", *_PLACEHOLDERS):
        allowed = "{worktree}" if key == "arguments" else _PLACEHOLDERS.get(key)
        for used in re.findall(r"(?<!\$)\{[a-z]+\}", " ".join(getattr(harness, key))):
            if used != allowed:
                yield key, f"has {used}, which is not filled in there"
    for key in ("environment", "unattended_environment"):
        for variable in getattr(harness, key):
            if not (variable.isascii() and variable.isidentifier()):
                yield f"{key}.{variable}", "cannot be the name of an environment variable"
    for key, choices in (("efforts", EFFORTS), ("effort_names", EFFORTS), ("interrupt", tuple(KEYS))):
        for word in getattr(harness, key):
            if word not in choices:
                yield key, f"has '{word}', which is not one of {', '.join(choices)}"
    if not 0 <= harness.interrupt_gap <= _LONGEST_GAP:
        yield "interrupt_gap", f"must be from 0 to {_LONGEST_GAP} seconds"
    if harness.types_prompt(unattended=False, resumed=True) and not harness.ready:
        yield "ready", "must say when a prompt may be typed"
    if harness.resume and not (harness.new_conversation or harness.history):
        yield "resume", "needs new_conversation or history, to know the task's own conversation"
    for event, signal in harness.hooks.items():
        if not re.fullmatch(r"[A-Za-z]+(:\w+)?", event) or signal not in SIGNALS:
            yield f"hooks.{event}", f"must be an event's name, set to one of {', '.join(SIGNALS)}"
    if harness.hook_format:
        from controlplane.harnesses.hooks import FORMATS

        if harness.hook_format not in FORMATS:
            yield "hook_format", f"must be one of {', '.join(FORMATS)}"
    if harness.history:
        from controlplane.harnesses.history import READERS

        if harness.history not in READERS:
            yield "history", f"must be one of {', '.join(READERS)}"


def _screen_faults(harness: Harness) -> Iterator[Fault]:
    patterns = {
        "up": harness.up,
        **{
            key: pattern
            for key in ("starting", "ready", "draft", "working", "background", "popup", "distrusted")
            if (pattern := getattr(harness, key))
        },
        **{f"blocked[{position}]": pattern for position, pattern in enumerate(harness.blocked)},
        **{f"dialogs.{name}": pattern for name, pattern in harness.dialogs.items()},
        **{
            f"answers[{position}].when": each.get("when", "") for position, each in enumerate(harness.answers)
        },
    }
    for position, each in enumerate(harness.answers):
        keys = (*each.get("yes", ()), *each.get("no", ()))
        if CLICK in keys and f"(?P<{CLICK}>" not in each.get("when", ""):
            yield f"answers[{position}].when", f"must have a group (?P<{CLICK}>...), to say where to click"
        if not all(key == CLICK or is_answer_key(key) for key in keys):
            yield f"answers[{position}]", f"may press single characters, and {', '.join(ANSWER_KEYS)}"
    for key, pattern in patterns.items():
        try:
            if re.search(pattern, "", re.MULTILINE):
                yield key, "would match an empty screen"
        except (re.error, RecursionError, OverflowError) as error:
            yield key, f"is not a valid pattern: {error}"
