"""As much KDL as zellij writes: nodes, children and plain values, with no comments or raw strings.

The libraries for it either need a C compiler, or are too slow for a file that is polled.
"""

from __future__ import annotations

import json
import re
from typing import NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf'{_STRING}|[{{}};\n"]|[^\s{{}};"]+', re.DOTALL)
_VALUE = re.compile(rf"{_STRING}|true|false|-?\d+", re.DOTALL)


class Node(NamedTuple):
    words: list[str]  # its name, then its arguments as they are written
    children: list[Node]

    @property
    def value(self) -> object:
        """The first argument, if that is a string, a whole number or a truth value."""
        known = self.words[1:] and _VALUE.fullmatch(self.words[1])
        return json.loads(self.words[1], strict=False) if known else None


def parse(text: str) -> list[Node]:
    """Raise `ValueError` if a string or a brace is left open."""
    levels: list[list[Node]] = [[]]
    node = None
    for token in _TOKEN.findall(text):
        if token == "{" and node:
            levels.append(node.children)
        elif token == "}" and len(levels) > 1:
            levels.pop()
        elif token in '{}"':
            raise ValueError(f"stray {token}")
        elif token not in ";\n":
            if node is None:
                levels[-1].append(node := Node([], []))
            node.words.append(token)
            continue
        node = None
    if len(levels) > 1:
        raise ValueError("unclosed {")
    return levels[0]
