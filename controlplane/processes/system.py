"""What a system has to tell about processes that psutil does not: sessions, groups and a lasting identity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol


class Stat(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    tty: str | None
    foreground: int  #: The foreground group of its terminal.
    state: str  #: The letter that ps shows.
    name: str
    pin: str  #: Its pid and start, which no other process ever has, whatever happens to the clock.
    in_kernel: bool = False


class System(Protocol):
    """What the modules `linux` and `darwin` each provide. A zombie counts as gone."""

    def scan(self) -> tuple[list[Stat], list[str]]:
        """Every process, and the cause of each gap in that list."""

    def read(self, pid: int) -> Stat | None: ...

    def children(self, pid: int) -> list[int] | None:
        """Return the pids of a process's children, or None if only a scan can tell."""

    def ignores_hangup(self, pid: int) -> bool: ...

    def has_busy_thread(self, pid: int) -> bool:
        """Whether a thread is at work although the process's state says that it sleeps."""

    # Every look asks these two of every process on the machine, and psutil takes several times as long.

    def environment(self, pid: int) -> bytes:
        """Its variables, each ended by a zero. Empty if they are hidden."""

    def plain_directory(self, pid: int) -> str | None:
        """Return a process's working directory, or None in any unusual case, which is left to psutil."""


def psutil_handle(pid: int) -> Any:
    import psutil

    return ask_psutil(psutil.Process, pid)


def ask_psutil(question: Callable[..., Any], *arguments: object) -> Any:
    """Return psutil's answer, or None if it is denied or the process has gone.

    On macOS either may raise `SystemError`.
    """
    import psutil

    try:
        return question(*arguments)
    except (psutil.Error, OSError, SystemError):
        return None
