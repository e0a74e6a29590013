"""The backend class itself, on the double and on each real zellij on PATH."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from controlplane.sdk import ControlError, Home, Malformed, Record, RuntimeUnknown, Unproven
from fm_backend_zellij import ZellijBackend
from fm_backend_zellij.server import Server
from lab.runtimes.zellij import SESSION, TAB_BAR, ZellijDouble, every_zellij, private_zellij

NO_RECORD = Record(Path("a1.meta"))
FIRSTMATE_KEYS = {"window": "work:3", "zellij_session": "work", "zellij_tab_id": "2", "zellij_pane_id": "3"}


class Bench:
    """Each call uses a new backend and releases it, as a command would."""

    def __init__(self, zellij):
        self.zellij = zellij
        self.sandbox = zellij.sandbox
        self.server = str(zellij.sockets / SESSION)

    def backend(self, timeout=20):
        return ZellijBackend(Home.at(self.sandbox.home), {}, timeout)

    def call(self, method, *arguments, timeout=20):
        backend = self.backend(timeout)
        try:
            return getattr(backend, method)(self.server, *arguments)
        finally:
            backend.release()

    def create(self, label="fm-a1", **patience):
        return self.call("create", label, self.sandbox.project, NO_RECORD, **patience)

    def create_and_use(self):
        self.call("send", pane := self.create(), b" ")
        return pane

    def panes(self):
        return list(self.call("snapshot").panes)

    def record(self, pane):
        keys = self.backend().bind("a1", self.server, pane)
        return NO_RECORD.changed({**keys, "worktree": str(self.sandbox.project)})

    def start_agent(self, pane):
        known = len(self.sandbox.agents())
        self.call("send", pane, b"claude\r")
        return self._ready(known)

    def split_with_agent(self, pane, *options):
        """A focused split that logs every byte that it gets."""
        known = len(self.sandbox.agents())
        self.zellij.attach()
        with self.zellij.visiting(pane.id):
            self.zellij.open_pane("new-pane", *options, "--cwd", self.sandbox.root, "--", "claude")
        return self._ready(known)

    def _ready(self, known):
        agent = self.sandbox.eventually(lambda: self.sandbox.agents()[known:])[0]
        self.sandbox.eventually(lambda: agent.events("ready"))
        return agent

    def delivers(self, pane, agent, data):
        before = agent.received
        self.call("send", pane, data)
        return self.sandbox.eventually(lambda: agent.received == before + data)


def use_environment(monkeypatch, variables):
    for name in os.environ.keys() - variables.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=every_zellij())
def bench(request, sandbox, need, monkeypatch):
    if request.param == "missing":
        need("zellij")
    zellij = private_zellij(sandbox, request.param)
    use_environment(monkeypatch, sandbox.env)
    return Bench(zellij)


@pytest.fixture
def real(bench):
    if isinstance(bench.zellij, ZellijDouble):
        pytest.skip("the double has no layouts, floating panes or shared focus")
    return bench


@pytest.fixture
def offline(tmp_path, monkeypatch):
    use_environment(monkeypatch, {"PATH": str(tmp_path), "ZELLIJ_SOCKET_DIR": str(tmp_path)})
    return ZellijBackend(Home.at(tmp_path), {}, 1)


def test_a_recorded_socket_folder_beats_the_callers(offline, tmp_path):
    theirs = NO_RECORD.changed(FIRSTMATE_KEYS)
    assert offline.validate("a1", theirs) == (f"{tmp_path}/work", "work:3", "3", "2", None)
    ours = theirs.changed({"zellij_socket_dir": "/else where"})
    assert offline.validate("a1", ours).server == "/else where/work"
    abandoned = ours.changed(dict.fromkeys(["window", *offline.endpoint_keys]))
    assert offline.server_for(abandoned) == "/else where/work"


@pytest.mark.parametrize(
    "changes",
    [
        {"window": "work:4"},
        {"zellij_tab_id": None},
        {"zellij_pane_id": "terminal_3", "window": "work:terminal_3"},
        {"zellij_session": "..", "window": "..:3"},
        {"zellij_session": "a/b", "window": "a/b:3"},
        {"zellij_socket_dir": "relative"},
    ],
)
def test_inconsistent_keys_are_malformed(offline, changes):
    with pytest.raises(Malformed):
        offline.validate("a1", NO_RECORD.changed(FIRSTMATE_KEYS).changed(changes))


def test_the_session_of_a_new_task(offline, monkeypatch, tmp_path):
    monkeypatch.setenv("ZELLIJ_SESSION_NAME", "renamed-since")
    assert offline.server_for(NO_RECORD) == f"{tmp_path}/firstmate"
    offline.settings = {"session": "configured"}
    assert offline.server_for(NO_RECORD) == f"{tmp_path}/configured"
    monkeypatch.setenv("FM_ZELLIJ_SESSION", "../out")
    with pytest.raises(ControlError, match="FM_ZELLIJ_SESSION"):
        offline.server_for(NO_RECORD)


def test_a_missing_or_old_zellij_is_named(offline, tmp_path):
    with pytest.raises(RuntimeUnknown, match="not installed"):
        offline.start(f"{tmp_path}/work", NO_RECORD)
    (tmp_path / "zellij").write_text("#!/bin/sh\necho zellij 0.42.2\n")
    (tmp_path / "zellij").chmod(0o755)
    with pytest.raises(RuntimeUnknown, match=r"0\.42\.2 is too old"):
        offline.start(f"{tmp_path}/work", NO_RECORD)


@pytest.mark.parametrize("name", ["work", "-x", "options"])
def test_no_session_is_started_but_the_named_one(bench, name):
    bench.server = str(bench.zellij.sockets / name)
    if refused := name != "work" and bench.backend().runtime_version() >= "0.45":
        with pytest.raises(RuntimeUnknown, match="choose another name"):
            bench.call("start", NO_RECORD)
    else:
        bench.call("start", NO_RECORD)
    started = [path.name for path in bench.zellij.sockets.glob("*/*") if path.is_socket()]
    assert started == ([] if refused else [name])


def test_looking_starts_nothing(bench):
    assert not bench.call("snapshot").running
    assert not bench.zellij.sockets.exists()


def test_a_pane_from_creation_to_close(bench):
    pane = bench.create()
    assert psutil.Process(pane.pid).cwd() == str(bench.sandbox.project)
    snapshot = bench.call("snapshot")
    assert pane in snapshot.panes
    assert snapshot.container_ids == bench.zellij.has_tab_ids
    agent = bench.start_agent(pane)
    assert bench.delivers(pane, agent, b"\x1b")
    assert bench.delivers(pane, agent, "-x \x03\x15\x1bOP\x1b[200~ é ✓ \0".encode() + b"long" * 1500 + b"end")
    bench.sandbox.eventually(lambda: "longend" in bench.call("read", pane).replace("\n", ""))
    assert list(bench.call("glance", [pane])) == ([pane.id] if snapshot.container_ids else [])
    bench.call("close", pane)
    bench.sandbox.eventually(lambda: not agent.alive)
    assert [each.label for each in bench.panes()] == ["Tab #1"]
    bench.sandbox.eventually(lambda: bench.zellij.tab_names() == ["Tab #1"])


def test_a_persons_focus_stays_and_their_split_gets_nothing(bench):
    pane = bench.create()
    agent = bench.start_agent(pane)
    theirs = bench.split_with_agent(pane)
    focus = bench.zellij.focus(NO_RECORD)
    assert focus != [pane.id]
    assert bench.delivers(pane, agent, b"for the task")
    bench.sandbox.eventually(lambda: "for the task" in bench.call("read", pane))
    assert bench.zellij.focus(NO_RECORD) == focus
    other = bench.create("fm-b2")
    assert bench.zellij.focus(NO_RECORD) == focus
    bench.call("close", other)
    bench.call("close", pane)
    assert bench.zellij.focus(NO_RECORD) == focus
    assert [each.pid for each in bench.panes() if each.label == "fm-a1"] == [theirs.pid]
    assert theirs.untouched


@pytest.mark.parametrize("habit", ["synchronized", "floating", "stacked", "fullscreen", "mirrored"])
def test_no_way_of_sharing_a_tab_misdirects_bytes(real, habit):
    if habit == "mirrored":
        real.zellij.configure("mirror_session true")
    pane = real.create()
    agent = real.start_agent(pane)
    theirs = real.split_with_agent(pane, *([f"--{habit}"] if habit in ("floating", "stacked") else []))
    if toggle := {"synchronized": "toggle-active-sync-tab", "fullscreen": "toggle-fullscreen"}.get(habit):
        real.zellij.action(toggle)
    focus = real.zellij.focus(NO_RECORD)
    assert real.delivers(pane, agent, b"for the task")
    assert real.zellij.focus(NO_RECORD) == focus
    real.zellij.person.write(b"x")
    real.sandbox.eventually(lambda: theirs.received)
    assert theirs.received == b"x"
    if habit == "synchronized":
        real.sandbox.eventually(lambda: agent.received.endswith(b"x"))


def test_a_reused_id_is_not_the_old_pane(bench):
    old = bench.create()
    bench.call("close", old)
    bench.sandbox.eventually(lambda: not psutil.pid_exists(old.pid) and len(bench.zellij.tab_names()) == 1)
    new = bench.create()
    assert new.container == old.container
    agent = bench.start_agent(new)
    stale = old._replace(id=new.id)  # 0.43 reuses pane ids by itself, and any release does after a restart
    with pytest.raises(RuntimeUnknown, match="has gone"):
        bench.call("send", stale, b"\x03")
    bench.call("close", stale)
    assert new in bench.panes()
    assert agent.untouched


def test_an_id_that_is_reused_while_a_command_waits_its_turn_is_not_the_old_pane(bench, monkeypatch):
    old, turn, agents = bench.create(), Server.turn, []

    def after_another_command(server):
        monkeypatch.setattr(Server, "turn", turn)
        bench.zellij.close(bench.record(old))  # on 0.43 only a person's closing frees the id
        bench.sandbox.eventually(
            lambda: not psutil.pid_exists(old.pid) and len(bench.zellij.tab_names()) == 1
        )
        agents.append(bench.start_agent(bench.create("fm-b2")))
        return turn(server)

    bench.zellij.attach()
    backend = bench.backend()
    backend.snapshot(bench.server)  # connecting takes a turn too
    monkeypatch.setattr(Server, "turn", after_another_command)
    with pytest.raises(RuntimeUnknown):
        backend.send(bench.server, old, b"\x03")
    backend.release()
    (agent,) = agents
    (new,) = [pane for pane in bench.panes() if pane.label == "fm-b2"]
    bench.call("send", new, b"x")
    bench.sandbox.eventually(lambda: agent.received.endswith(b"x"))
    assert agent.received == b"x"


def test_the_proof_follows_a_moved_pane(bench):
    pane = bench.create()
    backend, record = bench.backend(), bench.record(pane)
    address = backend.validate("a1", record)
    assert backend.prove(address, ["fm-a1"], bench.call("snapshot")) == pane
    bench.zellij.move(record)
    with pytest.raises(Unproven, match=r"not in the recorded|under the label"):
        backend.prove(address, ["fm-a1"], bench.call("snapshot"))


def test_a_new_pane_is_not_confused_with_an_older_one_of_the_same_label(bench):
    first, second = bench.create_and_use(), bench.create()
    assert len({first.id, second.id}) == len({first.pid, second.pid}) == 2
    assert {first, second} <= set(bench.panes())


def test_a_resurrected_pane_is_dead_and_gets_no_keys(bench):
    bench.zellij.configure(resurrect=True)
    pane = bench.create()
    bench.start_agent(pane)
    bench.zellij.await_saved_commands(1)
    bench.zellij.stop(NO_RECORD)
    assert not bench.call("snapshot").running
    bench.call("start", NO_RECORD)
    (held,) = [each for each in bench.panes() if each.label == "fm-a1"]
    assert held.dead
    assert held.pid is None
    with pytest.raises(RuntimeUnknown, match="held open"):
        bench.call("send", held, b"\r")
    bench.call("close", held)
    assert "fm-a1" not in [each.label for each in bench.panes()]
    assert len(bench.sandbox.agents()) == 1
    bench.start_agent(bench.create())


def test_a_killed_server_is_not_running_and_starts_again(bench):
    bench.create()
    server = bench.zellij.server()
    server.kill()
    bench.sandbox.eventually(lambda: not server.is_running())
    assert not bench.call("snapshot").running
    pane = bench.create("fm-b2")
    assert [each for each in bench.panes() if each.label != "Tab #1"] == [pane]


def test_closing_the_last_pane_is_no_failure(bench):
    bench.call("start", NO_RECORD)
    bench.call("close", *bench.panes())
    bench.sandbox.eventually(lambda: not bench.panes())


@pytest.mark.parametrize("ends", [True, False])
def test_a_server_that_hangs_up_has_ended_only_once_its_socket_goes(sandbox, ends):
    path = sandbox.root / "0.43.1" / SESSION
    path.parent.mkdir()
    backend = ZellijBackend(Home.at(sandbox.home), {}, 20 if ends else 0.5)

    def hang_up():
        listener.accept()[0].close()
        if ends:
            time.sleep(0.2)  # a real one first stops its threads
            path.unlink()

    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(20)
        listener.bind(str(path))
        listener.listen()
        pool.submit(hang_up)
        if ends:
            assert not backend.snapshot(str(sandbox.root / SESSION)).running
        else:
            with pytest.raises(RuntimeUnknown, match=r"closed the connection|took no message"):
                backend.snapshot(str(sandbox.root / SESSION))
    backend.release()


def test_many_commands_at_once_each_get_their_own_pane(bench):
    def work(number):
        pane = bench.create(f"fm-t{number}")
        bench.call("send", pane, f"echo $$ > {number}.pid\r".encode())
        return pane

    with ThreadPoolExecutor(6) as pool:
        panes = list(pool.map(work, range(6)))
    assert sorted(each.label for each in bench.panes()) == ["Tab #1", *(pane.label for pane in panes)]
    for number, pane in enumerate(panes):
        written = bench.sandbox.project / f"{number}.pid"
        bench.sandbox.eventually(lambda written=written: written.exists() and written.read_text())
        assert int(written.read_text()) == pane.pid


def test_with_environments_hidden_only_a_new_pane_has_a_pid(bench, monkeypatch):
    def deny(process):
        raise psutil.AccessDenied(process.pid)

    with monkeypatch.context() as patch:
        patch.setattr(psutil.Process, "environ", deny)
        pane = bench.create()
        listed = bench.panes()
        assert [each.pid for each in listed] == [None, None]
        agent = bench.start_agent(listed[1])
        assert psutil.Process(agent.pid).ppid() == pane.pid
        bench.call("close", listed[1])
        bench.sandbox.eventually(lambda: not agent.alive)
        assert len(bench.panes()) == 1


def test_a_killed_command_leaves_no_client_and_no_lock(bench):
    pane = bench.create()
    script = f"""
import os, signal
from controlplane.sdk import Pane
from fm_backend_zellij import ZellijBackend
backend = ZellijBackend(None, {{}}, 20)
backend.read({bench.server!r}, {pane!r})
with backend._server({bench.server!r}).turn():
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == -signal.SIGKILL
    bench.sandbox.eventually(lambda: not bench.zellij.focused_panes())
    bench.start_agent(pane)


@pytest.mark.parametrize("fault", ["hung", "garbled"])
def test_a_faulty_server_is_unknown_not_absent(bench, fault):
    pane = bench.create()
    with getattr(bench.zellij, fault)(NO_RECORD), pytest.raises(RuntimeUnknown):
        bench.call("snapshot", timeout=0.5)
    assert pane in bench.panes()


@pytest.mark.parametrize("bench", ["double"], indirect=True)
@pytest.mark.parametrize(
    ("lost", "pane_id"), [("size", "1"), ("sizes", "2"), ("sizes-and-tab", "2"), ("new-tab", "1")]
)
def test_a_tab_that_opens_while_zellij_mixes_up_its_clients_leaves_one_shell(bench, lost, pane_id):
    bench.call("start", NO_RECORD)
    [first] = bench.panes()
    bench.zellij.action("mix-up", lost)
    pane = bench.create(timeout=2)
    assert pane.id == pane_id
    bench.sandbox.eventually(lambda: {shell.pid for shell in bench.zellij.shells()} == {first.pid, pane.pid})


@pytest.mark.parametrize("bench", ["double"], indirect=True)
def test_a_late_reply_is_not_taken_for_another_panes_screen(bench):
    busy, empty = bench.create(), bench.create("fm-b2")
    bench.start_agent(busy)
    bench.sandbox.eventually(lambda: "agent ready" in bench.call("read", busy))
    bench.zellij.action("mix-up", "dump-screen")
    screens = bench.call("glance", [busy, empty])
    assert ["agent ready" in screens[pane.id] for pane in (busy, empty)] == [True, False]


def test_a_layout_with_bars_and_two_panes_yields_one_shell(real):
    real.zellij.configure(tab=f"{TAB_BAR} pane; pane;")
    pane = real.create()
    assert [each for each in real.panes() if each.label == "fm-a1"] == [pane]
    real.start_agent(pane)
    real.call("close", pane)
    real.sandbox.eventually(lambda: real.zellij.tab_names() == ["Tab #1"])


def test_a_tab_that_gets_no_terminal_gives_way_to_a_plain_one(real):
    real.zellij.configure(tab='pane { plugin location="strider"; };')
    real.call("start", NO_RECORD)
    real.start_agent(real.create(timeout=5))
    assert real.zellij.tab_names() == ["Tab #1", "fm-a1"]


def test_a_zellij_that_writes_no_metadata_is_unknown_and_says_why(real):
    real.create()
    if real.zellij.has_tab_ids:
        pytest.skip("only 0.43 needs the file")
    server = real.zellij.server()
    server.kill()  # which leaves its file behind
    real.sandbox.eventually(lambda: not server.is_running())
    real.zellij.configure("disable_session_metadata true")
    real.sandbox.ok("zellij", "attach", "--create-background", SESSION)
    real.sandbox.eventually(real.zellij.shells)
    with pytest.raises(RuntimeUnknown, match="disable_session_metadata"):
        real.call("snapshot", timeout=2)


def test_a_strangers_tab_that_takes_the_label_meanwhile_is_left_alone(bench, monkeypatch):
    backend = bench.backend()
    backend.start(bench.server, NO_RECORD)
    driver = backend._running(bench.server)
    keeping_focus = driver._keeping_focus

    def after_a_stranger():
        bench.zellij.add_decoy(NO_RECORD, "fm-a1")
        return keeping_focus()

    monkeypatch.setattr(driver, "_keeping_focus", after_a_stranger)
    pane = backend.create(bench.server, "fm-a1", bench.sandbox.project, NO_RECORD)
    backend.release()
    assert psutil.Process(pane.pid).cwd() == str(bench.sandbox.project)
    assert [each.label for each in bench.panes()] == ["Tab #1", "fm-a1", "fm-a1"]


def create_seeing(bench, monkeypatch, change, timeout=20):
    """Create fm-a1, with `change(rows, asked)` altering each listing before and after it is asked for."""
    backend, asked = bench.backend(), []
    backend.start(bench.server, NO_RECORD)
    driver = backend._running(bench.server)
    open_tab, rows, driver.timeout = driver._open_tab, driver._patient_rows, timeout
    monkeypatch.setattr(driver, "_open_tab", lambda *place: asked.append(True) or open_tab(*place))
    monkeypatch.setattr(driver, "_patient_rows", lambda: change(rows, bool(asked)))
    try:
        return backend.create(bench.server, "fm-a1", bench.sandbox.project, NO_RECORD)
    finally:
        backend.release()


def test_a_strangers_tab_that_is_listed_late_is_not_taken_for_the_new_one(bench, monkeypatch):
    bench.call("start", NO_RECORD)
    bench.zellij.add_decoy(NO_RECORD, "fm-a1")
    [stranger] = bench.sandbox.eventually(lambda: [each for each in bench.panes() if each.label == "fm-a1"])
    lagging = iter([True])

    def one_tab_behind(rows, asked):
        if not asked:
            return [row for row in rows() if row.pane.id != stranger.id]
        return [row for row in rows() if row.pane.id == stranger.id] if next(lagging, False) else rows()

    pane = create_seeing(bench, monkeypatch, one_tab_behind)
    assert psutil.Process(pane.pid).cwd() == str(bench.sandbox.project)


@pytest.mark.parametrize("environments", ["readable", "hidden"])
def test_a_strangers_tab_that_replaces_the_new_one_is_left_alone(bench, monkeypatch, environments):
    zellij, sandbox, strangers = bench.zellij, bench.sandbox, []
    if environments == "hidden":
        monkeypatch.setattr("fm_backend_zellij.processes.environment_of", lambda pid: {})

    def after_the_swap(rows, asked):
        if asked and not strangers:
            [ours] = sandbox.eventually(
                lambda: [s for s in zellij.shells() if s.cwd() == str(sandbox.project)]
            )
            zellij.attach()  # or 0.44 would keep the empty tab
            ours.kill()
            sandbox.eventually(lambda: zellij.tab_names() == ["Tab #1"])
            strangers.append(zellij.open_pane("new-tab", "--name=fm-a1", "--cwd", sandbox.root))
        return rows()

    with pytest.raises(RuntimeUnknown, match="shows no tab"):
        create_seeing(bench, monkeypatch, after_the_swap, timeout=1)
    assert "fm-a1" in zellij.tab_names()
    assert strangers[0] in zellij.shells()


@pytest.fixture
def wandering(bench):
    """Each shell's rc file leaves its directory, unless that has a file `stay`."""
    with (bench.sandbox.root / "user/.bashrc").open("a") as file:
        file.write("[ -e stay ] || cd /\n")
    return bench


def test_a_shell_whose_rc_file_leaves_the_directory_is_still_the_new_one(wandering):
    first, second = wandering.create_and_use(), wandering.create()
    assert first.pid != second.pid
    assert {first, second} <= set(wandering.panes())


def test_so_it_is_after_a_layouts_short_command(wandering, real):
    real.zellij.configure(tab='pane command="git" { args "status"; }; pane;')
    pane = real.create()
    assert [each for each in real.panes() if each.label == "fm-a1"] == [pane]


def test_so_it_is_beside_an_older_tab_with_no_terminal(wandering):
    zellij = wandering.zellij
    if not isinstance(zellij, ZellijDouble):
        zellij.configure(tab='pane { plugin location="strider"; }; pane;')
    psutil.Process(wandering.create_and_use().pid).kill()
    wandering.sandbox.eventually(lambda: "fm-a1" not in [each.label for each in wandering.panes()])
    assert "fm-a1" in zellij.tab_names()
    assert wandering.create() in wandering.panes()


def test_a_rival_in_the_directory_is_not_preferred_to_a_shell_that_left_it(wandering, monkeypatch):
    zellij, project, rivals = wandering.zellij, wandering.sandbox.project, []

    def with_a_rival(rows, asked):
        if asked and not rivals:
            wandering.sandbox.eventually(lambda: all(shell.cwd() == "/" for shell in zellij.shells()))
            (project / "stay").touch()
            rivals.append(zellij.open_pane("new-tab", "--name=fm-a1", "--cwd", project))
        return rows()

    assert psutil.Process(create_seeing(wandering, monkeypatch, with_a_rival).pid).cwd() == "/"
    assert rivals[0] in zellij.shells()


@pytest.fixture(params=["readable", "hidden"])
def environments(request, monkeypatch):
    if request.param == "hidden":
        monkeypatch.setattr("fm_backend_zellij.processes.environment_of", lambda pid: {})


def test_a_tab_that_never_got_input_gives_way_and_no_other_does(bench, environments):
    used, unused = bench.create_and_use(), bench.create()
    assert bench.zellij.tab_names()[1] == "fm-a1" != bench.zellij.tab_names()[2]
    elsewhere = ZellijBackend(Home.at(bench.sandbox.root), {}, 20)
    other_homes = elsewhere.create(bench.server, "fm-a1", bench.sandbox.root, NO_RECORD)
    elsewhere.release()
    new = bench.create()
    bench.sandbox.eventually(lambda: not psutil.pid_exists(unused.pid))
    assert {used.pid, other_homes.pid, new.pid} < {shell.pid for shell in bench.zellij.shells()}
    assert len(bench.zellij.tab_names()) == 4


def test_such_a_tab_is_named_and_stays_once_a_person_works_in_it(bench, environments):
    unused = bench.create()
    with bench.zellij.visiting(unused.id):
        bench.zellij.action("write-chars", "claude\r")
        [theirs] = bench.sandbox.eventually(bench.sandbox.agents)
    with pytest.raises(Unproven, match=f"tab {bench.zellij.tab_names()[1]} .* is in use"):
        bench.create(timeout=3)
    assert theirs.untouched


def test_a_strangers_title_cannot_forge_a_listing(bench):
    title = 'é "}; tab { name "fm-a1" \\ // \t\\"'
    pane = bench.create()
    bench.zellij.add_decoy(NO_RECORD, title)
    bench.sandbox.eventually(lambda: [each.label for each in bench.panes()] == ["Tab #1", "fm-a1", title])
    assert pane in bench.panes()
