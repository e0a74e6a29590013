"""Settings: `config/controlplane.toml` in the home, and the time limits in the environment."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.errors import ControlError
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.text import suggestion

VERSION = 1
FILE_NAME = "controlplane.toml"

# A shape is a type, `[shape]` for a list, or a table of shapes in which "*" stands for any key.
_SHAPE: dict[str, object] = {
    "version": int,
    "backend": str,
    "harness": str,
    "worktrees": str,
    "caches": [str],
    "shared_programs": [str],
    "disabled_plugins": [str],
    "projects": {"*": {"setup": str, "copy": [str]}},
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


def load_config(home: Home) -> Mapping[str, Any]:
    """The home's settings, checked. Empty if there is no file."""
    path = home.config / FILE_NAME
    try:
        text = files.read_text(path, follow_link=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    import tomllib

    try:
        settings = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ControlError("bad_config", f"{path}: {error}") from None
    check_shape(settings.get("version", VERSION), int, path, "version")
    if settings.get("version", VERSION) != VERSION:
        raise ControlError(
            "bad_config", f"{path}: 'version' is {settings['version']!r}, and this release reads {VERSION}"
        )
    check_shape(settings, _SHAPE, path)
    return settings


def check_shape(value: Any, shape: Any, source: Path | str, key: str = "") -> None:
    """Raise an error that names `source` and the key unless `value` has this shape."""
    wanted: Any = shape if isinstance(shape, type) else type(shape)
    if type(value) is not wanted and not (wanted is float and type(value) is int):
        raise ControlError("bad_config", f"{source}: '{key}' must be {_TYPE_NAMES[wanted]}")
    if wanted is str and "\0" in value:
        raise ControlError("bad_config", f"{source}: '{key}' holds a NUL character")
    if isinstance(shape, list):
        for position, item in enumerate(value):
            check_shape(item, shape[0], source, f"{key}[{position}]")
    elif isinstance(shape, dict):
        for name, item in value.items():
            inner = f"{key}.{name}" if key else name
            if name not in shape and "*" not in shape:
                raise ControlError("bad_config", f"{source}: unknown key '{inner}'{suggestion(name, shape)}")
            check_shape(item, shape.get(name, shape.get("*")), source, inner)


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
    def from_environment(cls) -> Limits:
        return cls(
            *(seconds(f"FM_CONTROL_{name.upper()}", default) for name, default in cls()._asdict().items())
        )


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
