"""A forked command has to look, from inside and from outside, like one that was started afresh."""

import json
import subprocess

import pytest

from controlplane.testing.sandbox import execute
from tests.core.helpers import is_running, patched

DESCRIBE = """
    import json, os, psutil, signal, sys, tempfile
    print(json.dumps({
        "argv": sys.argv,
        "cwd": os.getcwd(),
        "environment": dict(os.environ),
        "environment seen from outside": psutil.Process().environ(),
        "heads a session": os.getsid(0) == os.getpid(),
        "descriptors": sorted(os.listdir("/dev/fd")),
        "handlers": [str(signal.getsignal(number)) for number in (1, 2, 13, 15)],
        "input": sys.stdin.read(),
        "streams": [(each.errors, each.line_buffering, each.seekable()) for each in (sys.stdout, sys.stderr)],
        "temp": tempfile.gettempdir(),
    }))
"""
WAS_PRELOADED = "import sys; sys.exit('fm_backend_tmux' in sys.modules)"


@pytest.mark.parametrize(
    "argv",
    [
        ["fm-control", "a1", "exit"],
        ["fm-spawn", "--help"],
        ["fm-teardown", "--no-such-option"],
        ["fm-fleet", "status", "--json"],
        patched("import os; os.kill(os.getpid(), 15)", "fm-fleet"),
    ],
)
def test_a_fork_ends_as_the_real_command_does(sandbox, forker, argv):
    call = (argv, sandbox.project, sandbox.env, 60)
    assert forker.execute(*call) == execute(*call)


@pytest.mark.skipif("sys.platform != 'linux'", reason="elsewhere a fork shows its server's environment")
def test_a_fork_starts_as_the_real_command_does(sandbox, forker):
    call = (patched(DESCRIBE, "fm-fleet", "--version"), sandbox.project, sandbox.env, 60)
    forked, real = (json.loads(run(*call).stdout.splitlines()[0]) for run in (forker.execute, execute))
    assert forked == real


@pytest.mark.parametrize(("variables", "forked"), [({}, 1), ({"PYTHONPATH": "/"}, 0), ({"LANG": "C"}, 0)])
def test_what_an_interpreter_reads_as_it_starts_gets_a_real_one(sandbox, forker, variables, forked):
    argv = patched(WAS_PRELOADED, "fm-fleet")
    assert forker.execute(argv, sandbox.root, {**sandbox.env, **variables}, 60).status == forked


@pytest.mark.real_commands
def test_the_marker_gets_a_real_one(sandbox):
    assert sandbox.run(*patched(WAS_PRELOADED, "fm-fleet")).status == 0


def test_a_command_that_hangs_is_killed_and_the_next_one_runs(sandbox, forker):
    version = (["fm-fleet", "--version"], sandbox.root, sandbox.env, 60)
    before = forker.execute(*version)
    hang = "import os, pathlib, time; pathlib.Path('pid').write_text(str(os.getpid())); time.sleep(600)"
    with pytest.raises(subprocess.TimeoutExpired):
        forker.execute(patched(hang, "fm-fleet"), sandbox.root, sandbox.env, 2)
    assert not is_running(int((sandbox.root / "pid").read_text()))
    assert forker.execute(*version) == before
