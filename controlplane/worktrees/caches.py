"""Telling a cache, which a tool can make again, from data."""

from __future__ import annotations

import os
from pathlib import Path

_TAG_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"  # https://bford.info/cachedir/
#: What a package manager writes at the top of a folder that it fills, by the end of the folder's name.
_MARKERS = {
    "": ("pyvenv.cfg",),
    "node_modules": (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"),
    ".egg-info": ("PKG-INFO",),
    ".dart_tool": ("package_config.json",),
}


def is_marked(folder: Path) -> bool:
    """Return whether the folder itself shows that it is a cache."""
    markers = (name for ending, names in _MARKERS.items() if folder.name.endswith(ending) for name in names)
    if any(os.path.isfile(folder / name) for name in markers):
        return True
    try:
        if folder.name == "__pycache__":
            return all(name.endswith(".pyc") for name in os.listdir(folder))
        if not (folder / "CACHEDIR.TAG").is_file():
            return False
        with open(folder / "CACHEDIR.TAG", "rb") as tag:
            return tag.read(len(_TAG_SIGNATURE)) == _TAG_SIGNATURE
    except OSError:
        return False
