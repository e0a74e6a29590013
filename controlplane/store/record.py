"""The task record, `state/<id>.meta`: `key=value` lines that firstmate reads and writes too."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import final

from controlplane import next_steps
from controlplane.errors import ControlError, preserving
from controlplane.paths import canonical, inside
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.text import suggestion

FORMAT = "1"
BINDING = "endpoint_task_id"
NO_TASK = "no task '{task}' in {state}"
_PATH_KEYS = ("worktree", "project", "home")


#: Its number, its key or None on a comment, and its value. A large status reads 100,000 of these.
_Line = tuple[int, str | None, str]


class _Key:
    """A key that a record may lack."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __get__(self, record: Record, _: type) -> str | None:
        return record.get(self._key)


@final
class Record(Mapping[str, str]):
    """An immutable record. As a mapping it gives the last value of a repeated key, as firstmate does."""

    __slots__ = ("_keys", "_lines", "_values", "path")

    #: How its work is delivered, such as `direct-PR`.
    mode = _Key("mode")
    #: `ship`, `scout` or `secondmate`.
    kind = _Key("kind")
    #: Its pull request's URL.
    pr = _Key("pr")
    #: The branch that was made for it.
    own_branch = _Key("fm_branch")
    #: The commit that it started from.
    start_commit = _Key("fm_base")
    #: The branch that it lands in.
    base_branch = _Key("fm_base_branch")
    #: What tells its last launch from the others.
    launch = _Key("spawn_gen")
    #: Set for a secondmate on another host.
    remote_host = _Key("remote_host")
    #: Its endpoint, as its backend spells it.
    window = _Key("window")
    #: Its small number, for ports and the like.
    index = _Key("fm_index")
    #: A secondmate's own home.
    secondmate_home = _Key("home")
    model = _Key("model")
    effort = _Key("effort")

    @property
    def worktree(self) -> str:
        """The path of its worktree. Every valid record has one, and a project too."""
        return self["worktree"]

    @property
    def project(self) -> str:
        return self["project"]

    @property
    def harness(self) -> str:
        return self.get("harness", "")

    def __init__(self, path: Path, text: str = "") -> None:
        self.path = path
        self._lines = _parse(path, text)
        self._keys = [key for _, key, _ in self._lines]
        self._values = {key: value.strip() for _, key, value in self._lines if key is not None}
        for _, key, value in self._lines:
            if key in _PATH_KEYS:
                # An editor's stray space is dropped, but a folder's name may really end in one.
                self._values[key] = (
                    value if value != value.strip() and os.path.lexists(value) else value.strip()
                )

    @classmethod
    def read(cls, path: Path) -> Record:
        """Raise `OSError` if it is missing or unreadable, and `BadFile` if it is no record."""
        return cls(path, files.read_text(path))

    def __getitem__(self, key: str) -> str:
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def line_numbers(self, key: str) -> list[int]:
        return [number for number, each, _ in self._lines if each == key]

    def exact(self, key: str) -> str | None:
        """The value of a key that stands once and is not empty. Identities are read this way."""
        return self._values[key] or None if self._keys.count(key) == 1 else None

    def changed(self, changes: Mapping[str, str | None]) -> Record:
        """A copy with keys set, or removed by `None`. Every other line keeps its value and order."""
        for key, value in changes.items():
            if "=" in key or any(char in key + (value or "") for char in "\n\r\0"):
                raise ControlError("bad_value", f"a record cannot hold {key}={value!r}: it must be one line")
        pending = {key: value for key, value in changes.items() if value is not None}
        # firstmate's PR parser rejects a record with a key of ours after `pr=`.
        split = self._keys.index("pr") if "pr" in self else len(self._lines)
        head: list[_Line] = []
        for number, name, value in self._lines[:split]:
            if name in pending:
                head.append((number, name, pending.pop(name)))
            elif name not in changes:
                head.append((number, name, value))
        added = [(0, key, value) for key, value in pending.items()]
        tail = [line for line in self._lines[split:] if line[1] not in changes]
        return Record(self.path, "".join(map(_render, (*head, *added, *tail))))

    @property
    def text(self) -> str:
        return "".join(map(_render, self._lines))

    def write(self) -> None:
        """Replace the file. The caller must hold the meta lock."""
        try:
            data = self.text.encode("utf-8")
        except UnicodeEncodeError:
            raise ControlError("bad_value", f"{self.path} cannot hold a value that is not UTF-8") from None
        files.write_private(self.path, data)


def _parse(path: Path, text: str) -> list[_Line]:
    lines: list[_Line] = []
    for number, line in enumerate(text.split("\n"), start=1):
        key, equals, value = line.rstrip("\r").partition("=")
        name = key.strip()
        if name[:1] == "#":
            lines.append((number, None, key + equals + value))
        elif equals and name:
            lines.append((number, name, value if key[-1] == name[-1] else value.lstrip()))
        elif equals or name:
            raise files.BadFile(path, f"line {number} is not key=value")
    return lines


def _render(line: _Line) -> str:
    _, key, value = line
    return f"{value}\n" if key is None else f"{key}={value}\n"


def instance_of(record: Record) -> str:
    """What tells this task from an earlier or later one with the same id."""
    if stamped := record.get("fm_instance"):
        return stamped
    import hashlib

    facts = "\n".join(record.get(key, "") for key in ("spawn_gen", "window", "worktree", "project"))
    return hashlib.sha256(facts.encode("utf-8", "replace")).hexdigest()[:12]


def read_record(home: Home, task: str, missing: str = NO_TASK) -> Record:
    """A task's record. Missing (`no_task`), invalid and unreadable are three different errors."""
    path = home.record_path(task)
    try:
        record = Record.read(path)
        # On a disk that ignores case, as macOS's does, this may be the record of another task.
        if os.path.lexists(home.record_path(task.swapcase())) and task not in home.tasks():
            raise FileNotFoundError
        return record
    except FileNotFoundError:
        from controlplane.store import queue

        if queue.find(home, task):
            message = f"task {task} is queued, and has not started"
            raise ControlError(
                "task_queued", message, next_step=next_steps.fleet("run"), stage="validate"
            ) from None
        known, bare = home.tasks(), task.removeprefix("fm-")
        hint = f"; pass the exact task id '{bare}'" if bare in known else suggestion(task, known)
        message = missing.format(task=task, state=home.state, path=path) + hint
        raise ControlError(
            "no_task", message, next_step=next_steps.fleet("status"), stage="validate"
        ) from None
    except files.BadFile as error:
        regular = path.is_file() and not path.is_symlink()
        fault = "malformed endpoint metadata" if regular else f"no regular endpoint metadata at {path}"
        text = f"task {task} has {fault}"
        raise preserving(
            "record_invalid", text, error.message, next_step=next_steps.fleet("doctor")
        ) from None
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror} (errno {error.errno})"
        raise ControlError(
            "record_unreadable", cause, next_step=next_steps.fleet("doctor"), stage="validate"
        ) from None


def readable_records(home: Home) -> Iterator[Record]:
    for task in home.tasks():
        with contextlib.suppress(OSError, ControlError):
            yield Record.read(home.record_path(task))


def named_task(home: Home, name: str, directory: str | None) -> str:
    """`name`, or for `.` the task whose worktree is the innermost one around `directory`."""
    if name != ".":
        return name
    around: dict[str, list[str]] = {}
    for record in readable_records(home):
        worktree = record.exact("worktree") or ""
        if (
            worktree.startswith("/")
            and inside(directory, place := canonical(worktree))
            and "remote_host" not in record
        ):
            around.setdefault(place, []).append(record.path.stem)
    tasks = around[max(around, key=len)] if around else []
    if len(tasks) == 1:
        return tasks[0]
    cause = f"tasks {' and '.join(tasks)} share" if tasks else f"no task of {home.path} works in"
    raise ControlError(
        "no_task", f"{cause} {directory or 'this directory'}", next_step="name the task; see fm-fleet status"
    )
