import pytest

from controlplane.sdk import RuntimeUnknown
from controlplane.testing.conformance import Conformance
from fm_backend_tmux import client, windows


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
