import shutil
import sys
from pathlib import Path

import pytest

BUSY_EVENT = r"""
verb=$1 base=$2/$3
if [ "$verb" = arm ]; then
  echo "g1.$$.1" | tee "$base.busy-gen"
  echo "v1 gen=g1.$$.1 seq=1 state=${5:-busy} source=fm-spawn event=launch-brief ts=1" >"$base.busy-state"
elif [ "$6" = "$(cat "$base.busy-gen")" ]; then
  echo "v1 gen=$6 seq=2 state=$4 source=$8 event=${10} ts=2" >"$base.busy-state"
fi
"""


class Supervisor:
    """A home with small doubles of firstmate's scripts, and tasks that look as if it had started them."""

    def __init__(self, sandbox):
        self.sandbox, self.home = sandbox, sandbox.home
        self.state, self.data = sandbox.home / "state", sandbox.home / "data"

    def write(self, path, text="", mode=None):
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if mode:
            path.chmod(mode)
        return path

    def script(self, name, body="", home=None):
        return self.write((home or self.home) / "bin" / name, f"#!/bin/sh\n{body}\n", 0o755)

    def with_busy_script(self):
        self.script("fm-busy-event.sh", BUSY_EVENT)

    def with_treehouse(self):
        self.sandbox.env["TREEHOUSE_NO_UPDATE_CHECK"] = "1"
        if not shutil.which("treehouse"):
            double = Path(__file__).parents[1] / "worktrees/treehouse_double.py"
            self.sandbox.install_program("treehouse", f"#!{sys.executable}\n{double.read_text()}")

    def task(self, task, *options, **keys):
        agent = self.sandbox.spawn(task, *options)
        self.sandbox.make_legacy(task, bound=True)
        self.sandbox.edit_record(task, tasktmp=str(self.sandbox.root / "tmp" / f"fm-{task}"), **keys)
        return agent

    def refuses(self, agent, *command, saying, status=1, env=None):
        """The command fails, and neither the agent nor a file of the home has been touched."""
        before = self.sandbox.stored()
        result = self.sandbox.run(*command, env=env)
        assert (result.status, saying in result.stderr) == (status, True), result
        assert agent.untouched
        assert self.sandbox.stored() == before
        return result


@pytest.fixture
def supervisor(sandbox, tmux):
    return Supervisor(sandbox)
