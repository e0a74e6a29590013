"""The file that a zellij 0.43 server rewrites each second: its only link from a pane to its tab."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from controlplane.sdk import Pane
from fm_backend_zellij import kdl
from fm_backend_zellij.driver import Row, has_shape, unmarked

_TAB = {"position": int, "name": str, "is_sync_panes_active": bool}
_PANE = {
    **dict.fromkeys(("id", "tab_position", "pane_x", "pane_y", "pane_rows", "pane_columns"), int),
    **dict.fromkeys(("is_plugin", "is_held", "exited"), bool),
}


class Metadata(NamedTuple):
    written: int  # in nanoseconds
    names: list[str]  # the tabs' names, from left to right
    rows: list[Row]  # each one's container is a position in `names`
    plugins: list[tuple[str, int]]  # the tab and id of each that would keep an emptied tab open
    synchronized: set[str]  # the tabs that repeat input in every pane
    filled: bool  # whether every tab has a pane
    size: tuple[int, int]  # rows and columns


def metadata_path(socket_path: Path, environment: Mapping[str, str]) -> Path:
    """Where the server with this socket and this environment writes."""
    home = Path(environment.get("HOME") or Path.home())
    chosen = environment.get("XDG_CACHE_HOME", "")
    cache = (Path(chosen) if chosen.startswith("/") else home / ".cache") / "zellij"
    if sys.platform == "darwin":
        cache = home / "Library/Caches/org.Zellij-Contributors.Zellij"
    return cache / socket_path.parent.name / "session_info" / socket_path.name / "session-metadata.kdl"


def read_metadata(path: Path) -> Metadata | None:
    """Return the server's metadata, or None if the file is missing, unreadable or half written."""
    try:
        with path.open("rb") as file:
            written = os.fstat(file.fileno()).st_mtime_ns
            text = file.read().decode()
        return _interpret(written, {node.words[0]: node for node in kdl.parse(text)})
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _interpret(written: int, sections: Mapping[str, kdl.Node]) -> Metadata | None:
    if "connected_clients" not in sections:  # it follows the tabs and the panes
        return None
    tabs = {tab["position"]: tab for tab in _entries(sections["tabs"])}
    panes = _entries(sections["panes"])
    if not (has_shape(list(tabs.values()), _TAB) and has_shape(panes, _PANE)):
        return None
    rows = [
        Row(
            Pane(
                str(pane["id"]),
                str(pane["tab_position"]),
                unmarked(tabs[pane["tab_position"]]["name"]),
                dead=pane["is_held"] or pane["exited"],
            ),
            runs_command="terminal_command" in pane,
            title=tabs[pane["tab_position"]]["name"],
        )
        for pane in sorted(panes, key=lambda pane: (pane["tab_position"], pane["id"]))
        if not pane["is_plugin"]
    ]
    return Metadata(
        written,
        names=[tabs[position]["name"] for position in range(len(tabs))],
        rows=rows,
        plugins=[
            (str(pane["tab_position"]), pane["id"])
            for pane in panes
            if pane["is_plugin"] and pane.get("is_selectable") and not pane.get("is_suppressed")
        ],
        synchronized={str(position) for position, tab in tabs.items() if tab["is_sync_panes_active"]},
        filled=bool(tabs) and set(tabs) == {pane["tab_position"] for pane in panes},
        size=(
            max((pane["pane_y"] + pane["pane_rows"] for pane in panes), default=0),
            max((pane["pane_x"] + pane["pane_columns"] for pane in panes), default=0),
        ),
    )


def _entries(section: kdl.Node) -> list[dict[str, Any]]:
    return [{field.words[0]: field.value for field in node.children} for node in section.children]
