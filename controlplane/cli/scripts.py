"""`fm-fleet completion`."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources import files

from controlplane.context import Context
from controlplane.outcome import Outcome
from controlplane.verbs.request import HomeRequest, Result, option

_SHELLS = ("bash", "zsh", "fish")


@dataclass(frozen=True)
class Completion(HomeRequest[Result]):
    """Print the completion script of a shell."""

    shell: str = option(", ".join(_SHELLS), "shell", choices=_SHELLS, positional=True, required=True)

    def run(self, context: Context) -> Outcome:
        text = (files("controlplane.cli") / "completions" / f"fm.{self.shell}").read_text("utf-8")
        return Outcome(text.splitlines(), {"shell": self.shell, "script": text})
