import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from controlplane.store import locks
from lab.runtimes.herdr import DoubleHerdr


@pytest.fixture
def doctor(sandbox):
    """`doctor()` is the findings, by code and task."""

    def run(*options, env=None):
        result = sandbox.run("fm-fleet", "doctor", "--json", *options, env=env)
        found = {(each["code"], each["task"]): each for each in result.json["findings"]}
        assert result.status == int(bool(found or not result.json["complete"]))
        assert all(each["message"] and each["fix"] for each in found.values())
        return found

    return run


@pytest.fixture
def start(sandbox):
    """Start a process with no terminal, which ends with the sandbox."""

    def run(*argv, cwd, env=None):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        started.append(subprocess.Popen(argv, cwd=cwd, env={**sandbox.env, **(env or {})}, **quiet))
        return started[-1]

    started = []
    yield run
    for process in started:
        process.kill()
        process.wait()


def follow(sandbox, finding):
    sandbox.ok("sh", "-c", finding["fix"])


def damage(sandbox, task, **changes):
    record = sandbox.record(task).changed(changes)
    record.path.write_bytes(record.text.encode() + b"\xff\xfe not a line\n")
    return record.path.read_bytes()


def test_a_healthy_home_has_no_finding(sandbox, tmux, doctor):
    assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"
    sandbox.behave(tools=["exec sleep 600"])
    for task in ("running", "stopped", "parked", "finished"):
        sandbox.spawn(task)
    sandbox.ok("fm-fleet", "exit", "stopped", "parked")
    tmux.close(sandbox.record("parked"))
    sandbox.ok("fm-teardown", "finished")
    sandbox.git(sandbox.project, "worktree", "add", str(sandbox.root / "a-persons"))
    before = sandbox.stored()
    assert doctor("--fix") == {}
    assert sandbox.stored() == before


def test_a_lost_or_foreign_pane_is_found_and_the_fix_works(sandbox, tmux, doctor):
    agents = [sandbox.spawn("closed"), sandbox.spawn("replaced")]
    tmux.add_decoy(sandbox.record("replaced"), "fm-replaced")
    for task in ("closed", "replaced"):
        tmux.close(sandbox.record(task))
    sandbox.eventually(lambda: not any(agent.alive for agent in agents))

    found = doctor()
    assert set(found) == {("endpoint_gone", "closed"), ("endpoint_foreign", "replaced")}
    for finding in found.values():
        follow(sandbox, finding)
    assert doctor() == {}


def test_a_hung_runtime_is_no_lost_pane_and_its_agent_no_duplicate(sandbox, tmux, doctor):
    sandbox.spawn("a")
    sandbox.make_legacy("a", bound=True)  # so that only its pane can show whose the agent is
    with tmux.hung(sandbox.record("a")):
        assert set(doctor(env={"FM_CONTROL_RUNTIME_WAIT": "1"})) == {("runtime_unreachable", "a")}


@pytest.mark.parametrize("way", ["symlink", "relative path"])
def test_a_second_agent_is_found_and_lookalikes_are_not(sandbox, tmux, doctor, start, way):
    sandbox.spawn("a")
    tmux.type(sandbox.record("a")["tmux_pane_id"], "!exec codex\r")  # the agent's own helper
    sandbox.eventually(lambda: len(sandbox.agents()) == 2)
    worktree = sandbox.worktree("a")
    (worktree / "codex").write_text("notes\n")
    os.mkfifo(worktree / "pipe")
    start("grep", "codex", "pipe", cwd=worktree)
    start("tail", "-f", "codex", cwd=worktree)
    assert doctor() == {}

    (worktree / "helper").symlink_to(sandbox.bin / "codex")
    program = (
        str(worktree / "helper") if way == "symlink" else os.path.relpath(sandbox.bin / "codex", worktree)
    )
    second = start(program, cwd=worktree)
    sandbox.eventually(lambda: len(sandbox.agents()) == 3)

    assert doctor("--fix")["duplicate_agent", "a"]["fix"] == f"kill {second.pid}"
    assert second.poll() is None


def test_an_agent_that_works_elsewhere_is_found(sandbox, tmux, doctor):
    sandbox.spawn("a")
    sandbox.ok("fm-control", "a", "exit")
    tmux.type(sandbox.record("a")["tmux_pane_id"], f"(cd {sandbox.project} && claude)\r")
    sandbox.eventually(lambda: sandbox.agents(sandbox.project))
    assert set(doctor()) == {("agent_outside_worktree", "a")}


def test_all_that_a_deleted_record_leaves_is_found_and_left_alone(sandbox, tmux, doctor):
    agent, worktree = sandbox.spawn("a"), sandbox.worktree("a")
    sandbox.record("a").path.unlink()

    found = doctor("--fix")

    assert set(found) == {("orphan_process", "a"), ("orphan_endpoint", "a"), ("orphan_worktree", "a")}
    assert agent.untouched
    follow(sandbox, found["orphan_process", "a"])
    sandbox.eventually(lambda: not agent.alive)
    sandbox.ok("sh", "-c", found["orphan_worktree", "a"]["fix"] + " --harness claude")
    assert sandbox.worktree("a") == worktree


def test_another_homes_task_is_no_orphan(sandbox, tmux, doctor):
    sandbox.spawn("a")
    other = {"FM_HOME": str(sandbox.root / "other")}
    sandbox.ok("fm-spawn", "b", sandbox.project, "--harness", "claude", "--prompt", "Work.", env=other)
    assert doctor() == {}
    sandbox.ok("fm-control", "b", "exit", env=other)
    assert doctor() == {}


def test_tools_that_outlive_their_agent_are_found(sandbox, tmux, doctor):
    sandbox.behave(tools=["exec sleep 600"])
    agent = sandbox.spawn("a")
    os.kill(agent.pid, signal.SIGKILL)
    sandbox.eventually(lambda: not agent.alive)
    follow(sandbox, doctor()["orphan_process", "a"])
    assert doctor() == {}


def test_of_two_records_for_one_worktree_the_latecomer_is_named(sandbox, tmux, doctor, idle_record):
    sandbox.spawn("b")
    idle_record("a", worktree=sandbox.worktree("b"))
    assert doctor()["worktree_shared", "a"]["fix"] == "fm-teardown a"


@pytest.mark.parametrize("pid", ["2000000000", "9" * 40, "-1"])
def test_a_stale_lock_is_removed_and_a_held_one_is_not(sandbox, doctor, pid):
    state = sandbox.home / "state"
    owner, lock = state / ".control-a.lock.owner.abcdef", state / ".control-a.lock"
    owner.mkdir()
    (owner / "pid").write_text(f"{pid}\n")
    lock.symlink_to(owner)
    os.utime(lock, (0, 0), follow_symlinks=False)

    with locks.held(state / ".control-b.lock", "busy"):
        assert set(doctor("--fix", "--dry-run")) == {("stale_lock", "a")}
        assert doctor("--fix") == {}
        assert (state / ".control-b.lock").is_symlink()
    assert not list(state.iterdir())


def test_an_unfinished_verb_is_found_and_its_fix_finishes_it(sandbox, tmux, doctor):
    sandbox.spawn("a")
    sandbox.behave(die=1)
    assert sandbox.run("fm-control", "a", "relaunch").status == 1
    sandbox.behave()
    follow(sandbox, doctor()["unfinished_transaction", "a"])
    assert doctor() == {}


def test_a_broken_plugin_is_found(sandbox, doctor):
    info = sandbox.root / "site/faulty-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fm_controlplane.backends]\nfaulty = no_such_module\n")
    assert "faulty" in doctor(env={"PYTHONPATH": str(info.parent)})["plugin_broken", None]["message"]


def test_an_unreadable_record_is_found(sandbox, idle_record, without_privilege):
    idle_record("a").chmod(0)
    (finding,) = sandbox.run(*without_privilege, "fm-fleet", "doctor", "--json").json["findings"]
    assert finding["code"] == "record_unreadable"


def test_a_folder_that_cannot_be_listed_costs_one_check(sandbox, idle_record, without_privilege):
    idle_record("a")
    (sandbox.home / "worktrees").mkdir(mode=0)
    report = sandbox.run(*without_privilege, "fm-fleet", "doctor", "--json").json
    assert "worktree_missing" in [finding["code"] for finding in report["findings"]]
    assert not report["complete"]
    assert [each["path"] for each in report["diagnostics"]] == [str(sandbox.home / "worktrees")]


def test_an_absurd_pid_is_a_finding(sandbox, tmux, doctor, rows):
    agent = sandbox.spawn("a")
    sandbox.edit_record("a", fm_agent="9" * 5000 + ":1:x")
    assert set(doctor()) == {("pin_invalid", "a")}
    assert rows()["a"]["pid"] == agent.pid


def test_fix_binds_the_legacy_records_that_are_proven_and_no_other(sandbox, doctor):
    herdr = DoubleHerdr(sandbox)
    for task in ("proven", "renamed"):
        sandbox.spawn(task, "--backend", "herdr")
        sandbox.make_legacy(task)
    herdr.relabel(sandbox.record("renamed"), "something-else")
    assert doctor()["binding_missing", "proven"]["fix"] == "fm-fleet doctor --fix"

    left = doctor("--fix")

    assert {task for _, task in left} == {"renamed"}
    assert sandbox.record("proven")["endpoint_task_id"] == "proven"
    assert "endpoint_task_id" not in sandbox.record("renamed")


@pytest.mark.parametrize("kind", ["a bad line", "empty", "cut short", "noise"])
def test_a_damaged_record_is_rebuilt_from_its_live_agent(sandbox, tmux, doctor, rows, kind):
    agent = sandbox.spawn("a", "--unattended")
    sound = sandbox.record("a")
    whole = damage(sandbox, "a")
    damaged = {"a bad line": whole, "empty": b"", "cut short": whole[:40], "noise": bytes(range(256))}[kind]
    sound.path.write_bytes(damaged)

    assert (rows()["a"]["record"], rows()["a"]["agent"]) == ("invalid", "alive")
    assert f"alive: pid {agent.pid}" in doctor("--fix", "--dry-run")["record_invalid", "a"]["message"]
    assert sandbox.run("fm-control", "a", "relaunch").status == 1
    assert sandbox.run("fm-spawn", "a", sandbox.project, "--harness", "claude").status == 1
    assert sound.path.read_bytes() == damaged

    assert doctor("--fix") == {}

    assert [path.read_bytes() for path in sandbox.home.glob("data/a/damaged-record.*")] == [damaged]
    rebuilt = sandbox.record("a")
    if kind == "a bad line":
        assert dict(rebuilt) == dict(sound)
    else:
        assert rebuilt["fm_unattended"] == "no"
    assert agent.untouched
    sandbox.ok("fm-teardown", "a")
    assert not agent.alive
    assert not Path(sound["worktree"]).exists()


@pytest.mark.parametrize("wrong", ["pid", "absurd pid", "tag", "home", "label", "binding", "worktree"])
def test_evidence_that_disagrees_blocks_a_rebuild(sandbox, tmux, doctor, wrong):
    agent = sandbox.spawn("a")
    record, env = sandbox.record("a"), {}
    changes = {
        "pid": {"fm_agent": record["fm_pane"]},
        "absurd pid": {"fm_agent": "9" * 50},
        "tag": {"fm_tag": record["fm_tag"].replace(record["fm_instance"], "another")},
        "binding": {"endpoint_task_id": "b"},
        "worktree": {"worktree": str(sandbox.project)},
    }
    damaged, path = damage(sandbox, "a", **changes.get(wrong, {})), record.path
    if wrong == "label":
        tmux.relabel(record, "notes")
    if wrong == "home":
        copy = sandbox.root / "copy"
        shutil.copytree(sandbox.home / "state", copy / "state")
        env, path = {"FM_HOME": str(copy)}, copy / "state/a.meta"

    finding = doctor("--fix", env=env)["record_invalid", "a"]

    assert "--fix" not in finding["fix"]
    assert "alive" in finding["message"]
    assert path.read_bytes() == damaged
    assert agent.untouched


def test_a_record_that_a_power_cut_emptied_has_a_way_out(sandbox, tmux, doctor):
    first = sandbox.spawn("a")
    record, worktree = sandbox.record("a"), sandbox.worktree("a")
    (worktree / "draft").write_text("work")
    tmux.stop(record)
    sandbox.eventually(lambda: not first.alive)
    record.path.write_text("")

    follow(sandbox, doctor()["record_invalid", "a"])
    sandbox.ok("sh", "-c", doctor()["orphan_worktree", "a"]["fix"] + " --harness claude")

    assert doctor() == {}
    assert sandbox.agent("a").start["cwd"] == str(worktree)
    assert (worktree / "draft").read_text() == "work"


def test_an_untagged_agent_behind_an_emptied_record_is_shown_alive(sandbox, tmux, doctor):
    tmux.open_window("firstmate", "fm-a", sandbox.project, "claude")
    agent = sandbox.eventually(sandbox.agents)[0]
    (sandbox.home / "state/a.meta").touch()

    finding = doctor()["record_invalid", "a"]

    assert "an agent is alive" in finding["message"]
    assert f"pid {agent.pid}" in finding["message"]
    assert finding["fix"].startswith("${EDITOR")


@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_the_fix_for_a_record_that_is_no_regular_file_works(sandbox, doctor, idle_record, rows, kind):
    path = idle_record("a")
    elsewhere = path.rename(sandbox.root / "elsewhere")
    path.symlink_to(elsewhere) if kind == "link" else os.mkfifo(path)

    follow(sandbox, doctor()["record_invalid", "a"])

    assert [row["record"] for row in rows().values()] == (["valid"] if kind == "link" else [])


def test_a_task_with_no_worktree_is_not_told_to_relaunch(doctor, idle_record):
    idle_record("a")
    assert list(doctor()) == [("worktree_missing", "a")]


def test_an_unreadable_journal_with_no_record_is_not_passed_over(sandbox, without_privilege):
    (sandbox.home / "state/a.journal").touch(mode=0)
    result = sandbox.run(*without_privilege, "fm-fleet", "doctor", "--json")
    assert (result.status, result.json["complete"]) == (1, False)
    assert [each["code"] for each in result.json["diagnostics"]] == ["journal_unreadable"]


def test_a_worktree_out_of_reach_is_not_called_missing(sandbox, idle_record, without_privilege):
    worktree = sandbox.root / "locked/a"
    worktree.mkdir(parents=True)
    idle_record("a", worktree=worktree)
    worktree.parent.chmod(0)
    report = sandbox.run(*without_privilege, "fm-fleet", "doctor", "--json").json
    status = sandbox.ok(*without_privilege, "fm-fleet", "--unlanded", "--json").json
    worktree.parent.chmod(0o700)

    assert "worktree_missing" not in [finding["code"] for finding in report["findings"]]
    assert (report["complete"], report["diagnostics"][0]["path"]) == (False, str(worktree))
    assert status["tasks"][0]["unlanded"] is None
