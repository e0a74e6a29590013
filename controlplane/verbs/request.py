"""A request: a verb's options, with their help. Parsers, completion, workers and hosts all read it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Self,
    TypeVar,
    get_args,
)

from controlplane.errors import misuse
from controlplane.results import (
    Instead,
    Result,
)

if TYPE_CHECKING:
    from controlplane.context import Context
    from controlplane.verbs.premise import Premise

EFFORTS = ("low", "medium", "high", "xhigh", "max", "ultra", "default")
DRY_RUN = "list the steps and change nothing"
Pathlike = str | os.PathLike[str]


class Option(NamedTuple):
    """With no `metavar` it is a flag; with no `help`, it is not on the command line."""

    help: str | None
    metavar: str | None = None
    convert: Callable[[str], Any] = str
    choices: Sequence[str] = ()
    positional: bool = False
    required: bool = False
    many: bool = False
    #: It is free text, which this other option takes from a file of at most so many bytes.
    from_file: tuple[str, int] | None = None
    excludes: Sequence[str] = ()
    #: False if it makes no sense for several tasks at once.
    in_bulk: bool = True
    spelling: str | None = None
    short: str | None = None
    #: Its value may itself look like an option.
    verbatim: bool = False
    #: It may be given with no value, and is then True.
    bare: bool = False
    #: It takes all the words that follow it.
    greedy: bool = False

    def flag(self, name: str) -> str:
        return self.spelling or f"--{name.replace('_', '-')}"


def option(help: str | None, metavar: str | None = None, *, default: Any = None, **traits: Any) -> Any:
    """A field of a request."""
    about = Option(help, metavar, **traits)
    usual = () if about.many else default if metavar else False
    return field(default=usual, metadata={"option": about})


R = TypeVar("R", bound=Result, covariant=True)


@dataclass(frozen=True)
class Request(Generic[R]):
    """It checks its own values, so the commands and the API refuse alike."""

    #: It goes on until it is stopped, so what its listener raises ends it, even though it changes things.
    runs_on: ClassVar[bool] = False

    @property
    def changes(self) -> bool:
        """Whether it may change something, so that `Fleet` runs it in a worker."""
        return False

    @property
    def is_dry(self) -> bool:
        return "dry_run" in self.given()

    def as_dry_run(self) -> Self:
        return replace(self, dry_run=True)  # type: ignore[call-arg]

    @property
    def may_take_long(self) -> bool:
        """Whether another host gets the time of a change to answer, and not that of a look."""
        return self.changes

    def __post_init__(self) -> None:
        given = self.given()
        for name, about in self.options():
            if about.required and name not in given:
                raise misuse(f"a {name} is needed")
            if name in given:
                is_one = isinstance(given[name], str | Mapping) or not about.many
                values = [given[name]] if is_one else given[name]
                checked = tuple(_checked(about.flag(name), about, value) for value in values)
                object.__setattr__(self, name, checked if about.many else checked[0])
                for rival in (each for each in about.excludes if each in given):
                    raise misuse(f"argument {about.flag(name)}: not allowed with argument --{rival}")

    @classmethod
    def options(cls) -> Iterator[tuple[str, Option]]:
        return ((each.name, each.metadata["option"]) for each in fields(cls) if each.metadata)

    @classmethod
    def result_type(cls) -> type[R]:
        found: type[R] = get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]
        return found

    def given(self) -> dict[str, Any]:
        """The options that are set."""
        values = {name: getattr(self, name) for name, _ in self.options()}
        return {k: v for k, v in values.items() if v is not None and v is not False and v not in ((), [])}

    def words(self, *, as_options: bool = False) -> tuple[list[str], list[str], str]:
        """The same request on a command line: its options, its arguments, and its standard input."""
        given, options, text = self.given(), [], ""
        arguments: list[str] = []
        for name, about in self.options():
            if name not in given or about.help is None:
                continue
            values = given[name] if about.many else [given[name]]
            if about.from_file:
                options.append(f"{about.from_file[0]}=-")
                text = given[name]
            elif about.positional and not as_options:
                arguments += values
            else:
                options += [about.flag(name) + (f"={each}" if each is not True else "") for each in values]
        return options, arguments, text


def _checked(flag: str, about: Option, value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if about.bare and value is True:
        return value
    if not about.metavar and value is not True:
        raise misuse(f"{flag} must be True or False, not {value!r}")
    if about.metavar and about.convert is str and not isinstance(value, str):
        raise misuse(f"{flag} must be text, not {type(value).__name__}")
    if about.convert is not str:
        try:
            return about.convert(str(value))
        except ValueError:
            kinds: dict[object, str] = {int: "a whole number", float: "a number"}
            kind = kinds.get(about.convert, "a time such as 90, 30m or 7d")
            raise misuse(f"{flag} must be {kind}, not '{value}'") from None
    if about.from_file:
        _require_storable(about.metavar if about.positional else flag, value, limit=about.from_file[1])
    elif isinstance(value, str) and "\0" in value:
        raise misuse(f"{flag} holds a NUL byte")
    if value == "" and not (about.from_file or about.positional):
        raise misuse(f"{flag} requires a non-empty value")
    if about.choices and value not in about.choices:
        raise misuse(
            f"{about.metavar if about.positional else flag} must be one of {', '.join(about.choices)}"
        )
    return value


def _require_storable(name: str | None, text: str, *, limit: int) -> None:
    """Free text has the limits of the file that it may come from, and that it is later read back from."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise misuse(f"{name} is not valid UTF-8") from None
    if size > limit:
        raise misuse(f"{name} is larger than the limit of {limit} bytes")
    if "\0" in text:
        raise misuse(f"{name} holds a NUL byte")


@dataclass(frozen=True)
class TaskRequest(Request[R]):
    """A verb on one task."""

    name: ClassVar[str]  #: What plugins, the journal and the history call it.
    makes_task: ClassVar[bool] = False
    needs_agent: ClassVar[bool] = False
    wakes_agent: ClassVar[bool] = False
    starts_agent: ClassVar[bool] = False
    stops_agent: ClassVar[bool] = False
    #: It takes the pane and the worktree away, and holds the meta lock to its end.
    removes_task: ClassVar[bool] = False
    #: It needs a person's terminal.
    interactive: ClassVar[bool] = False
    #: What it prints is a document, which has to arrive byte for byte.
    verbatim: ClassVar[bool] = False

    def run(self, context: Context, task: str) -> R | Instead:
        raise NotImplementedError

    @property
    def may_remove_task(self) -> bool:
        return self.removes_task

    def admit(self, context: Context) -> None:
        """Refuse a caller that may not do this to any task."""

    def has_remains(self, context: Context, task: str) -> bool:
        """Whether it has something to show of a task that has no record."""
        return False

    def stops_caller(self, context: Context, task: str) -> bool:
        """Whether running it may end the caller."""
        return False

    def run_as_picked(self, context: Context, task: str, premise: Premise) -> R | Instead:
        """As `run`, unless the premise no longer holds. A verb that only looks asks for the same task."""
        premise.require_same_task(context.home, task)
        return self.run(context, task)


@dataclass(frozen=True)
class HomeRequest(Request[R]):
    """A command on a whole home."""

    #: Its events are all of its output, which under `--json` is one object for each.
    streams: ClassVar[bool] = False
    #: It hands each change to a worker, so `Fleet` need not put it in one.
    has_own_workers: ClassVar[bool] = False

    def run(self, context: Context) -> R | Instead:
        raise NotImplementedError

    def across(self, context: Context, hosts: Sequence[str]) -> Result | None:
        """For one that runs here and asks those hosts. Any other is run on each of them."""
        return None
