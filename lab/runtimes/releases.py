"""Which releases of a runtime are at hand."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from functools import cache


def identify(program: str) -> tuple[str, str] | None:
    """The name and the release that a binary gives for itself. herdr, tmux and zellij all take `-V`."""
    said = subprocess.run([program, "-V"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60).stdout
    found = re.match(r"(\w+) \D*(\d+\.[\w.]+)", said.decode(errors="replace"))
    return (found[1], found[2]) if found else None


@cache
def installed_releases(name: str = "zellij") -> dict[str, str]:
    """The first binary on PATH of each release."""
    found: dict[str, str] = {}
    for folder in os.get_exec_path():
        if (program := shutil.which(name, path=folder)) and (identity := identify(program)):
            found.setdefault(identity[1], os.path.abspath(program))
    return found
