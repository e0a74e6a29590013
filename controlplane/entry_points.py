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
    """A plugin may be a gate and must not be missed, so anything unusual is left to the library."""
    with contextlib.suppress(OSError, ValueError):
        return list(_plainly_installed(groups))
    from importlib import metadata

    found = metadata.entry_points()
    return [entry for group in groups for entry in found.select(group=group)]


def _plainly_installed(groups: Collection[str]) -> Iterator[_Listed]:
    if [each for each in sys.meta_path if hasattr(each, "find_distributions")] != [PathFinder]:
        raise ValueError("packages have a finder of their own")
    packages = set()
    for place in filter(os.path.exists, map(os.path.abspath, sys.path)):
        for name in os.listdir(place):  # which fails on an archive
            if name.lower().endswith(("dist-info", "egg-info")):
                package = "".join(filter(str.isalnum, name.rpartition(".")[0].partition("-")[0].lower()))
                entries = list(_listed_in(os.path.join(place, name), groups))
                if entries and (package in packages or not package):
                    raise ValueError(f"another package may shadow {name}")
                packages.add(package)
                yield from entries


def _listed_in(folder: str, groups: Collection[str]) -> Iterator[_Listed]:
    group, unlisted = "", contextlib.suppress(FileNotFoundError, NotADirectoryError)
    with unlisted, open(f"{folder}/entry_points.txt", encoding="utf-8") as file:
        for line in map(str.strip, file.read().splitlines()):
            if line.startswith("[") and line.endswith("]"):
                group = line.strip("[]")
            elif line and not line.startswith("#"):
                name, value = line.split("=", 1)
                if group in groups:
                    yield _Listed(name.strip(), value.strip(), group, folder)
