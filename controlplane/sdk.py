"""Everything that a plugin may import. The rest of the package is private and may change."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from controlplane import programs
from controlplane.errors import ControlError, Malformed, Refusal, RuntimeUnknown, Unproven
from controlplane.hookspecs import (
    CONTRACT,
    Activity,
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
    "Record",
    "Refusal",
    "RuntimeUnknown",
    "Snapshot",
    "Unproven",
    "Workspace",
    "ask_socket",
    "hookimpl",
    "required_field",
    "run_runtime",
    "wait_for",
]

#: The characters of an id that is safe in a record, an argument and a file name.
ATOM = r"[A-Za-z0-9._@%+-]+"


def required_field(record: Record, key: str, pattern: str = ATOM) -> str:
    """The value of a key that stands once and matches `pattern` whole; else raise `Malformed`."""
    value = record.exact(key)
    if value is None or not re.fullmatch(pattern, value):
        raise Malformed
    return value


def run_runtime(argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None) -> Finished:
    """Run a runtime's command. Raise `RuntimeUnknown` if it is missing, hangs or floods."""
    try:
        # A server started from here must not seem to work in the caller's directory.
        return programs.run(argv, timeout=timeout, env=env, cwd="/")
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
