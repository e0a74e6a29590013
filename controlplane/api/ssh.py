"""Running one of our commands on another host, through the user's own ssh client and its configuration."""

from __future__ import annotations

import json
import posixpath
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from controlplane import programs
from controlplane.errors import ControlError, misuse
from controlplane.processes.caller import PREMISES
from controlplane.results import (
    SCHEMA,
)
from controlplane.store.config import seconds
from controlplane.verbs.premise import Premise, to_text

#: The name that stands for this machine.
HERE = "."
_COMMANDS = ("fm-control", "fm-fleet", "fm-spawn", "fm-teardown")
# Any other status is that of ssh, of a shell, or of a death by signal.
_OUR_STATUSES = (*range(126), 130)
_NOT_RUN = (126, 127)
_LOOK_WAIT, _CHANGE_WAIT = 60, 3600
_NOTICE_SILENCE = ("-o", "ServerAliveInterval=15")
# ssh refuses a command for a host whose configuration has one of its own.
_OUR_COMMAND_ONLY = ("-o", "RemoteCommand=none")
# A command's shell reads no profile, which is where Homebrew joins PATH. A login shell is only asked for
# that, apart from the command, so that a profile cannot take its input, its directory or its own PATH.
_WITH_A_LOGINS_PATH = (
    'PATH=$PATH$(echo "echo; exec /usr/bin/env" | "$SHELL" -l 2>/dev/null | sed -n "/^PATH=/{s//:/p;q;}"); '
    'exec "$@"'
)


class Host:
    def __init__(
        self, name: str, hosts: Mapping[str, Any], premises: Mapping[str, Premise] | None = None
    ) -> None:
        if not name.isprintable() or not re.fullmatch(r"[^\s-]\S*", name):
            raise misuse(f"'{name}' is not a host's name")
        self.name = name
        self._settings: Mapping[str, str] = hosts.get(name, {})
        self._variables = [f"{PREMISES}={to_text(premises)}"] if premises else []

    def command(self, program: str, words: Sequence[str], *, terminal: bool = False) -> list[str]:
        if self.name == HERE:
            start = f"from controlplane.cli.{program.removeprefix('fm-')} import main; main()"
            setting = ["env", *self._variables] if self._variables else []
            return [*setting, sys.executable, "-P", "-c", start, *words]
        home = [f"FM_HOME={_from_login_folder(self._settings['home'])}"] if "home" in self._settings else []
        argv = [
            "sh",
            "-c",
            _WITH_A_LOGINS_PATH,
            "sh",
            "env",
            *home,
            *self._variables,
            self._path_of(program),
            *words,
        ]
        options = [*(["-t"] if terminal else ["-T", *_NOTICE_SILENCE]), *_OUR_COMMAND_ONLY]
        return ["ssh", *options, "--", self.name, " ".join(map(quote, argv))]

    def run(self, program: str, words: Sequence[str], *, changes: bool, stdin: str = "") -> programs.Finished:
        """Return only if the command is seen to have run to its end."""
        wait = seconds("FM_CONTROL_HOST_WAIT", _CHANGE_WAIT if changes else _LOOK_WAIT)
        try:
            done = programs.run(self.command(program, words), timeout=wait, stdin=stdin.encode())
        except programs.ProgramError as error:
            if error.code == "program_missing":
                raise
            raise self.unknown(error.message) from None
        except KeyboardInterrupt:
            raise self.interrupted() from None
        if done.status in _NOT_RUN:
            raise ControlError(
                "host_command_missing",
                f"{program} cannot be run on {self.name}: {done.complaint}",
                next_step=f"install it there, or set command under [hosts.{self.name}] in controlplane.toml",
                stage="host",
            )
        if done.status not in _OUR_STATUSES or not (done.stdout if done.status == 0 else any(done[1:])):
            raise self.unknown(done.complaint)
        return done

    def ask(self, program: str, words: Sequence[str], *, changes: bool, stdin: str = "") -> dict[str, Any]:
        """The JSON of a command whose `words` include `--json`, with its exit status as `status`."""
        done = self.run(program, words, changes=changes, stdin=stdin)
        # A login script may have printed something first.
        last = done.stdout.rstrip().rpartition(b"\n")[2]
        try:
            reply = json.loads(last[last.index(b'{"schema":') :])
        except (ValueError, RecursionError):
            raise self.unknown(f"its answer cannot be read: {done.complaint}") from None
        if reply.pop("schema") != SCHEMA or reply.pop("ok", None) is not (done.status == 0):
            raise self.unknown("its answer is not in a form that this release reads")
        return {**reply, "status": done.status}

    def unknown(self, cause: str) -> ControlError:
        return ControlError(
            "outcome_unknown",
            f"outcome unknown on {self.name}: {cause}",
            next_step=f"fm-fleet status --host {quote(self.name)}",
            stage="host",
        )

    def interrupted(self) -> ControlError:
        error = self.unknown("interrupted here, while the command may go on there")
        error.exit_code = 130
        return error

    def _path_of(self, program: str) -> str:
        """`command` is the path of any of the four commands, or of the folder that holds them."""
        configured = _from_login_folder(self._settings.get("command", ""))
        folder = posixpath.dirname(configured) if posixpath.basename(configured) in _COMMANDS else configured
        return posixpath.join(folder, program)


def quote(word: str) -> str:
    """One word for a login shell that may be sh, zsh, fish or csh, which differ on `\\` and `!` in quotes."""
    if re.fullmatch(r"[\w./-][\w./:=@+-]*", word, re.ASCII):
        return word
    return "'" + re.sub(r"['\\!]", lambda special: f"'\\{special[0]}'", word) + "'"


def _from_login_folder(path: str) -> str:
    # ssh starts there, so `~` needs no shell to expand it.
    return f".{path[1:]}" if path == "~" or path.startswith("~/") else path
