"""Real installs of the earlier releases, made from git's history."""

import functools
import re
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from lab.setup import CHECKOUT


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Gives a commit's files, with that release installed in `venv/` and its example backend in `plugin/`."""

    @functools.cache
    def install(commit):
        folder = tmp_path_factory.mktemp("released")
        archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], capture_output=True)
        if archive.returncode:
            pytest.skip("this checkout lacks the released commit")
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        venv.create(folder / "venv", symlinks=True)
        # It borrows our dependencies, so that no index is needed, and nothing of today's own code.
        (site,) = folder.glob("venv/lib/*/site-packages")
        for package in Path(sysconfig.get_path("purelib")).iterdir():
            if not re.search(r"^fm_|^controlplane$|\.pth$|^__pycache__$", package.name):
                (site / package.name).symlink_to(package)
        pip = [folder / "venv/bin/python", "-m", "pip", "install", "-q", "--no-deps", "--no-index"]
        pip.append("--no-build-isolation")
        subprocess.run([*pip, folder], check=True, cwd=folder / "venv")
        example = folder / "docs/examples/fm-backend-screen"
        subprocess.run([*pip, "--target", folder / "plugin", example], check=True, cwd=folder / "venv")
        return folder

    return install


@pytest.fixture
def released(request, install):
    return install(request.param)
