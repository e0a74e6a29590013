"""Which process belongs to which pane. zellij does not say, but each is a child of its server."""

from __future__ import annotations

import contextlib
import math
import os
import signal
from collections.abc import Mapping
from pathlib import Path

import psutil

#: On macOS psutil may raise SystemError for a process that it cannot read.
UNREADABLE = (psutil.Error, OSError, SystemError)


def pane_roots(server: int) -> dict[int, str | None] | None:
    """The pid of each pane's first process, oldest first, with the pane's id where that can be read.

    None if the server's process cannot be seen. This is one pass over the process table.
    """
    try:
        children = psutil.Process(server).children() if server else None
    except UNREADABLE:
        return None
    if children is None:
        return None
    roots = []
    for child in children:
        try:
            # The server's other children, such as `ps`, lead no session.
            if os.getsid(child.pid) == child.pid and child.status() != psutil.STATUS_ZOMBIE:
                roots.append((child.create_time(), child.pid))
        except (psutil.Error, OSError):
            continue
        except SystemError:
            return None  # without this one the list would say that its pane has closed
    return {pid: environment_of(pid).get("ZELLIJ_PANE_ID") for _, pid in sorted(roots)}


def is_root(pid: int | None, server: int) -> bool:
    """Whether this process still runs, as a child of this server."""
    if not pid or not server:
        return False
    try:
        process = psutil.Process(pid)
        return process.ppid() == server and process.status() != psutil.STATUS_ZOMBIE
    except UNREADABLE:
        return False


def works_elsewhere(pid: int, directory: Path) -> bool:
    """Whether it is seen to work in some other directory that still exists."""
    try:
        return not os.path.samefile(psutil.Process(pid).cwd(), directory)
    except UNREADABLE:
        return False


def has_children(pid: int) -> bool:
    """Return whether the process has children, or True if that cannot be told."""
    try:
        return bool(psutil.Process(pid).children())
    except UNREADABLE as error:
        return not isinstance(error, psutil.NoSuchProcess)


def started_at(pid: int) -> float:
    """Return when the process started, or infinity if it has gone."""
    try:
        return psutil.Process(pid).create_time()
    except UNREADABLE:
        return math.inf


def hang_up(pid: int, server: int) -> None:
    """Do to a pane's first process what zellij does when it closes the pane."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if is_root(pid, server):
            os.kill(pid, signal.SIGHUP)


def environment_of(pid: int) -> Mapping[str, str]:
    """Return the process's environment, which is empty if access is denied, as it often is on macOS."""
    try:
        return psutil.Process(pid).environ() if pid else {}
    except UNREADABLE:
        return {}
