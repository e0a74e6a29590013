"""Typing the prompt into an agent that cannot take it as an argument. The journal lets a rerun finish."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable

from controlplane.agents.settling import Idleness
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError
from controlplane.harnesses.harness import Harness
from controlplane.hookspecs import Pane
from controlplane.processes.table import Process
from controlplane.processes.terminal import Terminal
from controlplane.text import printable
from controlplane.waiting import wait_for

_ENTER_PRESSES = 3
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class DialogShown(Exception):
    """The argument names it. Any key might answer it."""


class Typist:
    def __init__(self, task: Transaction, harness: Harness, pane: Pane, agent: Process) -> None:
        self._task = task
        self._harness = harness
        self._pane = pane
        self._agent = agent

    def deliver(self) -> None:
        """Type and submit the journal's prompt, or raise `DialogShown`."""
        task = self._task
        pending = task.journal.state["typing"] or {}
        if pending.get("entered"):
            # A killed command was about to press Enter, or had. One more does nothing to an empty box.
            if self._harness.activity(self._screen()) != "blocked":
                self._send(b"\r")
            return
        # Where a killed command got as far as noting the screen, a changed one shows that it typed too.
        if pending.get("before") in (None, _digest(self._screen())):
            if not self._settles(self._harness.is_ready, task.context.limits.launch_wait):
                raise self._undelivered("showed no input box")
            pending = {**pending, "before": _digest(self._screen())}
            task.stage("prompt", typing=pending)
            self._send(_keys_for(pending["text"]))
        if not self._settles(lambda screen: _digest(screen) != pending["before"]):
            raise self._undelivered("did not show what was typed")
        task.stage("prompt", typing={**pending, "entered": True})
        # A program that is still busy with the text may swallow an Enter.
        if not any(self._submits() for _ in range(_ENTER_PRESSES)):
            raise self._undelivered("did not react to Enter")

    def _submits(self) -> bool:
        before = self._screen()
        if self._harness.activity(before) == "blocked":
            raise self._undelivered("asks a question that Enter would answer")
        self._send(b"\r")
        try:
            return wait_for(lambda: self._screen() != before, self._task.context.limits.settle_wait)
        except DialogShown:
            return True

    def _settles(self, wanted: Callable[[str], bool], timeout: float | None = None) -> bool:
        """Wait for such a screen, and then for the agent to have read its input and come to rest."""
        limits, terminal = self._task.context.limits, Terminal(self._agent.tty)
        timeout = min(limits.settle_wait * 4, limits.launch_wait) if timeout is None else timeout
        if not wait_for(lambda: wanted(self._screen()), timeout, longest_pause=limits.poll * 4):
            return False
        idleness = Idleness(self._agent)
        wait_for(lambda: idleness.lasted() and not terminal.unread_bytes, limits.settle_wait)
        return wait_for(lambda: wanted(self._screen()), limits.settle_wait)

    def _screen(self) -> str:
        screen = self._task.view.screen(self._pane) or ""
        self._require_listening()
        if dialog := self._harness.dialog_on(screen):
            raise DialogShown(dialog)
        return screen

    def _send(self, keys: bytes) -> None:
        self._screen()
        self._task.backend.send(self._task.view.server, self._pane, keys)

    def _require_listening(self) -> None:
        now = self._agent.again()
        if now is None or not now.in_foreground or now.suspended:
            raise self._undelivered("ended or left the foreground")

    def _undelivered(self, cause: str) -> ControlError:
        return ControlError("prompt_undelivered", f"{self._harness.name} did not get its prompt: it {cause}")


def _keys_for(text: str) -> bytes:
    """One line is typed. More are pasted, so that no line break submits; nothing in them is a key."""
    lines = [
        _CONTROLS.sub(lambda found: printable(found[0]), line)
        for line in re.split(r"\r?\n", text.expandtabs(4))
    ]
    keys = "\r".join(lines).encode()
    return keys if len(lines) == 1 else b"\x1b[200~%b\x1b[201~" % keys


def _digest(screen: str) -> int:
    return zlib.crc32(screen.encode(errors="replace"))
