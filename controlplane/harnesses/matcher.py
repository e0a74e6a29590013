"""The one rule for which processes are agents. It looks at what runs, never at what the arguments say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple, Protocol

from controlplane.harnesses.harness import Harness


class Running(Protocol):
    """What the matcher needs to know of a process."""

    @property
    def argv(self) -> list[str]: ...
    @property
    def exe(self) -> str | None: ...
    @property
    def cwd(self) -> str | None: ...


class Match(NamedTuple):
    harness: Harness
    is_daemon: bool


class _Interpreter(NamedTuple):
    names: str
    inline: str  # options after which no script follows
    valued: str  # options, and subcommands, that are followed by one more word before the script
    skipped: str = "-.*"


_INTERPRETERS = (
    _Interpreter(
        r"node|nodejs|bun|deno",
        r"-[ep]+|-c|--(eval|print|check)(=.*)?",
        r"-r|-C|--(require|import|loader|experimental-loader|conditions|env-file|title|config)",
        r"-.*|run",
    ),
    _Interpreter(r"(python|pypy)[\d.]*t?|Python", r"-[bBdEiIOPqsSuvx]*[cm].*|-", r"-[WX]"),
    _Interpreter(r"(ba|da|a|k|z|mk)?sh|fish", r"-[A-Za-z]*[cns][A-Za-z]*", r"[-+][oO]|--(rcfile|init-file)"),
    _Interpreter(r"(perl|ruby)[\d.]*", r"-[A-Za-z]*[ceE]", r"-[Ir]"),
)


class Matcher:
    def __init__(self, harnesses: Iterable[Harness]) -> None:
        self._harnesses = list(harnesses)
        self._owner_of = lru_cache(maxsize=1024)(self._find_owner)

    def match(self, process: Running) -> Match | None:
        spellings, arguments = _programs(process)
        if harness := next(filter(None, map(self._owner_of, spellings)), None):
            return Match(harness, bool(arguments) and arguments[0] in harness.daemon_commands)
        return None

    def _find_owner(self, path: str) -> Harness | None:
        return next((harness for harness in self._harnesses if _is_program_of(harness, path)), None)

    def runs_undeclared(self, process: Running, name: str) -> bool:
        """Whether `name` is no harness, and is the name of the program that the process runs."""
        if not name or any(harness.name == name for harness in self._harnesses):
            return False
        return name in map(os.path.basename, _programs(process)[0])


def _programs(process: Running) -> tuple[list[str], Sequence[str]]:
    """Each spelling of the program that the process runs, and the arguments that this program got."""
    argv, exe = process.argv, process.exe
    spellings = [path for path in (*argv[:1], exe) if path]
    at = next(filter(None, (_script_position(os.path.basename(path), argv) for path in spellings)), 0)
    if at:
        spellings.append(argv[at])
        if os.path.isabs(script := os.path.join(process.cwd or "", argv[at])) and not os.path.isdir(script):
            spellings.append(os.path.realpath(script))
        elif os.path.isabs(script):
            spellings.pop()
    return spellings, argv[at + 1 :]


def _script_position(program: str, argv: Sequence[str]) -> int:
    """Where an interpreter's script stands in `argv`; 0 if there is none."""
    interpreter = next((each for each in _INTERPRETERS if re.fullmatch(each.names, program)), None)
    at = 1
    while interpreter and at < len(argv) and not re.fullmatch(interpreter.inline, argv[at], re.DOTALL):
        if re.fullmatch(interpreter.valued, argv[at]):
            at += 1
        elif not re.fullmatch(interpreter.skipped, argv[at], re.DOTALL):
            return at
        at += 1
    return 0


def _is_program_of(harness: Harness, path: str) -> bool:
    # A program that renames itself pads its title; some keep an `.exe` on every system.
    parts = path.rstrip(" ").removesuffix(".exe").split("/")
    if any(_fits(parts[-1], os.path.basename(name)) for name in harness.programs):
        return True
    for package in harness.packages:
        wanted = package.split("/")
        if len(parts) >= len(wanted) and all(map(_fits, parts[-len(wanted) :], wanted)):
            return True
    return False


def _fits(name: str, pattern: str) -> bool:
    # Compiling every plain name as a pattern would cost each command several milliseconds.
    return name == pattern if set(pattern).isdisjoint("*?[") else fnmatchcase(name, pattern)
