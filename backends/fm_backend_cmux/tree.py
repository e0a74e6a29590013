"""The workspaces of every window, and the process at the head of each terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from controlplane.sdk import ATOM, Process, ProcessTable, RuntimeUnknown
from fm_backend_cmux.app import App, Declined, unreadable

CACHE_LIFE = 0.5  # seconds for which cmux repeats its answer to `system.top`
_LISTING = "the request for its workspaces"


class Surface(NamedTuple):
    id: str
    is_terminal: bool
    pids: frozenset[int] | None  #: The processes that inherited its id, if this cmux tells.
    shows_life: bool  #: Whether cmux ties any process to it, even by a tty name that may be stale.


class Workspace(NamedTuple):
    id: str
    title: str
    window: str
    surfaces: list[Surface]


def read_workspaces(app: App) -> list[Workspace]:
    try:
        reply = app.call("system.top", all_windows=True)
    except Declined as error:
        if error.reason != "method_not_found":
            raise
        # The second choice: it has no processes, and a newer cmux caches it with no expiry.
        reply = app.call("system.tree", all_windows=True)
    found = []
    for window in _nodes(reply, "windows"):
        workspaces = _nodes(window, "workspaces")
        if window.get("workspace_count", len(workspaces)) != len(workspaces):
            raise RuntimeUnknown(f"cmux listed only some workspaces of window {window['id']}")
        for workspace in workspaces:
            if not isinstance(title := workspace.get("title"), str):
                raise unreadable(_LISTING, workspace)
            surfaces = [surface for pane in _nodes(workspace, "panes") for surface in _surfaces(pane)]
            found.append(Workspace(workspace["id"], title, window["id"], surfaces))
    return found


def _nodes(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    nodes = parent.get(key)
    if isinstance(nodes, list) and all(
        isinstance(node, dict) and isinstance(node.get("id"), str) and re.fullmatch(ATOM, node["id"])
        for node in nodes
    ):
        return nodes
    raise unreadable(_LISTING, {key: nodes})


def _surfaces(pane: dict[str, Any]) -> Iterator[Surface]:
    nodes = _nodes(pane, "surfaces")
    named = pane.get("surface_ids", nodes)
    if not isinstance(named, list) or len(named) != len(nodes):
        raise RuntimeUnknown(f"cmux listed only some surfaces of pane {pane['id']}")
    for node in nodes:
        shows_life = any(node.get(key) for key in ("cmux_process_pids", "tty_process_pids", "root_pids"))
        match node:
            case {"type": str(kind)} if kind != "terminal":
                yield Surface(node["id"], False, frozenset(), False)
            case {"type": "terminal", "cmux_process_pids": list(pids)} if all(type(n) is int for n in pids):
                yield Surface(node["id"], True, frozenset(pids), shows_life)
            case {"type": "terminal"} if node.get("cmux_process_pids") is None:
                yield Surface(node["id"], True, None, shows_life)
            case _:
                raise unreadable(_LISTING, node)


class Processes:
    """One look at the processes that have a terminal."""

    def __init__(self) -> None:
        self._table = ProcessTable.scan()
        self._on_a_terminal = {process.pid: process for process in self._table if process.tty}

    def head(self, surface: Surface) -> Process | None:
        """Return the leader of the one terminal session at the top of the surface's processes.

        Daemons inherit the surface's id too, and so do the shells of a multiplexer that was started there.
        """
        pids = self._heirs.get(surface.id, set()) if surface.pids is None else surface.pids
        sessions = {
            process.session
            for process in filter(None, map(self._on_a_terminal.get, pids))
            if not any(ancestor.pid in pids for ancestor in self._table.ancestors(process))
        }
        leaders = sessions & self._on_a_terminal.keys()
        return self._on_a_terminal[leaders.pop()] if len(leaders) == 1 else None

    def new_leader(self, pid: int, older: Processes) -> Process | None:
        """Return the leader of a process's terminal session, or None if `older` had that leader already.

        A shell that an rc file sends to another machine reports a pid that means something else here.
        """
        process = self._table.get(pid)
        leader = self._on_a_terminal.get(process.session) if process else None
        return leader if leader and not older._table.pinned(leader.pin) else None

    @cached_property
    def _heirs(self) -> dict[str | None, set[int]]:
        """Return, for each surface id, the pids of the processes that have it in their environment."""
        found: dict[str | None, set[int]] = {}
        for pid, process in self._on_a_terminal.items():
            found.setdefault(process.variable("CMUX_SURFACE_ID"), set()).add(pid)
        return found


class Heads:
    """The head last seen on each surface. Once its agent has stopped, cmux may see nothing there."""

    def __init__(self) -> None:
        self._known: dict[str, Process] = {}

    def of(self, surface: str, seen: Process | None) -> int | None:
        if seen:
            self._known[surface] = seen
        head = self._known.get(surface)
        return head.pid if head and (seen or head.again()) else None
