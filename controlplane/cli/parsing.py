"""From a command line to requests."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from controlplane.errors import USAGE, ControlError, misuse

if TYPE_CHECKING:
    from controlplane.verbs.request import Option, Request


class HelpWanted(Exception):
    """Its text is what `--help` prints."""


class UnknownOption(ControlError):
    def __init__(self, word: str, *details: str) -> None:
        super().__init__(
            "usage", f"unexpected argument '{word}'", details=details, exit_code=USAGE, stage="usage"
        )
        self.flag = word.partition("=")[0]


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and raises `ControlError` where argparse would exit."""

    def __init__(self, prog: str, usage: str, description: str | None, host: str | None = None) -> None:
        super().__init__(prog, usage, description, formatter_class=_Formatter, allow_abbrev=False)
        self.positionals: list[tuple[str, Option]] = []
        self.add_argument("words", nargs="*", help=argparse.SUPPRESS)
        self.add_argument("--version", action="store_true", help="print the version")
        self.add_argument("--json", action="store_true", help="print one JSON object")
        meaning = host or "run this on that host, through ssh"
        self.add_argument("--host", action="append", default=[], metavar="HOST", help=meaning)

    def add_request(
        self, kind: type[Request[Any]], without: Collection[str] = (), *, as_options: bool = False
    ) -> None:
        for name, about in kind.options():
            flag, shown = about.flag(name), (about.help or "").replace("%", "%%")
            if about.help is None or name in without or flag in self.options:
                continue
            settings: dict[str, Any] = {"dest": name, "help": shown, "default": argparse.SUPPRESS}
            short = "-f" if name == "force" else about.short
            flags = [short, flag] if short and short not in self.shorts else [flag]
            if about.positional and not as_options:
                self.positionals.append((name, about))
            elif about.metavar:
                settings |= {"action": "extend", "nargs": "+"} if about.greedy else {}
                settings |= {"nargs": "?", "const": True} if about.bare else {}
                settings.setdefault("action", "append" if about.many else "store")
                vars(self.add_argument(*flags, metavar=about.metavar, **settings))["about"] = about
            else:
                self.add_argument(*flags, action="store_true", **settings)
            if about.from_file:
                settings |= {"dest": f"{name} file", "help": "the text from a file (- for stdin)"}
                self.add_argument(about.from_file[0], metavar="FILE", **settings)

    def parse(self, argv: Sequence[str]) -> dict[str, Any]:
        """The options that were given, and `words`. After `--` every word is one of those."""
        end = argv.index("--") if "--" in argv else len(argv)
        arguments, unknown = self.parse_known_intermixed_args(self._with_values_joined(argv[:end]))
        if unknown:
            from controlplane.text import suggestion

            offer = suggestion(unknown[0].partition("=")[0], self.options) if unknown[0][:2] == "--" else ""
            raise UnknownOption(unknown[0], *filter(None, [offer.removeprefix("; ")]))
        return {**vars(arguments), "words": [*arguments.words, *argv[end + 1 :]]}

    def bind(self, given: dict[str, Any], words: Sequence[str]) -> dict[str, Any]:
        """`given`, with each of `words` under the name of its argument."""
        words = list(words)
        for name, about in self.positionals:
            if words:
                given[name], words = (words, []) if about.many else (words[0], words[1:])
        if words:
            raise misuse(f"unexpected argument '{words[0]}'")
        return given

    @property
    def options(self) -> dict[str, argparse.Action]:
        """Each long option, by its spelling."""
        return {name: action for action in self._actions for name in action.option_strings if name[1] == "-"}

    @property
    def shorts(self) -> dict[str, str]:
        """The long spelling of each short option."""
        return {
            name: action.option_strings[-1] for action in self._actions for name in action.option_strings[:-1]
        }

    def task_first(self, argv: Sequence[str]) -> tuple[list[str], Sequence[str]]:
        """As `split_dashed_task`, unless the line makes sense only with that word as a short option."""
        task, rest = split_dashed_task(argv)
        if not task or argv[0] not in self.shorts:
            return task, rest
        with contextlib.suppress(ControlError, HelpWanted):
            if len(self.parse(rest)["words"]) <= len(self.positionals):
                return task, rest
        return [], argv

    def print_help(self, file: object = None) -> NoReturn:
        arguments = [f"  {about.metavar:<26}{about.help}\n" for _, about in self.positionals]
        raise HelpWanted(
            "".join([self.format_help(), *(["\narguments:\n"] if arguments else []), *arguments])
        )

    def error(self, message: str) -> NoReturn:
        raise misuse(message)

    def _with_values_joined(self, argv: Sequence[str]) -> list[str]:
        """Let a value, such as a note that is a list item, begin with one dash."""
        valued = {name: vars(action) for name, action in self.options.items() if action.nargs is None}
        words, joined = iter(argv), []
        for word in (self.shorts.get(each, each) for each in words):
            if word in valued:
                value, about = next(words, None), valued[word].get("about")
                if value is None or (value.startswith("--") and not (about and about.verbatim)):
                    self.error(f"{word} requires a value")
                word = f"{word}={value}"
            joined.append(word)
        return joined


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # A given width spares argparse an import of shutil, which is a tenth of the time of --help.
        super().__init__(prog, width=100, max_help_position=28)


def parser_for(kind: type[Request[Any]], prog: str, usage: str, host: str | None = None) -> Parser:
    places = [about for _, about in kind.options() if about.positional]
    arguments = [f"<{each.metavar}>" if each.required else f"[<{each.metavar}>]" for each in places]
    description = "\n".join(line.strip() for line in (kind.__doc__ or "").strip().splitlines())
    parser = Parser(prog, " ".join([usage, *arguments, "[options]"]), description, host)
    parser.add_request(kind)
    return parser


def build(kind: type[Any], given: dict[str, Any]) -> Any:
    """The request of this kind, whose options are taken out of `given`."""
    for name, about in kind.options():
        if (path := given.pop(f"{name} file", None)) is not None:
            if name in given:
                other = about.metavar if about.positional else about.flag(name)
                raise misuse(f"argument {about.from_file[0]}: not allowed with argument {other}")
            given[name] = _text_of(path, *about.from_file)
    return kind(**{name: given.pop(name) for name, _ in kind.options() if name in given})


def split_dashed_task(argv: Sequence[str]) -> tuple[list[str], Sequence[str]]:
    """Take a first word such as `-x` for the task, as its grammar allows. `--x` needs `--` before it."""
    if argv[:1] == ["--"] and len(argv) > 1:
        return [argv[1]], argv[2:]
    if argv and argv[0].startswith("-") and not argv[0].startswith("--") and argv[0] != "-h":
        return [argv[0]], argv[1:]
    return [], argv


def _text_of(name: str, option: str, limit: int) -> str:
    """The text of the file that an option names; `-` is standard input."""
    from pathlib import Path

    from controlplane.store import files
    from controlplane.text import decode

    if not name:
        raise misuse(f"{option} requires a non-empty value")
    try:
        if name != "-":
            return files.read_text(Path(name), limit=limit, follow_link=True).rstrip("\n")
        with open(0, "rb", closefd=False) as stdin:
            data = stdin.read(limit + 1)
        if len(data) > limit:
            raise ValueError(f"it is larger than the limit of {limit} bytes")
        return decode(data).rstrip("\n")
    except (OSError, ValueError, files.BadFile) as error:
        cause = getattr(error, "cause", None) or getattr(error, "strerror", None) or error
        what = "cannot be read from standard input" if name == "-" else f"'{name}' is not a readable file"
        raise ControlError("bad_file", f"{option} {what}: {cause}") from None
