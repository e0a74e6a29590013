"""Numbered menus, which look much alike in every agent program."""

# ruff: noqa: RUF001  (the patterns hold the glyphs that these programs draw)

from __future__ import annotations

import re
from typing import NamedTuple

_FRAME = " │┃█"
_ITEM = re.compile(r"(?P<mark>[❯›>●▶→])? *(?P<number>\d{1,2})[.)] +(?P<label>\S.*)")
_PROMPT = re.compile(r"[❯›>](\s|$)")
_KEY_HINT = re.compile(r"(?i)\b(enter|esc)\b.*\b(select|confirm|submit|cancel|dismiss)|\[1-\d\]")
#: So many lines may stand between two choices, and below the last.
_MOST_BETWEEN, _MOST_BELOW = 8, 12


class Menu(NamedTuple):
    choices: tuple[str, ...]  #: The first is number 1.
    selected: int | None  #: The number that is marked, if more than colour marks it.
    heading: str = ""  #: The line above the first choice.


def last_menu(screen: str) -> Menu | None:
    """The menu at the end of a screen. A list in a message has no mark and no hint, or a prompt below it."""
    lines = [text for line in screen.splitlines() if (text := line.strip(_FRAME))]
    items: list[tuple[int, re.Match[str]]] = []
    for row, line in enumerate(lines):
        if not (item := _ITEM.fullmatch(line)):
            continue
        if item["number"] == "1":
            items = [(row, item)]
        elif items and int(item["number"]) == len(items) + 1 and row - items[-1][0] <= _MOST_BETWEEN:
            items.append((row, item))
    if len(items) < 2:
        return None
    first, below = items[0][0], lines[items[-1][0] + 1 :]
    marked = [int(item["number"]) for _, item in items if item["mark"]]
    is_a_draft = marked == [1] and first > 0 and lines[first - 1].startswith("──")
    if is_a_draft or len(marked) > 1 or len(below) > _MOST_BELOW or any(map(_PROMPT.match, below)):
        return None
    if not marked and not any(map(_KEY_HINT.search, below)):
        return None
    # What follows a gap is a description, or a panel at the side.
    labels = tuple(item["label"].partition("  ")[0] for _, item in items)
    return Menu(labels, marked[0] if marked else None, lines[first - 1] if first else "")
