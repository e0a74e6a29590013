"""Making and closing sessions, windows and panes, with libtmux. It is slow to import, so import this late."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from libtmux import Pane, Server, Session, Window
from libtmux.exc import LibTmuxException, TmuxSessionExists

from controlplane.sdk import RuntimeUnknown, login_environment
from fm_backend_tmux.client import Failed, command_line, lines_of, program


class _Reply(NamedTuple):
    """What libtmux reads of a command's result."""

    returncode: int
    stdout: list[str]
    stderr: list[str]


class BoundedServer(Server):
    """A libtmux server whose commands have a deadline, which libtmux's own lack.

    A client hands its environment and directory to a server that it starts, its `update-environment`
    variables to a new session, and its PATH to a new window. So these clients have only a login's.
    """

    def __init__(self, socket: str, timeout: float) -> None:
        super().__init__(socket_path=socket, tmux_bin=program())
        self._timeout = timeout
        #: Commands that the client which makes a session runs before it leaves.
        self.after_new_session: list[str] = []

    def cmd(self, cmd: str, *args: Any, target: str | int | None = None) -> Any:
        words = [cmd, *(() if target is None else ("-t", target)), *args]
        if cmd == "new-session":
            words += self.after_new_session
        reply = self._run(["-S", str(self.socket_path), *map(str, words)])
        # The user's hooks run once the window is open. They may print, fail, or wait for an answer.
        if cmd in ("new-session", "new-window") and reply.stdout:
            return _Reply(0, reply.stdout, [])
        if reply.returncode < 0:
            raise RuntimeUnknown(reply.stderr[0])
        return reply

    def _run(self, arguments: list[str]) -> _Reply:
        """Run tmux under the deadline. A status below zero means that it gave no answer."""
        try:
            # Not `run_runtime`, which drops what a program printed before its deadline.
            done = subprocess.run(
                command_line(arguments),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=login_environment("TMUX_TMPDIR"),
                cwd="/",
                timeout=self._timeout,
            )
        except subprocess.TimeoutExpired as late:
            return _Reply(
                -1, lines_of(late.stdout or b""), [f"tmux did not answer within {late.timeout:g} s"]
            )
        except OSError as error:
            return _Reply(-1, [], [f"cannot run tmux: {error}"])
        complaint = lines_of(done.stderr) or [f"exit status {done.returncode}"]
        return _Reply(done.returncode, lines_of(done.stdout), complaint if done.returncode else [])


def open_session(
    server: BoundedServer, name: str, label: str, directory: Path, *, first: bool = False
) -> str:
    """Return the id of its one pane. The `first` session starts the server."""
    # Nobody is attached to what we make, so these options would end it as our client leaves.
    server.after_new_session = [";", "set-option", "-t", f"={name}:", "destroy-unattached", "off"]
    if first:
        server.after_new_session += [";", "set-option", "-s", "exit-unattached", "off"]
    with _our_errors():
        session = server.new_session(
            _literal(name), window_name=label, start_directory=_literal(str(directory)), x=160, y=48
        )
    return str(session.pane_id)


def open_window(server: BoundedServer, session_id: str, label: str, directory: Path) -> str:
    """Return the id of its one pane."""
    # `Session.new_window` would then list the windows by a call of its own, which no deadline reaches.
    options = ["-d", "-P", "-F", "#{pane_id}", "-n", label, "-c", _literal(str(directory))]
    reply = Session(server, session_id=session_id).cmd("new-window", *options, target=f"{session_id}:")
    if not reply.stdout:
        raise Failed(f"tmux: {' '.join(reply.stderr)}")
    return reply.stdout[0]


def keep_label(server: BoundedServer, window_id: str, label: str) -> None:
    """Name the window, and keep tmux and programs from renaming it."""
    window = Window(server, window_id=window_id)
    with _our_errors():
        window.set_option("allow-rename", "off")
    if complaint := window.cmd("rename-window", label).stderr:
        raise Failed(f"tmux: {' '.join(complaint)}")


def close_pane(server: BoundedServer, pane_id: str) -> None:
    with _our_errors():
        Pane(server, pane_id=pane_id).kill()


@contextlib.contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except TmuxSessionExists:
        raise Failed("tmux: duplicate session") from None
    except LibTmuxException as error:
        raise Failed(f"tmux: {' '.join(map(str, error.args))}") from None
    except (IndexError, ValueError):
        raise RuntimeUnknown("tmux gave a reply that cannot be read") from None


def _literal(text: str) -> str:
    """Keep tmux from reading `#` in an argument as a format, or a last `;` as the end of the command."""
    text = text.replace("#", "##")
    return f"{text[:-1]}\\;" if text.endswith(";") else text
