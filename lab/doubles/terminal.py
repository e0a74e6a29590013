"""The real pty behind each pane of a double."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import select
import signal
import subprocess
import termios
import threading
from collections.abc import Callable, Mapping, Sequence

ROWS, COLUMNS = 48, 160
SCROLLBACK = 10000
_KEPT_BYTES = 1 << 19
_CLEAR = re.compile(r"\x1b\[2J|\x1bc")
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|[ -/]*[0-~])|[\0\a\b]")
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")


class Terminal:
    """A program, by default `$SHELL`, that leads a session of its own with a new pty as its terminal.

    `env` is added to the double's own environment. Threads drain the output and reap the program;
    `on_exit` is then called from one of them, also after `close`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        argv: Sequence[str] | None = None,
        on_exit: Callable[[], object] | None = None,
    ) -> None:
        self._master, slave = os.openpty()
        try:
            termios.tcsetwinsize(slave, (ROWS, COLUMNS))
            self.tty = os.ttyname(slave)
            self._process = subprocess.Popen(
                argv or [os.environ.get("SHELL", "/bin/sh")],
                cwd=directory,
                env={**os.environ, "PWD": os.fspath(directory), **(env or {})},
                stdin=slave,
                stdout=slave,
                stderr=slave,
                start_new_session=True,
                preexec_fn=_take_terminal,
            )
        except BaseException:
            os.close(self._master)
            raise
        finally:
            os.close(slave)
        os.set_blocking(self._master, False)
        self.pid = self._process.pid
        self._output = b""
        self._open = True
        self._lock = threading.Lock()  # a closed descriptor's number may go to another pane
        threading.Thread(target=self._drain, daemon=True).start()
        threading.Thread(target=self._reap, args=(on_exit,), daemon=True).start()

    @property
    def status(self) -> int | None:
        """The program's exit status, or None while it runs."""
        return self._process.returncode

    @property
    def foreground(self) -> int | None:
        """The process group that has the terminal."""
        with self._lock, contextlib.suppress(OSError):
            return (os.tcgetpgrp(self._master) or None) if self._open else None
        return None

    def write(self, data: bytes) -> None:
        """Type these bytes. They are dropped once the terminal is closed."""
        while data:
            with self._lock:
                if not self._open:
                    return
                try:
                    data = data[os.write(self._master, data) :]
                    continue
                except BlockingIOError:
                    pass
                except OSError:
                    return
            self._await([], [self._master])

    def paste(self, text: str, newline: str = "\n") -> None:
        """Paste as a terminal does: in brackets only if the program has asked for them."""
        asked = self.has_mode(b"\x1b[?2004h", b"\x1b[?2004l")
        self.write((f"\x1b[200~{text}\x1b[201~" if asked else text.replace("\n", newline)).encode())

    def has_mode(self, on: bytes, off: bytes) -> bool:
        """Whether the program has printed `on`, and not `off` since."""
        return self._output.rfind(on) > self._output.rfind(off)

    def screen(self, rows: int = ROWS, *, colour: bool = False) -> str:
        """The last lines of output. Cursor movements are dropped, not followed."""
        text = _CLEAR.split(self._output.decode(errors="replace"))[-1]
        text = _ESCAPE.sub(lambda found: found[0] if colour and _COLOUR.fullmatch(found[0]) else "", text)
        lines = [line.rstrip("\r").rpartition("\r")[2].rstrip() for line in text.split("\n")]
        return "\n".join(lines[-rows:])

    def close(self) -> None:
        """Hang up, as closing a pane does, and return once the program is gone."""
        with self._lock:
            if self._open:
                self._open = False
                os.close(self._master)
        self._process.send_signal(signal.SIGHUP)
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _await(self, readable: list[int], writable: list[int]) -> None:
        # Briefly: a thread that waits on the descriptor keeps the terminal from hanging up.
        with contextlib.suppress(OSError):
            select.select(readable, writable, [], 0.1)

    def _drain(self) -> None:
        while True:
            self._await([self._master], [])
            with self._lock:
                try:
                    chunk = os.read(self._master, _KEPT_BYTES) if self._open else b""
                except BlockingIOError:
                    continue
                except OSError:
                    chunk = b""
            if not chunk:
                return
            self._output = (self._output + chunk)[-_KEPT_BYTES:]

    def _reap(self, on_exit: Callable[[], object] | None) -> None:
        self._process.wait()
        if on_exit:
            on_exit()


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # A double that was started in the background inherits these ignored, and so would every job.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
