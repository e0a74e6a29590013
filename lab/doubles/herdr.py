"""A double of herdr 0.8.2's server, on real ptys.

As in herdr: an omitted id means the focused one, a moved pane's old id stays an alias, a restart restores
tabs, resumes agents late and hands out the newest workspace's ids again. The quirk `protocol` makes it an
older release: under 19 a closed workspace takes the focus along, and under 16 there is no snapshot.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from lab.doubles.server import Fault, Json, Server, end_session
from lab.doubles.terminal import ROWS, Terminal

VERSION, PROTOCOL = "0.8.2", 20
DIGITS = "123456789ABCDEFGHJKMNPQRSTVWXYZ0"
_RESUME_DELAY = 0.75
_LARGEST_REQUEST = 1 << 20


def numeral(number: int) -> str:
    return numeral((number - 1) // 32) + DIGITS[(number - 1) % 32] if number else ""


def value(digits: str) -> int:
    return value(digits[:-1]) * 32 + DIGITS.index(digits[-1]) + 1 if digits else 0


@dataclass(eq=False)
class Workspace:
    id: str
    label: str
    tabs: dict[str, str | None] = field(default_factory=dict)  # labels by id
    active: str = ""
    counters: dict[str, int] = field(default_factory=lambda: {"t": 0, "p": 0})

    def next_id(self, kind: str) -> str:
        self.counters[kind] += 1
        return f"{self.id}:{kind}{numeral(self.counters[kind])}"


@dataclass(eq=False)
class Pane:
    id: str
    tab: str
    cwd: str
    conversation: tuple[str, str] | None = None
    terminal: Terminal | None = None
    terminal_id: str = field(default_factory=lambda: f"term_{time.time_ns() // 1000:x}")
    aliases: list[str] = field(default_factory=list)


class Herdr(Server):
    unknown_method = "invalid_request"

    def restore(self, state: Json | None) -> None:
        self.workspaces = [Workspace(**saved) for saved in state["workspaces"]] if state else []
        self.panes = [Pane(*saved) for saved in state["panes"]] if state else []
        self.focused = self.workspaces[0] if self.workspaces else None
        self.last_workspace = max((value(workspace.id[1:]) for workspace in self.workspaces), default=0)
        for pane in self.panes:
            if pane.conversation:
                threading.Timer(_RESUME_DELAY, self._start_shell, [pane]).start()
            else:
                self._start_shell(pane)

    def state(self) -> Json:
        panes = [(pane.id, pane.tab, pane.cwd, pane.conversation) for pane in self.panes]
        return {"workspaces": [vars(workspace) for workspace in self.workspaces], "panes": panes}

    def terminals(self) -> Iterator[Terminal]:
        return (pane.terminal for pane in self.panes if pane.terminal)

    def answer(self, line: bytes, connection: Json) -> Json:
        if len(line) > _LARGEST_REQUEST:
            raise ConnectionAbortedError
        request = json.loads(line)
        try:
            return {"id": request["id"], "result": self.dispatch(request["method"], request["params"])}
        except Fault as fault:
            return {
                "id": "" if fault.error["code"] == "invalid_request" else request["id"],
                "error": fault.error,
            }

    @property
    def _release(self) -> Json:
        return {"version": VERSION, "protocol": self.quirks.get("protocol", PROTOCOL)}

    def on_ping(self) -> Json:
        return {"type": "pong", **self._release}

    def on_server_stop(self) -> Json:
        return {"type": "ok", **self.on_double_stop()}

    def on_session_snapshot(self) -> Json:
        if self._release["protocol"] < 16:
            raise Fault("invalid_request", "unknown variant `session.snapshot`")
        snapshot = {**self.on_workspace_list(), **self.on_tab_list(), **self.on_pane_list(), **self._release}
        del snapshot["type"]
        if self.focused:
            snapshot["focused_workspace_id"] = self.focused.id
            snapshot["focused_tab_id"] = self.focused.active
            snapshot["focused_pane_id"] = self._pane(None).id
        return {"type": "session_snapshot", "snapshot": {**snapshot, "layouts": [], "agents": []}}

    def on_workspace_list(self) -> Json:
        return {"type": "workspace_list", "workspaces": list(map(self._workspace_info, self.workspaces))}

    def on_tab_list(self) -> Json:
        return {"type": "tab_list", "tabs": [self._tab_info(tab) for w in self.workspaces for tab in w.tabs]}

    def on_pane_list(self) -> Json:
        return {"type": "pane_list", "panes": list(map(self._pane_info, self.panes))}

    def on_workspace_create(self, cwd: str, label: str, focus: bool = False) -> Json:
        self.last_workspace += 1
        self.workspaces.append(workspace := Workspace(f"w{numeral(self.last_workspace)}", label))
        created = self.on_tab_create(cwd, None, workspace.id, focus or not self.focused)
        return {**created, "type": "workspace_created", "workspace": self._workspace_info(workspace)}

    def on_tab_create(
        self, cwd: str, label: str | None, workspace_id: str | None = None, focus: bool = False
    ) -> Json:
        tab = self._add_tab(workspace_id, label)
        if focus:
            self.on_tab_focus(tab)
        pane = self._add_pane(tab, cwd)
        return {"type": "tab_created", "tab": self._tab_info(tab), "root_pane": self._pane_info(pane)}

    def on_tab_rename(self, tab_id: str, label: str) -> Json:
        self._holder(tab_id).tabs[tab_id] = label
        return {"type": "tab_info", "tab": self._tab_info(tab_id)}

    def on_tab_focus(self, tab_id: str) -> Json:
        self.focused = self._holder(tab_id)
        self.focused.active = tab_id
        return {"type": "tab_info", "tab": self._tab_info(tab_id)}

    def on_pane_split(self, target_pane_id: str, direction: str, cwd: str, focus: bool = False) -> Json:
        pane = self._add_pane(self._pane(target_pane_id).tab, cwd)
        if focus:
            self.on_tab_focus(pane.tab)
        return {"type": "pane_info", "pane": self._pane_info(pane)}

    def on_pane_move(self, pane_id: str, destination: Json) -> Json:
        pane = self._pane(pane_id)
        old_tab, old_workspace = pane.tab, self._holder(pane.tab)
        pane.tab = self._add_tab(destination["workspace_id"], destination["label"])
        if (workspace := self._holder(pane.tab)) is not old_workspace:
            pane.aliases.append(pane.id)
            pane.id = workspace.next_id("p")
        self._drop_if_empty(old_tab)
        return {"type": "pane_info", "pane": self._pane_info(pane)}  # herdr's own reply says more

    def on_pane_report_agent_session(
        self, pane_id: str, source: str, agent: str, agent_session_id: str
    ) -> Json:
        self._pane(pane_id).conversation = (agent, agent_session_id)
        return {"type": "ok"}

    def on_pane_process_info(self, pane_id: str | None = None) -> Json:
        pane, terminal = self._running(pane_id)
        info: Json = {"pane_id": pane.id, "shell_pid": terminal.pid}
        if group := terminal.foreground:
            info |= {"foreground_process_group_id": group, "foreground_processes": _job(terminal.pid, group)}
        return {"type": "pane_process_info", "process_info": info}

    def on_pane_send_text(self, pane_id: str, text: str) -> Json:
        self._running(pane_id)[1].write(text.encode())
        return {"type": "ok"}

    def on_pane_send_input(self, pane_id: str, text: str) -> Json:
        self._running(pane_id)[1].paste(text)
        return {"type": "ok"}

    def on_pane_read(self, pane_id: str, source: str, format: str = "text", lines: int = 80) -> Json:
        pane, terminal = self._running(pane_id)
        text = terminal.screen(ROWS if source == "visible" else min(lines, 1000), colour=format == "ansi")
        read = {
            "source": source,
            "format": format,
            "text": text.replace("\n", "\r\n") if format == "ansi" else text,
            "revision": 0,
            "truncated": False,
        }
        return {"type": "pane_read", "read": {**self._place(pane), **read}}

    def on_pane_close(self, pane_id: str) -> Json:
        self._remove(pane := self._pane(pane_id))
        if pane.terminal:
            end_session(pane.terminal)
        return {"type": "ok"}

    def _add_tab(self, workspace_id: str | None, label: str | None) -> str:
        workspace = next(
            (w for w in self.workspaces if w.id == workspace_id), None if workspace_id else self.focused
        )
        if not workspace:
            raise Fault("workspace_not_found", f"workspace {workspace_id} not found")
        workspace.tabs[tab := workspace.next_id("t")] = label
        workspace.active = workspace.active or tab
        return tab

    def _add_pane(self, tab: str, cwd: str) -> Pane:
        self.panes.append(pane := Pane(self._holder(tab).next_id("p"), tab, cwd))
        self._start_shell(pane)
        return pane

    def _start_shell(self, pane: Pane) -> None:
        env = {f"HERDR_{key.upper()}": name for key, name in self._place(pane).items()}
        env |= {"HERDR_ENV": "1", "HERDR_SOCKET_PATH": str(self.path)}
        directory = pane.cwd if os.path.isdir(pane.cwd) else Path.home()
        pane.terminal = Terminal(directory, env, on_exit=lambda: self._remove(pane))
        if pane.conversation:
            pane.terminal.write("{} --resume {}\r".format(*pane.conversation).encode())

    def _remove(self, pane: Pane) -> None:
        with self.lock:
            if pane in self.panes:
                self.panes.remove(pane)
                self._drop_if_empty(pane.tab)

    def _drop_if_empty(self, tab: str) -> None:
        if any(pane.tab == tab for pane in self.panes):
            return
        workspace = self._holder(tab)
        del workspace.tabs[tab]
        if workspace.active == tab:
            workspace.active = next(iter(workspace.tabs), "")
        if not workspace.tabs:
            self.workspaces.remove(workspace)
            if self.focused is workspace or self._release["protocol"] < 19:
                self.focused = self.workspaces[-1] if self.workspaces else None

    def _holder(self, tab: str) -> Workspace:
        for workspace in self.workspaces:
            if tab in workspace.tabs:
                return workspace
        raise Fault("tab_not_found", f"tab {tab} not found")

    def _pane(self, name: str | None) -> Pane:
        for pane in reversed(self.panes):
            if name in (pane.id, *pane.aliases) or (
                not name and self.focused and pane.tab == self.focused.active
            ):
                return pane
        raise Fault("pane_not_found", f"pane {name} not found")

    def _running(self, name: str | None) -> tuple[Pane, Terminal]:
        if not (terminal := (pane := self._pane(name)).terminal):
            raise Fault("pane_not_found", "pane not found")
        return pane, terminal

    def _place(self, pane: Pane) -> dict[str, str]:
        return {"pane_id": pane.id, "tab_id": pane.tab, "workspace_id": self._holder(pane.tab).id}

    def _workspace_info(self, workspace: Workspace) -> Json:
        return {
            "workspace_id": workspace.id,
            "number": self.workspaces.index(workspace) + 1,
            "label": workspace.label,
            "focused": workspace is self.focused,
            "pane_count": sum(pane.tab in workspace.tabs for pane in self.panes),
            "tab_count": len(workspace.tabs),
            "active_tab_id": workspace.active,
            "agent_status": "unknown",
        }

    def _tab_info(self, tab: str) -> Json:
        workspace = self._holder(tab)
        return {
            "tab_id": tab,
            "workspace_id": workspace.id,
            "number": value(tab.partition(":t")[2]),
            "label": workspace.tabs[tab] or str(list(workspace.tabs).index(tab) + 1),
            "focused": workspace is self.focused and workspace.active == tab,
            "pane_count": sum(pane.tab == tab for pane in self.panes),
            "agent_status": "unknown",
        }

    def _pane_info(self, pane: Pane) -> Json:
        info: Json = {**self._place(pane), "terminal_id": pane.terminal_id, "cwd": pane.cwd, "revision": 0}
        info |= {"focused": pane is self._pane(None), "agent_status": "unknown"}
        if pane.conversation:
            agent, conversation = pane.conversation
            session = {"source": f"herdr:{agent}", "agent": agent, "kind": "id", "value": conversation}
            info |= {"agent": agent, "agent_session": session, "agent_status": "idle"}
        return info


def _job(shell: int, group: int) -> list[Json]:
    try:
        family = [psutil.Process(shell), *psutil.Process(shell).children(recursive=True)]
        members = [process for process in family if os.getpgid(process.pid) == group]
        return [{"pid": one.pid, "name": one.name(), "cmdline": " ".join(one.cmdline())} for one in members]
    except (psutil.Error, OSError):
        return []


def main() -> int:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "herdr")
    match sys.argv[1:]:
        case ["--version"]:
            print(f"herdr {VERSION}")
        case ["session", "list", "--json"]:
            sockets = {"default": config / "herdr.sock"} | {
                p.parent.name: p for p in config.glob("*/*/*.sock")
            }
            rows = [{"name": k, "running": p.exists(), "socket_path": str(p)} for k, p in sockets.items()]
            print(json.dumps({"sessions": rows}))
        case ["--session", name, "server"]:
            folder = config if name == "default" else config / "sessions" / name
            return Herdr(folder / "herdr.sock", folder / "session.json").serve()
        case other:
            sys.exit(f"the herdr double has no command {other}")
    return 0
