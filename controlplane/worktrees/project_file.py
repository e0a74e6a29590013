"""What a project wants done in its worktrees: its `.fm.toml`, under the home's settings for it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.store import config, files
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.text import decode
from controlplane.worktrees import branches, layout
from controlplane.worktrees.git import Git, plain_environment

NAME = ".fm.toml"
COMMANDS = {"setup": "set-up", "check": "check", "cleanup": "cleanup"}
_LINES_SHOWN = 20
_BYTES_SHOWN = 8192


class ProjectFile(NamedTuple):
    """It is read from the primary checkout, never from a worktree, where an agent could have written it."""

    path: Path
    text: str
    settings: Mapping[str, Any]
    branch: str | None = None  #: Set if it was read from a branch that is not checked out.

    @classmethod
    def read(cls, project: Path) -> ProjectFile:
        path = project / NAME
        if layout.is_git_dir(project):
            return cls._committed(project, "HEAD")
        return cls._parsed(path, files.read_text(path, follow_link=True) if path.exists() else "")

    @classmethod
    def for_branch(cls, project: Path, key: str, branch: str | None) -> ProjectFile:
        """The file whose `key` holds for `branch`: its own, while another branch is checked out.

        Or the user would switch a branch's check off just by going to an older one.
        """
        file, checked_out = cls.read(project), branches.branch_at(layout.git_dir(project) or project)
        if branch is None or branch == checked_out or branches.is_task_branch(branch):
            return file
        its_own = cls._committed(project, branches.HEADS + branch)
        is_the_same = its_own.settings.get(key) in (None, file.settings.get(key))
        return file if is_the_same else its_own._replace(branch=branch)

    @classmethod
    def _committed(cls, project: Path, revision: str) -> ProjectFile:
        text = decode(Git(project).attempt("cat-file", "blob", f"{revision}:{NAME}").stdout)
        return cls._parsed(project / NAME, text)

    @classmethod
    def _parsed(cls, path: Path, text: str) -> ProjectFile:
        settings = config.parse(text, path) if text else {}
        config.check_shape(settings, {"version": int, **config.PROJECT_FILE_SHAPE}, path)
        return cls(path, text, settings)

    @property
    def commands(self) -> list[str]:
        return [f"{key}: {line}" for key in COMMANDS for line in self.settings.get(key, "").splitlines()]

    def is_accepted(self, home: Home) -> bool:
        return self._token(home).is_file()

    def accept(self, home: Home) -> None:
        files.private_folder(self._token(home).parent)
        files.write_private(self._token(home), f"version=1\nfile={self.path}\n")

    def _token(self, home: Home) -> Path:
        return home.data / ".accepted" / hashlib.sha256(os.fsencode(f"{self.path}\0{self.text}")).hexdigest()


def setting(
    home: Home, settings: Mapping[str, Any], project: Path, key: str, branch: str | None = None
) -> Any:
    """The home's setting for the project, or else that of the project's file, accepted or not."""
    own = config.project_settings(home, settings, project)
    return own[key] if key in own else ProjectFile.for_branch(project, key, branch).settings.get(key)


def run(key: str, command: str, task: str, record: Record) -> None:
    """Run a project's `setup` or `cleanup` command in the task's worktree."""
    import tempfile

    limit = config.seconds("FM_CONTROL_SETUP_WAIT", 600)
    with tempfile.TemporaryFile() as log:
        try:
            status = programs.run_logged(
                ["sh", "-c", command],
                log,
                timeout=limit,
                env=environment(task, record),
                cwd=record.worktree,
            )
            cause = f"exited with status {status}" if status else None
        except programs.ProgramError as error:
            cause = f"did not end within {limit:g} s" if error.code == "program_timeout" else error.message
        if cause:
            raise ControlError(
                f"{key}_failed",
                f"the {COMMANDS[key]} command {cause}: {command}",
                details=last_lines(log),
                next_step=f"correct what it complains of, or the {key} command; then run this again",
            )


def environment(task: str, record: Record) -> dict[str, str]:
    """What a project's commands run with."""
    return {
        **plain_environment(),
        "FM_TASK": task,
        "FM_TASK_INDEX": record.get("fm_index", ""),
        "FM_PROJECT": str(layout.physical(record.project)),
        "PWD": str(layout.physical(record.worktree)),
    }


def last_lines(log: IO[bytes]) -> list[str]:
    end = os.fstat(log.fileno()).st_size
    output = os.pread(log.fileno(), _BYTES_SHOWN, max(0, end - _BYTES_SHOWN))
    return output.decode(errors="replace").splitlines()[-_LINES_SHOWN:]
