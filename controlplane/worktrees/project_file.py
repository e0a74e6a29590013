"""What a project wants done in its worktrees: its `.fm.toml`, under the home's settings for it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from controlplane import programs
from controlplane.errors import ControlError
from controlplane.store import config, files
from controlplane.store.home import Home
from controlplane.text import decode
from controlplane.worktrees import layout
from controlplane.worktrees.git import Git, plain_environment

NAME = ".fm.toml"
COMMANDS = {"setup": "set-up", "check": "check", "cleanup": "cleanup"}
_LINES_SHOWN = 20


class ProjectFile(NamedTuple):
    """It is read from the primary checkout, never from a worktree, where an agent could have written it."""

    path: Path
    text: str
    settings: Mapping[str, Any]

    @classmethod
    def read(cls, project: Path) -> ProjectFile:
        path = project / NAME
        if layout.is_git_dir(project):
            text = decode(Git(project).attempt("cat-file", "blob", f"HEAD:{NAME}").stdout)
        else:
            text = files.read_text(path, follow_link=True) if path.exists() else ""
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


def run(key: str, command: str, task: str, record: Mapping[str, str]) -> None:
    """Run a project's command in the task's worktree."""
    import tempfile

    worktree = layout.physical(record["worktree"])
    environment = {
        **plain_environment(),
        "FM_TASK": task,
        "FM_TASK_INDEX": record.get("fm_index", ""),
        "FM_PROJECT": str(layout.physical(record["project"])),
        "PWD": str(worktree),
    }
    # The output goes to a file: it stays readable after a timeout, and for a daemon that is left writing.
    with tempfile.NamedTemporaryFile(prefix="fm-setup-") as log:
        argv = ["sh", "-c", 'exec sh -c "$1" >>"$2" 2>&1', "sh", command, log.name]
        limit = config.seconds("FM_CONTROL_SETUP_WAIT", 600)
        try:
            status = programs.run(argv, timeout=limit, env=environment, cwd=worktree).status
            cause = f"exited with status {status}" if status else None
        except programs.ProgramError as error:
            cause = f"did not end within {limit:g} s" if error.code == "program_timeout" else error.message
        if cause:
            log.seek(max(0, os.path.getsize(log.name) - 8192))
            output = log.read().decode("utf-8", "replace").splitlines()[-_LINES_SHOWN:]
            raise ControlError(
                f"{key}_failed", f"the {COMMANDS[key]} command {cause}: {command}", details=output
            )
