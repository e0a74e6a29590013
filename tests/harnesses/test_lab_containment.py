import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from controlplane.errors import ControlError
from lab.agents import containment


def test_the_scenarios_refuse_to_run_uncontained(tmp_path):
    command = [sys.executable, "-m", "lab.agents.matrix", tmp_path, "claude", "idle"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 1
    assert "real agents are not run" in done.stderr


@pytest.mark.parametrize(
    ("user", "interface", "variable", "cause"),
    [(0, "lo", "PATH", "root"), (7, "eth9", "PATH", "eth9"), (7, "lo", "SOME_KEY", "SOME_KEY")],
)
def test_each_condition_is_required(monkeypatch, user, interface, variable, cause):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: user)
        patch.setattr(os, "geteuid", lambda: user)
        patch.setattr(socket, "if_nameindex", lambda: [(1, interface)])
        patch.setattr(containment, "_is_up", lambda _: True)
        patch.setattr(os, "environ", {variable: ""})
        with pytest.raises(ControlError, match=cause):
            containment.require_contained()
