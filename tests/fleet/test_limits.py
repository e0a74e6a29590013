"""A request has the same limits and errors, whoever builds it and wherever it runs."""

import pytest

from controlplane import ControlError
from controlplane.agents.brief import BRIEF_LIMIT
from controlplane.verbs.relaunch import Relaunch
from controlplane.verbs.send import Send
from controlplane.verbs.spawn import Spawn


@pytest.mark.parametrize(
    ("kind", "name", "limit"),
    [(Spawn, "prompt", 16 << 20), (Relaunch, "note", 1 << 20), (Send, "message", 512 << 10)],
)
def test_free_text_is_held_to_the_limits_of_its_file(kind, name, limit):
    assert len(getattr(kind(**{name: "x" * limit}), name)) == limit
    for text, cause in [("é" * (limit // 2 + 1), "larger than"), ("a\0b", "NUL"), ("\udce9", "UTF-8")]:
        with pytest.raises(ControlError, match=cause):
            kind(**{name: text})


def test_a_worker_reports_a_bad_file_as_the_command_does(sandbox, tmux):
    agent = sandbox.spawn("a")
    (sandbox.home / "data/a/brief.md").write_bytes("café\n".encode("latin-1"))
    direct = sandbox.run("fm-control", "a", "relaunch", "--json").json["error"]
    assert direct["code"] == "bad_file"
    assert sandbox.run("fm-fleet", "relaunch", "a", "--json").json["results"][0]["error"] == direct
    assert agent.untouched


def test_a_note_that_would_overfill_the_brief_is_refused_while_the_agent_runs(sandbox, tmux):
    agent = sandbox.spawn("a1")
    brief = sandbox.home / "data/a1/brief.md"
    brief.write_text("x" * (BRIEF_LIMIT - 400))
    refused = sandbox.run("fm-control", "a1", "relaunch", "--note", "é" * 200)
    assert refused.status == 1
    assert "limit of 16 MiB" in refused.stderr
    assert agent.untouched
    assert brief.stat().st_size == BRIEF_LIMIT - 400
