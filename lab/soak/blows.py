"""Cutting a command short, by `kill -9` or by Ctrl+C. A blow is set up inside the process that times it."""

from __future__ import annotations

import os
import random
import signal
import sys
from collections.abc import Callable
from typing import Literal, NamedTuple

# The audit events that come just before a change to the world.
_EFFECTS = {"subprocess.Popen", "socket.connect"} | {
    f"os.{name}" for name in ("kill", "link", "mkdir", "remove", "rename", "rmdir", "symlink")
}


class Blow(NamedTuple):
    kind: Literal["kill", "Ctrl+C", "kill of its worker"]
    effect: int = 0  # it comes just before this one, counted from 1
    seconds: float = 0  # or this long after that one, or after the start
    in_worker: bool = False  # whether the effects are counted in each of the command's workers

    def __str__(self) -> str:
        effect = f"effect {self.effect}{' of a worker' * self.in_worker}" if self.effect else "the start"
        return f"{self.kind} {f'{self.seconds} s after' if self.seconds else 'at'} {effect}"

    def set_up(self, command: int) -> None:
        """`command` is the pid of the command, which leads a process group as it would in a shell."""

        def strike(*_: object) -> None:
            if self.kind == "Ctrl+C":
                os.killpg(command, signal.SIGINT)
            else:
                os.kill(command if self.kind == "kill" else os.getpid(), signal.SIGKILL)

        def start_timer() -> None:
            signal.setitimer(signal.ITIMER_REAL, self.seconds)

        # Unhandled, SIGALRM ends a process as SIGKILL does, and the kernel picks the instant.
        # The handler is set here, since an effect may come in a thread, which may not set one.
        kills_itself = self.kind == "kill" and not self.in_worker
        signal.signal(signal.SIGALRM, signal.SIG_DFL if kills_itself else strike)
        if self.effect:
            _at_effect(self.effect, start_timer if self.seconds else strike)
        else:
            start_timer()


def draw(dice: random.Random, effects: int, *, has_workers: bool) -> Blow:
    """A timer mostly strikes during a wait, so most blows come between two effects instead."""
    blow = Blow("Ctrl+C" if dice.random() < 0.4 else "kill")
    if dice.random() < 0.25:
        return blow._replace(seconds=round(dice.uniform(0.01, 0.1 + effects / 100), 3))
    if has_workers and dice.random() < 0.2:
        blow = Blow("kill of its worker")
    # What Ctrl+C leaves also depends on whether a program has just been started.
    late = round(dice.uniform(0.001, 0.01), 4) if blow.kind == "Ctrl+C" and dice.random() < 0.6 else 0
    return blow._replace(effect=dice.randint(1, effects), seconds=late, in_worker=has_workers)


def _at_effect(left: int, act: Callable[[], None]) -> None:
    pid = os.getpid()

    def count(event: str, _arguments: object) -> None:
        nonlocal left
        if event in _EFFECTS and os.getpid() == pid:
            left -= 1
            if left == 0:
                act()

    sys.addaudithook(count)
