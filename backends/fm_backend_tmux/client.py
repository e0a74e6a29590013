"""Calls to one tmux server through libtmux, each with a deadline."""

from __future__ import annotations

import threading

from controlplane.sdk import REPLY_LIMIT, RuntimeUnknown

_NOT_RUNNING = ("no server running on ", "(No such file or directory)", "(Connection refused)")


class NotRunning(RuntimeUnknown):
    """The server's socket is missing or refuses connections."""


def tmux(arguments: list[str], timeout: float) -> list[str]:
    """Run tmux and return the lines that it printed."""
    from libtmux.common import tmux_cmd
    from libtmux.exc import TmuxCommandNotFound

    # libtmux runs the command inside the constructor and has no timeout. Making the object first gives
    # us its process to kill while another thread waits in there.
    call = tmux_cmd.__new__(tmux_cmd)
    failures: list[Exception] = []

    def work() -> None:
        try:
            # -u: in a C locale tmux would print every other character as an underscore.
            tmux_cmd.__init__(call, "-u", *arguments)
        except TmuxCommandNotFound:
            failures.append(RuntimeUnknown("tmux is not installed, or not on PATH"))
        except (OSError, ValueError) as error:
            failures.append(RuntimeUnknown(f"cannot run tmux: {error}"))

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(timeout)
    if worker.is_alive():
        if hasattr(call, "process"):
            call.process.kill()
        raise RuntimeUnknown(f"tmux did not answer within {timeout:g} s")
    if failures:
        raise failures[0]
    if call.returncode:
        complaint = " ".join(call.stderr)[:500] or f"exit status {call.returncode}"
        stopped = any(sign in complaint for sign in _NOT_RUNNING)
        raise (NotRunning if stopped else RuntimeUnknown)(f"tmux: {complaint}")
    if sum(map(len, call.stdout)) > REPLY_LIMIT:
        raise RuntimeUnknown(f"tmux printed more than {REPLY_LIMIT} bytes")
    return call.stdout


def literal(text: str) -> str:
    """Keep tmux from reading `#` in an argument as a format, or a last `;` as the end of the command."""
    text = text.replace("#", "##")
    return f"{text[:-1]}\\;" if text.endswith(";") else text
