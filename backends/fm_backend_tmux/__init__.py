"""The tmux backend. A label is a window's name, and a server is the path of its socket."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from controlplane.sdk import (
    Address,
    Backend,
    Malformed,
    Pane,
    Record,
    RuntimeUnknown,
    Snapshot,
    hookimpl,
    last_lines,
    required_field,
    wait_for,
)
from fm_backend_tmux.client import Failed, NotRunning, TooOld, tmux

DEFAULT_SESSION = "firstmate"
# A tmux command must fit in one 16 kB message.
_BYTES_PER_SEND = 900
_SCREENS_PER_CALL = 80
_START_PATIENCE = 6  # timeouts, for a new server to load the plugins in its configuration


def _one_line(variable: str) -> str:
    # Some releases print a name's control characters raw, which could forge a row.
    return f"#{{s/[\x01-\x1f]/?/:{variable}}}"


_ROW_FORMAT = "\t".join(
    [
        "#{pane_id}",
        "#{window_id}",
        "#{pane_pid}",
        "#{pane_dead}",
        *map(_one_line, ("session_name", "window_name")),
    ]
)
_ROW = re.compile(r"(%\d+)\t(@\d+)\t(\d{0,10})\t([01])\t([^\t]*)\t([^\t]*)")


class TmuxBackend(Backend):
    name = "tmux"
    contract = 1
    opaque_ids = False
    endpoint_keys = ("tmux_window_id", "tmux_pane_id")
    nesting = 40
    setting_types = MappingProxyType({"session": str})

    def runtime_version(self) -> str | None:
        try:
            return " ".join(tmux(["-V"], self.timeout, only_reads=True)).removeprefix("tmux ")
        except RuntimeUnknown:
            return None

    def surrounds_caller(self) -> bool:
        return bool(os.environ.get("TMUX"))

    def validate(self, task: str, record: Record) -> Address:
        window = record["window"]
        # From 3.7 a session's name may hold a colon. Without a pane id such a target is ambiguous.
        session, _, name = window.rpartition(":") if "tmux_pane_id" in record else window.partition(":")
        if not session or name != f"fm-{task}":
            raise Malformed(f"tmux endpoint '{window}' is malformed or does not belong to task {task}")

        def optional(key: str, pattern: str) -> str | None:
            return required_field(record, key, pattern) if key in record else None

        return Address(
            server=optional("tmux_socket", "/.+") or _callers_socket(),
            target=window,
            pane=optional("tmux_pane_id", r"%\d+"),
            container=optional("tmux_window_id", r"@\d+"),
            scope=session,
        )

    def server_for(self, record: Record) -> str:
        recorded = record.exact("tmux_socket") or ""
        return recorded if recorded.startswith("/") else _callers_socket()

    def snapshot(self, server: str) -> Snapshot:
        def look() -> Snapshot | None:
            try:
                return Snapshot(
                    [_pane(row) for row in self._ask(server, "list-panes", "-a", "-F", _ROW_FORMAT)]
                )
            except NotRunning:
                return Snapshot(running=False)
            except RuntimeUnknown as error:
                if error.message.endswith("no current target"):
                    return Snapshot()  # a server with no session
                if error.message.endswith(("server exited unexpectedly", "lost server")):
                    return None  # it was ending just as we asked
                raise

        if (snapshot := wait_for(look, self.timeout)) is None:
            raise RuntimeUnknown(f"the tmux server at {server} keeps dropping the connection")
        return snapshot

    def bind(self, task: str, server: str, pane: Pane) -> Mapping[str, str]:
        return {
            "window": f"{pane.scope}:fm-{task}",
            "tmux_socket": server,
            "tmux_window_id": pane.container,
            "tmux_pane_id": pane.id,
        }

    def create(self, server: str, label: str, directory: Path, record: Record) -> Pane:
        session = self._session_for(server, record)
        Path(server).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            return self._open_window(server, session, label, directory)
        except Failed as error:
            # Another command made the session, or closed its last window, since we looked.
            if not re.search("duplicate session|can't find|no server|exited unexpectedly", error.message):
                raise
            return self._open_window(server, session, label, directory)

    def send(self, server: str, pane: Pane, data: bytes) -> None:
        # Copy mode would swallow the keys, and synchronize-panes would repeat them in a person's split.
        in_mode, synchronized = self._input_state(server, pane)
        before = ["copy-mode", "-q", "-t", pane.id, ";"] if in_mode else []
        after = []
        if synchronized:
            option = ["-p", "-t", pane.id, "synchronize-panes"]
            own_value = self._ask(server, "show-options", "-qv", *option)
            before += ["set-option", *option, "off", ";"]
            after = [";", "set-option", *([*option, *own_value] if own_value else ["-u", *option])]
        for start in range(0, len(data), _BYTES_PER_SEND):
            codes = data[start : start + _BYTES_PER_SEND].hex(" ").split()
            keys = ["-t", pane.id, "-H", *codes, *after]
            try:
                self._run(server, *before, "send-keys", *keys)
            except Failed as error:
                if not error.message.endswith("client is read-only"):
                    raise
                # 3.7 credits the keys to the latest client, which may be read-only. So name no real client.
                self._run(server, *before, "send-keys", "-c", "no client", *keys)

    def check_input(self, server: str, pane: Pane) -> None:
        self._input_state(server, pane)

    def paste(self, server: str, pane: Pane, text: str) -> None:
        self.check_input(server, pane)
        # Loaded apart, so that a text which was cut short is never pasted. A person's paste key takes only
        # unnamed buffers.
        name, target = f"fm-paste-{pane.id}", ["-t", pane.id]
        try:
            tmux(["-S", server, "load-buffer", "-b", name, "-"], self.timeout, stdin=text.encode())
            # In copy mode tmux would leave the brackets out.
            self._run(server, "copy-mode", "-q", *target, ";", "paste-buffer", "-dpr", "-b", name, *target)
        except RuntimeUnknown:
            with contextlib.suppress(RuntimeUnknown):
                self._run(server, "delete-buffer", "-b", name)
            raise

    def read(self, server: str, pane: Pane) -> str:
        return "\n".join(self._ask(server, "capture-pane", "-p", "-J", "-t", pane.id))

    def history(self, server: str, pane: Pane, lines: int, *, colour: bool = False) -> str:
        def captured(start: str) -> str:
            flags = "-pJe" if colour else "-pJ"
            return "\n".join(self._ask(server, "capture-pane", flags, "-S", start, "-t", pane.id))

        # tmux counts rows, and one line may take many.
        if len(last_lines(text := captured(f"-{lines}"), lines + 1).split("\n")) <= lines:
            text = captured("-")
        return last_lines(text, lines, colour=colour)

    def glance(self, server: str, panes: Sequence[Pane]) -> Mapping[str, str]:
        mark, deadline = os.urandom(8).hex(), time.monotonic() + self.timeout
        screens: dict[str, str] = {}
        for start in range(0, len(panes), _SCREENS_PER_CALL):
            ids = [pane.id for pane in panes[start : start + _SCREENS_PER_CALL]]
            words = " ; ".join(f"capture-pane -p -J -t {each} ; display-message -p {mark}" for each in ids)
            # If a pane has just closed, the call fails and its whole batch is left out.
            with contextlib.suppress(RuntimeUnknown):
                time_left = max(deadline - time.monotonic(), 0)
                lines = tmux(["-S", server, *words.split()], time_left, only_reads=True)
                screens.update(zip(ids, "\n".join(lines).split(mark), strict=False))
        return screens

    def close(self, server: str, pane: Pane) -> None:
        from fm_backend_tmux import windows

        windows.close_pane(windows.BoundedServer(server, self.timeout), pane.id)

    def attach_command(self, server: str, pane: Pane) -> Sequence[str]:
        inside = self.surrounds_caller() and _callers_socket() == server
        # -E: `update-environment` would copy this caller's variables into the session, for later tasks.
        return ["tmux", "-S", server, "switch-client" if inside else "attach-session", "-E", "-t", pane.id]

    def _run(self, server: str, *arguments: str) -> list[str]:
        return tmux(["-S", server, *arguments], self.timeout)

    def _ask(self, server: str, *arguments: str) -> list[str]:
        return tmux(["-S", server, *arguments], self.timeout, only_reads=True)

    def _input_state(self, server: str, pane: Pane) -> tuple[bool, bool]:
        """Return whether the pane is in copy mode, and is synchronized. Raise if it takes no keys."""
        state = "#{pane_in_mode} #{pane_synchronized} #{pane_input_off}\t#{version}"
        answer = " ".join(self._ask(server, "display-message", "-p", "-t", pane.id, state))
        reply, _, version = answer.partition("\t")
        _require_supported(version)
        if not re.fullmatch(r"\d+ [01] [01]", reply):
            raise RuntimeUnknown(f"tmux has no pane {pane.id}")
        in_mode, synchronized, input_off = (word != "0" for word in reply.split())
        if input_off:
            raise RuntimeUnknown(f"input to tmux pane {pane.id} is off; `tmux select-pane -e` turns it on")
        return in_mode, synchronized

    def _session_for(self, server: str, record: Record) -> str:
        session, colon, _ = (record.window or record.get("fm_abandoned", "")).rpartition(":")
        if named := (colon and session) or self.settings.get("session"):
            return str(named)
        own_pane = os.environ.get("TMUX_PANE")
        if own_pane and self.surrounds_caller() and _callers_socket() == server:
            for pane in self.snapshot(server).panes:
                if pane.id == own_pane and pane.scope:
                    return pane.scope
        return DEFAULT_SESSION

    def _open_window(self, server: str, session: str, label: str, directory: Path) -> Pane:
        from fm_backend_tmux import windows

        before = self.snapshot(server)
        sessions = self._session_ids(server) if before.panes else {}
        if session not in sessions:
            session = re.sub("[.:]", "_", session)  # as tmux itself spells it before 3.7
        limit = self.timeout if before.running else self.timeout * _START_PATIENCE
        maker = windows.BoundedServer(server, limit)
        if session in sessions:
            pane_id = windows.open_window(maker, sessions[session], label, directory)
        else:
            pane_id = windows.open_session(maker, session, label, directory, first=not before.running)

        # The user's hooks may have renamed the window, split it, or brought an older pane into it.
        in_window = [_pane(row) for row in self._ask(server, "list-panes", "-t", pane_id, "-F", _ROW_FORMAT)]
        if not (pane := next((each for each in in_window if each.id == pane_id), None)):
            raise RuntimeUnknown(f"tmux does not list the pane that it opened: {pane_id[:200]!r}")
        windows.keep_label(maker, pane.container, label)
        known = {pane_id, *(each.id for each in before.panes)}
        for split in in_window:
            if split.id not in known:
                windows.close_pane(maker, split.id)
        return pane._replace(label=label)

    def _session_ids(self, server: str) -> dict[str, str]:
        """Each session's id, by its name."""
        rows = self._ask(server, "list-sessions", "-F", f"#{{session_id}} {_one_line('session_name')}")
        return {name: session_id for session_id, _, name in (row.partition(" ") for row in rows)}


def _callers_socket() -> str:
    """The socket that a plain `tmux` would use."""
    if inside := os.environ.get("TMUX", "").rsplit(",", 2)[0]:
        return os.path.abspath(inside)
    folder = os.environ.get("TMUX_TMPDIR", "")
    return f"{os.path.realpath(folder if os.path.isdir(folder) else '/tmp')}/tmux-{os.getuid()}/default"


def _require_supported(version: str) -> None:
    """Refuse a server older than 3.2. A name such as `next-3.6` or `openbsd-7.4` is let through."""
    if (number := re.match(r"(\d+)\.(\d+)", version)) and (int(number[1]), int(number[2])) < (3, 2):
        raise TooOld(version)


def _pane(row: str) -> Pane:
    if not (match := _ROW.fullmatch(row)):
        raise RuntimeUnknown(f"tmux printed a row that cannot be read: {row[:200]!r}")
    pane, window, pid, dead, session, name = match.groups()
    return Pane(pane, window, name, session, pid=int(pid) if pid and dead == "0" else None, dead=dead == "1")


@hookimpl
def fm_backend() -> type[Backend]:
    return TmuxBackend
