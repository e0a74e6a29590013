"""The lab's folder: its virtual environments, and the programs that the machine lacks.

This runs before anything is installed, so it imports the standard library only. It prints to standard
error only, since a launcher's standard output belongs to its command.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
EXAMPLE = CHECKOUT / "docs/examples/fm-backend-screen"

#: Programs, and the conda-forge package of each.
DEMO_PROGRAMS = {"tmux": "tmux", "zellij": "zellij"}
AGENT_PROGRAMS = {**DEMO_PROGRAMS, "node": "nodejs", "npm": "nodejs"}
TEST_PROGRAMS = {
    **AGENT_PROGRAMS,
    **{name: name for name in ("fish", "gh", "jq", "screen", "zsh")},
    **dict.fromkeys(("ssh", "ssh-keygen", "sshd"), "openssh"),
    "git-latest": "git",  # for reftable repositories; the other tests keep the machine's own git
}

_WRAPPERS = {"git-latest": CHECKOUT / "lab/setup_git.sh", "sshd": CHECKOUT / "lab/setup_sshd.sh"}
_STAMP = "ready"  # bin/launch.sh reads it too
_STEP_SECONDS = 1200


class SetupError(Exception):
    """A step failed. Running the same command again starts that part afresh."""


class Lab:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("FM_LAB_DIR") or CHECKOUT / ".lab").resolve()
        self.python = self.folder / "venv/bin/python"
        self._lock: tuple[int, ...] = ()

    def prepare_commands(self) -> None:
        """The launchers' environment. It is apart from the lab's, so that tests never disturb a fleet."""
        self._virtual_environment("commands", {CHECKOUT: ""})

    def prepare(self, programs: Mapping[str, str]) -> str:
        """Set up the lab's environment and `programs`, and return the PATH that has them."""
        self._virtual_environment("venv", {CHECKOUT: "[dev]", EXAMPLE: ""})
        path = [str(self.python.parent), *os.get_exec_path()]
        missing = {name: package for name, package in programs.items() if not shutil.which(name)}
        for package in sorted(set(missing.values())):
            try:
                links = self.runtime(package)
            except SetupError as error:
                say(f"warning: going on without {package}: {error}")
            else:
                path.append(str(links))
        return os.pathsep.join(path)

    def _virtual_environment(self, name: str, projects: Mapping[Path, str]) -> None:
        target = self.folder / name
        settings = b"".join((project / "pyproject.toml").read_bytes() for project in projects)
        python = target / "bin/python"
        wanted = [python, *(target / f"bin/fm-{each}" for each in ("control", "fleet", "spawn", "teardown"))]
        made_for = f"{CHECKOUT}\n{target}\n{hashlib.sha256(settings).hexdigest()}\n"
        with self._part(target, made_for, wanted) as stale:
            if stale:
                say(f"setting up {target}")
                editable = [f"--editable={project}{extra}" for project, extra in projects.items()]
                self._step("venv", sys.executable, "-I", "-m", "venv", target)
                self._step("pip", python, "-I", "-m", "pip", "install", "--no-input", *editable)
                # Where bytecode is never written, each command would compile the source again.
                sources = (CHECKOUT / "controlplane", CHECKOUT / "backends")
                with contextlib.suppress(SetupError):
                    self._step("compileall", python, "-I", "-m", "compileall", "-q", *sources)

    def runtime(self, package: str) -> Path:
        """A folder with the package's own programs, and none of its dependencies' such as `tput`."""
        # Several labs and checkouts may share these through a link, so the stamp names only the real place.
        prefix = (self.folder / "runtimes").resolve() / package
        links = [prefix / "links" / name for name, owner in TEST_PROGRAMS.items() if owner == package]
        with self._part(prefix, f"{prefix}\n", links) as stale:
            if stale:
                say(f"getting {package} from conda-forge")
                fetch = (self.python, "-I", "-m", "lab.setup_conda")
                self._step("conda-forge", *fetch, package, prefix, self.folder / "runtimes/.cache")
                (prefix / "links").mkdir()
                for link in links:
                    link.symlink_to(_WRAPPERS.get(link.name) or prefix / "bin" / link.name)
        return prefix / "links"

    @contextlib.contextmanager
    def _part(self, target: Path, made_for: str, wanted: Sequence[Path]) -> Iterator[bool]:
        """Yield whether `target` has to be made. Its stamp comes last, so half a part counts as none."""
        stamp, text = target / _STAMP, os.fsencode(made_for)
        # The mark outlives a half-removed part, and keeps us from removing a folder of somebody else's.
        mark = target.with_name(f".{target.name}.lock")
        if target.exists() and not mark.exists():
            raise SetupError(f"{target} was not made by the lab; move it away, or set FM_LAB_DIR")
        with self._locked(mark):
            stale = not (stamp.is_file() and stamp.read_bytes() == text and all(map(Path.exists, wanted)))
            if stale and target.exists():
                stamp.unlink(missing_ok=True)
                shutil.rmtree(target)
            yield stale
            if stale:
                stamp.write_bytes(text)
            else:
                stamp.touch()  # the launchers compare times

    @contextlib.contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say(f"waiting for another set-up, which holds {path}")
                fcntl.flock(file, fcntl.LOCK_EX)
            self._lock = (file.fileno(),)
            yield

    def _step(self, name: str, *argv: str | Path) -> None:
        try:
            # The step shares the lock: if we are killed, the next set-up waits until it has ended.
            done = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=self._lock,
                timeout=_STEP_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise SetupError(f"{name} did not finish within {_STEP_SECONDS} s") from None
        if done.returncode:
            last_lines = done.stdout.decode(errors="replace").strip().splitlines()[-15:]
            raise SetupError("\n  ".join([f"{name} failed with status {done.returncode}:", *last_lines]))


def say(message: str) -> None:
    print(f"fm-lab: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def errors_reported() -> Iterator[None]:
    try:
        yield
    except (SetupError, OSError) as error:
        say(f"error: {error}")
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def prepare_commands() -> None:
    """What a launcher calls when its environment is missing or out of date."""
    with errors_reported():
        Lab().prepare_commands()
