"""Running a project's check, and its last result in `data/<id>/check.json`, for one tree and one command."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.landing.obstacles import Mendable
from controlplane.processes.table import ProcessTable
from controlplane.store import files
from controlplane.store.config import seconds
from controlplane.store.home import Home
from controlplane.store.record import Record, instance_of
from controlplane.waiting import wait_for
from controlplane.worktrees import project_file

_VERSION = 1
_MARK = "FM_CHECK_RUN"
_KILL_WAIT = 5
# Our end of its standard input closes if we are killed, and the watchdog then ends the check. The rest of its
# arguments are a program that finds the processes which have left the group, as `timeout` does.
_WITH_A_WATCHDOG = """
exec 3<&0 </dev/null
(trap '' TERM; shift; read -r _ <&3 || { kill -TERM 0; sleep 1; "$@"; kill -KILL 0; }) >/dev/null 2>&1 &
exec sh -c "$1" 3<&-
"""
_END = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.end_marked(sys.argv[1])"
Verdict = Literal["passed", "failed", "out-of-date"]


class Checked(NamedTuple):
    tree: str
    command: str
    passed: bool

    def verdict(self, tree: str | None, command: str | None) -> Verdict:
        if (tree, command) != (self.tree, self.command):
            return "out-of-date"
        return "passed" if self.passed else "failed"


def run(command: str, home: Home, record: Record, on_line: Callable[[str], None]) -> None:
    """Run the check in the task's worktree, and raise `Mendable` unless it passes.

    If it times out or is interrupted, every process that it started is killed.
    """
    task, mark = record.path.stem, os.urandom(8).hex()
    limit = seconds("FM_CONTROL_CHECK_WAIT", seconds("FM_CONTROL_SETUP_WAIT", 3600))
    files.private_folder(home.data / task)
    files.write_private(path := log_path(home, task), "", durable=False)
    watching, lifeline = os.pipe()
    ending = [sys.executable, "-I", "-c", _END, mark, *map(os.path.abspath, sys.path)]
    with path.open("a+b") as log, path.open("rb") as output, open(watching), open(lifeline, "wb", 0) as alive:

        def show_new_lines() -> None:
            while (line := output.readline()).endswith(b"\n"):
                on_line(line.decode(errors="replace").rstrip("\r\n"))
            output.seek(-len(line), os.SEEK_CUR)

        try:
            status = programs.run_logged(
                ["sh", "-c", _WITH_A_WATCHDOG, "sh", command, *ending],
                log,
                timeout=limit,
                env={**project_file.environment(task, record), _MARK: mark},
                cwd=record.worktree,
                stdin=watching,
                meanwhile=show_new_lines,
            )
        except BaseException as error:
            end_marked(mark)
            if not (isinstance(error, programs.ProgramError) and error.code == "program_timeout"):
                raise
            cause = f"did not end within {limit:g} s"
        else:
            alive.write(b"\n")
            cause = f"exited with status {status}" if status else ""
        if rest := output.read():
            on_line(rest.decode(errors="replace"))
        if cause:
            wanted = f"Its whole output is in {path}. Make the check pass without weakening it, and commit."
            message = f"the check command {cause}: {command}"
            raise Mendable("check_failed", message, project_file.last_lines(log), wanted)


def end_marked(mark: str) -> None:
    wait_for(lambda: not _kill_marked(mark), _KILL_WAIT)


def _kill_marked(mark: str) -> bool:
    """Return whether any process of the check was still there."""
    table = ProcessTable.scan()
    sessions = {process.session for process in table if process.variable(_MARK) == mark}
    doomed = [process for session in sessions for process in table.in_session(session)]
    doomed += [each for process in doomed for each in table.descendants(process, lambda _: False)]
    doomed = [process for process in doomed if process.pid != os.getpid()]  # the watchdog is one of them
    for process in doomed:
        process.signal(signal.SIGKILL)
    return bool(doomed)


def log_path(home: Home, task: str) -> Path:
    """The output of the last check."""
    return home.data / task / "check.log"


def last(home: Home, record: Record) -> Checked | None:
    """One that cannot be read, or is an earlier task's, only means that the check runs again."""
    with contextlib.suppress(OSError, ControlError, ValueError, LookupError, TypeError):
        stored: Mapping[str, object] = json.loads(files.read_text(_path(home, record)))
        if (stored["version"], stored["instance"]) == (_VERSION, instance_of(record)):
            return Checked(str(stored["tree"]), str(stored["command"]), stored["passed"] is True)
    return None


def remember(home: Home, record: Record, checked: Checked) -> None:
    stored = {"version": _VERSION, "instance": instance_of(record), **checked._asdict()}
    files.write_private(_path(home, record), json.dumps(stored) + "\n", durable=False)


def _path(home: Home, record: Record) -> Path:
    return home.data / record.path.stem / "check.json"
