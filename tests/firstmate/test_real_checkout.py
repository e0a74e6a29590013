"""Side by side with firstmate itself, at commit 1cb900c. FM_FIRSTMATE_CHECKOUT names a checkout of it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from controlplane.store.record import Record

PR = "https://github.com/example/app/pull/7"


def in_private_pid_namespace():
    """Its first process exists to run these tests, so every process in it is theirs."""
    first = psutil.Process(1)
    lineage = [psutil.Process(), *psutil.Process().parents()]
    return first in lineage and any(Path(word).name in ("pytest", "fm-lab") for word in first.cmdline())


class Firstmate:
    """A private clone that is the sandbox's home, with one project and a tmux session."""

    def __init__(self, sandbox, source):
        self.sandbox, self.home, self.origin = sandbox, sandbox.home, sandbox.root / "firstmate.git"
        self.suffix = os.urandom(3).hex()  # firstmate's temp folders are shared by the whole machine
        sandbox.env |= {"TREEHOUSE_NO_UPDATE_CHECK": "1", "FM_SPAWN_NO_GUARD": "1", "FM_BACKEND": "tmux"}
        shutil.rmtree(self.home)
        sandbox.git(sandbox.root, "init", "-q", "--bare", "-b", "main", self.origin)
        sandbox.git(self.origin, "-c", "safe.directory=*", "fetch", "-q", source, "HEAD:refs/heads/main")
        sandbox.git(sandbox.root, "clone", "-q", self.origin, self.home)
        for name in ("state", "data", "config", "projects"):
            (self.home / name).mkdir()
        self.project = self.home / "projects/app"
        sandbox.git(sandbox.root, "clone", "-q", "--bare", sandbox.project, "app.git")
        sandbox.git(sandbox.root, "clone", "-q", sandbox.root / "app.git", self.project)
        (self.home / "data/projects.md").write_text("- app [direct-PR] - a project (added 2026-01-01)\n")

    def script(self, name, *arguments, home=None, **env):
        home = home or self.home
        return self.sandbox.ok(home / "bin" / name, *arguments, env={"FM_HOME": str(home), **env})

    def library(self, name, code, *arguments):
        return self.sandbox.run("bash", "-c", f'. "$0"; {code}', self.home / "bin" / name, *arguments)

    def record(self, task, home=None):
        return Record.read((home or self.home) / "state" / f"{task}.meta")

    def agent(self, task, home=None):
        worktree = Path(self.record(task, home)["worktree"])

        def ready():
            return [each for each in self.sandbox.agents(worktree) if each.alive and each.events("ready")]

        (agent,) = self.sandbox.eventually(ready)
        return agent

    def spawn(self, name, *options, home=None):
        task, home = f"{name}-{self.suffix}", home or self.home
        (home / "data" / task).mkdir()
        (home / "data" / task / "brief.md").write_text("Do it.\nDelivery contract: mode=direct-PR\n")
        options = options or ("--mode", "direct-PR", "--yolo", "off")
        self.script("fm-spawn.sh", task, home / "projects/app", "--harness", "claude", *options, home=home)
        return task, self.agent(task, home)

    def secondmate(self, name, where="-"):
        task = f"{name}-{self.suffix}"
        self.script("fm-home-seed.sh", task, where, "app", FM_SECONDMATE_CHARTER="Look after the app.")
        self.script("fm-spawn.sh", task, "--harness", "claude", "--secondmate")
        return task, Path(self.record(task)["home"]), self.agent(task)

    def busy(self, task):
        code = 'fm_busy_classify tmux none claude "$1" "$2"'
        return self.library("fm-busy-lib.sh", code, task, self.home / "state").stdout.split()

    def state_of(self, task):
        return sorted(name for name in os.listdir(self.home / "state") if task in name)


@pytest.fixture
def firstmate(sandbox, tmux):
    if not (source := os.environ.get("FM_FIRSTMATE_CHECKOUT")):
        pytest.skip("FM_FIRSTMATE_CHECKOUT is not set")
    if not in_private_pid_namespace():
        pytest.fail("firstmate's scripts signal processes by directory: run pytest in its own pid namespace")
    if not shutil.which("treehouse"):
        pytest.fail("firstmate needs treehouse on PATH")
    home = Firstmate(sandbox, source)
    yield home
    for folder in Path("/tmp").glob(f"fm-*-{home.suffix}"):
        shutil.rmtree(folder)


def test_its_task_is_relaunched_exited_and_torn_down(sandbox, firstmate):
    task, old = firstmate.spawn("ship")
    before = firstmate.record(task)
    with before.path.open("a") as file:
        file.write(f"pr={PR}\n")
    sandbox.ok("fm-control", task, "interrupt")

    relaunched = sandbox.ok("fm-control", task, "relaunch", "--note", "half done")
    place = f"backend=tmux endpoint={before['window']} worktree={before['worktree']}"
    assert (
        relaunched.stdout
        == f"relaunched {task} harness=claude from=claude model=default effort=default {place}\n"
    )
    new = firstmate.agent(task)
    assert not old.alive
    assert new.start["argv"][-1].startswith(old.start["argv"][-1])
    assert "--dangerously-skip-permissions" in new.start["argv"]
    assert new.start["environment"]["GOTMPDIR"] == old.start["environment"]["GOTMPDIR"]
    assert firstmate.library("fm-pr-lib.sh", 'fm_pr_metadata_identity_parse "$1"', before.path).status == 0

    assert firstmate.record(task)["busy_gen"] != before["busy_gen"]
    assert firstmate.busy(task) == ["busy", "fm-spawn"]
    settings = json.loads(Path(before["worktree"], ".claude/settings.local.json").read_text())
    sandbox.ok("sh", "-c", settings["hooks"]["Stop"][0]["hooks"][0]["command"])
    assert firstmate.busy(task) == ["idle", "claude-hook"]
    assert f"{task}.turn-ended" in firstmate.state_of(task)

    assert sandbox.ok("fm-control", task, "exit").stdout == f"stopped {task} harness=claude {place}\n"
    assert f"{task}.busy-gen" not in firstmate.state_of(task)

    lines = sandbox.ok("fm-teardown", task).stdout.splitlines()
    assert lines[0] == f"teardown {task} complete (window {before['window']}, worktree {before['worktree']})"
    assert lines[-1].startswith(f"Backlog: {task} just finished. ")
    assert firstmate.state_of(task) == []
    assert not Path(before["tasktmp"]).exists()
    assert firstmate.record(firstmate.spawn("next")[0])["worktree"] == before["worktree"]


def test_a_server_that_its_agent_left_in_the_slot_goes_with_the_task(sandbox, firstmate):
    noted = sandbox.root / "server.pid"
    sandbox.behave(tools=[f"sleep 600 & echo $! >{noted}"])
    task, _ = firstmate.spawn("server")
    server = psutil.Process(int(sandbox.eventually(lambda: noted.exists() and noted.read_text())))
    said = sandbox.ok("fm-teardown", task).stderr
    assert str(server.pid) in said.partition("reaping leaked worktree process(es)")[2].split()
    sandbox.eventually(lambda: not server.is_running())


def test_it_can_stop_relaunch_and_tear_down_what_we_launched(sandbox, firstmate):
    task = f"ours-{firstmate.suffix}"
    sandbox.ok("fm-spawn", task, "app", "--harness", "claude", "--prompt", "Do it.")
    ours = firstmate.agent(task)
    # It would interrupt a busy agent first, and the stand-in takes that key for text.
    idle = ("idle", "--current-gen", "--source", "claude-hook", "--event", "stop")
    firstmate.script("fm-busy-event.sh", "apply", firstmate.home / "state", task, *idle)
    assert firstmate.script("fm-control.sh", task, "exit").stdout.startswith(f"stopped {task} ")
    assert not ours.alive

    firstmate.script("fm-control.sh", task, "relaunch", "--note", "again")
    theirs = firstmate.agent(task)
    sandbox.ok("fm-control", task, "relaunch")
    assert not theirs.alive
    last = firstmate.agent(task)
    assert f"teardown {task} complete" in firstmate.script("fm-teardown.sh", task).stdout
    assert not last.alive


def test_its_kimi_hook_accepts_our_token(sandbox, firstmate):
    task, _ = firstmate.spawn("kimi")
    kimi, worktree = sandbox.root / "user/.kimi-code", firstmate.record(task)["worktree"]
    kimi.mkdir()
    (kimi / "config.toml").write_text("")
    sandbox.install_agent("kimi")
    sandbox.behave(screen="Welcome to Kimi Code!")
    sandbox.ok("fm-control", task, "relaunch", "--harness", "kimi")
    event = json.dumps({"hook_event_name": "Stop", "cwd": worktree})
    sandbox.ok("sh", "-c", 'echo "$0" | bash "$1"', event, kimi / "fm-turn-end.sh")
    assert f"{task}.turn-ended" in firstmate.state_of(task)
    sandbox.ok("fm-teardown", task)
    assert not list((kimi / "fm-turn-end.d").iterdir())


def test_its_locks_and_ours_exclude_each_other_in_a_race(sandbox, firstmate):
    lock, counter = firstmate.home / "state/.meta-race.lock", sandbox.root / "counter"
    counter.write_text("0")
    theirs = (
        '. "$0"; for _ in $(seq 10); do fm_lock_acquire_wait "$1"; '
        'n=$(cat "$2"); echo $((n + 1)) >"$2"; fm_lock_release "$1"; done'
    )
    ours = (
        "import pathlib, sys, time; from controlplane.store import locks\n"
        "lock, counter = map(pathlib.Path, sys.argv[1:])\n"
        "for _ in range(10):\n"
        "    with locks.held(lock, 'busy', wait=120):\n"
        "        n = int(counter.read_text()); time.sleep(0.01); counter.write_text(str(n + 1))\n"
        "    time.sleep(0.03)\n"
    )
    commands = [["bash", "-c", theirs, firstmate.home / "bin/fm-wake-lib.sh"], ["python", "-c", ours]] * 2
    racers = [subprocess.Popen([*command, lock, counter], env=sandbox.env) for command in commands]
    assert [racer.wait(200) for racer in racers] == [0] * 4
    assert int(counter.read_text()) == 40


def test_its_control_lock_stops_our_verbs_and_ours_stops_its(sandbox, firstmate):
    task, agent = firstmate.spawn("lock")
    lock, busy = firstmate.home / f"state/.control-{task}.lock", "another lifecycle action is already running"
    refused = firstmate.library(
        "fm-wake-lib.sh", 'fm_lock_try_acquire "$1" && fm-teardown "$2"; exit $?', lock, task
    )
    assert (refused.status, busy in refused.stderr) == (1, True)
    assert agent.untouched

    said = sandbox.root / "said"
    sandbox.behave(on_term=f"{firstmate.home}/bin/fm-control.sh {task} interrupt 2>{said}")
    sandbox.ok("fm-control", task, "relaunch")
    sandbox.ok("fm-control", task, "exit")
    assert busy in said.read_text()


def test_its_decision_gate_decides_on_a_scout(sandbox, firstmate):
    task, agent = firstmate.spawn("scout", "--scout")
    (firstmate.home / "data" / task / "report.md").write_text("Found it.\n")
    refused = sandbox.run("fm-teardown", task)
    assert "has not passed the unresolved-decision completion gate" in refused.stderr
    assert agent.untouched
    if not shutil.which("tasks-axi"):
        pytest.skip("passing the gate needs tasks-axi")
    firstmate.script("fm-decision-hold.sh", "complete", task, "--none")
    assert f"tasks-axi done {task} --report data/{task}/report.md" in sandbox.ok("fm-teardown", task).stdout


@pytest.mark.parametrize("leased", [True, False], ids=["leased home", "cloned home"])
def test_its_secondmate_is_relaunched_and_retired_with_its_task(sandbox, firstmate, leased):
    mate, home, old = firstmate.secondmate("ops", "-" if leased else sandbox.root / "ops")
    child, worker = firstmate.spawn("child", home=home)
    Path(firstmate.record(child, home)["worktree"], "draft.txt").write_text("unsaved\n")
    charter = (home / "data/charter.md").read_bytes()
    (firstmate.home / "config/crew-harness").write_text("codex\n")
    sandbox.git(firstmate.home, "commit", "-qm", "Move on", "--allow-empty")
    if not leased:
        sandbox.git(home, "fetch", "-q")  # its sync never fetches

    assert sandbox.ok("fm-control", mate, "relaunch", "--note", "carry on").stderr == ""
    new = firstmate.agent(mate)
    theirs = {name: value for name, value in old.start["environment"].items() if name.startswith("FM_")}
    assert theirs.items() <= new.start["environment"].items()
    assert (home / "data/charter.md").read_bytes() == charter
    assert (home / "config/crew-harness").read_text() == "codex\n"
    assert sandbox.git(home, "rev-parse", "HEAD") == sandbox.git(firstmate.home, "rev-parse", "HEAD")

    assert f"secondmate {mate} still has in-flight work" in sandbox.run("fm-teardown", mate).stderr
    sandbox.ok("fm-fleet", "shims", "install")
    kept = sandbox.ok("fm-teardown", mate, "--force", "--json").json["kept"]
    assert not worker.alive
    assert not new.alive
    assert not (home / ".fm-secondmate-home").exists()
    assert mate not in (firstmate.home / "data/secondmates.md").read_text()
    sandbox.ok("fm-fleet", "restore", child, "--to", sandbox.root / "back", env={"FM_HOME": kept})
    assert (sandbox.root / "back/draft.txt").read_text() == "unsaved\n"
    assert (firstmate.secondmate("next")[1] == home) == leased


def test_its_idle_secondmate_is_retired_without_force(sandbox, firstmate):
    mate, home, _ = firstmate.secondmate("ops")
    child, _ = firstmate.spawn("child", home=home)
    sandbox.ok("fm-teardown", child, env={"FM_HOME": str(home)})
    firstmate.script("fm-procevent.sh", "register", "lavish", "watch", "--", "sleep", "300", home=home)
    firstmate.script("fm-procevent.sh", "reconcile", home=home)
    claims = sandbox.root / "user/.local/state/firstmate/procevent-claims"
    sandbox.eventually(lambda: list(claims.glob("*.claim")))
    assert sandbox.ok("fm-teardown", mate).stdout.startswith(f"teardown {mate} complete (window ")
    assert (firstmate.home / f"data/{mate}/retired/1/data/charter.md").is_file()
    assert sandbox.git(home, "status", "--porcelain", "--ignored") == ""
    assert not list(claims.glob("*.claim"))


def test_its_self_update_works_with_the_shims_in(sandbox, firstmate):
    mate, home, _ = firstmate.secondmate("ops")
    sandbox.ok("fm-fleet", "shims", "install")
    upstream = sandbox.root / "upstream"
    sandbox.git(sandbox.root, "clone", "-q", firstmate.origin, upstream)
    with (upstream / "bin/fm-teardown.sh").open("a") as file:
        file.write("# a newer teardown\n")
    sandbox.git(upstream, "commit", "-qam", "Change teardown")
    sandbox.git(upstream, "push", "-q")

    updated = firstmate.script("fm-update.sh").stdout
    assert "firstmate: updated" in updated
    assert f"secondmate {mate}: updated" in updated
    for place in (firstmate.home, home):
        assert firstmate.script("fm-teardown.sh", "--version", home=place).stdout.startswith("fm-teardown ")
    sandbox.ok("fm-fleet", "shims", "remove")
    for place in (firstmate.home, home):
        assert (place / "bin/fm-teardown.sh").read_bytes() == (upstream / "bin/fm-teardown.sh").read_bytes()
        assert sandbox.git(place, "status", "--porcelain") == ""
