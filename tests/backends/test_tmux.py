import threading

import pytest

from controlplane.testing.conformance import Conformance
from fm_backend_tmux import client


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


def test_a_hung_server_holds_one_thread_however_often_it_is_asked(sandbox, tmux):
    sandbox.spawn("a1")
    record, before = sandbox.record("a1"), threading.active_count()
    question = ["-S", record["tmux_socket"], "display-message", "-p", "hello"]
    with tmux.hung(record):
        for _ in range(4):
            with pytest.raises(client.Failed, match="did not answer"):
                client.tmux(question, 0.3)
        assert threading.active_count() <= before + 1
    assert client.tmux(question, 30) == ["hello"]
