"""Making a forked process look like one that was just started."""

from __future__ import annotations

import ctypes
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any


def become(argv: Sequence[str], cwd: str, env: Mapping[str, str], stdio: Sequence[int]) -> None:
    """Take a session of one's own, and these arguments, directory, environment and standard streams."""
    os.setsid()
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
    # The old objects remember whether the parent's streams could seek.
    sys.stdin, sys.stdout = _stream(0, "r"), _stream(1, "w")
    sys.stderr = _stream(2, "w", buffering=1, errors="backslashreplace")
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv = list(argv)


def _stream(descriptor: int, mode: str, buffering: int = -1, errors: str = "surrogateescape") -> IO[Any]:
    return open(descriptor, mode, buffering, "utf-8", errors, "\n", closefd=False)


def show_in_process_table(name: str) -> None:
    """On Linux, let other processes see this name and the present environment, as they would after an exec.

    The kernel shows the memory in which the first environment came, so that has to be large enough.
    """
    if sys.platform != "linux":
        return
    Path("/proc/self/comm").write_text(name)
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b") ")[2].split()[47:49])
    block = b"".join(b"%s=%s\0" % pair for pair in os.environb.items())
    if len(block) > end - start:
        raise ValueError(f"an environment of {len(block)} bytes does not fit in {end - start}")
    ctypes.memmove(start, block.ljust(end - start, b"\0"), end - start)
