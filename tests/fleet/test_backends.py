"""The fleet's commands on the backends with opaque ids. The other tests use tmux."""

import pytest

from lab.runtimes.every import every_runtime, private_runtime


@pytest.fixture(params=every_runtime())
def runtime(request, sandbox, configure):
    chosen = private_runtime(sandbox, request.param)
    others = sorted({"cmux", "herdr", "orca", "tmux", "zellij"} - {chosen.backend})
    configure(f"backend = '{chosen.backend}'\ndisabled_plugins = {others}\n")
    return chosen


def test_a_fleet_is_seen_repaired_and_recovered(sandbox, runtime, rows):
    agents = [sandbox.spawn(task) for task in "ab"]
    sound = sandbox.record("a")
    sound.path.write_text(f"{sound.text}damage\n")
    assert [(row["record"], row["agent"]) for row in rows().values()] == [
        ("invalid", "alive"),
        ("valid", "alive"),
    ]

    assert sandbox.ok("fm-fleet", "doctor", "--fix").stdout.endswith("no findings\n")
    assert dict(sandbox.record("a")) == dict(sound)
    assert all(agent.untouched for agent in agents)

    for task in "ab":
        runtime.close(sandbox.record(task))
    sandbox.eventually(lambda: not any(agent.alive for agent in agents))
    assert sandbox.ok("fm-fleet", "recover").stdout.endswith("recover: 2 done\n")
    assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"

    sandbox.ok("fm-fleet", "teardown", "a", "b", "--yes")
    assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"
