"""A pane's terminal, seen and set from outside. Nothing here types into it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
import termios
from collections.abc import Iterator
from typing import Any

_INPUT, _OUTPUT, _LOCAL = 0, 1, 3
# Mouse and focus reports off, plain keyboard, main screen, plain text, cursor shown.
_PLAIN_SCREEN = b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[<u\x1b[?1049l\x1b[0m\x1b[?25h"


class Terminal:
    """A terminal device. One that has gone, or is not ours to open, ignores changes and answers None."""

    def __init__(self, path: str | None) -> None:
        self._path = path

    @property
    def is_raw(self) -> bool | None:
        """Whether a program has taken it out of canonical mode."""
        modes = self._modes()
        return None if modes is None else not modes[_LOCAL] & termios.ICANON

    @property
    def unread_bytes(self) -> int | None:
        with contextlib.suppress(OSError), self._opened() as descriptor:
            return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
        return None

    def flags(self) -> list[int] | None:
        """Its input, output, control and local modes."""
        return (modes := self._modes()) and modes[: _LOCAL + 1]

    def set_flags(self, flags: list[int] | None) -> None:
        if flags and (modes := self._modes()):
            self._set_modes([*flags, *modes[len(flags) :]])

    def make_sane(self) -> None:
        if modes := self._modes():
            modes[_INPUT] |= termios.ICRNL | termios.BRKINT
            modes[_OUTPUT] |= termios.OPOST | termios.ONLCR
            modes[_LOCAL] |= termios.ICANON | termios.ISIG | termios.IEXTEN | termios.ECHO | termios.ECHOE
            self._set_modes(modes)

    def allow_signals(self) -> None:
        """Make Ctrl+C a signal again, under a line editor that took over a crashed program's modes."""
        if (modes := self._modes()) and not modes[_LOCAL] & termios.ISIG:
            modes[_LOCAL] |= termios.ISIG
            self._set_modes(modes)

    def drop_input(self) -> None:
        with contextlib.suppress(OSError, termios.error), self._opened() as descriptor:
            termios.tcflush(descriptor, termios.TCIFLUSH)

    def reset_screen(self) -> None:
        self._write(_PLAIN_SCREEN)

    def ring(self) -> None:
        """Ring the bell. A multiplexer then marks the window until somebody goes there."""
        self._write(b"\a")

    def _write(self, output: bytes) -> None:
        with contextlib.suppress(OSError), self._opened() as descriptor:
            os.write(descriptor, output)

    def _modes(self) -> list[Any] | None:
        with contextlib.suppress(OSError, termios.error), self._opened() as descriptor:
            return termios.tcgetattr(descriptor)
        return None

    def _set_modes(self, modes: list[Any]) -> None:
        with contextlib.suppress(OSError, termios.error), self._opened() as descriptor:
            termios.tcsetattr(descriptor, termios.TCSANOW, modes)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = os.open(self._path or "", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
