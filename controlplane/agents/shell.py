"""Getting a pane's shell to an empty prompt."""

from __future__ import annotations

import time
from collections.abc import Sequence

from controlplane.agents.launcher import runs
from controlplane.endpoints.transaction import Transaction
from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Pane
from controlplane.processes.shells import (
    START_UP_SECONDS,
    has_line_editor,
    is_interactive_shell,
    terminal_heads,
)
from controlplane.processes.table import Process, ProcessTable, children_of, read_process
from controlplane.processes.terminal import Terminal
from controlplane.waiting import wait_for

CTRL_C = b"\x03"
# A shell that has a line editor but sits idle this long without it has the editor turned off.
_NO_EDITOR_SECONDS = 3
_ECHO_SECONDS = 0.25


class PaneShell:
    """The shell in the foreground of a pane, which need not be the pane's first one."""

    def __init__(self, txn: Transaction, pane: Pane, root: Process) -> None:
        self._txn = txn
        self._pane = pane
        self._root = root
        self._terminal = Terminal(root.tty)
        self._idle_since: float | None = None

    def require_free(self, agents: Sequence[Process]) -> None:
        """Refuse if a person's program has the foreground. The task's own agents will be stopped."""
        groups = {agent.group for agent in agents}
        guard = self._txn.home.guard_path(self._txn.task_id)

        def free() -> bool:
            leader = self._leader()
            ours = self._root.group in groups or self._now().foreground in groups
            # The guard ends by itself, and a launch waits for the prompt.
            return ours or bool(leader and (is_interactive_shell(leader) or runs(leader.argv, guard)))

        # A prompt's own helpers have the foreground for a moment; an rc file's may have it for longer.
        used = self._root.pin == self._txn.view.last_proven.root
        young = 0 if used else self._root.started_at + START_UP_SECONDS - time.time()
        if not wait_for(free, min(max(young, 1), self._txn.context.limits.launch_wait)):
            raise self._occupied()

    def wait_for_prompt(self) -> Process:
        limits = self._txn.context.limits
        shell = wait_for(self._shell_at_prompt, limits.launch_wait, longest_pause=limits.poll)
        if shell:
            return shell
        if (leader := self._leader()) and is_interactive_shell(leader):
            cause = f"the shell in pane {self._pane.id} showed no prompt within {limits.launch_wait:g} s"
            raise ControlError("shell_not_ready", cause)
        raise self._occupied()

    def clear_line(self) -> None:
        """Drop whatever was typed, with a Ctrl+C that is sent alone and seen to take effect.

        Ctrl+U would leave a continuation line pending, and a Ctrl+C in the same write as the next line can
        let the half line run.
        """
        # An editor that gets the signal between two reads acts on it only at the next key, and one with
        # nothing to drop may show nothing. So if the screen stays the same, a second Ctrl+C settles it.
        for _ in range(2):
            if self._interrupt(self.wait_for_prompt()):
                return

    def has_dropped_input(self) -> bool:
        """Whether it is idle at a prompt with nothing left to read, so that a line sent earlier is lost."""
        shell = self._shell_at_prompt()
        return shell is not None and not self._terminal.unread_bytes and not _runs_a_child(shell)

    def _interrupt(self, shell: Process) -> bool:
        txn = self._txn
        if has_line_editor(shell):
            self._terminal.allow_signals()
        else:
            self._terminal.make_sane()
        screen, wakeups = txn.view.screen(self._pane), shell.wakeups
        txn.backend.send(txn.view.server, self._pane, CTRL_C)
        if not wait_for(lambda: shell.wakeups != wakeups, max(txn.context.limits.settle_wait, 1)):
            raise ControlError(
                "shell_not_ready", f"the shell in pane {self._pane.id} did not react to Ctrl+C"
            )
        self.wait_for_prompt()
        if screen is None:
            return False
        echoed = wait_for(lambda: txn.view.screen(self._pane) != screen, _ECHO_SECONDS)
        self.wait_for_prompt()
        return echoed

    def _shell_at_prompt(self) -> Process | None:
        shell = self._leader()
        if shell is None or not shell.asleep or not is_interactive_shell(shell):
            self._idle_since = None
            return None
        editor = has_line_editor(shell)
        if editor and self._terminal.is_raw:
            return shell
        if _runs_a_child(shell):
            self._idle_since = None
            return None
        self._idle_since = self._idle_since or time.monotonic()
        return None if editor and time.monotonic() - self._idle_since < _NO_EDITOR_SECONDS else shell

    def _now(self) -> Process:
        if (root := self._root.again()) is None:
            raise ControlError("endpoint_lost", f"pane {self._pane.id} closed before the agent could start")
        # A runtime may report the pane before its first process has been given the terminal.
        head = terminal_heads(root, children_of)[-1]
        self._terminal = Terminal(head.tty)
        return head

    def _leader(self) -> Process | None:
        return read_process(self._now().foreground)

    def _occupied(self) -> Refusal:
        group = self._now().foreground
        program = next((process for process in ProcessTable.scan() if process.group == group), None)
        return Refusal(
            "foreground_busy",
            f"{program or 'a program'} is in the foreground of the pane of task {self._txn.task_id}",
            details=[f"it runs: {' '.join(program.argv)[:200]}"] if program else [],
            next_step="quit that program, then run this command again from another terminal",
        )


def _runs_a_child(shell: Process) -> bool:
    return any(child.group == shell.group for child in children_of(shell))
