"""A secondmate's legacy record heals on zellij and cmux as it does on herdr."""

import pytest

from lab.runtimes.cmux import DoubleCmux
from lab.runtimes.zellij import ZellijDouble


@pytest.mark.parametrize("verb", ["exit", "relaunch", "teardown"])
@pytest.mark.parametrize("double", [ZellijDouble, DoubleCmux])
def test_a_legacy_secondmate_heals(sandbox, double, verb):
    runtime = double(sandbox)
    agent = sandbox.spawn("ops", "--backend", runtime.backend)
    home = sandbox.worktree("ops")
    for folder in ("bin", "state", "data"):
        (home / folder).mkdir()
    (home / ".fm-secondmate-home").write_text("ops\n")
    (home / "AGENTS.md").write_text("A secondmate.\n")
    (home / "data/charter.md").write_text("Keep the lights on.\n")
    # A secondmate's home lies outside its parent's.
    moved = sandbox.root / "ops"
    sandbox.git(sandbox.project, "worktree", "move", str(home), str(moved))
    sandbox.make_legacy("ops")
    places = dict.fromkeys(("worktree", "project", "home"), str(moved))
    sandbox.edit_record("ops", kind="secondmate", mode="secondmate", **places)

    command = ("fm-teardown", "ops", "--force") if verb == "teardown" else ("fm-control", "ops", verb)
    assert "bound the legacy record of ops" in sandbox.ok(*command).stderr
    assert not agent.alive
    assert (sandbox.home / "state/ops.meta").exists() == (verb != "teardown")
    assert any(each.alive for each in sandbox.agents(moved)) == (verb == "relaunch")
