"""Everything that a plugin may import. The rest of the package is private and may change."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from controlplane import programs
from controlplane.errors import ControlError, Malformed, Refusal, RuntimeUnknown, Unproven
from controlplane.harnesses.harness import Activity
from controlplane.hookspecs import (
    CONTRACT,
    Address,
    Backend,
    Call,
    Capability,
    Choice,
    Launch,
    OwnedWorktree,
    Pane,
    Snapshot,
    Workspace,
    hookimpl,
)
from controlplane.processes.table import Process, ProcessTable, read_process
from controlplane.programs import REPLY_LIMIT, Finished
from controlplane.store.home import Home
from controlplane.store.record import Record
from controlplane.waiting import wait_for

__all__ = [
    "ATOM",
    "CONTRACT",
    "REPLY_LIMIT",
    "Activity",
    "Address",
    "Backend",
    "Call",
    "Capability",
    "Choice",
    "ControlError",
    "Finished",
    "Home",
    "Launch",
    "Malformed",
    "OwnedWorktree",
    "Pane",
    "Process",
    "ProcessTable",
    "Record",
    "Refusal",
    "RuntimeUnknown",
    "Snapshot",
    "Unproven",
    "Workspace",
    "ask_socket",
    "bracketed",
    "hookimpl",
    "last_lines",
    "login_environment",
    "read_process",
    "required_field",
    "run_runtime",
    "wait_for",
]

#: The characters of an id that is safe in a record, an argument and a file name.
ATOM = r"[A-Za-z0-9._@%+-]+"

_LOGIN_VARIABLE = re.compile(
    "HOME|USER|LOGNAME|SHELL|ZDOTDIR|TMPDIR|TZ|LANG|LANGUAGE|LC_[A-Z]+|LOCALE_ARCHIVE|XDG_[A-Z_]+"
    "|TERM|TERMINFO|TERMINFO_DIRS|COLORTERM|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS"
    "|SSH_AUTH_SOCK|SSH_CONNECTION|KRB5CCNAME|__CF_USER_TEXT_ENCODING|WSL_DISTRO_NAME|WSL_INTEROP"
)
# Where OpenSSH, before and from 10.1, and Tailscale put the socket of an agent that a client forwards.
_FORWARDED_AGENT = r"/ssh-[^/]+/agent\.\d+$|\.sshd\.[^/]+$|/auth-agent\d+/"
# Each names the folder of a project's environment that the caller has activated.
_ACTIVATED = ("VIRTUAL_ENV", "CONDA_PREFIX", "DIRENV_DIR")
_ARGUMENT_BYTES = 120_000  # Linux allows 128 KiB
_COLOUR = r"\x1b\[[0-9;:]*m"
_CONTROL = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[ -/]*[0-~])|[\0-\b\v-\x1f\x7f-\x9f]"


def required_field(record: Record, key: str, pattern: str = ATOM) -> str:
    """The value of a key that stands once and matches `pattern` whole; else raise `Malformed`."""
    value = record.exact(key)
    if value is None or not re.fullmatch(pattern, value):
        raise Malformed
    return value


def login_environment(*prefixes: str) -> dict[str, str]:
    """The environment for a server or app that a backend starts, which hands it to every later pane.

    Of the caller's variables it has those that a login sets, and those that begin with one of `prefixes`.
    Its PATH lacks the folders of the caller's project, so find the runtime's own program beforehand.
    """
    kept = {
        name: value
        for name, value in os.environ.items()
        if _LOGIN_VARIABLE.fullmatch(name) or name.startswith(prefixes)
    }
    if _ssh_agent_ends_with_this_command():
        del kept["SSH_AUTH_SOCK"]  # left unset, a shell's start-up files can find one that lasts
    # direnv puts a dash before its folder. One that holds the home, or is the system's, is no project.
    roots = (f"{os.environ.get(name, '').removeprefix('-').rstrip('/')}/" for name in _ACTIVATED)
    projects = tuple(
        root for root in roots if root != "/usr/" and not f"{kept.get('HOME')}/".startswith(root)
    )
    folders = [
        folder
        for folder in os.get_exec_path()
        if folder.startswith("/") and not f"{folder}/".startswith(projects) and "/node_modules/" not in folder
    ]
    return {**kept, "PATH": os.pathsep.join(folders) or os.defpath}


def _ssh_agent_ends_with_this_command() -> bool:
    run_by_ssh = "SSH_CONNECTION" in os.environ and "SSH_TTY" not in os.environ
    return run_by_ssh and bool(re.search(_FORWARDED_AGENT, os.environ.get("SSH_AUTH_SOCK", "")))


def bracketed(text: str) -> list[str]:
    """`text` between the markers of a paste, in pieces that each fit in one argument of a program."""
    rest, pieces = f"\x1b[200~{text}", []
    while rest:
        pieces.append(rest[:_ARGUMENT_BYTES].encode()[:_ARGUMENT_BYTES].decode(errors="ignore"))
        rest = rest[len(pieces[-1]) :]
    pieces[-1] += "\x1b[201~"
    return pieces


def last_lines(text: str, count: int, *, colour: bool = False) -> str:
    """What `Backend.history` returns, from a runtime's dump of a pane."""
    lines = re.sub(f"({_COLOUR})|{_CONTROL}", r"\1" if colour else "", text).split("\n")
    while lines and not re.sub(_COLOUR, "", lines[-1]).strip():
        lines.pop()
    kept = "\n".join(line.rstrip() for line in lines[max(len(lines) - count, 0) :])
    return f"{kept}\x1b[0m" if "\x1b" in kept else kept


def run_runtime(
    argv: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    *,
    stdin: bytes = b"",
    only_reads: bool = False,
) -> Finished:
    """Run a runtime's command. Raise `RuntimeUnknown` if it is missing, hangs or floods.

    If we are killed, the task's next verb waits for it. With `only_reads` it does not, which is faster.
    """
    try:
        # A server started from here must not seem to work in the caller's directory.
        return programs.run(argv, timeout=timeout, env=env, cwd="/", stdin=stdin, only_reads=only_reads)
    except programs.ProgramError as error:
        raise RuntimeUnknown(error.message) from None


def ask_socket(path: str | os.PathLike[str], request: bytes, timeout: float) -> bytes | None:
    """Send `request` to a Unix socket and return the first line of the reply.

    None means that the socket is missing or refuses. Any other failure raises `RuntimeUnknown`.
    """
    import socket
    import time

    deadline = time.monotonic() + timeout
    reply = bytearray()
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            try:
                connection.connect(os.fspath(path))
            except (FileNotFoundError, ConnectionRefusedError):
                return None
            connection.sendall(request)
            while len(reply) <= REPLY_LIMIT:
                connection.settimeout(max(deadline - time.monotonic(), 1e-6))
                if not (chunk := connection.recv(1 << 16)):
                    raise RuntimeUnknown(f"{path} closed the connection before its reply was complete")
                reply += chunk
                if b"\n" in chunk:
                    return bytes(reply.partition(b"\n")[0])
    except TimeoutError:
        raise RuntimeUnknown(f"{path} did not answer within {timeout:g} s") from None
    except OSError as error:
        raise RuntimeUnknown(f"{path}: {error.strerror or error}") from None
    raise RuntimeUnknown(f"{path} sent more than {REPLY_LIMIT} bytes")
