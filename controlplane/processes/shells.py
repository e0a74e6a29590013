"""Telling a shell that takes commands from one that runs a script."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

from controlplane.processes.table import Process

#: What starts this soon after a pane's shell is taken for a part of its start-up files.
START_UP_SECONDS = 15
_WITH_EDITOR = ("bash", "elvish", "fish", "nu", "pwsh", "tcsh", "zsh")
_SHELLS = (*_WITH_EDITOR, "ash", "csh", "dash", "ksh", "mksh", "sh")
_TAKES_VALUE = re.compile(r"[-+][oOC]|--(rcfile|init-file|init-command|features)")
_RUNS_COMMAND = re.compile(r"-[A-Za-z]*c[A-Za-z]*|--command(=.*)?", re.DOTALL)


def is_interactive_shell(process: Process) -> bool:
    if _shell_name(process) not in _SHELLS:
        return False
    arguments = iter(process.argv[1:])
    for argument in arguments:
        if _TAKES_VALUE.fullmatch(argument):
            next(arguments, None)
        elif _RUNS_COMMAND.fullmatch(argument) or not argument.startswith(("-", "+")):
            return False
    return True


def runs_a_script(process: Process) -> bool:
    return _shell_name(process) in _SHELLS and not is_interactive_shell(process)


def has_line_editor(shell: Process) -> bool:
    """Whether the shell takes the terminal out of canonical mode while it waits for a command."""
    return _shell_name(shell) in _WITH_EDITOR


def terminal_heads(root: Process, children: Callable[[Process], Sequence[Process]]) -> list[Process]:
    """A pane's first process, then the head of each terminal that a start-up file has wrapped inside it.

    A job that was typed at a prompt has a group of its own, so an editor's terminal is never one of them.
    """
    starters, inner = [root] if root.in_foreground else [], []
    for starter in starters:
        for child in children(starter):
            if child.group == root.group:
                starters.append(child)
            elif child.session == child.pid and child.tty not in (None, root.tty):
                inner.append(child)
    if len(inner) == 1 and inner[0].started_at <= root.started_at + START_UP_SECONDS:
        return [root, *terminal_heads(inner[0], children)]
    return [root]


def _shell_name(process: Process) -> str:
    # A login shell's name begins with a dash, and a package's may end in its version.
    name = os.path.basename(process.argv[0]) if process.argv else ""
    return re.sub(r"^-|-?[\d.]+$", "", name)
