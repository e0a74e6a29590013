"""The only ways in which our own control sequences reach a terminal. All other text is escaped."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from controlplane.text import printable

_COLOURS = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33"}
_ERASE_LINE = "\r\x1b[K"
_TO_A_TERMINAL = os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK
_progress = ""


class Painted(str):
    """A line that may hold colours. Only this module makes one, from text that it has escaped."""


def paint(pieces: Iterable[tuple[str, str | None]]) -> Painted:
    """Join pieces of text, each with the name of its colour, which shows only where it is wanted."""
    wanted = is_screen(sys.stdout) and not os.environ.get("NO_COLOR")
    return Painted(
        "".join(
            f"\x1b[{_COLOURS[colour]}m{printable(text)}\x1b[0m" if wanted and colour else printable(text)
            for text, colour in pieces
        )
    )


def text_lines(text: str) -> list[Painted]:
    """Somebody else's text, with its tabs and its joined emoji, and nothing that a terminal would obey."""
    import re

    unsafe = re.compile(r"[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    return [Painted(unsafe.sub(lambda found: printable(found[0]), line)) for line in lines]


def is_screen(stream: Any) -> bool:
    return bool(stream) and stream.isatty() and os.environ.get("TERM") != "dumb"


def size_of(stream: Any) -> os.terminal_size | None:
    """None for a pipe or a file, which has no edge."""
    try:
        size = os.get_terminal_size(stream.fileno())
    except (OSError, ValueError, AttributeError):
        return None
    return size if size.columns else os.terminal_size((80, 24))


def write_lines(stream: Any, lines: Sequence[str]) -> bool:
    """Return False if the reader is gone: a closed pipe, or the very pane that a teardown has closed."""
    return _send(stream, "".join(f"{_safe(line)}\n" for line in lines))


def redraw(lines: Sequence[str]) -> bool:
    """Put these lines in the place of all that is on the screen."""
    return _send(sys.stdout, "\x1b[H" + "".join(f"{_safe(line)}\x1b[K\n" for line in lines) + "\x1b[J")


def show_progress(text: str) -> None:
    """Replace the progress line, or with no text clear it. There is none unless a person watches."""
    global _progress
    if text != _progress and is_screen(sys.stderr) and (size := size_of(sys.stderr)):
        _progress = text
        _send(sys.stderr, _ERASE_LINE + printable(text)[: size.columns - 1])


def alert(text: str) -> None:
    """The bell, and the sequence that most terminals turn into a notification."""
    if not is_screen(sys.stderr):
        return
    notice = f"\x1b]9;fm {printable(text)}\x1b\\"
    _send(sys.stderr, f"{notice}\a")
    for name in _terminals_around_tmux():
        with contextlib.suppress(OSError), open(os.open(name, _TO_A_TERMINAL), "wb", buffering=0) as outer:
            outer.write(notice.encode())


def _terminals_around_tmux() -> list[str]:
    """Those that show the tmux session which we are in. tmux passes no notification on to them."""
    from controlplane import programs

    if pane := os.environ.get("TMUX") and os.environ.get("TMUX_PANE"):
        with contextlib.suppress(programs.ProgramError):
            shown = "#{?client_control_mode,,#{client_tty}}"
            return programs.run(["tmux", "list-clients", "-t", pane, "-F", shown], timeout=2).text.split()
    return []


def reader_has_left() -> bool:
    import select

    poller = select.poll()
    poller.register(1, 0)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def confirm(plan: Sequence[str], question: str) -> bool | None:
    """Show `plan` and ask. None if there is nobody to ask."""
    if not (os.isatty(0) and os.isatty(2)):
        return None
    show_progress("")
    write_lines(sys.stderr, plan)
    _send(sys.stderr, f"{printable(question)} [y/N] ")
    answer = b""
    try:
        answer = sys.stdin.buffer.readline(100)
    finally:
        if not answer.endswith(b"\n"):  # Ctrl+C or Ctrl+D
            _send(sys.stderr, "\n")
    return answer.strip().lower() in (b"y", b"yes")


def _safe(line: str) -> str:
    return line if isinstance(line, Painted) else printable(line)


def _send(stream: Any, text: str) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        stream.reconfigure(errors="backslashreplace")
        stream.write(text)
        stream.flush()
        return True
    return False
