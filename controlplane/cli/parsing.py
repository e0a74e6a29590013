"""What the four command lines have in common."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from controlplane.errors import USAGE, ControlError

EFFORTS = ("low", "medium", "high", "xhigh", "max", "ultra", "default")


class HelpWanted(Exception):
    """Its text is what `--help` prints."""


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

    def add_host(self, meaning: str = "run this on that host, through ssh") -> None:
        self.add_argument("--host", action="append", metavar="NAME", help=meaning)

    def add_launch_options(self) -> None:
        self.add_argument("--harness", metavar="H", help="the agent program, such as claude or codex")
        self.add_model_options()

    def add_note_options(self) -> None:
        self.add_argument("--note", metavar="TEXT", help="a progress note for the new agent")
        self.add_argument(
            "--note-file",
            dest="note",
            type=_NoteFile,
            metavar="FILE",
            help="the same, from a file (- for stdin)",
        )
        self.add_argument("--resume", action="store_true", help="carry on the task's own conversation")

    def add_model_options(self) -> None:
        self.add_argument("--model", metavar="M", help="the agent's model, or 'default'")
        self.add_argument("--effort", metavar="E", help=", ".join(EFFORTS))

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_intermixed_args(self._with_values_joined(argv))
        if unknown:
            raise self.misuse(
                f"unexpected argument '{unknown[0]}'", self.bad_option_status, self._nearest(unknown[0])
            )
        for name, value in vars(arguments).items():
            if value == "" and name in ("harness", "model", "effort", "backend", "base", "worktree", "brief"):
                self.error(f"--{name} requires a non-empty value")
        if getattr(arguments, "effort", None) not in (None, *EFFORTS):
            self.error(f"--effort must be one of {', '.join(EFFORTS)}")
        return arguments

    @property
    def options(self) -> dict[str, argparse.Action]:
        """Each long option, by its spelling."""
        return {name: action for action in self._actions for name in action.option_strings if name[1] == "-"}

    def spell(self, arguments: argparse.Namespace, *, without: Sequence[str] = ()) -> list[str]:
        """The options in `arguments` as words again, for the same command on another host."""
        words = []
        for name, action in self.options.items():
            value = getattr(arguments, action.dest, None)
            if value is not None and value is not False and action.dest not in ("host", "json", *without):
                words.append(name if value is True else f"{name}={value}")
        return words

    def one_host(self, arguments: argparse.Namespace) -> str | None:
        hosts: list[str] = arguments.host or []
        if len(set(hosts)) > 1:
            self.error("a task lives on one host, so --host can be given only once")
        return hosts[0] if hosts else None

    def _nearest(self, word: str) -> list[str]:
        from controlplane.text import suggestion

        offer = suggestion(word.partition("=")[0], self.options) if word.startswith("--") else ""
        return [offer.removeprefix("; ")] if offer else []

    def print_help(self, file: object = None) -> NoReturn:
        raise HelpWanted(self.format_help())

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


class _NoteFile(str):
    """The name of a file that holds the note."""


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


def note_text(parser: Parser, note: str | None) -> str | None:
    if isinstance(note, _NoteFile):
        from controlplane.agents.brief import NOTE_LIMIT

        return given_text(note, "--note-file", NOTE_LIMIT)
    require_text(parser, "--note", note)
    return note


def given_text(name: str, option: str, limit: int) -> str:
    """The text of the file that an option names; `-` is standard input."""
    from controlplane.agents.brief import read_given_file
    from controlplane.text import decode

    if name != "-":
        return read_given_file(name, option, limit)
    try:
        with open(0, "rb", closefd=False) as stdin:
            data = stdin.read(limit + 1)
        if len(data) > limit:
            raise ValueError(f"it is larger than the limit of {limit} bytes")
        return decode(data).rstrip("\n")
    except (OSError, ValueError) as error:
        raise ControlError("bad_file", f"{option} cannot be read from standard input: {error}") from None
