"""Starting a server, and waiting for the shells and agents that it brings back."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import termios

from controlplane.sdk import ControlError, RuntimeUnknown, login_environment, read_process, wait_for
from fm_backend_herdr.layout import read_layout
from fm_backend_herdr.session import START_WAIT, Session

# These would tell every pane of the new server that it is somewhere else.
_CALLERS_PLACE = (
    *("HERDR_ENV", "HERDR_SESSION", "HERDR_SOCKET_PATH", "HERDR_CLIENT_SOCKET_PATH", "HERDR_STARTUP_CWD"),
    *("HERDR_WORKSPACE_ID", "HERDR_TAB_ID", "HERDR_PANE_ID"),
)


def start_server(session: Session) -> None:
    if session.config_home is None:
        raise _cannot_start(session, "its socket is not where herdr keeps a session's")
    if not (program := shutil.which("herdr")):
        raise _cannot_start(session, "herdr is not installed, or not on PATH")
    os.makedirs(os.path.dirname(session.socket), mode=0o700, exist_ok=True)
    with session.turn(changing=True):
        if not session.answers():
            _launch(session, os.path.abspath(program))
            _await_restore(session)


def _cannot_start(session: Session, cause: str) -> ControlError:
    return ControlError(
        "runtime_not_started",
        f"cannot start herdr session '{session.name}': {cause}",
        next_step=f"start the herdr server for {session.socket}, then run this again",
    )


def _launch(session: Session, program: str) -> None:
    server = subprocess.Popen(
        [*session.command(program), "server"],
        cwd="/",
        env={
            name: value for name, value in login_environment("HERDR_").items() if name not in _CALLERS_PLACE
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    wait_for(lambda: server.poll() is not None or session.answers(), START_WAIT)
    if not session.answers():
        ended = f"`herdr server` exited with status {server.returncode}"
        raise _cannot_start(session, "it opened no socket" if server.returncode is None else ended)


def _await_restore(session: Session) -> None:
    # A pane with a conversation gets its shell late, and herdr then types the resume command into it.
    layout = read_layout(session)
    pending = [pane.id for pane in layout.panes]

    def restored() -> bool:
        listed = {pane.id for pane in read_layout(session).panes}
        pending[:] = [
            pane
            for pane in pending
            if pane in listed and not _is_back(session, pane, layout.conversations.get(pane))
        ]
        return not pending

    if not wait_for(restored, START_WAIT):
        raise RuntimeUnknown(
            f"herdr session '{session.name}' started, but has not restored pane {pending[0]} "
            f"within {START_WAIT} s; attach to it once"
        )


def _is_back(session: Session, pane: str, resumed: tuple[str, str] | None) -> bool:
    shell = session.shell_pid(pane)
    if shell is None or resumed is None:
        return shell is not None
    agent, conversation = resumed
    at_rest = conversation in "".join(session.screen(pane).split()) and _has_read_its_input(shell)
    info = session.processes(pane)
    foreground = info.get("foreground_processes")
    for process in foreground if isinstance(foreground, list) else ():
        match process:
            case {"pid": pid, "name": str(name)} if pid != shell:
                # An agent may overwrite its arguments with its name.
                if name == agent or conversation in str(process.get("cmdline")):
                    return True
                at_rest = False
    # The shell ran the command and is back at its prompt: that agent is not coming.
    return at_rest and info.get("foreground_process_group_id") == shell


def _has_read_its_input(shell: int) -> bool:
    if (process := read_process(shell)) is None:
        return False
    try:
        terminal = os.open(process.tty or "", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            unread = any(fcntl.ioctl(terminal, termios.FIONREAD, bytes(4)))
        finally:
            os.close(terminal)
    except OSError:
        return False
    return not unread and bool((now := process.again()) and now.asleep)
