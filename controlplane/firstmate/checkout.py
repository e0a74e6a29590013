"""Finding firstmate's scripts, telling from them which firstmate this is, and calling them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from controlplane.errors import ControlError, Refusal
from controlplane.hookspecs import Call
from controlplane.store import files
from controlplane.store.config import seconds
from controlplane.store.home import Home

if TYPE_CHECKING:
    from controlplane.programs import Finished

MARKER = ".fm-secondmate-home"
PARENT_RECORD = ".fm-secondmate-parent"
#: Set to 1, it makes a shimmed script run as firstmate wrote it.
BYPASS = "FM_SHIM_BYPASS"


def script(home: Home, name: str) -> Path | None:
    paths = (folder / "bin" / name for folder in (home.root, home.path))
    return next(filter(os.path.lexists, paths), None)


def is_firstmate_home(home: Home) -> bool:
    return home.is_firstmates


def is_supervised(call: Call) -> bool:
    """Whether firstmate is here, or started this task."""
    return "fm_unattended" not in call.record or is_firstmate_home(call.home)


def wants_wiring(call: Call) -> bool:
    """Whether anything shows that a supervisor listens for this task's agent."""
    record, home = call.record, call.home
    return (
        record.kind == "secondmate"
        or "tasktmp" in record
        or "busy_gen" in record
        or is_firstmate_home(home)
        or any(script(home, name) for name in ("fm-busy-event.sh", "fm-operational-input.sh"))
    )


def mentions(home: Home, word: str, *names: str) -> bool:
    """Whether one of these scripts has `word` in it. firstmate has no version number to go by."""
    paths = filter(None, (script(home, name) for name in names))
    limit = 16 * files.MEBIBYTE
    return any(
        word.encode() in files.read_bytes(p, limit=limit, follow_link=True) for p in paths if p.is_file()
    )


def text_of(path: Path) -> str:
    """A file's text, or nothing if it is not there. One that cannot be read raises."""
    try:
        return files.read_text(path, limit=64 * files.MEBIBYTE, follow_link=True)
    except (FileNotFoundError, NotADirectoryError):
        return ""


def first_line(path: Path) -> str:
    return text_of(path).partition("\n")[0].strip()


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def hold(call: Call, lock: Path, busy_message: str, *, patient: bool = False) -> None:
    call.hold_lock(lock, busy_message, wait=lock_wait() if patient else 0)


def lock_wait() -> float:
    return seconds("FM_CONTROL_LOCK_WAIT", 30)


def environment(home: Home) -> dict[str, str]:
    """The caller's environment, pointed at this home and no other."""
    spawn = script(home, "fm-spawn.sh")
    return {
        **os.environ,
        "FM_HOME": str(home.path),
        "FM_ROOT_OVERRIDE": str(spawn.parent.parent if spawn else home.root),
        "FM_STATE_OVERRIDE": str(home.state),
        "FM_DATA_OVERRIDE": str(home.data),
        "FM_CONFIG_OVERRIDE": str(home.config),
    }


def run(home: Home, *argv: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> Finished:
    from controlplane import programs

    wait = seconds("FM_CONTROL_SCRIPT_WAIT", 30)
    folder = home.path if home.path.is_dir() else "/"
    return programs.run(argv, timeout=wait, env={**environment(home), **(env or {})}, cwd=folder, stdin=stdin)


def library_call(libraries: Sequence[Path], code: str, *arguments: str | Path) -> list[str | Path]:
    """The command that runs shell `code`, with `arguments` as its own, once the libraries are loaded."""
    loading = '. "$1" || exit; shift; ' * len(libraries)
    return ["bash", "-c", loading + code, "bash", *libraries, *arguments]


def ask_gate(home: Home, subject: str, *argv: str | Path) -> Finished:
    """Run a gate's program. One that cannot start or does not end refuses."""
    try:
        return run(home, *argv)
    except ControlError as error:
        raise Refusal(
            "gate_failed",
            f"the gate for {subject} gave no answer: {error.message}; preserving task state.",
            next_step="repair that, then run this command again",
        ) from None


def advise(call: Call, what: str, *argv: str | Path, env: Mapping[str, str] | None = None) -> None:
    """Run a step whose failure changes nothing, and pass on what it complains of."""
    try:
        done = run(call.home, *argv, env=env)
    except ControlError as error:
        call.warn(f"{what} failed: {error.message}")
        return
    if done.status:
        call.warn(f"{what} failed: {done.complaint}")
    else:
        for line in done.stderr.decode(errors="replace").splitlines():
            if line.strip():
                call.warn(line.removeprefix("warning: "))


def missing_script(name: str, reason: str, *details: str) -> Refusal:
    return Refusal(
        "script_missing",
        f"{reason}, and firstmate's bin/{name} is missing; preserving task state.",
        details=details,
        next_step="set FM_ROOT_OVERRIDE to a firstmate checkout that has it, then run this command again",
    )
