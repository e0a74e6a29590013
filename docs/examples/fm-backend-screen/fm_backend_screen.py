"""A GNU screen backend. A server is a folder of sockets, and each task has a session named with its label.

Screen cannot say which process runs in which window, and window numbers change. So a pane's id is the pid of
its shell, and a window that we open takes that pid as its title. No other window can be addressed.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import psutil

from controlplane import sdk
from controlplane.sdk import Address, Pane, Record, RuntimeUnknown, Snapshot

_OPEN_SHELL = """cd "$1" && screen -p "$WINDOW" -X eval 'dynamictitle off' "title pane-$$." && exec "$2" """
_BYTES_PER_SEND = 100  # a command has to fit in one of screen's messages
_REGISTER = b"~"


class ScreenBackend(sdk.Backend):
    name = "screen"
    contract = 1
    endpoint_keys = ("screen_session", "screen_pane")
    setting_types = MappingProxyType({"socket_dir": str})

    def runtime_version(self) -> str | None:
        try:
            version = re.search(r"version (\S+)", sdk.run_runtime(["screen", "-v"], self.timeout).text)
        except RuntimeUnknown:
            return None
        return version[1] if version else None

    def surrounds_caller(self) -> bool:
        return bool(os.environ.get("STY"))

    def validate(self, task: str, record: Record) -> Address:
        session, pane = (sdk.required_field(record, key, "[0-9]+") for key in self.endpoint_keys)
        if record["window"] != f"{session}:{pane}":
            raise sdk.Malformed
        return Address(sdk.required_field(record, "screen_dir", "/.+"), record["window"], pane, session)

    def bind(self, task: str, server: str, pane: Pane) -> Mapping[str, str]:
        return {
            "window": f"{pane.container}:{pane.id}",
            "screen_dir": server,
            "screen_session": pane.container,
            "screen_pane": pane.id,
        }

    def server_for(self, record: Record) -> str:
        chosen = self.settings.get("socket_dir", os.environ.get("SCREENDIR") or "~/.screen")
        folder = record.exact("screen_dir") or os.path.expanduser(chosen)
        if not os.path.isabs(folder):
            raise sdk.ControlError("bad_config", f"screen's socket_dir must be an absolute path: {folder!r}")
        return folder

    def snapshot(self, server: str) -> Snapshot:
        try:
            sockets = [name.partition(".") for name in os.listdir(server)]
        except FileNotFoundError:
            return Snapshot(running=False)
        except OSError as error:
            raise RuntimeUnknown(f"{server}: {error.strerror}") from None
        # A socket is called <pid>.<name>. A query adds one with a longer name for a moment; the shorter wins.
        labels = {pid: label for pid, _, label in sorted(sockets, reverse=True)}
        try:
            table = {each.pid: each.info for each in psutil.process_iter(["ppid", "name", "status"])}
        except (psutil.Error, OSError, SystemError) as error:
            raise RuntimeUnknown(f"cannot list processes: {error!r}") from None
        panes = []
        for pid, process in table.items():
            session, parent = str(process["ppid"]), table.get(process["ppid"])
            # A socket outlives a session that was killed, and the pid may be another program's by now.
            if session not in labels or not parent or not str(parent["name"]).lower().startswith("screen"):
                continue
            if parent["status"] == psutil.STATUS_STOPPED:
                raise RuntimeUnknown(f"screen session {session} is suspended")
            if process["status"] != psutil.STATUS_ZOMBIE:
                panes.append(Pane(str(pid), session, labels[session], pid=pid))
        return Snapshot(panes)

    def create(self, server: str, label: str, directory: Path, record: Record) -> Pane:
        Path(server).mkdir(mode=0o700, parents=True, exist_ok=True)
        before = self.snapshot(server).panes
        shell = ["/bin/sh", "-c", _OPEN_SHELL, "sh", str(directory), os.environ.get("SHELL") or "/bin/sh"]
        self._screen(server, "-U", "-dmS", label, *shell)

        def opened() -> Pane | None:
            # The user's .screenrc may open windows too. Only ours answers to its pid.
            new = [pane for pane in self.snapshot(server).panes if pane.label == label and pane not in before]
            return next((pane for pane in new if self._copy(server, pane, 0.05) is not None), None)

        if (pane := sdk.wait_for(opened, self.timeout)) is None:
            raise RuntimeUnknown(f"screen opened no shell in session {label}")
        return pane

    def check_input(self, server: str, pane: Pane) -> None:
        self.read(server, pane)  # screen would drop keys for a missing window without a word

    def send(self, server: str, pane: Pane, data: bytes) -> None:
        self.check_input(server, pane)
        for start in range(0, len(data), _BYTES_PER_SEND):
            self._tell(server, pane, "stuff", data[start : start + _BYTES_PER_SEND])

    def paste(self, server: str, pane: Pane, text: str) -> None:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes("".join(sdk.bracketed(text)).encode())
            # Emptied first, so that a file which cannot be read does not leave an older text to paste.
            self._tell(server, pane, "register", _REGISTER, b"")
            self._tell(server, pane, "readreg", _REGISTER, os.fsencode(file.name))
            self.check_input(server, pane)  # whose answer also shows that the file has been read
        self._tell(server, pane, "paste", _REGISTER)

    def read(self, server: str, pane: Pane) -> str:
        return self._text(server, pane)

    def history(self, server: str, pane: Pane, lines: int, *, colour: bool = False) -> str:
        return sdk.last_lines(self._text(server, pane, b"-h"), lines)

    def close(self, server: str, pane: Pane) -> None:
        self._tell(server, pane, "kill")

    def attach_command(self, server: str, pane: Pane) -> Sequence[str]:
        return ["env", f"SCREENDIR={server}", "screen", *_window(pane), "-x"]

    def _text(self, server: str, pane: Pane, *flags: bytes) -> str:
        if (text := self._copy(server, pane, self.timeout, *flags)) is None:
            raise RuntimeUnknown(f"no window titled 'pane-{pane.id}.' answers in screen session {pane.label}")
        return text

    def _copy(self, server: str, pane: Pane, patience: float, *flags: bytes) -> str | None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            # Commands get no reply but run in order, so the second file shows that the first is whole.
            text, done = Path(folder, "text"), Path(folder, "done")
            for path in (text, done):
                self._tell(server, pane, "hardcopy", *flags, bytes(path))
            if sdk.wait_for(done.exists, patience) and text.exists():
                return text.read_text("utf-8", "replace")
        return None

    def _tell(self, server: str, pane: Pane, command: str, *values: bytes) -> None:
        # Screen expands $, ^ and \ in an argument. In octal, every byte stands for itself.
        escaped = ["".join(f"\\{byte:03o}" for byte in value) for value in values]
        self._screen(server, *_window(pane), "-X", command, *escaped)

    def _screen(self, server: str, *arguments: str) -> None:
        # A session hands its environment to its windows, so it gets a login's and not the caller's.
        environment = {**sdk.login_environment("SCREENRC", "SYSSCREENRC"), "SCREENDIR": server}
        done = sdk.run_runtime([shutil.which("screen") or "screen", *arguments], self.timeout, environment)
        if done.status:
            raise RuntimeUnknown(f"screen: {done.complaint}")


def _window(pane: Pane) -> list[str]:
    # Screen matches a title by its beginning, so the dot keeps pane 12 apart from pane 123.
    return ["-S", f"{pane.container}.{pane.label}", "-p", f"pane-{pane.id}."]


@sdk.hookimpl
def fm_backend() -> type[sdk.Backend]:
    return ScreenBackend
