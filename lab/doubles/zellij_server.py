"""The server of the zellij double: tabs, panes on real ptys, and at most one attached person.

It keeps the habits of zellij 0.45 that a backend can trip over. Tab ids are reused. An action on a
missing pane succeeds. A new tab takes the person's focus unless it is told not to, and is empty if no
connection has given a size. An emptied tab stays while nobody is attached. A resurrected session numbers
its panes afresh and holds their commands. Listing panes takes longer with each.

zellij hands a client's id out again before it has finished with that client. The double's own action
`mix-up WHAT` brings on what follows from that, once. After `size` the next connection's size is forgotten,
and after `sizes` all are; `sizes-and-tab` also sweeps the empty tab away, as zellij may. After an action's
name, that action prints nothing, and the next two connections each get the reply meant for the one before.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import socketserver
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lab.doubles.terminal import ROWS, SCROLLBACK, Terminal

_PANE_DELAY = float(os.environ.get("ZELLIJ_DOUBLE_PANE_DELAY", 0))  # up to 0.2 s in zellij
_TERMINAL_RESIZE = b"\x32"


@dataclass(eq=False)
class Pane:
    id: int
    directory: str
    command: str | None
    terminal: Terminal | None = None  # None while it is held


@dataclass(eq=False)
class Tab:
    id: int
    name: str
    panes: list[Pane] = field(default_factory=list)
    focus: int = 0

    @property
    def focused(self) -> Pane:
        return self.panes[self.focus % len(self.panes)]


class Session:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.tabs: list[Tab] = []
        self.attached: Tab | None = None
        self.sized: set[object] = set()  # the connections that have given a terminal's size
        self.mix_up: str | None = None
        self.late: list[str | None] = []  # replies on their way to the wrong connection
        self._pane_ids = itertools.count()
        config = Path(os.environ["ZELLIJ_CONFIG_DIR"], "config.kdl").read_text()
        self._saves = "session_serialization true" in config
        self._layout = Path.home() / ".cache/zellij/contract_version_1/session_info" / path.name
        self._layout /= "session-layout.kdl"
        saved = json.loads(self._layout.read_text()) if self._layout.exists() else []
        for name, panes in saved or [["Tab #1", [[os.getcwd(), None]]]]:
            tab = self._add_tab(name)
            for directory, command in panes:
                if command:
                    tab.panes.append(Pane(next(self._pane_ids), directory, command))
                else:
                    self._add_pane(tab, directory)

    def answer(self, arguments: Sequence[str]) -> str | None:
        text = self.act(arguments)
        if self._mixes_up(arguments[0]):
            self.late = [text, None]
            return None
        if self.late:
            text, self.late = self.late[0], [text] * (len(self.late) - 1)
        return text

    def take_size(self, connection: object) -> None:
        with self.lock:
            self.late = []
            if not self._mixes_up("size"):
                self.sized.add(connection)

    def act(self, arguments: Sequence[str]) -> str | None:
        """Carry out one action, and return what it prints."""
        given = _parser().parse_intermixed_args(arguments)
        here = self.attached
        tab, pane = self._locate(given.pane_id)
        named = next((each for each in self.tabs if [str(each.id)] == given.words[:1]), None)
        match given.action:
            case "list-panes":
                time.sleep(_PANE_DELAY * sum(len(tab.panes) for tab in self.tabs))
                return json.dumps([self._describe(tab, pane) for tab in self.tabs for pane in tab.panes])
            case "list-tabs":
                return json.dumps(
                    [
                        {"position": position, "name": tab.name, "active": tab is here, "tab_id": tab.id}
                        for position, tab in enumerate(self.tabs)
                    ]
                )
            case "query-tab-names":
                return "\n".join(tab.name for tab in self.tabs)
            case "list-clients":
                row = f"\n1         terminal_{here.focused.id} N/A" if here else ""
                return f"CLIENT_ID ZELLIJ_PANE_ID RUNNING_COMMAND{row}"
            case "new-tab":
                tab = self._add_tab(given.name)
                self._add_pane(tab, given.cwd, given.words)
                if self._mixes_up("sizes") or not (here or self.sized):
                    tab.panes.clear()  # its shell runs on
                elif self._mixes_up("sizes-and-tab"):
                    self.tabs.remove(tab)
                self.attached = here if given.no_focus else here and tab
                return str(tab.id)
            case "new-pane" if here:
                self._add_pane(here, given.cwd, given.words, hold=not given.close_on_exit)
                here.focus = len(here.panes) - 1
            case "write" if pane and pane.terminal:
                pane.terminal.write(bytes(map(int, given.words)))
            case "write-chars" if pane and pane.terminal:
                pane.terminal.write(given.words[0].encode())
            case "dump-screen" if pane:
                rows = SCROLLBACK if given.full else ROWS
                return pane.terminal.screen(rows, colour=given.ansi).rstrip("\n") if pane.terminal else ""
            case "close-pane" if tab and pane:
                self._remove(tab, pane)
            case "close-tab-by-id" if named:
                for pane in list(named.panes):
                    self._remove(named, pane)
                self._drop(named)
            case "go-to-tab-by-id" if here and named:
                self.attached = named
            case "go-to-tab" if here:
                self.attached = self.tabs[int(given.words[0]) - 1]
            case "focus-next-pane" if here:
                here.focus = (here.focus + 1) % len(here.panes)
            case "rename-tab" if here:
                here.name = given.words[0]
            case "rename-tab-by-id" if named:
                named.name = given.words[1]
            case "break-pane-left" if here and pane:
                self.attached = left = self.tabs[self.tabs.index(here) - 1]
                here.panes.remove(pane)
                left.panes.append(pane)
                left.focus = len(left.panes) - 1
                self.sweep()
            case "mix-up":
                self.mix_up = given.words[0]
            case "kill-session":
                self._end()
        return None

    def sweep(self) -> None:
        for tab in list(self.tabs) if self.attached else ():
            if not tab.panes:
                self._drop(tab)

    def keep_saving(self) -> None:
        """Write what a resurrection needs, with the command that has each pane's terminal."""

        def command(pane: Pane) -> str | None:
            busy = pane.terminal and pane.terminal.foreground not in (None, pane.terminal.pid)
            return pane.command or ("its last command" if busy else None)

        while self._saves and not threading.Event().wait(0.2):
            with self.lock:
                tabs = [
                    [tab.name, [[pane.directory, command(pane)] for pane in tab.panes]] for tab in self.tabs
                ]
                self._layout.parent.mkdir(parents=True, exist_ok=True)
                self._layout.write_text(json.dumps(tabs))

    def _mixes_up(self, what: str) -> bool:
        if due := self.mix_up == what:
            self.mix_up = None
        return due

    def _locate(self, pane_id: str | None) -> tuple[Tab | None, Pane | None]:
        if pane_id is None:
            return self.attached, self.attached.focused if self.attached else None
        found = ((tab, pane) for tab in self.tabs for pane in tab.panes if str(pane.id) == pane_id)
        return next(found, (None, None))

    def _describe(self, tab: Tab, pane: Pane) -> dict[str, object]:
        return {
            "id": pane.id,
            "is_plugin": False,
            "is_selectable": True,
            "is_held": pane.terminal is None,
            "exited": False,
            "terminal_command": pane.command,
            "tab_id": tab.id,
            "tab_position": self.tabs.index(tab),
            "tab_name": tab.name,
        }

    def _add_tab(self, name: str) -> Tab:
        self.tabs.append(Tab(max((tab.id for tab in self.tabs), default=-1) + 1, name))
        return self.tabs[-1]

    def _add_pane(self, tab: Tab, directory: str, argv: Sequence[str] = (), *, hold: bool = True) -> None:
        pane = Pane(next(self._pane_ids), directory, " ".join(argv) or None)

        def ended() -> None:
            with self.lock:
                pane.terminal = None
                if not (argv and hold) and (home := self._locate(str(pane.id))[0]):
                    self._remove(home, pane)

        variables = {"ZELLIJ": "0", "ZELLIJ_SESSION_NAME": self.path.name, "ZELLIJ_PANE_ID": str(pane.id)}
        with self.lock:
            start_in = directory if os.path.isdir(directory) else "/"
            pane.terminal = Terminal(start_in, variables, argv, ended)
            tab.panes.append(pane)

    def _remove(self, tab: Tab, pane: Pane) -> None:
        tab.panes.remove(pane)
        if pane.terminal:
            pane.terminal.close()
        self.sweep()

    def _drop(self, tab: Tab) -> None:
        if tab in self.tabs:
            self.tabs.remove(tab)
        if not self.tabs:
            self._end()
        if self.attached is tab:
            self.attached = self.tabs[0]

    def _end(self) -> None:
        self.path.unlink()
        for pane in (pane for tab in self.tabs for pane in tab.panes):
            if pane.terminal:
                pane.terminal.close()
        os._exit(0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("action")
    parser.add_argument("words", nargs="*")
    for option in ("--pane-id", "--name", "--cwd", "--layout-string"):
        parser.add_argument(option)
    for flag in ("--json", "--all", "--close-on-exit", "--full", "--ansi", "--no-focus"):
        parser.add_argument(flag, action="store_true")
    return parser


def serve(path: str) -> int:
    session = Session(Path(path))

    class Client(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            body = self.rfile.read(int.from_bytes(self.rfile.read(4), "little"))
            with contextlib.suppress(OSError):
                if body.startswith(_TERMINAL_RESIZE):
                    session.take_size(self)
                    try:
                        self.wfile.write(b"\x02\x00\x00\x00\x12\x00")  # UnblockInputThread
                        self.rfile.read(1)
                    finally:
                        session.sized.discard(self)
                elif not body.startswith(b"["):  # zellij's own ConnStatus, answered with Connected
                    self.wfile.write(b"\x02\x00\x00\x00\x22\x00")
                elif (request := json.loads(body)) == ["attach"]:
                    self.stay()
                else:
                    with session.lock:
                        text = session.answer(request)
                    self.wfile.write(json.dumps([0, "" if text is None else f"{text}\n"]).encode())

        def stay(self) -> None:
            with session.lock:
                session.attached = session.tabs[0]
                session.sweep()
            try:
                self.wfile.write(b"\n")
                self.rfile.read()
            finally:
                session.attached = None

    session.path.parent.mkdir(parents=True, exist_ok=True)
    session.path.unlink(missing_ok=True)
    threading.Thread(target=session.keep_saving, daemon=True).start()
    socketserver.ThreadingUnixStreamServer.request_queue_size = 128
    socketserver.ThreadingUnixStreamServer(path, Client).serve_forever()
    return 0
