"""The Orca backend. A label is a worktree's name, because programs overwrite a terminal's title. A pane is
a terminal, and a server is the app's user-data folder."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from controlplane.sdk import (
    Address,
    Backend,
    ControlError,
    Home,
    Malformed,
    OwnedWorktree,
    Pane,
    Record,
    Refusal,
    RuntimeUnknown,
    Snapshot,
    Unproven,
    bracketed,
    hookimpl,
    last_lines,
    required_field,
    wait_for,
)
from fm_backend_orca import terminals, worktrees
from fm_backend_orca.cli import Declined, Orca, callers_data_folder, find_command, unexpected

_START_WAIT = 60
_STARTUP_TERMINAL_WAIT = 3
_MOST_LINES = 2000  # the most that Orca reads back
_PROMPTS = ("\u276f", "\u203a", "\u00bb")
_SOCKET_IS_DEAD = ("not_running", "stale_bootstrap")


class OrcaBackend(Backend):
    name = "orca"
    contract = 1
    title = "Orca"
    opaque_ids = False
    endpoint_keys = ("terminal",)
    unsendable = b"\0"  # the text is an argument
    setting_types = MappingProxyType({"command": str})
    nesting = 10

    def __init__(self, home: Home, settings: Mapping[str, Any], timeout: float) -> None:
        super().__init__(home, settings, timeout)
        self._heads: dict[str, terminals.Heads] = {}
        self._names: dict[str, dict[str, str]] = {}  # each server's worktree names, as last listed
        self._fresh: dict[str, str | None] = {}  # the terminal for each worktree that we made
        self._closed: dict[str, int | None] = {}  # the pid of each terminal that we closed

    def runtime_version(self) -> str | None:
        if not find_command(self.settings.get("command")):
            return None
        with contextlib.suppress(RuntimeUnknown):
            return str(self._orca(callers_data_folder()).status().get("appVersion") or "unknown")
        return "unknown"

    def surrounds_caller(self) -> bool:
        return bool(os.environ.get("ORCA_TERMINAL_HANDLE") or os.environ.get("ORCA_PANE_KEY"))

    def validate(self, task: str, record: Record) -> Address:
        if record.exact("terminal") is None:
            raise Malformed(f"missing terminal in {record.path}; cannot close Orca endpoint")
        if record.exact("orca_worktree_id") is None:
            raise Malformed(f"missing orca_worktree_id in {record.path}; cannot remove Orca worktree")
        if record.window != f"fm-{task}":
            raise Malformed
        if "orca_user_data" in record:
            required_field(record, "orca_user_data", "/.+")
        handle = required_field(record, "terminal")
        worktree = required_field(record, "orca_worktree_id", worktrees.WORKTREE_ID)
        return Address(self.server_for(record), handle, handle, worktree)

    def server_for(self, record: Record) -> str:
        recorded = record.exact("orca_user_data") or ""
        return recorded if recorded.startswith("/") else callers_data_folder()

    def snapshot(self, server: str) -> Snapshot:
        orca = self._orca(server)
        status = orca.status()
        if status["state"] in _SOCKET_IS_DEAD and not status["reachable"]:
            return Snapshot(running=False)
        if status["state"] != "ready" or not status["reachable"]:
            raise RuntimeUnknown(f"Orca is not ready: its state is '{status['state']}'")
        listed = list(terminals.listed(orca))
        names = self._names[server] = {worktree.id: worktree.name for worktree in worktrees.listed(orca)}
        pids = self._heads.setdefault(server, terminals.Heads()).pids(orca, listed)
        panes = []
        for terminal in listed:
            pane = Pane(
                terminal.handle, terminal.worktree, names.get(terminal.worktree, ""), pid=pids.get(terminal)
            )
            dead = not pane.pid and pane.label.startswith("fm-") and terminals.has_exited(orca, pane.id)
            # Orca may go on listing one that was closed, and need not admit that it has exited.
            if not (pane.id in self._closed and (dead or terminals.has_ended(self._closed[pane.id]))):
                panes.append(pane._replace(dead=dead))
        return Snapshot(panes)

    def prove(self, address: Address, labels: Sequence[str], snapshot: Snapshot) -> Pane:
        pane = super().prove(address, labels, snapshot)
        # A worktree with no terminal has no pane in the snapshot.
        if list(self._names.get(address.server, {}).values()).count(pane.label) > 1:
            raise Unproven(f"more than one worktree has the name '{pane.label}'")
        return pane

    def bind(self, task: str, server: str, pane: Pane) -> Mapping[str, str]:
        return {"window": f"fm-{task}", **_worktree_fields(server, pane.container), "terminal": pane.id}

    def start(self, server: str, record: Record) -> None:
        try:
            self._orca(server).call("open", timeout=_START_WAIT)
            if not wait_for(lambda: self._orca(server).status()["state"] == "ready", _START_WAIT):
                raise RuntimeUnknown(f"it was not ready within {_START_WAIT} s")
        except RuntimeUnknown as error:
            raise ControlError(
                "runtime_not_started",
                f"cannot start Orca: {error.message}",
                next_step="open the Orca app, then run this again",
            ) from None

    def create(self, server: str, label: str, directory: Path, record: Record) -> Pane:
        if not (worktree := record.exact("orca_worktree_id")):
            raise ControlError(
                "unsupported", f"Orca opens terminals only in its own worktrees, not {directory}"
            )
        handle = self._fresh.pop(worktree, None) or self._open_terminal(server, worktree, label)

        def started() -> Pane | None:
            return next(
                (pane for pane in self.snapshot(server).panes if pane.id == handle and pane.pid), None
            )

        if not (pane := wait_for(started, 2 * self.timeout, longest_pause=0.5)):
            raise RuntimeUnknown(
                f"Orca opened terminal {handle}, but shows no process on this machine for it"
            )
        return pane

    def check_input(self, server: str, pane: Pane) -> None:
        orca = self._orca(server)
        if orca.on_terminal("show", "terminal", pane.id).get("writable") is False:
            raise RuntimeUnknown(f"Orca terminal {pane.id} does not take input now")
        # Only a send shows that a phone has locked the terminal. Orca checks that even for an empty text.
        with contextlib.suppress(Declined):
            if orca.on_terminal("send", "send", pane.id).get("accepted") is False:
                raise RuntimeUnknown(f"Orca terminal {pane.id} does not take input while a phone drives it")

    def send(self, server: str, pane: Pane, data: bytes) -> None:
        orca = self._orca(server)
        # Text and --enter in one call would be pasted as a prompt, by rules of Orca's own.
        for piece in filter(None, re.split("(\r)", data.decode())):
            receipt = orca.on_terminal(
                "send", "send", pane.id, "--enter" if piece == "\r" else f"--text={piece}"
            )
            if receipt.get("accepted") is not True:
                reason = receipt.get("refusedReason") or "no reason given"
                raise RuntimeUnknown(f"Orca did not accept input for terminal {pane.id}: {reason}")

    def paste(self, server: str, pane: Pane, text: str) -> None:
        for piece in bracketed(text):
            self.send(server, pane, piece.encode())

    def read(self, server: str, pane: Pane) -> str:
        try:
            reply = self._orca(server).on_terminal("read", "terminal", pane.id, "--screen")
        except Declined as error:
            if not error.too_old:
                raise
            reply = self._orca(server).on_terminal("read", "terminal", pane.id)  # older: the output stream
        return _text(reply)

    def history(self, server: str, pane: Pane, lines: int, *, colour: bool = False) -> str:
        # Beyond the screen Orca has only the stream of output, with whatever was painted over.
        if len((text := last_lines(self.read(server, pane), lines)).split("\n")) >= lines:
            return text
        limit = f"--limit={min(lines + 1, _MOST_LINES)}"  # the last may be empty
        return last_lines(_text(self._orca(server).on_terminal("read", "terminal", pane.id, limit)), lines)

    def glance(self, server: str, panes: Sequence[Pane]) -> Mapping[str, str]:
        from concurrent.futures import ThreadPoolExecutor

        def screen(pane: Pane) -> str | None:
            with contextlib.suppress(RuntimeUnknown):
                if (left := deadline - time.monotonic()) > 0:
                    # Not the stream that an older Orca gives: it still holds what has been painted over.
                    orca = Orca(server, self.settings.get("command"), left)
                    reply = orca.on_terminal("read", "terminal", pane.id, "--screen")
                    return _text(reply) if reply.get("source") == "screen" else None
            return None

        deadline = time.monotonic() + self.timeout
        with ThreadPoolExecutor(4) as pool:
            screens = zip(panes, pool.map(screen, panes), strict=True)
            return {pane.id: text for pane, text in screens if text is not None}

    def close(self, server: str, pane: Pane) -> None:
        try:
            self._orca(server).on_terminal("close", "close", pane.id)
        except Declined as error:
            # After the last two the tab is closed, and `snapshot` sees for itself whether its shell ends.
            closed = ("terminal_exited", "terminal_gone", "terminal_stop_unverifiable", "terminal_stop_live")
            if error.reason not in closed:
                raise
        self._closed[pane.id] = pane.pid

    def attach_command(self, server: str, pane: Pane) -> Sequence[str]:
        command = self._orca(server).command
        return [
            "env",
            f"ORCA_USER_DATA_PATH={server}",
            command,
            "terminal",
            "switch",
            f"--terminal={pane.id}",
        ]

    def find_worktree(self, server: str, label: str, record: Record) -> OwnedWorktree | None:
        if recorded := record.exact("orca_worktree_id"):
            found = worktrees.with_id(self._orca(server), recorded)
        else:
            found = worktrees.with_name(self._orca(server), record.project, label)
        if found and label not in (found.name, found.path.name):
            raise Refusal(
                "worktree_foreign",
                f"Orca worktree {found.id} is named '{found.name}', not '{label}'",
                next_step=f"if it is this task's, rename it to {label} in Orca",
            )
        return OwnedWorktree(found.path, _worktree_fields(server, found.id)) if found else None

    def create_worktree(self, server: str, label: str, base: str, record: Record) -> OwnedWorktree:
        worktree, default_tabs = worktrees.create(self._orca(server), record.project, label, base)
        self._fresh[worktree.id] = self._sole_terminal(server, worktree.id, label, default_tabs)
        return OwnedWorktree(worktree.path, _worktree_fields(server, worktree.id))

    def remove_worktree(self, server: str, record: Record) -> None:
        if not (recorded := record.exact("orca_worktree_id")):
            raise Refusal("worktree_foreign", f"missing orca_worktree_id in {record.path}")
        worktrees.remove(self._orca(server), recorded, record.worktree)

    def _orca(self, server: str) -> Orca:
        return Orca(server, self.settings.get("command"), self.timeout)

    def _sole_terminal(self, server: str, worktree: str, label: str, default_tabs: int) -> str | None:
        """Leave one terminal in a worktree that was made just now. Another would later block the teardown."""
        orca, expected = self._orca(server), max(default_tabs, 1)

        def all_open() -> list[str]:
            handles = [row.handle for row in terminals.listed(orca) if row.worktree == worktree]
            return handles if len(handles) >= expected else []

        there = wait_for(all_open, _STARTUP_TERMINAL_WAIT * expected) or []
        if len(there) != expected:
            return None  # one of them may be a person's
        if not default_tabs:
            return there[0]
        own = self._open_terminal(server, worktree, label)  # a default tab may run a command
        for handle in there:
            self.close(server, Pane(handle, worktree, label))
        return own

    def _open_terminal(self, server: str, worktree: str, label: str) -> str:
        flags = (f"--worktree=id:{worktree}", f"--title={label}")
        match reply := self._orca(server).call("terminal create", *flags, timeout=3 * self.timeout):
            case {"terminal": {"handle": str(handle), "worktreeId": echoed}} if echoed == worktree:
                return handle
        raise unexpected("terminal create", reply)


def _text(reply: Mapping[str, Any]) -> str:
    if not isinstance(lines := reply.get("tail"), list):
        raise unexpected("terminal read", reply)
    lines = list(map(str, lines))
    if draft := reply.get("draft"):
        # Orca cuts the draft out of the agent's box, and leaves the prompt alone on its line.
        if prompts := [number for number, line in enumerate(lines) if line in _PROMPTS]:
            lines[prompts[-1]] += f" {draft}".replace("\n", "\n  ")
        else:
            lines.append(str(draft))
    return "\n".join(lines)


def _worktree_fields(server: str, worktree: str) -> dict[str, str]:
    return {"orca_worktree_id": worktree, "orca_user_data": server}


@hookimpl
def fm_backend() -> type[Backend]:
    return OrcaBackend
