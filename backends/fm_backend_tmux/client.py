"""Plain calls to tmux, each under a deadline. Every command makes these, so they do without libtmux."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence

from controlplane.sdk import RuntimeUnknown, run_runtime

_NOT_RUNNING = ("no server running on ", "(No such file or directory)", "(Connection refused)")


class Failed(RuntimeUnknown):
    """tmux answered with an error."""


class NotRunning(Failed):
    """The server's socket is missing or refuses connections."""


class TooOld(RuntimeUnknown):
    """The server lacks options on a single pane, and pads the lines of a screen."""

    def __init__(self, version: str) -> None:
        super().__init__(f"the tmux server is version {version}, and typing into a pane needs 3.2 or later")
        self.code = "program_too_old"
        self.next_step = "upgrade tmux, restart its server, then run this command again"


def program() -> str:
    if not (found := shutil.which("tmux")):
        raise RuntimeUnknown("tmux is not installed, or not on PATH")
    return os.path.abspath(found)


def command_line(arguments: Sequence[str]) -> list[str]:
    # -u: in a C locale tmux would print every other character as an underscore.
    return [program(), "-u", *arguments]


def tmux(
    arguments: Sequence[str], timeout: float, *, stdin: bytes = b"", only_reads: bool = False
) -> list[str]:
    """Run tmux and return the lines that it printed."""
    done = run_runtime(command_line(arguments), timeout, stdin=stdin, only_reads=only_reads)
    if done.status:
        stopped = any(sign in done.complaint for sign in _NOT_RUNNING)
        raise (NotRunning if stopped else Failed)(f"tmux: {done.complaint}")
    return lines_of(done.stdout)


def lines_of(output: bytes) -> list[str]:
    text = output.decode("utf-8", "backslashreplace").rstrip("\n")
    return text.split("\n") if text else []
