"""The testing kit's own clean-up."""

import subprocess

import pytest

from controlplane.testing import Sandbox


@pytest.mark.parametrize("variable", ["FM_SANDBOX", "HOME"])
def test_leaving_kills_its_own_processes_and_no_other_sandboxs(sandbox, variable):
    def start(owner):
        return subprocess.Popen(["/bin/sleep", "600"], env={variable: owner.env[variable]}, cwd=owner.root)

    with Sandbox() as left:
        own, neighbour = start(left), start(sandbox)
    assert (own.wait(10), neighbour.poll(), left.root.exists()) == (-9, None, False)
    neighbour.kill()
    neighbour.wait()
