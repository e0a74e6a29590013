"""Importing, ahead of a fork, everything that a command may import."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_LAZY_IMPORT = re.compile(r"^ +(?:import ([\w.]+)|from ([\w.]+) import )", re.MULTILINE)
# The dashboard and the MCP server would triple the memory that every fork has to map.
_UNWANTED = re.compile(r"controlplane\.(testing|dashboard|mcp)\b|.*\.__main__$")


def preload() -> None:
    """Import the core, each installed backend, and what they import inside functions."""
    backends = importlib.metadata.entry_points(group="fm_controlplane.backends")
    for package in ("controlplane", *(entry.module for entry in backends)):
        for module in _walk(package):
            for plain, source in _LAZY_IMPORT.findall(Path(module.__file__ or "").read_text()):
                _load(plain or source)


def _walk(name: str) -> Iterator[ModuleType]:
    if module := _load(name):
        yield module
        for inner in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
            yield from _walk(inner.name)


def _load(name: str) -> ModuleType | None:
    if not _UNWANTED.match(name):
        # A command that needs a broken module meets the error itself; the others must still run.
        with contextlib.suppress(Exception):
            return importlib.import_module(name)
    return None
