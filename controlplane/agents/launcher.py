"""The launcher: a private, single-use script that starts one agent.

It claims itself by renaming its file to `<name>.<pid>`, so a launch has either happened, with its pid on
disk, or can still be revoked by removing the file.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.processes.tag import SERVER_VARIABLES, SERVERS
from controlplane.store import files

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LONGEST_LINE = 1000  # macOS cuts a terminal's line at 1024 bytes


class Launcher:
    def __init__(self, folder: Path, launch: str) -> None:
        self.path = folder / f"{launch}.sh"

    def write(self, script: str) -> None:
        files.private_folder(self.path.parent)
        files.write_private(self.path, script, durable=False)

    def script(
        self,
        directory: str,
        environment: Mapping[str, str | None],
        argv: Sequence[str],
        defaults: Mapping[str, str] | None = None,
    ) -> str:
        """Return the launcher's shell script.

        Every value is quoted, so no user's text is read as shell text. The pane's own variables override
        `defaults`.
        """
        for name in environment:
            if not _VARIABLE_NAME.fullmatch(name):
                raise ControlError("bad_value", f"{name!r} cannot be the name of an environment variable")
        if len(self.line) > _LONGEST_LINE:
            raise ControlError(
                "launch_too_large", f"the path {self.path.parent} is too long to type into a shell"
            )
        own_path = shlex.quote(str(self.path))
        lines = [
            # From here on, a terminal out of canonical mode is the agent's own doing.
            f"{utility('stty')} sane 2>/dev/null",
            f'{utility("mv")} {own_path} {own_path}."$$" || exit',
            f"cd -P {shlex.quote(directory)} || exit",
            f'export {SERVERS}="|${"|$".join(SERVER_VARIABLES)}|"',
            *(
                f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
                for name, value in environment.items()
            ),
            *(
                f'[ -n "${name}" ] || export {name}={shlex.quote(value)}'
                for name, value in (defaults or {}).items()
            ),
            f"exec {shlex.join(argv)}",
        ]
        if any("\0" in line for line in lines):
            raise ControlError("bad_value", "a NUL character cannot be passed to a program")
        return "\n".join(lines) + "\n"

    @property
    def line(self) -> bytes:
        """What the pane's shell is given: plain ASCII that bash, zsh and fish all read alike."""
        return _running(self.path) + b"\r"

    def line_with(self, guard: Path, on_success: Path) -> bytes | None:
        """Return a launch line that runs `on_success` if the agent exits with 0, and then `guard`.

        If that is too long for a terminal, leave out `on_success`; if it still is, return None.
        """
        launch, after = _running(self.path), _running(guard)
        lines = (b"%b &&%b;%b\r" % (launch, _running(on_success), after), b"%b;%b\r" % (launch, after))
        return next((line for line in lines if len(line) <= _LONGEST_LINE), None)

    def claim(self) -> tuple[int, float] | None:
        """The pid that claimed it, and when."""
        for path in self._claims():
            return int(path.suffix[1:]), path.lstat().st_ctime
        return None

    def revoke(self) -> None:
        """Remove the launcher, so that it cannot be claimed if it has not been already."""
        files.remove(self.path)

    def _claims(self) -> list[Path]:
        try:
            names = os.listdir(self.path.parent)
        except FileNotFoundError:
            return []
        pattern = re.compile(rf"{re.escape(self.path.name)}\.[0-9]{{1,10}}")
        return [self.path.with_name(name) for name in names if pattern.fullmatch(name)]


def runs(argv: Sequence[str], script: Path) -> bool:
    """Whether these are the arguments that a launch line gives the shell for this script."""
    return list(argv) == shlex.split(_running(script).decode())


def _running(script: Path) -> bytes:
    path = os.fsencode(script)
    if re.fullmatch(rb"[\w/.+-]+", path):
        return b" /bin/sh " + path
    escaped = re.sub(rb"[^\w/.+-]", lambda match: b"\\%03o" % match[0][0], path)
    return b' /bin/sh -c \'. "$(printf "' + escaped + b'")"\''


def clear_folder(folder: Path) -> None:
    """Remove a task's launchers, claimed or not."""
    if folder.is_symlink():
        folder.unlink()
    elif folder.is_dir():
        for path in folder.iterdir():
            path.unlink(missing_ok=True)
        folder.rmdir()


def utility(name: str) -> str:
    # By its full path: the pane's PATH is the user's business, and may hold anything.
    return shlex.quote(shutil.which(name, path=os.defpath) or shutil.which(name) or name)
