"""What stops a landing and can be mended by the task's own agent."""

from __future__ import annotations

from collections.abc import Sequence

from controlplane.errors import Refusal
from controlplane.programs import Finished

LINES_SHOWN = 20
MEND_FOR_THE_HOOK = "Mend what the hook complains of, and commit. Do not skip or change the hook."


class Mendable(Refusal):
    """A conflict, a failed check or a hook that refused. `wanted` tells the agent what to do about it."""

    mendable = True

    def __init__(self, code: str, message: str, details: Sequence[str], wanted: str) -> None:
        super().__init__(code, message, details=details)
        self.wanted = wanted

    @property
    def for_the_agent(self) -> str:
        quoted = [f"    {line}" for line in self.details]
        text = "\n".join([f"Your work could not land: {self.message}", "", *quoted, "", self.wanted])
        return text.encode(errors="surrogateescape").decode(
            errors="backslashreplace"
        )  # a file's name may be any bytes


def conflict(other: str, files: Sequence[str], *, rebasing: bool = False) -> Mendable:
    how = f"rebase onto {other}" if rebasing else f"merge {other} into your branch"
    details = [f"conflict: {path}" for path in files[:LINES_SHOWN]]
    wanted = f"Commit your work, {how}, resolve the conflicts, and commit again."
    return Mendable("conflict", f"the task conflicts with {other}", details, wanted)


def refused_by_git(what: str, done: Finished) -> Mendable:
    """With the end of what git and its hooks have said."""
    said = done.stdout.decode(errors="replace").strip().splitlines()[-LINES_SHOWN:]
    return Mendable("git_failed", f"git would not {what}: exit status {done.status}", said, MEND_FOR_THE_HOOK)
