"""A next step that is a command to run. It stays words until it is shown."""

from __future__ import annotations

from typing import NamedTuple


class Command(NamedTuple):
    words: tuple[str, ...]

    def __str__(self) -> str:
        import shlex

        return shlex.join(self.words)

    def on(self, host: str | None) -> Command:
        return Command((*self.words, "--host", host)) if host else self


def control(task: str, *words: str) -> Command:
    return Command(("fm-control", *_named(task), *words))


def teardown(task: str, *words: str) -> Command:
    return Command(("fm-teardown", *_named(task), *words))


def fleet(*words: str) -> Command:
    return Command(("fm-fleet", *words))


def _named(task: str) -> tuple[str, ...]:
    return ("--", task) if task.startswith("--") else (task,)
