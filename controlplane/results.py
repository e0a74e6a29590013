"""What a verb returns. Its JSON, the API's value and the words for a person are all made from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NoReturn, Self, cast, dataclass_transform, get_args, get_type_hints

from controlplane.next_steps import Command

SCHEMA = 1
_REQUIRED = object()


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Fields:
    """A frozen record with keyword fields. Unlike a dataclass, declaring one takes no time at start-up.

    A field that has a default is left out of the JSON while it has that value. `from_` is `from` there.
    """

    #: Fields that are in the JSON whenever they were given, because there a null says something.
    shown_if_given: ClassVar[Sequence[str]] = ()
    _defaults: ClassVar[Mapping[str, object]] = {}
    #: The defaults that each instance starts with. It reads the others from its class.
    _preset: ClassVar[Mapping[str, object]] = {}

    def __init_subclass__(cls) -> None:
        declared = (vars(each).get("__annotations__", {}).items() for each in reversed(cls.__mro__))
        names = (name for pairs in declared for name, hint in pairs if not hint.startswith("ClassVar"))
        cls._defaults = {name: getattr(cls, name, _REQUIRED) for name in names}
        cls._preset = {name: usual for name, usual in cls._defaults.items() if name not in cls.shown_if_given}

    def __init__(self, **values: object) -> None:
        vars(self).update(self._preset, **values)
        if values.keys() - self._defaults.keys() or any(each is _REQUIRED for each in vars(self).values()):
            raise TypeError(
                f"{type(self).__name__} has the fields {list(self._defaults)}, not {list(values)}"
            )

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """A missing field is None or its default, and a key that this release does not know is kept."""
        made, hints = cls.__new__(cls), _hints(cast(type, cls))
        vars(made).update(
            {name: None if usual is _REQUIRED else usual for name, usual in cls._preset.items()}
        )
        for key, value in data.items():
            name = "from_" if key == "from" else key
            vars(made)[name] = _typed(value, hints.get(name))
        return made

    def as_json(self) -> dict[str, Any]:
        return {
            name.removesuffix("_"): value if isinstance(value, str | int | None) else _plain(value)
            for name, value in vars(self).items()
            if value != self._preset.get(name, _REQUIRED)
        }

    def but(self, **changes: object) -> Self:
        """A copy with other values for some fields."""
        if unknown := changes.keys() - self._defaults.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown.pop()}")
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def __setattr__(self, name: str, _: object = None) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is frozen")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


@cache
def _hints(kind: type) -> Mapping[str, Any]:
    return get_type_hints(kind)


def _typed(value: Any, hint: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_typed(item, hint) for item in value)
    return (_fields_in(hint) or Fields).from_json(value) if isinstance(value, dict) else value


def _fields_in(hint: Any) -> type[Fields] | None:
    if isinstance(hint, type) and issubclass(hint, Fields):
        return hint
    return next(filter(None, map(_fields_in, get_args(hint))), None)


def _plain(value: object) -> Any:
    if isinstance(value, Fields):
        return value.as_json()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class Result(Fields):
    """What `--json` prints. `ok` is False where the command exits 1 with a report, as doctor does."""

    ok: bool = True
    warnings: Sequence[str] = ()

    @property
    def exit_code(self) -> int:
        return 0

    @property
    def next_step(self) -> Command | None:
        """What a person is likely to want after it."""
        return None

    @property
    def hands_over_to(self) -> Sequence[str]:
        """A command that a person's terminal is to be given to."""
        return ()


class Done(Result):
    """The result of a change. `result` is its word: `dry-run` for a dry run, which has only `steps`."""

    result: str
    task: str
    steps: Sequence[str] | None = None

    #: The fields that follow the task on its line.
    on_line: ClassVar[Sequence[str]] = ()

    @property
    def document(self) -> str | None:
        """Somebody else's text, to be shown after its line or sentence."""
        return None

    @property
    def is_a_report(self) -> bool:
        """Whether it is shown as a document, and not as its line or a sentence."""
        return False

    @property
    def lines(self) -> Sequence[str]:
        """For a pipe, the history and a bulk verb's JSON: firstmate's `<result> <task> key=value ...`."""
        facts = ((name.removesuffix("_"), getattr(self, name)) for name in self.on_line)
        return [" ".join([self.result, self.task, *(f"{k}={v}" for k, v in facts if v is not None)])]


class Instead(Done):
    """What comes back in place of a verb's own result."""


class DryRun(Instead):
    dry_run: bool
    verb: str

    @classmethod
    def of(cls, verb: str, task: str, steps: Sequence[str]) -> DryRun:
        return cls(result="dry-run", dry_run=True, verb=verb, task=task, steps=list(steps))

    @property
    def lines(self) -> Sequence[str]:
        steps = self.steps or ["change nothing"]
        return [f"dry run: {self.verb} {self.task} would", *(f"  {step}" for step in steps)]


class Delegated(Instead):
    """A plugin has had another program do the verb, and that has said all there is to say."""

    status: int

    @property
    def exit_code(self) -> int:
        return self.status

    @property
    def lines(self) -> Sequence[str]:
        return []


class Failure(Fields):
    """A `ControlError` as data."""

    code: str
    stage: str
    message: str
    details: Sequence[str]
    next: str
    command: Sequence[str] | None = None  #: The words of `next`, where that is one command to run.
    mendable: bool = False  #: Whether `--hand-back` would send it to the task's agent.


class Unseen(Fields):
    """Something that a look at the fleet could not see."""

    code: str
    task: str | None
    message: str
    path: str | None
    errno: int | None
    host: str | None = None

    @property
    def line(self) -> str:
        name = name_of(self.task, self.host)
        return f"incomplete{f' ({name})' if name else ''}: {self.code}: {self.message}"


class HostRow(Fields):
    host: str
    ok: bool
    error: Failure | None


class Report(Result):
    """A result about many tasks. `diagnostics` say what could not be seen."""

    complete: bool
    diagnostics: Sequence[Unseen]
    hosts: Sequence[HostRow] | None = None

    #: The lists that are joined when several hosts report. With none, each host's report stands alone.
    merged: ClassVar[Sequence[str]] = ()

    @property
    def exit_code(self) -> int:
        return int(not all(host.ok for host in self.hosts or ()))


def name_of(task: str | None, host: str | None) -> str:
    """`host:task`, or as much of that as is known."""
    return ":".join(part for part in (host, task) if part)
