"""Try one binary of herdr, tmux or zellij: its tests, on it and on its double, and then the soak."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from lab.capacity import capacity
from lab.runtimes.releases import identify, installed_releases
from lab.setup import CHECKOUT

_RUNTIMES = ("herdr", "tmux", "zellij")
_WORKERS = 4  # on eight tasks; with more, most commands only meet a lock
_SOAK = "import sys; from lab.soak import main; sys.exit(main(sys.argv[1:]))"


def main(argv: list[str]) -> int:
    """Return 0 if both parts passed, else 1."""
    parser = argparse.ArgumentParser(
        "fm-lab runtime", description=__doc__, epilog="Other options go to pytest.", allow_abbrev=False
    )
    parser.add_argument("binary", help="under any file name")
    parser.add_argument(
        "--operations", type=int, default=1000, help="of the soak; 0 for none (default: 1000)"
    )
    parser.add_argument("--seed", type=int, default=1, help="of the soak (default: 1)")
    parser.add_argument(
        "--workers", type=int, help=f"of both parts (default: as `test` has, and {_WORKERS} for the soak)"
    )
    parser.add_argument("-k", dest="only", metavar="EXPRESSION", help="only those of its tests that match")
    options, for_pytest = parser.parse_known_args(argv)
    if options.operations < 0:
        parser.error("--operations must be at least 0")
    if options.workers is not None and options.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        binary = shutil.which(options.binary) or os.path.abspath(options.binary)
        name, release = identify(binary) or ("", "")
    except (OSError, subprocess.TimeoutExpired) as error:
        parser.error(f"cannot run {options.binary}: {error}")
    if name not in _RUNTIMES:
        parser.error(f"{options.binary} is none of {', '.join(_RUNTIMES)}")

    # Tests that have no runtime in their name run on tmux, so for that one it is its own files.
    places = ["tests/backends"] if name == "tmux" else []
    wanted = [name, *(f"not {other}" for other in installed_releases(name) if other not in release)]
    selection = " and ".join([*wanted, *([f"({options.only})"] if options.only else [])])
    workers = options.workers or capacity().workers
    tests = ["-m", "pytest", f"-n{workers}", "--dist=worksteal", "-rfEs", "-k", selection]
    parts = {"tests": [*tests, *places, *for_pytest]}
    if options.operations:
        soak = [f"--backend={name}", f"--operations={options.operations}", f"--seed={options.seed}"]
        soak.append(f"--workers={options.workers or _WORKERS}")
        parts[f"{options.operations} soak operations"] = ["-P", "-c", _SOAK, *soak]
    with tempfile.TemporaryDirectory(prefix="fm-runtime") as folder:
        Path(folder, name).symlink_to(os.path.abspath(binary))
        env = {**os.environ, "PATH": os.pathsep.join([folder, *os.get_exec_path()])}
        failed = [
            part
            for part, words in parts.items()
            if subprocess.run([sys.executable, *words], cwd=CHECKOUT, env=env).returncode
        ]
    for part in parts:
        print(f"{name} {release}: {part} {'FAILED' if part in failed else 'passed'}")
    return int(bool(failed))
