"""Settings: `config/controlplane.toml` in the home, and the time limits in the environment."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.errors import ControlError, as_control_error
from controlplane.paths import canonical
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.text import nearest, suggestion

VERSION = 1
FILE_NAME = "controlplane.toml"

# A shape is a type, `[shape]` for a list, a table of shapes in which "*" stands for any key, or a tuple of
# shapes of which any will do.
_DEFAULTS: dict[str, object] = {
    **dict.fromkeys(("backend", "harness", "model", "effort", "base", "branch_prefix", "fallback"), str),
    **dict.fromkeys(("unattended", "trust"), bool),
    "env": ([str], {"*": str}),
    "agent_args": [str],
}
#: What a project's own `.fm.toml` may say too.
PROJECT_FILE_SHAPE: dict[str, object] = {
    "copy": [str],
    "push": bool,
    **dict.fromkeys(("setup", "check", "cleanup"), str),
}
_SHAPE: dict[str, object] = {
    "version": int,
    **_DEFAULTS,
    "worktrees": str,
    "caches": [str],
    "shared_programs": [str],
    "disabled_plugins": [str],
    "projects": {"*": {**_DEFAULTS, **PROJECT_FILE_SHAPE}},
    "hosts": {"*": {"command": str, "home": str}},
    "harnesses": {"*": dict},
    "plugins": {"*": dict},
}
_TYPE_NAMES = {
    bool: "true or false",
    dict: "a table",
    float: "a number",
    int: "a whole number",
    list: "a list",
    str: "a string",
}


class Config(NamedTuple):
    """The settings that are sound, and what is wrong with the rest."""

    settings: Mapping[str, Any]
    faults: Sequence[ControlError] = ()
    doubtful: Collection[str] = ()  #: The top-level keys that may not be as the user meant them.


def load_config(home: Home) -> Config:
    path = home.config / FILE_NAME
    try:
        written = parse(files.read_text(path, follow_link=True), path)
    except (FileNotFoundError, NotADirectoryError):
        return Config({})
    except (ControlError, OSError) as error:
        return Config({}, [as_control_error(error)], _SHAPE)
    faults: list[ControlError] = []
    settings = sift(written, _SHAPE, path, faults)
    dropped = [key for key, value in written.items() if settings.get(key) != value]
    return Config(settings, faults, {nearest(key, _SHAPE) or key for key in dropped})


def parse(text: str, path: Path) -> dict[str, Any]:
    import tomllib

    try:
        written = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ControlError("bad_config", f"{path}: {error}") from None
    check_shape(written.get("version", VERSION), int, path, "version")
    if written.get("version", VERSION) != VERSION:
        raise ControlError(
            "bad_config", f"{path}: 'version' is {written['version']!r}, and this release reads {VERSION}"
        )
    return written


def check_shape(value: Any, shape: Any, source: Path | str, key: str = "") -> None:
    """Raise an error that names `source` and the key unless `value` has this shape."""
    faults: list[ControlError] = []
    sift(value, shape, source, faults, key)
    if faults:
        raise faults[0]


def sift(value: Any, shape: Any, source: Path | str, faults: list[ControlError], key: str = "") -> Any:
    """As much of `value` as has this shape, or None. Each part that is left out adds to `faults`."""

    def fault(text: str) -> None:
        faults.append(ControlError("bad_config", f"{source}: {text}"))

    if isinstance(shape, tuple):
        shape = next((each for each in shape if type(value) in (each, type(each))), shape[0])
    wanted: Any = shape if isinstance(shape, type) else type(shape)
    if type(value) is not wanted and not (wanted is float and type(value) is int):
        return fault(f"'{key}' must be {_TYPE_NAMES[wanted]}")
    if wanted is str and "\0" in value:
        return fault(f"'{key}' holds a NUL character")
    if isinstance(shape, list):
        items = (sift(item, shape[0], source, faults, f"{key}[{at}]") for at, item in enumerate(value))
        return [item for item in items if item is not None]
    if not isinstance(shape, dict):
        return value
    table = {}
    for name, item in value.items():
        inner = f"{key}.{name}" if key else name
        if name not in shape and "*" not in shape:
            fault(f"unknown key '{inner}'{suggestion(name, shape)}")
        elif (sound := sift(item, shape.get(name, shape.get("*")), source, faults, inner)) is not None:
            table[name] = sound
    return table


def project_settings(home: Home, settings: Mapping[str, Any], project: Path) -> Mapping[str, Any]:
    """The `[projects.*]` table for this canonical path, or else for its folder's name."""
    tables: Mapping[str, Mapping[str, Any]] = settings.get("projects", {})
    for key, table in tables.items():
        if "/" in key and canonical(home.path / os.path.expanduser(key)) == str(project):
            return table
    return tables.get(project.name, {})


def one_word(path: Path) -> str | None:
    """The first word of a one-word settings file such as `config/backend`."""
    try:
        words = files.read_text(path, follow_link=True).split()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return words[0] if words and words[0] != "default" else None


class Limits(NamedTuple):
    """How many seconds each kind of wait may take."""

    poll: float = 0.05
    settle_wait: float = 5
    exit_wait: float = 30
    launch_wait: float = 90
    lock_wait: float = 30
    runtime_wait: float = 5

    @classmethod
    def from_environment(cls, on_fault: Callable[[ControlError], None]) -> Limits:
        given = {}
        for name, default in cls()._asdict().items():
            try:
                given[name] = seconds(f"FM_CONTROL_{name.upper()}", default)
            except ControlError as fault:
                on_fault(fault)
        return cls(**given)


def seconds(variable: str, default: float) -> float:
    """A duration from the environment."""
    text = os.environ.get(variable)
    try:
        value = float(text) if text else default
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e6:
        raise ControlError("bad_config", f"{variable} must be a number of seconds, not {text!r}")
    return value
