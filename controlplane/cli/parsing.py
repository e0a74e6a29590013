"""What the four command lines have in common."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from controlplane.errors import USAGE, ControlError

EFFORTS = ("low", "medium", "high", "xhigh", "max", "ultra", "default")


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and raises `ControlError` where argparse would exit."""

    def __init__(self, prog: str, **settings: Any) -> None:
        settings.setdefault("formatter_class", _Formatter)
        super().__init__(prog, allow_abbrev=False, **settings)
        self.bad_option_status = USAGE
        self.add_argument(
            "--version", action="store_true", default=argparse.SUPPRESS, help="print the version"
        )
        self.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
        )

    def add_dry_run(self) -> None:
        self.add_argument("--dry-run", action="store_true", help="list the steps and change nothing")

    def add_launch_options(self) -> None:
        self.add_argument("--harness", metavar="H", help="the agent program, such as claude or codex")
        self.add_argument("--model", metavar="M", help="its model, or 'default'")
        self.add_argument("--effort", metavar="E", help=", ".join(EFFORTS))

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_intermixed_args(self._with_values_joined(argv))
        if unknown:
            self.error(f"unexpected argument '{unknown[0]}'")
        for name, value in vars(arguments).items():
            if value == "" and name in ("harness", "model", "effort", "backend", "base", "worktree", "brief"):
                self.error(f"--{name} requires a non-empty value")
        if getattr(arguments, "effort", None) not in (None, *EFFORTS):
            self.error(f"--effort must be one of {', '.join(EFFORTS)}")
        return arguments

    def error(self, message: str) -> NoReturn:
        raise self.misuse(message, self.bad_option_status)

    def misuse(self, message: str, status: int = USAGE, details: Sequence[str] = ()) -> ControlError:
        return ControlError(
            "usage",
            message,
            details=details,
            next_step=f"{self.prog} --help",
            exit_code=status,
            stage="usage",
        )

    def _with_values_joined(self, argv: Sequence[str]) -> list[str]:
        """Let a value, such as a note that is a list item, begin with one dash."""
        valued = {name for action in self._actions if action.nargs is None for name in action.option_strings}
        words, joined = iter(argv), []
        for word in words:
            if word in valued:
                value = next(words, "--")
                if value.startswith("--"):
                    self.error(f"{word} requires a value")
                word = f"{word}={value}"
            joined.append(word)
        return joined


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # A given width spares argparse an import of shutil, which is a tenth of the time of --help.
        super().__init__(prog, width=100, max_help_position=28)


def split_dashed_task(argv: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """Take a first word such as `-x` for the task, as its grammar allows. `--x` needs `--` before it."""
    if argv[:1] == ["--"] and len(argv) > 1:
        return argv[1], argv[2:]
    if argv and argv[0].startswith("-") and not argv[0].startswith("--") and argv[0] != "-h":
        return argv[0], argv[1:]
    return None, argv


def check_task_id(parser: Parser, task: str, status: int, *, capped: bool = True) -> None:
    from controlplane.store.home import LONGEST_TASK_ID, is_task_id

    if ":" in task:
        raise parser.misuse(
            f"'{task}' looks like an endpoint; this command takes an exact task id only", status
        )
    if not is_task_id(task) or (capped and len(task) > LONGEST_TASK_ID):
        rule = f"an id has up to {LONGEST_TASK_ID} of A-Z a-z 0-9 . _ - and does not begin with a dot"
        raise parser.misuse(f"'{task}' is not a valid task id", status, [rule])


def require_text(parser: Parser, option: str, value: str | None) -> None:
    """What goes into a brief has to be readable from there again."""
    try:
        (value or "").encode("utf-8")
    except UnicodeEncodeError:
        parser.error(f"{option} is not valid UTF-8")
