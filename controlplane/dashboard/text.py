"""Other people's text, made fit for the screen. It is always handed on as `Text`, so it is never markup."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from controlplane.text import printable

# Controls, marks that reorder a line, and bytes that were not UTF-8.
_UNSAFE = r"[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_COLOUR = r"\x1b\[[0-9;:]{0,64}m"
_FRAME = r"[\s\u2500-\u259f]*"
_MOST_LINES, _LONGEST_LINE = 5000, 500
_DIFF_STYLES = {"diff ": "bold", "+++ ": "dim", "--- ": "dim", "@@": "cyan", "+": "green", "-": "red"}


def plain(lines: Iterable[str], style: str = "") -> Text:
    return Text("\n".join(map(_spelt_out, lines)), style)


def screen_lines(screen: str) -> list[Text]:
    """Of all escapes, only colours are obeyed."""
    safe = re.sub(f"({_COLOUR})|{_UNSAFE}", lambda found: found[1] or printable(found[0]), screen)
    return list(Text.from_ansi(safe).split())


def diff_lines(diff: str) -> list[Text]:
    *lines, rest = f"{diff or 'No changes.'}\n".replace("\r\n", "\n").split("\n", _MOST_LINES)
    shown = [
        plain([_cut(line)], next((v for k, v in _DIFF_STYLES.items() if line.startswith(k)), ""))
        for line in lines
    ]
    if rest.strip():
        shown.append(Text("The rest is left out; see fm-control <task> diff.", "yellow"))
    return shown


def wrapped(lines: Iterable[Text], console: Console, width: int) -> list[Text]:
    """Nothing is lost but the blanks and the frame with which an agent fills a wider pane."""
    rows = []
    for line in lines:
        if line.cell_len <= width or width < 2:
            rows.append(line)
            continue
        frame = re.match(_FRAME, line.plain[::-1])
        text = line[: len(line) - (frame.end() if frame else 0)]
        rows += [line[:width]] if text.cell_len <= width else text.wrap(console, width, overflow="fold")
    return rows


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def _spelt_out(text: str) -> str:
    return re.sub(_UNSAFE, lambda found: printable(found[0]), text).expandtabs(4)
