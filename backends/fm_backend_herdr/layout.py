"""A server's workspaces, tabs and panes, checked against each other."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, NamedTuple

from controlplane.sdk import Activity, Pane, RuntimeUnknown, wait_for
from fm_backend_herdr.session import Declined, Session, odd_reply

ID = r"[A-Za-z0-9._@%+:-]+"
_OLDEST_PROTOCOL = 14
_KINDS = ("workspace", "tab", "pane")
_ACTIVITIES: dict[str, Activity] = {
    "working": "working",
    "blocked": "blocked",
    "idle": "idle",
    "done": "idle",
}


class Layout(NamedTuple):
    protocol: int
    workspaces: dict[str, str]  #: Labels by id.
    panes: list[Pane]  #: Without their pids.
    focused_tab: str | None
    conversations: dict[str, tuple[str, str]]  #: By pane, the agent and conversation that herdr resumes.


def read_layout(session: Session) -> Layout:
    try:
        return _parse(session.call("session.snapshot").get("snapshot"))
    except Declined as error:
        if error.reason != "invalid_request":
            raise
    # Before 0.7.2 there is no snapshot. Three lists are one instant only if they come out the same twice.
    protocol = session.call("ping").get("protocol")

    def listed() -> Layout:
        lists = {f"{kind}s": session.call(f"{kind}.list").get(f"{kind}s") for kind in _KINDS}
        return _parse({"protocol": protocol, **lists})

    layout = wait_for(lambda: first if (first := listed()) == listed() else None, session.timeout)
    if layout is None:
        raise RuntimeUnknown("herdr's panes keep changing")
    return layout


def _parse(snapshot: Any) -> Layout:
    match snapshot:
        case {"protocol": int(protocol)} if protocol < _OLDEST_PROTOCOL:
            raise RuntimeUnknown(f"this herdr speaks protocol {protocol}; release 0.7.0 or later is needed")
        case {"protocol": int(protocol)}:
            workspaces, tabs, panes = (_rows(snapshot, kind) for kind in _KINDS)
        case _:
            raise odd_reply("session.snapshot", snapshot)
    _require_whole(workspaces, "workspace_id", tabs, "tab_count")
    _require_whole(tabs, "tab_id", panes, "pane_count")
    found, conversations = [], {}
    for name, row in panes.items():
        tab = tabs[row["tab_id"]]
        if row.get("workspace_id") != tab["workspace_id"]:
            raise RuntimeUnknown(f"herdr lists pane {name} and its tab in different workspaces")
        activity = _ACTIVITIES.get(str(row.get("agent_status")))
        found.append(Pane(name, tab["tab_id"], tab["label"], tab["workspace_id"], activity=activity))
        match row:
            case {"agent": str(agent), "agent_session": {"value": str(conversation)}}:
                conversations[name] = (agent, conversation)
    focused = next((row.get("active_tab_id") for row in workspaces.values() if row.get("focused")), None)
    labels = {name: row["label"] for name, row in workspaces.items()}
    return Layout(protocol, labels, found, focused, conversations)


def _rows(snapshot: dict[str, Any], kind: str) -> dict[str, dict[str, Any]]:
    listed = snapshot.get(f"{kind}s")
    if not isinstance(listed, list):
        raise odd_reply("session.snapshot", snapshot)
    rows = {}
    for row in listed:
        name = row.get(f"{kind}_id") if isinstance(row, dict) else None
        if not isinstance(name, str) or not re.fullmatch(ID, name) or name in rows:
            raise odd_reply("session.snapshot", row)
        if kind != "pane" and not isinstance(row.get("label"), str):
            raise odd_reply("session.snapshot", row)
        rows[name] = row
    return rows


def _require_whole(parents: dict[str, Any], link: str, children: dict[str, Any], count: str) -> None:
    listed = Counter(repr(child.get(link)) for child in children.values())
    if dict(listed) != {repr(name): parent.get(count) for name, parent in parents.items()}:
        raise RuntimeUnknown(f"herdr's listing is not whole: it disagrees with its own {count}")
