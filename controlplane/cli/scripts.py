"""`fm-fleet completion`."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources import files

from controlplane.context import Context
from controlplane.results import (
    Result,
)
from controlplane.verbs.request import HomeRequest, option

_SHELLS = ("bash", "zsh", "fish")


class Script(Result):
    shell: str
    script: str


@dataclass(frozen=True)
class Completion(HomeRequest[Script]):
    """Print the completion script of a shell."""

    shell: str = option(", ".join(_SHELLS), "shell", choices=_SHELLS, positional=True, required=True)

    def run(self, context: Context) -> Script:
        text = (files("controlplane.cli") / "completions" / f"fm.{self.shell}").read_text("utf-8")
        return Script(shell=self.shell, script=text)
