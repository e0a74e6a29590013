"""The built package, installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

import pytest

from lab.setup import CHECKOUT

pytestmark = pytest.mark.slow


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An sdist, and the wheel that was built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_the_wheel_ships_the_product_and_nothing_else(built):
    with zipfile.ZipFile(built[1]) as wheel:
        names = set(wheel.namelist())
        strategy = wheel.getinfo("controlplane/landing/strategy/git-merge-fm-tree")
    assert strategy.external_attr >> 16 & 0o100, "git runs it"
    packages = {"controlplane", *(path.name for path in CHECKOUT.glob("backends/fm_backend_*"))}
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == packages
    assert names >= {
        *(f"{package}/py.typed" for package in packages),
        *(f"controlplane/cli/completions/fm.{shell}" for shell in ("bash", "fish", "zsh")),
        *(
            f"controlplane/testing/{module}.py"
            for module in ("chat_agent", "conformance", "sandbox", "standin")
        ),
    }


def test_the_sdist_can_run_the_lab_and_holds_none_of_its_downloads(built):
    with tarfile.open(built[0]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names >= {"bin/fm-lab", "lab/setup.py", "tests/conftest.py"}
    assert not [name for name in names if name.startswith(".lab/") or name.endswith(".pyc")]


@pytest.mark.timeout(900)
@pytest.mark.real_commands
def test_the_installed_wheel_runs_a_whole_life(built, sandbox, tmux):
    venv = sandbox.root / "venv"
    python = venv / "bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", python, "install", built[1], cwd=venv)
    others = [each for each in sandbox.env["PATH"].split(os.pathsep) if each != sysconfig.get_path("scripts")]
    sandbox.env["PATH"] = os.pathsep.join([str(venv / "bin"), *others])
    where = sandbox.ok(python, "-c", "import controlplane.testing as kit; print(kit.__file__)").stdout
    assert where.startswith(str(venv))
    assert sandbox.ok("sh", "-c", "command -v fm-spawn").stdout.startswith(str(venv))

    plugins = sandbox.ok("fm-fleet", "plugins", "--json").json["plugins"]
    assert {plugin["name"]: plugin["error"] for plugin in plugins} == dict.fromkeys(
        ("cmux", "firstmate", "herdr", "orca", "tmux", "zellij")
    )
    assert "fm-control" in sandbox.ok("fm-fleet", "completion", "bash").stdout

    first = sandbox.spawn("a1")
    worktree = sandbox.worktree("a1")
    sandbox.ok("fm-control", "a1", "interrupt")
    sandbox.eventually(lambda: first.received == b"\x1b")
    sandbox.ok("fm-control", "a1", "relaunch")
    second = sandbox.agent("a1")
    assert not first.alive
    sandbox.ok("fm-control", "a1", "exit")
    assert not second.alive
    sandbox.ok("fm-teardown", "a1")
    assert (worktree.exists(), tmux.panes()) == (False, [])
