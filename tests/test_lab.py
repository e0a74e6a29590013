"""The launchers, the lab's set-up, its containment and the demo."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from controlplane import __version__
from controlplane.testing import Sandbox
from lab import demo
from lab.setup import CHECKOUT, Lab

CONTAINED = """
import os, sys
from lab.containment import run_contained
sys.exit(run_contained(sys.argv[1:], os.environ))
"""


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.delenv("FM_LAB_DIR", raising=False)
    copy = tmp_path / "a checkout"
    for name in ("backends", "bin", "controlplane", "lab"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "pyproject.toml"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def run(*argv, **options):
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_a_launcher_sets_itself_up_once_and_again_when_it_must(checkout, tmp_path):
    link, version = tmp_path / "control", f"fm-control {__version__}\n"
    link.symlink_to("a checkout/bin/fm-control")
    with subprocess.Popen([link, "--version"], start_new_session=True) as interrupted:
        Sandbox.eventually((checkout / ".lab/commands/bin/python").exists, 120)
        os.killpg(interrupted.pid, signal.SIGKILL)

    first = run(link, "--version")
    assert (first.returncode, first.stdout, "setting up" in first.stderr) == (0, version, True), first.stderr
    for name in ("control", "fleet", "spawn", "teardown"):
        # With nothing on PATH, it cannot be starting any program but the command.
        ready = run(f"./fm-{name}", "--version", cwd=checkout / "bin", env={"PATH": "/nowhere"})
        assert (ready.stdout, ready.stderr) == (f"fm-{name} {__version__}\n", "")

    pyproject = checkout / "pyproject.toml"
    pyproject.touch()
    unchanged = run(link, "--version")
    assert (unchanged.stdout, unchanged.stderr) == (version, "")

    pyproject.write_text("not toml")
    os.utime(checkout / ".lab/commands/ready", (0, 0))
    broken = run(link, "--version")
    assert (broken.returncode, broken.stdout, "error: pip failed" in broken.stderr) == (1, "", True)


def test_a_folder_that_is_not_the_labs_is_never_removed(checkout, tmp_path):
    theirs = tmp_path / "venv/notes"
    theirs.parent.mkdir()
    theirs.write_text("mine")
    shutil.copytree(CHECKOUT / "docs/examples", checkout / "docs/examples")
    result = run(checkout / "bin/fm-lab", "setup", env={**os.environ, "FM_LAB_DIR": str(tmp_path)})
    assert (result.returncode, "was not made by the lab" in result.stderr) == (1, True)
    assert theirs.read_text() == "mine"


def test_a_missing_python_is_named(checkout):
    result = run(checkout / "bin/fm-spawn", "a1", env={"PATH": "/nowhere"})
    assert (result.returncode, result.stdout, "needs Python 3.11" in result.stderr) == (1, "", True)


@pytest.mark.parametrize("arguments", [[], ["dmeo"], ["demo", "--fast"]])
def test_misuse_is_refused_before_any_set_up(checkout, arguments):
    result = run(checkout / "bin/fm-lab", *arguments)
    assert (result.returncode, "usage: fm-lab" in result.stderr) == (2, True)
    assert not (checkout / ".lab").exists()


def test_a_program_that_cannot_be_had_only_warns(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FM_LAB_DIR", str(tmp_path))
    monkeypatch.setattr(Lab, "_virtual_environment", lambda *_: None)
    lab = Lab()
    lab.python = Path(shutil.which("false"))
    monkeypatch.setenv("PATH", "/nowhere")
    assert str(tmp_path) not in lab.prepare({"tmux": "tmux"})
    assert "going on without tmux" in capsys.readouterr().err


def test_labs_that_share_their_runtimes_fetch_each_once(tmp_path, monkeypatch):
    fetched = []

    def fetch(_lab, *argv):
        fetched.append(prefix := argv[-2])
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/jq").touch()

    monkeypatch.setattr(Lab, "_step", fetch)
    (tmp_path / "shared").mkdir()
    for lab in (tmp_path / "one", tmp_path / "two"):
        lab.mkdir()
        (lab / "runtimes").symlink_to(tmp_path / "shared")
        monkeypatch.setenv("FM_LAB_DIR", str(lab))
        monkeypatch.setattr("lab.setup.CHECKOUT", lab)
        assert (Lab().runtime("jq") / "jq").exists()
    assert len(fetched) == 1


@pytest.mark.usefixtures("namespaces")
def test_a_contained_command_sees_only_its_own_processes():
    count = "import psutil, sys; print(len(psutil.pids())); sys.exit(7)"
    result = run(sys.executable, "-c", CONTAINED, sys.executable, "-c", count, cwd=CHECKOUT)
    assert (result.returncode, result.stdout, result.stderr) == (7, "2\n", "")


@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_lab(number):
    argv = [sys.executable, "-c", CONTAINED, "sh", "-c", "setsid sleep 600 & echo up; wait"]
    with subprocess.Popen(argv, cwd=CHECKOUT, stdout=subprocess.PIPE) as lab:
        assert lab.stdout.readline() == b"up\n"
        inside = psutil.Process(lab.pid).children(recursive=True)
        lab.send_signal(number)
    Sandbox.eventually(lambda: not any(map(psutil.Process.is_running, inside[1:])))


@pytest.mark.usefixtures("namespaces")
def test_a_signal_to_its_own_group_does_not_reach_the_caller():
    script = "trap '' TERM; kill -TERM 0; echo sent"
    result = run(sys.executable, "-c", CONTAINED, "sh", "-c", script, cwd=CHECKOUT, start_new_session=True)
    assert (result.returncode, result.stdout) == (0, "sent\n")


@pytest.mark.usefixtures("namespaces")
def test_ctrl_c_reaches_the_command_and_lets_it_clean_up():
    script = "trap 'sleep 0.2; echo cleaned; exit' INT; echo up; while sleep 0.1; do :; done"
    argv = [sys.executable, "-c", CONTAINED, "sh", "-c", script]
    with subprocess.Popen(argv, cwd=CHECKOUT, stdout=subprocess.PIPE) as lab:
        assert lab.stdout.readline() == b"up\n"
        lab.send_signal(signal.SIGINT)
        assert lab.stdout.read() == b"cleaned\n"


def test_with_no_namespace_it_says_so_and_goes_on():
    result = run(sys.executable, "-c", CONTAINED, "/bin/echo", "ran", cwd=CHECKOUT, env={"PATH": "/nowhere"})
    assert (result.returncode, result.stdout, "no pid namespace" in result.stderr) == (0, "ran\n", True)


@pytest.mark.real_commands
@pytest.mark.slow
def test_the_demo_passes(need, capsys):
    need("tmux"), need("zellij")
    assert demo.main([]) == 0
    assert "REFUSED: legacy Zellij endpoint metadata" in capsys.readouterr().out


def test_the_demo_fails_when_a_step_is_not_as_told(need, capsys, monkeypatch):
    need("tmux"), need("zellij")
    monkeypatch.setattr(Sandbox, "make_legacy", lambda *_: None)
    assert demo.main([]) == 1
    assert "exited with status 0, not 1" in capsys.readouterr().err
