"""A shim is one line below the first of a firstmate script, which hands the call to our command.

A git filter hides that line and puts it back into each new version of the script. So the tree stays
clean, and a fast-forward that changes the script goes through, which a hidden or replaced file would stop.
"""

from __future__ import annotations

import contextlib
import os
import shlex
from pathlib import Path

from controlplane.errors import ControlError
from controlplane.firstmate.checkout import BYPASS
from controlplane.store import files
from controlplane.store.home import Home
from controlplane.worktrees import layout, pool
from controlplane.worktrees.git import Git

COMMANDS = {"fm-control.sh": "fm-control", "fm-teardown.sh": "fm-teardown"}
_MARK = " # fm-controlplane shim v1"
#: In a checkout's own git directory, so that other worktrees of the repository get no shim.
_LINES = "fm-shims"
_FILTER = "fm-shim"
_CLEAN = f"LC_ALL=C sed '/{_MARK}$/d'"
_SMUDGE = f'LC_ALL=C sed "1r $(git rev-parse --git-path {_LINES})/$(basename %f)"'
_ATTRIBUTES = "".join(f"/bin/{name} filter={_FILTER}\n" for name in COMMANDS).encode()


def line_for(program: Path, root: Path, home: Home) -> str:
    """Return the line that makes a script call our command.

    Variables that the caller has set are kept, as in the script itself.
    """
    if any("\n" in str(path) for path in (program, root, home.path)):
        raise ControlError("bad_value", f"a shim cannot name a path with a line break: {root}")
    missing = f"error: {program} is missing; install fm-controlplane again, or set {BYPASS}=1"
    ours, root_text, home_text, complaint = (
        shlex.quote(str(each)) for each in (program, root, home.path, missing)
    )
    steps = (
        f'[ -n "${{FM_HOME:-}}" ] || FM_HOME=${{FM_ROOT_OVERRIDE:-{home_text}}}',
        f'[ -n "${{FM_ROOT_OVERRIDE:-}}" ] || FM_ROOT_OVERRIDE={root_text}',
        "export FM_HOME FM_ROOT_OVERRIDE",
        f'[ -x {ours} ] && exec {ours} "$@"',
        f"printf '%s\\n' {complaint} >&2",
        "exit 1",
    )
    return f'if [ "${{{BYPASS}:-}}" != 1 ]; then {"; ".join(steps)}; fi{_MARK}\n'


def shim_in(script: Path) -> str | None:
    found = [line for line in _read(script) if _is_shim(line)]
    return os.fsdecode(found[0]) if found else None


def require_shimmable(script: Path) -> None:
    first = b"".join(_read(script)[:1])
    if not first.startswith(b"#!") or not first.endswith(b"sh\n"):
        raise ControlError(
            "not_shimmable",
            f"{script} is not a shell script with LF line ends",
            next_step="restore firstmate's own script, then run this command again",
        )


def put_in(root: Path, lines: dict[str, str]) -> None:
    """Shim each named script of the checkout at `root`."""
    if git_dir := layout.git_dir(root):
        for name, line in lines.items():
            files.write_private(files.private_folder(git_dir / _LINES) / name, line)
        _set_filter(root, layout.common_dir(git_dir), on=True)
    for name, line in lines.items():
        _rewrite(root, name, os.fsencode(line))


def take_out(root: Path) -> None:
    for name in COMMANDS:
        script = root / "bin" / name
        if script.is_file() and not script.is_symlink() and shim_in(script):
            _rewrite(root, name, b"")
    if (git_dir := layout.git_dir(root)) and (git_dir / _LINES).is_dir():
        common = layout.common_dir(git_dir)
        linked = (each for place, each in layout.registrations(common).items() if place.exists())
        others = {common, *linked} - {git_dir}
        if not any((other / _LINES).is_dir() for other in others):
            _set_filter(root, common, on=False)
        for name in COMMANDS:
            files.remove(git_dir / _LINES / name)
        (git_dir / _LINES).rmdir()


def left_in_pool(root: Path) -> list[Path]:
    """Free slots that still have shims: firstmate's own teardown returns a secondmate's home with them."""
    places = layout.registrations(layout.repository(root) or root)
    slots = {place: pool.find_slot(place) for place, git_dir in places.items() if (git_dir / _LINES).is_dir()}
    return [place for place, slot in slots.items() if slot and not slot.leased]


def _read(script: Path) -> list[bytes]:
    return files.read_bytes(script, limit=16 * files.MEBIBYTE).splitlines(keepends=True)


def _is_shim(line: bytes) -> bool:
    return line.endswith(f"{_MARK}\n".encode())


def _rewrite(root: Path, name: str, shim: bytes) -> None:
    script = root / "bin" / name
    first, *rest = (line for line in _read(script) if not _is_shim(line))
    _replace(script, b"".join([first, shim, *rest]))
    if not layout.git_dir(root):
        return
    # git takes a file of another size for changed without asking the filter, until it forgets the old size.
    git = Git(root)
    if entry := git.run("ls-files", "--stage", "--", f"bin/{name}").stdout:
        git.run("update-index", "--index-info", stdin=entry)
        git.attempt("update-index", "-q", "--refresh")


def _replace(path: Path, data: bytes) -> None:
    """Replace a script by a rename, with its mode already set.

    A shell may be reading the old file, or about to run it.
    """
    scratch = path.with_name(f".{path.name}.shim")
    files.write_private(scratch, data)
    scratch.chmod(path.stat().st_mode if path.exists() else 0o644)
    scratch.replace(path)


def _set_filter(root: Path, common: Path, *, on: bool) -> None:
    git, path = Git(root), common / "info/attributes"
    others = files.read_bytes(path, follow_link=True).replace(_ATTRIBUTES, b"") if path.exists() else b""
    if on:
        git.run("config", "--local", f"filter.{_FILTER}.clean", _CLEAN)
        git.run("config", "--local", f"filter.{_FILTER}.smudge", _SMUDGE)
        path.parent.mkdir(exist_ok=True)
        _replace(path, _ATTRIBUTES + others)
        return
    if others:
        _replace(path, others)
    else:
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            path.parent.rmdir()
    git.attempt("config", "--local", "--remove-section", f"filter.{_FILTER}")
