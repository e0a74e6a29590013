"""Refusing a spawn whose prompt was piped in, and would not be read."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import stat
import termios

from controlplane.cli.reading import HOW_TO_PROMPT, Invocation
from controlplane.errors import misuse
from controlplane.store.home import Home

_PIPE_WAIT = 2  # seconds for a pipe to give its first byte, or to end


def require_none(invocation: Invocation, home: Home) -> None:
    """With a prompt of its own, the input is that of a loop around the command."""
    spawn = getattr(invocation.request, "verb", invocation.request)
    has_a_brief = bool(invocation.task and home.brief_path(invocation.task).exists())
    if not spawn.given().keys() & {"prompt", "issue"} and _has_input(or_may_get_it=not has_a_brief):
        raise misuse(
            "the text on standard input would not be read",
            HOW_TO_PROMPT,
            next_step="add --brief - to use it, or </dev/null if it is not a prompt",
        )


def _has_input(*, or_may_get_it: bool) -> bool:
    """Whether text waits on standard input; or, if asked, whether its pipe has a writer that is slow."""
    with contextlib.suppress(OSError):
        if os.isatty(0):
            return False
        if stat.S_ISFIFO(os.fstat(0).st_mode) and not select.select([0], [], [], _PIPE_WAIT)[0]:
            return or_may_get_it
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
