"""The errors that reach users. Anything else that escapes a verb is a bug."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from controlplane.next_steps import Command

USAGE = 2
GATE = 3


class ControlError(Exception):
    """A failure with a stable `code`, a one-line cause, and the command to run next."""

    prefix = "error"
    #: Whether `--hand-back` would send it to the task's agent.
    mendable = False

    def __init__(
        self,
        code: str,
        message: str,
        *,
        details: Iterable[str] = (),
        next_step: str | Command | None = None,
        exit_code: int = 1,
        stage: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = list(details)
        self._next_step = next_step
        self.exit_code = exit_code
        self.stage = stage
        #: What had been done before it.
        self.changes: list[str] = []

    @property
    def next_step(self) -> str | None:
        return str(self._next_step) if self._next_step else None

    @next_step.setter
    def next_step(self, step: str | Command | None) -> None:
        self._next_step = step

    def suggest(self, step: str | Command) -> None:
        """Make this the next step, unless there is one."""
        self._next_step = self._next_step or step

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can be pickled, whatever arguments a subclass takes."""
        return Exception.__new__, (type(self), self.message), vars(self)

    def describe(self) -> dict[str, Any]:
        """The `error` of the JSON output."""
        return {
            "code": self.code,
            "stage": self.stage or "check",
            "message": self.message,
            "details": self.details,
            "next": self.next_step or "put that right, then run this command again",
            **({"command": list(self._next_step.words)} if isinstance(self._next_step, Command) else {}),
            **({"mendable": True} if self.mendable else {}),
        }


class Refusal(ControlError):
    """A safety check said no."""

    prefix = "REFUSED"


class RuntimeUnknown(ControlError):
    """A runtime hung, failed or gave an odd reply. It says nothing about what exists there."""

    def __init__(self, cause: str) -> None:
        super().__init__("runtime_unreachable", cause)


class Malformed(Exception):
    """A record's backend fields are missing or disagree.

    The argument, if any, replaces the standard wording of the refusal.
    """


class Unproven(Exception):
    """A link of the label proof failed. The argument says which."""


def as_control_error(error: BaseException) -> ControlError:
    """Word any exception for a user."""
    if isinstance(error, ControlError):
        return error
    if isinstance(error, KeyboardInterrupt):
        step = str(error) or "run this command again"  # a verb that must not be repeated gives its own
        return ControlError("interrupted", "interrupted", next_step=step, exit_code=130)
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return ControlError("io_error", f"{place}{error.strerror or error}")
    return ControlError(
        "internal_error",
        f"unexpected {type(error).__name__}: {error}",
        next_step="run it again with FM_DEBUG=1 for a traceback, and report it",
    )


def preserving(code: str, text: str, *details: str, next_step: str | Command | None = None) -> Refusal:
    """A refusal in firstmate's words."""
    message = f"{text}; preserving task state."
    return Refusal(code, message, details=details, next_step=next_step, stage="validate")


def misuse(message: str, *details: str, next_step: str | Command | None = None) -> ControlError:
    return ControlError(
        "usage", message, details=details, next_step=next_step, exit_code=USAGE, stage="usage"
    )


def print_traceback() -> None:
    """Of the exception that is being handled, if FM_DEBUG asks for it."""
    if os.environ.get("FM_DEBUG"):
        import traceback

        traceback.print_exc()
