"""A private zellij session: a real one of any release, or the double."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import socketserver
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import psutil

from controlplane.sdk import Record
from controlplane.testing import Runtime, Sandbox
from controlplane.testing.sandbox import Result
from fm_backend_zellij.cli_driver import lending_a_size
from fm_backend_zellij.server import Server
from lab.doubles.terminal import Terminal
from lab.runtimes.releases import installed_releases

SESSION = "firstmate"
TAB_BAR = 'pane size=1 borderless=true { plugin location="tab-bar"; };'


class RealZellij(Runtime):
    """`fm-spawn` starts the session. A person acts through a real client on a terminal of its own."""

    backend = "zellij"

    def __init__(self, sandbox: Sandbox, program: str | Path | None = None) -> None:
        super().__init__(sandbox)
        self.person: Terminal | None = None
        self.folder = sandbox.root / "zellij"
        self.folder.mkdir()
        (self.folder / "zellij").symlink_to(program or shutil.which("zellij") or "zellij")
        first, _, rest = sandbox.env["PATH"].partition(os.pathsep)
        sandbox.env["PATH"] = os.pathsep.join([first, str(self.folder), rest])
        sandbox.env["ZELLIJ_CONFIG_DIR"] = str(self.folder)
        self.sockets = sandbox.root / "run/z"
        sandbox.env["ZELLIJ_SOCKET_DIR"] = str(self.sockets)
        # 0.43 calls on its web server's port even when that is off, so give it one that is ours.
        self._web_port = socket.socket()
        self._web_port.bind(("127.0.0.1", 0))
        weakref.finalize(self, self._web_port.close)
        self.configure()

    def configure(self, *lines: str, tab: str = "", resurrect: bool = False) -> None:
        """Set options for the next server. `tab` lists the panes of each new tab."""
        # Plugins are slow to start, but zellij saves no command for a pane that fills its tab.
        tab = tab or (f"{TAB_BAR} pane;" if resurrect else "")
        layout = f"layout {{ default_tab_template {{ {tab} }}; }}" if tab else "layout { pane; }"
        (self.folder / "layout.kdl").write_text(layout)
        settings = [
            f"default_layout {json.dumps(str(self.folder / 'layout.kdl'))}",
            "show_startup_tips false",
            "show_release_notes false",
            'pane_frame_style "full"',  # `attach` waits for a frame, which 0.45 draws only if asked
            f"session_serialization {json.dumps(resurrect)}",
            "serialization_interval 1",
            f"web_server_port {self._web_port.getsockname()[1]}",
            'keybinds clear-defaults=true { shared { bind "F1" { BreakPaneLeft; }; }; }',
        ]
        (self.folder / "config.kdl").write_text("\n".join([*settings, *lines, ""]))

    @property
    def socket_path(self) -> Path:
        return next(self.sockets.glob(f"*/{SESSION}"))

    @property
    def has_tab_ids(self) -> bool:
        return not self.socket_path.parent.name.startswith("0.43.")

    def server(self) -> psutil.Process:
        wanted = ["--server", str(self.socket_path)]
        found = [
            each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[-2:] == wanted
        ]
        return min(found, key=psutil.Process.create_time)

    def action(self, *arguments: str | Path) -> str:
        def delivered() -> Result | None:
            result = self.sandbox.run("zellij", f"--session={SESSION}", "action", *arguments)
            # zellij misses a live session whose server is busy with another client, and then sends nothing.
            return None if "There is no active session" in result.stderr + result.stdout else result

        with self.sized() if arguments[0] == "new-tab" else contextlib.nullcontext():
            result = self.sandbox.eventually(delivered)
        assert result
        assert result.status == 0, f"zellij action {arguments}: {result}"
        return result.stdout

    def sized(self) -> contextlib.AbstractContextManager[None]:
        """Inside the block a new tab gets its panes on 0.45 too, with nobody attached."""
        if not self.has_tab_ids:
            return contextlib.nullcontext()
        return lending_a_size(Server(str(self.sockets / SESSION), 30), self.socket_path)

    def tab_names(self) -> list[str]:
        return self.sandbox.eventually(lambda: self.action("query-tab-names")).splitlines()

    def focused_panes(self) -> list[str]:
        """The pane of each attached client."""
        table = self.sandbox.eventually(lambda: self.action("list-clients"))
        return re.findall(r"^\d+ +terminal_(\d+)", table, re.MULTILINE)

    def attach(self) -> Terminal:
        """Let a person come, and stay."""
        if self.person is None or self.person.status is not None:
            variables = [f"{name}={value}" for name, value in self.sandbox.env.items()]
            argv = ["env", "-i", *variables, "zellij", "attach", SESSION]
            self.person = person = Terminal(self.sandbox.root, argv=argv)
            # A client drops the keys that come before it has drawn a pane's frame.
            self.sandbox.eventually(lambda: "─" in person.screen() and self.focused_panes())
        return self.person

    def detach(self) -> None:
        if self.person:
            self.person.close()
            self.person = None
            self.sandbox.eventually(lambda: not self.focused_panes())

    @contextlib.contextmanager
    def visiting(self, pane: str) -> Iterator[Terminal]:
        """Have a person at this pane, who leaves afterwards unless attached before."""
        stays = self.person is not None
        person = self.attach()
        self._go_to(pane)
        yield person
        if not stays:
            self.detach()

    def _go_to(self, pane: str) -> None:
        for position in range(len(self.tab_names()), 0, -1):
            self.action("go-to-tab", str(position))
            seen = []
            while (here := self.focused_panes()) not in seen:
                if pane in here:
                    return
                seen.append(here)
                self.action("focus-next-pane")
        raise AssertionError(f"no tab holds pane {pane}")

    def open_pane(self, *action: str | Path) -> psutil.Process:
        """Run an action that opens one pane, and return that pane's process."""
        known = self.shells()
        self.action(*action)
        return self.sandbox.eventually(lambda: self.shells() - known).pop()

    def shells(self) -> set[psutil.Process]:
        found = set()
        for child in self.server().children():
            with contextlib.suppress(psutil.Error):
                if "ZELLIJ_PANE_ID" in child.environ():
                    found.add(child)
        return found

    def await_saved_commands(self, count: int) -> None:
        """Wait until a resurrection would bring back today's tabs, and so many panes with a command."""
        tabs = sorted(self.tab_names())

        def saved() -> bool:
            layouts = Path(self.sandbox.env["HOME"]).glob(f"**/session_info/{SESSION}/session-layout.kdl")
            text = "".join(path.read_text() for path in layouts)
            names = re.findall(r'"((?:Tab #|fm-)[^"]*)"', text)
            return (text.count("command"), sorted(names)) == (count, tabs)

        self.sandbox.eventually(saved)

    def relabel(self, record: Record, label: str) -> None:
        with self.visiting(record["zellij_pane_id"]):
            self.action("rename-tab", "--", label)
            self.sandbox.eventually(lambda: label in self.tab_names())

    def add_decoy(self, record: Record, label: str) -> None:
        self.open_pane("new-tab", f"--name={label}", "--cwd", self.sandbox.root)

    def close(self, record: Record) -> None:
        pane = record["zellij_pane_id"]
        with self.visiting(pane):
            self.action("close-pane")
            self.sandbox.eventually(lambda: pane not in self.focused_panes())

    def stop(self, record: Record) -> None:
        server = self.server()
        doomed = [server, *server.children(recursive=True)]
        self.sandbox.ok("zellij", "kill-session", SESSION)
        self.sandbox.eventually(lambda: not any(map(_alive, doomed)))
        self.person = None

    def move(self, record: Record) -> None:
        with self.visiting(record["zellij_pane_id"]) as person:
            names = self.tab_names()
            person.write(b"\x1bOP")
            self.sandbox.eventually(lambda: self.tab_names() != names)

    def split(self, record: Record) -> None:
        self.attach()
        with self.visiting(record["zellij_pane_id"]):
            self.open_pane("new-pane", "--cwd", record["worktree"], "--close-on-exit", "--", "bash")
            self.sandbox.eventually(lambda: record["zellij_pane_id"] not in self.focused_panes())

    def focus(self, record: Record) -> object:
        self.attach()
        self.sandbox.eventually(lambda: len(self.focused_panes()) == 1)
        return self.focused_panes()

    @contextlib.contextmanager
    def hung(self, record: Record) -> Iterator[None]:
        server = self.server()
        server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            server.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def garbled(self, record: Record) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if self.has_tab_ids:
                script = "#!/bin/sh\nprintf '[{\"id\": 1, \\377'\n"
                undo.callback(self.sandbox.install_program("zellij", script).unlink)
            else:
                path = self.socket_path
                undo.callback(path.rename(self.sockets / "aside").replace, path)
                impostor = undo.enter_context(socketserver.UnixStreamServer(str(path), _Babbler))
                threading.Thread(target=impostor.serve_forever, args=[0.02], daemon=True).start()
                undo.callback(impostor.shutdown)
            yield


class ZellijDouble(RealZellij):
    """The double of zellij 0.45, which has the same command line."""

    def __init__(self, sandbox: Sandbox) -> None:
        checkout = str(Path(__file__).parents[2])
        script = (
            f"#!{os.path.realpath(sys.executable)} -SE\nimport sys\nsys.path.insert(0, {checkout!r})\n"
            "from lab.doubles.zellij import main\nsys.exit(main(sys.argv[1:]))\n"
        )
        super().__init__(sandbox, sandbox.install_program("zellij-double", script))


def every_zellij() -> list[str]:
    """The names that `private_zellij` takes. `missing` stands in for a real one when there is none."""
    return ["double", *(sorted(installed_releases()) or ["missing"])]


def private_zellij(sandbox: Sandbox, name: str) -> RealZellij:
    return ZellijDouble(sandbox) if name == "double" else RealZellij(sandbox, installed_releases()[name])


class _Babbler(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(OSError):
            self.request.sendall(b"\xc1 half a reply")


def _alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
