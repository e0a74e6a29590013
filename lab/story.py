"""Running commands in a sandbox while telling a reader what is done and what is seen."""

from __future__ import annotations

import shlex
import sys
import textwrap

from controlplane.testing import Result, Sandbox


class Story:
    """Tells what is done, and stops at the first thing that is not as told."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.checks = 0
        self._chapters = 0

    def chapter(self, text: str) -> None:
        self._chapters += 1
        heading = textwrap.fill(f"{self._chapters}. {text}", 100, subsequent_indent="   ")
        print(f"\n\x1b[1m{heading}\x1b[0m" if sys.stdout.isatty() else f"\n{heading}", flush=True)

    def command(self, *argv: str, status: int = 0) -> Result:
        self.tell(f"$ {shlex.join(argv)}")
        result = self.sandbox.run(*argv, cwd=self.sandbox.project)
        self.quote(result.stderr + result.stdout)
        if result.status != status:
            raise AssertionError(f"{argv[0]} exited with status {result.status}, not {status}")
        return result

    def tell(self, line: str) -> None:
        print(f"   {line}", flush=True)

    def quote(self, output: str) -> None:
        print(textwrap.indent(output.replace(str(self.sandbox.root), "…"), "     "), end="", flush=True)

    def check(self, claim: str, holds: object, seen: object = None) -> None:
        """`seen` is shown if the claim does not hold."""
        if not holds:
            raise AssertionError(f"it is not true that {claim}{'' if seen is None else f': {seen}'}")
        self.checks += 1
        self.tell(f"ok: {claim}")

    def check_same(self, claim: str, found: object, wanted: object) -> None:
        self.check(claim, found == wanted, f"found {found}, and wanted {wanted}")
