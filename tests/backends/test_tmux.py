import shutil
import sys

import pytest

from controlplane.sdk import RuntimeUnknown
from controlplane.testing.conformance import Conformance
from fm_backend_tmux import _require_supported, client, windows


class TestTmux(Conformance):
    @pytest.fixture
    def runtime(self, tmux):
        return tmux


@pytest.mark.parametrize("name", ["my.project", "work: api"])
def test_a_task_joins_and_stays_in_a_session_whatever_its_name(sandbox, tmux, name):
    # Before 3.7 tmux turns both characters into underscores, and before 3.2 it refuses them.
    if tmux.tmux("-V").startswith("tmux 3.1"):
        pytest.skip("this tmux has no such sessions")
    own = tmux.tmux("new-session", "-d", "-P", "-F", "#{pane_id}", "-s", name)
    inside = {"TMUX": f"{tmux.show(own, 'socket_path')},1,0", "TMUX_PANE": own}
    sandbox.ok("fm-spawn", "a1", "app", "--harness=claude", env=inside)
    first = sandbox.record("a1")
    assert first["window"] == f"{tmux.show(own, 'session_name')}:fm-a1"
    tmux.close(first)
    sandbox.eventually(lambda: not sandbox.agents()[0].alive)
    sandbox.ok("fm-control", "a1", "relaunch")
    assert tmux.show(sandbox.record("a1")["tmux_pane_id"], "session_id") == tmux.show(own, "session_id")
    sandbox.ok("fm-teardown", "a1")
    assert tmux.panes() == [own]


def test_a_person_who_only_watches_does_not_stop_a_relaunch(sandbox, tmux):
    agent = sandbox.spawn("a1")
    with tmux.client("tmux", "attach-session", "-r"):
        sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").pid != agent.pid


def test_every_kind_of_call_to_a_hung_server_ends(sandbox, tmux):
    sandbox.spawn("a1")
    record = sandbox.record("a1")
    question = ["-S", record["tmux_socket"], "display-message", "-p", "hello"]
    server = windows.BoundedServer(record["tmux_socket"], 0.3)
    with tmux.hung(record):
        for call in (
            lambda: client.tmux(question, 0.3),
            lambda: windows.open_session(server, "other", "fm-b", sandbox.root),
            lambda: windows.open_window(server, "$0", "fm-b", sandbox.root),
            lambda: windows.close_pane(server, "%999"),
        ):
            with pytest.raises(RuntimeUnknown, match="did not answer"):
                call()
    assert client.tmux(question, 30) == ["hello"]


def test_only_making_and_closing_import_libtmux(sandbox, tmux):
    def imports_it(*argv):
        return "import 'libtmux'" in sandbox.ok(*argv, env={"PYTHONVERBOSE": "1"}).stderr

    sandbox.spawn("a1")
    assert not any(imports_it("fm-control", "a1", verb) for verb in ("peek", "relaunch"))
    assert imports_it("fm-teardown", "a1")


def test_a_new_sessions_options_are_not_set_on_a_persons(sandbox, tmux):
    with tmux.client("tmux", "new-session", "-s", "work"):
        tmux.tmux("set-option", "-g", "destroy-unattached", "on")
        sandbox.ok("fm-spawn", "a1", "app", "--harness=claude", env={"LC_ALL": "C"})
        values = [
            tmux.tmux("show-options", "-qt", each, "destroy-unattached") for each in ("=work:", "=firstmate:")
        ]
        assert values == ["", "destroy-unattached off"]


def pretend_version(sandbox, version):
    """Put a tmux on PATH whose server seems to be of this version."""
    wrapper = sandbox.root / "pretending/tmux"
    real = shutil.which("tmux", path=sandbox.env["PATH"])
    wrapper.parent.mkdir()
    wrapper.write_text(
        f"#!{sys.executable}\nimport os, sys\n"
        f"os.execv({real!r}, [word.replace('\\t#{{version}}', '\\t{version}') for word in sys.argv])\n"
    )
    wrapper.chmod(0o755)
    sandbox.env["PATH"] = f"{wrapper.parent}:{sandbox.env['PATH']}"


def test_an_old_server_is_refused_by_name_and_its_tasks_can_still_be_ended(sandbox, tmux):
    agent = sandbox.spawn("a1")
    pretend_version(sandbox, "3.1c")
    spawn = ("fm-spawn", "a2", str(sandbox.project), "--harness", "claude", "--prompt", "go")
    for command in (("fm-control", "a1", "relaunch"), spawn):
        error = sandbox.run(*command, "--json").json["error"]
        assert error["code"] == "program_too_old"
        assert "3.1c" in error["message"]
    assert agent.untouched
    assert [row["task"] for row in sandbox.ok("fm-fleet", "status", "--json").json["tasks"]] == ["a1"]
    sandbox.ok("fm-control", "a1", "exit")
    sandbox.ok("fm-teardown", "a1")


@pytest.mark.parametrize("version", ["3.2", "3.2a", "3.10", "4.0", "next-3.6", "openbsd-7.4", "master"])
def test_a_later_server_is_taken(version):
    assert _require_supported(version) is None
