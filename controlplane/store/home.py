"""A home: the folder that holds a fleet's records, briefs and configuration."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from controlplane.errors import ControlError, misuse
from controlplane.processes.tag import VARIABLE, Tag

LONGEST_TASK_ID = 64
_TASK_ID = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]*")
_SECONDMATE_MARKER = ".fm-secondmate-home"


def is_task_id(text: str) -> bool:
    """Whether `text` has a task id's grammar, at any length."""
    return _TASK_ID.fullmatch(text) is not None


def check_task_id(task: str, *, new: bool = False) -> None:
    """Raise a usage error unless `task` is a valid id.

    A `new` one must also keep to the length limit, and cannot be `.`, which stands for the task of the
    caller's directory.
    """
    if task == "." and not new:
        return
    if ":" in task:
        raise misuse(f"'{task}' looks like an endpoint; this command takes an exact task id only")
    if not is_task_id(task) or (new and len(task) > LONGEST_TASK_ID):
        rule = f"an id has up to {LONGEST_TASK_ID} of A-Z a-z 0-9 . _ - and does not begin with a dot"
        raise misuse(f"'{task}' is not a valid task id", rule)


class Home(NamedTuple):
    """The folders of one home. `root` is firstmate's checkout, or else the home itself."""

    path: Path
    state: Path
    data: Path
    config: Path
    root: Path

    @classmethod
    def at(cls, path: Path, environ: Mapping[str, str] | None = None) -> Home:
        """The home at `path`, with the `FM_*_OVERRIDE` variables of `environ` applied."""

        def folder(name: str, default: Path) -> Path:
            return Path(os.path.abspath((environ or {}).get(f"FM_{name}_OVERRIDE") or default))

        path = Path(os.path.abspath(path))
        return cls(
            path,
            folder("STATE", path / "state"),
            folder("DATA", path / "data"),
            folder("CONFIG", path / "config"),
            folder("ROOT", path),
        )

    @classmethod
    def find(cls) -> Home:
        """`FM_HOME`, else the firstmate home that the caller stands in, else the user's own.

        An agent that we launched, and anybody in a task's worktree, falls back on that task's home.
        """
        named = os.environ.get("FM_HOME") or os.environ.get("FM_ROOT_OVERRIDE")
        path = (
            Path(named) if named else _enclosing_home() or _tagged_home() or _owning_home() or default_home()
        )
        return cls.at(path, os.environ)

    @property
    def is_firstmates(self) -> bool:
        """Whether firstmate's scripts are here, or it is a secondmate's home."""
        marks = (self.root / "bin/fm-spawn.sh", self.path / "bin/fm-spawn.sh", self.path / _SECONDMATE_MARKER)
        return any(map(os.path.lexists, marks))

    def require(self) -> None:
        """Raise unless the home exists. The user's own home may be missing: it then has no tasks."""
        if self.path == default_home() and not self.path.exists():
            return
        advice = "point FM_HOME at a home, or unset it; fm-spawn makes a new one"
        if not self.path.is_dir():
            raise ControlError("no_home", f"FM_HOME '{self.path}' is not a directory", next_step=advice)
        if not self.state.is_dir():
            raise ControlError("no_home", f"state dir '{self.state}' is missing", next_step=advice)

    def make(self) -> None:
        """Create the home.

        Its parent must exist, since a missing one suggests a typo, unless it is the default home.
        """
        if self.path == default_home() or self.path.parent.is_dir():
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.require()

    def tasks(self) -> list[str]:
        """The id of every record, readable or not."""
        try:
            names = os.listdir(self.state)
        except FileNotFoundError:
            return []
        return sorted(name[:-5] for name in names if name.endswith(".meta") and is_task_id(name[:-5]))

    def record_path(self, task: str) -> Path:
        return self.state / f"{task}.meta"

    def journal_path(self, task: str) -> Path:
        return self.state / f"{task}.journal"

    def launch_folder(self, task: str) -> Path:
        return self.state / f"{task}.launch"

    def guard_path(self, task: str) -> Path:
        return self.state / f".guard-{task}"

    def ledger_path(self, task: str) -> Path:
        return self.state / f".running-{task}"

    def lock_path(self, kind: str, task: str) -> Path:
        return self.state / f".{kind}-{task}.lock"

    def brief_path(self, task: str) -> Path:
        return self.data / task / "brief.md"

    def screen_path(self, task: str) -> Path:
        return self.data / task / "last-screen.txt"

    def ended_path(self, task: str) -> Path:
        """The file whose modification time is when a task with this id was last torn down."""
        return self.data / task / ".ended"

    def scoped_label(self, task: str) -> str:
        """The label that names this home as well as the task, spelt as firstmate spells it."""
        import hashlib

        marker = self.path / _SECONDMATE_MARKER
        mate = "".join(marker.read_text("utf-8-sig", "replace").split()) if marker.is_file() else ""
        digest = hashlib.sha256(os.fsencode(os.path.realpath(self.root))).hexdigest()[:8]
        return f"fm-{f'2ndmate-{mate}' if mate else 'firstmate'}-{digest}-{task}"


def default_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "fm-controlplane"


def _enclosing_home() -> Path | None:
    try:
        here = Path.cwd()
    except OSError:
        return None
    for folder in (here, *here.parents):
        marked = any(os.path.isfile(folder / name) for name in ("bin/fm-spawn.sh", _SECONDMATE_MARKER))
        if marked and os.path.isdir(folder / "state"):
            return folder
    return None


def _tagged_home() -> Path | None:
    tag = Tag.parse(os.environ.get(VARIABLE))
    state = Path(tag.state) if tag else None
    return state.parent if state and state.name == "state" and os.path.isdir(state) else None


def _owning_home() -> Path | None:
    """Return the home of the task whose worktree the caller stands in.

    A pane has no FM_HOME, so this reads the mark in the worktree's git directory.
    """
    with contextlib.suppress(OSError, ValueError, StopIteration, KeyError):
        here = Path.cwd()
        link = next(each / ".git" for each in (here, *here.parents) if (each / ".git").exists())
        if link.is_file():
            git_dir = link.parent / os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
            lines = os.fsdecode((git_dir / "fm-owner").read_bytes()).splitlines()
            mark = dict(line.partition("=")[::2] for line in lines)
            if os.path.lexists(f"{mark['home']}/state/{mark['task']}.meta"):
                return Path(mark["home"])
    return None
