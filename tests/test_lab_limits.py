"""A run of the tests stays within the machine, and leaves nothing behind after a timeout."""

import os
import sys
from pathlib import Path

import pytest

from lab.capacity import capacity
from lab.setup import CHECKOUT
from tests.core.helpers import is_running
from tests.test_lab import run

GIBIBYTE = 1 << 30
CGROUPS = {
    "version 1": {
        "proc/self/cgroup": "3:pids:/job\n2:memory:/job/step\n1:cpu,cpuacct:/job\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "50000\n",
        "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{GIBIBYTE}\n",
        "sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": "9223372036854771712\n",
        "sys/fs/cgroup/pids/job/pids.max": "300\n",
    },
    "version 2": {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/cpu.max": "50000 100000\n",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
        "sys/fs/cgroup/memory.max": f"{GIBIBYTE}\n",
        "sys/fs/cgroup/job/memory.max": "max\n",
        "sys/fs/cgroup/job/step/pids.max": "300\n",
    },
}
HANGS = """
import subprocess, sys
LEAK = '''
import subprocess, time
from controlplane.testing import Sandbox
sandbox = Sandbox()
server = subprocess.Popen(["sleep", "600"], env=sandbox.env, start_new_session=True)
print(sandbox.root, server.pid, flush=True)
'''
def test_hangs():
    with open("left", "w") as left:
        subprocess.run([sys.executable, "-c", LEAK], stdout=left)
    with subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do sleep 0.2; done"]) as child:
        child.wait()
"""


@pytest.mark.parametrize("version", CGROUPS)
def test_the_lowest_limit_of_any_cgroup_above_counts(tmp_path, version):
    for name, text in CGROUPS[version].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = capacity(tmp_path)
    assert (*found, found.workers) == (1, GIBIBYTE, 300, 1)


def test_only_the_cores_that_we_may_run_on_count(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert capacity(tmp_path).cores == (1 if sys.platform == "linux" else 64)


@pytest.mark.usefixtures("namespaces")
@pytest.mark.parametrize(
    ("script", "culprit"),
    [
        ("for each in $(seq 40); do (sleep 600 &); done; sleep 600", " of sleep"),
        (
            f"{sys.executable} -c 'import time; held = b\"x\" * (150 << 20); time.sleep(600)'",
            "largest: python",
        ),
    ],
    ids=["threads", "memory"],
)
def test_a_run_that_takes_too_much_is_killed(script, culprit):
    bounded = (
        "import os, sys; from lab.capacity import Capacity; from lab.containment import run_contained\n"
        "sys.exit(run_contained(sys.argv[1:], os.environ, within=Capacity(1, 160 << 20, 30)))"
    )
    result = run(sys.executable, "-c", bounded, "sh", "-c", script, cwd=CHECKOUT, timeout=60)
    assert (result.returncode, culprit in result.stderr) == (137, True), result.stderr


@pytest.mark.slow
def test_a_timeout_ends_a_test_that_hangs_twice_and_clears_its_sandbox_away(tmp_path):
    (tmp_path / "test_hangs.py").write_text(HANGS)
    (tmp_path / "conftest.py").write_text("import lab.pytest_plugin as it; it._UNWINDING_SECONDS = 2")
    options = ("-p", "lab.pytest_plugin", "--timeout=8", "--basetemp=temp")
    result = run(sys.executable, "-m", "pytest", *options, cwd=tmp_path, timeout=120)
    assert (result.returncode, "Timeout" in result.stdout) == (1, True), result.stdout + result.stderr
    root, server = (tmp_path / "left").read_text().split()
    assert (Path(root).exists(), is_running(int(server))) == (False, False)
