"""Installing a version of the product as a user would, so that both sides of a comparison start alike."""

from __future__ import annotations

import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from lab.bench.run import say
from lab.bench.timing import require
from lab.setup import CHECKOUT, Lab

_STEP_SECONDS = 1200


def commands_of(source: str, side: str) -> Path:
    """The folder with the commands of a source folder, a git revision, or an environment that has them."""
    path = Path(source).absolute()
    if (path / "pyproject.toml").is_file():  # asked first, since a checkout has launchers in `bin`
        return _install(path, side)
    for folder in (path, path / "bin"):
        if (folder / "fm-control").is_file():
            return folder
    archive = _step(["git", "-C", CHECKOUT, "archive", "--end-of-options", source], f"reading {source}")
    with tempfile.TemporaryDirectory() as unpacked, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(unpacked, filter="data")
        return _install(Path(unpacked), side)


def _install(project: Path, side: str) -> Path:
    """The environment is kept for its dependencies. pip installs a folder's project anew each time."""
    environment = Lab().folder / "bench" / side
    say(f"installing {side} in {environment}")
    if not (environment / "bin/pip").exists():
        _step([sys.executable, "-I", "-m", "venv", environment], "venv")
    _step([environment / "bin/python", "-I", "-m", "pip", "install", "--no-input", project], "pip")
    return environment / "bin"


def _step(argv: list[str | Path], name: str) -> bytes:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_STEP_SECONDS)
    require(done.returncode == 0, f"{name} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
