"""Entry points, read from the installed packages' files.

Importing `importlib.metadata` would take a sixth of a command's time, since it brings `email` and `zipfile`.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from importlib import metadata


class _Listed(NamedTuple):
    """As much of `importlib.metadata.EntryPoint` as we use."""

    name: str
    value: str
    group: str
    folder: str

    def load(self) -> Any:
        module, _, attributes = self.value.partition("[")[0].partition(":")
        names = attributes.replace(".", " ").split()
        return reduce(getattr, names, importlib.import_module(module.strip()))

    @property
    def dist(self) -> metadata.Distribution | None:
        from importlib import metadata

        return metadata.Distribution.at(self.folder)


EntryPoint: TypeAlias = "_Listed | metadata.EntryPoint"


def entry_points(groups: Collection[str]) -> Sequence[EntryPoint]:
    finders = [each for each in sys.meta_path if hasattr(each, "find_distributions")]
    if finders != [PathFinder] or any(
        str(each).endswith(".egg") or os.path.isfile(each) for each in sys.path
    ):
        # A plugin may be a gate, so one in an archive or a frozen program must not be missed.
        from importlib import metadata

        found = metadata.entry_points()
        return [entry for group in groups for entry in found.select(group=group)]
    return [entry for folder in _package_folders() for entry in _listed_in(folder, groups)]


def _package_folders() -> Collection[str]:
    """Of a package that is installed twice, the one that would be imported."""
    folders: dict[str, str] = {}
    for place in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(place or "."):
                stem, _, kind = name.lower().rpartition(".")
                if kind in ("dist-info", "egg-info"):
                    package = stem.partition("-")[0].replace(".", "_")
                    folders.setdefault(package, os.path.join(place, name))
    return folders.values()


def _listed_in(folder: str, groups: Collection[str]) -> Iterator[_Listed]:
    group = ""
    unlisted = contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError)
    with unlisted, open(f"{folder}/entry_points.txt", encoding="utf-8") as file:
        for line in map(str.strip, file):
            if line.startswith("[") and line.endswith("]"):
                group = line.strip("[]")
            elif group in groups and line[:1] not in "#":
                name, _, value = line.partition("=")
                yield _Listed(name.strip(), value.strip(), group, folder)
