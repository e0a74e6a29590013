"""A secondmate is relaunched by its pin, and retired without losing anything that its home held."""

import os
import shutil
from pathlib import Path

import pytest

from controlplane.store import locks
from controlplane.store.record import Record
from lab.runtimes.cmux import DoubleCmux

RETIRE = ("fm-teardown", "a.b")
FORCED = (*RETIRE, "--force")


class Mate:
    """A secondmate whose home is a clone of the supervisor's code, with a clone of the project in it."""

    def __init__(self, supervisor, tmux, task, parent):
        sandbox = self.sandbox = supervisor.sandbox
        self.home, self.registry = sandbox.root / f"home-{task}", parent / "data/secondmates.md"
        self.clone, self.env = self.home / "projects/app", {"FM_HOME": str(self.home)}
        for place in (self.home, self.clone):
            sandbox.git(sandbox.root, "clone", "-q", sandbox.project, place)
        supervisor.with_treehouse()
        supervisor.write(self.home / ".git/info/exclude", "/bin\n")
        supervisor.write(self.home / ".fm-secondmate-home", f"{task}\n")
        supervisor.write(self.home / "data/charter.md", "Look after the app.\n")
        (self.home / "state").mkdir()
        self.entry = f"- {task} - x (home: {self.home}; scope: y; projects: app; added 2026-01-01)\n"
        supervisor.write(self.registry, self.entry)
        keys = dict.fromkeys(("worktree", "project", "home"), str(self.home))
        keys |= {"window": f"crew:fm-{task}", "kind": "secondmate", "harness": "claude", "model": "opus"}
        Record(parent / f"state/{task}.meta").changed(keys).write()
        tmux.type(tmux.open_window("crew", f"fm-{task}", self.home), "claude\r")
        sandbox.eventually(lambda: [each for each in sandbox.agents(self.home) if each.events("ready")])
        (self.agent,) = sandbox.agents(self.home)

    def spawn(self, task, *options):
        spawn = (
            "fm-spawn",
            task,
            self.clone,
            "--harness",
            "claude",
            "--prompt",
            "Do it.",
            "--json",
            *options,
        )
        worktree = Path(self.sandbox.ok(*spawn, env=self.env).json["worktree"])
        return worktree, self.sandbox.agents(worktree)[-1]


@pytest.fixture
def mate(supervisor, tmux):
    return Mate(supervisor, tmux, "a.b", supervisor.home)


def test_it_follows_its_pin_else_its_record_and_its_charter_is_never_edited(sandbox, supervisor, mate):
    relaunch = ("fm-control", "a.b", "relaunch")
    sandbox.install_agent("muse")
    supervisor.refuses(
        mate.agent, *relaunch, "--harness", "muse", saying="not verified to run a secondmate task"
    )
    instructions = supervisor.write("AGENTS.md")
    supervisor.refuses(mate.agent, *relaunch, saying="it lacks AGENTS.md")
    instructions.unlink()
    supervisor.write("config/crew-harness", "codex\n")
    assert "harness=claude from=claude model=opus " in sandbox.ok(*relaunch, "--note", "go on").stdout
    start = sandbox.agent("a.b").start
    assert start["argv"][-1].endswith("go on")
    assert start["environment"]["FM_HOME"] == str(mate.home)
    assert (mate.home / "data/charter.md").read_text() == "Look after the app.\n"
    assert not (mate.home / ".claude").exists()
    supervisor.write("config/secondmate-harness", "codex gpt bogus\n")
    pinned = sandbox.ok(*relaunch)
    assert "harness=codex from=claude model=gpt effort=default " in pinned.stdout
    assert "effort token 'bogus'" in pinned.stderr


def test_a_home_that_is_not_provably_its_own_is_never_removed(sandbox, supervisor, mate):
    unsafe, marker = "REFUSED: unsafe secondmate home removal target", mate.home / ".fm-secondmate-home"
    inner = f"- x - x (home: {mate.home}/data/x; scope: y; projects: ; added 2026-01-01)\n"
    for path, text, saying in [
        (marker, "a-b\n", unsafe),
        (mate.registry, mate.entry.replace("- a.b", "- a-b"), unsafe),
        (mate.registry, f"{mate.entry}- damaged\n", "is invalid: line 2"),
        (mate.home / "data/secondmates.md", inner, "contains the registered home of secondmate x"),
        (mate.home / "config", "a file", unsafe),
        (
            supervisor.state / "other.meta",
            f"worktree=/elsewhere\nproject={mate.clone}\n",
            "needed by task other",
        ),
    ]:
        before = path.read_text() if path.exists() else None
        path.write_text(text)
        supervisor.refuses(mate.agent, *FORCED, saying=saying)
        path.unlink() if before is None else path.write_text(before)
    sandbox.edit_record("a.b", home=str(sandbox.root), worktree=str(sandbox.root))
    supervisor.refuses(mate.agent, *FORCED, saying="is an ancestor of the active firstmate home")


def test_retirement_keeps_the_data_and_drops_exactly_its_registry_line(sandbox, supervisor, mate):
    neighbour = f"- a-b - x (home: {sandbox.root}/other; scope: y; projects: ; added 2026-01-01)\n"
    mate.registry.write_text(f"# Mates\n{neighbour}{mate.entry}")
    pending = supervisor.write("state/pending-replies/1", "task_id=a.b\nphase=resolved\nphase=escalated\n")
    supervisor.refuses(mate.agent, *RETIRE, saying="unresolved routed reply")
    pending.write_text("task_id=a-b\nphase=awaiting_report\n")
    done = sandbox.ok(*RETIRE)
    assert done.stdout == f"teardown a.b complete (window crew:fm-a.b, worktree {mate.home})\n"
    assert not mate.agent.alive
    assert not mate.home.exists()
    assert not list(sandbox.root.glob(".fm-retired-*"))
    assert mate.registry.read_text() == f"# Mates\n{neighbour}"
    assert (supervisor.data / "a.b/retired/1/data/charter.md").read_text() == "Look after the app.\n"


def test_unlanded_work_in_the_home_refuses_and_is_kept_when_forced(sandbox, supervisor, mate):
    (mate.home / "README").write_text("an edit\n")
    supervisor.refuses(mate.agent, *RETIRE, saying="uncommitted:  M README")
    (mate.clone / "README").write_text("a fix\n")
    sandbox.git(mate.clone, "commit", "-qam", "Unpushed")
    supervisor.refuses(mate.agent, *RETIRE, saying=f"{mate.clone}: unpushed commits")
    for name in (".git/HEAD", "work"):
        supervisor.write(mate.home / "projects/damaged" / name, "unreadable to git")
    kept = Path(sandbox.ok(*FORCED, "--json").json["kept"])
    assert (kept / "projects/damaged/files/work").exists()
    assert sandbox.git(kept / "projects/app/files", "log", "-1", "--format=%s") == "Unpushed"
    assert (kept / "checkout/files/README").read_text() == "an edit\n"


def test_a_commit_that_only_a_tag_of_the_home_holds_is_kept(sandbox, mate):
    sandbox.git(mate.home, "commit", "-qm", "Lone", "--allow-empty")
    sandbox.git(mate.home, "tag", "idea")
    sandbox.git(mate.home, "reset", "-q", "--hard", "HEAD~")
    kept = Path(sandbox.ok(*RETIRE, "--json").json["kept"])
    assert sandbox.git(kept / "checkout/files", "log", "-1", "--format=%s", "idea") == "Lone"


def test_a_home_that_git_cannot_read_is_kept_whole_when_forced(sandbox, supervisor, mate):
    sandbox.git(mate.home, "commit", "-qm", "Unpushed", "--allow-empty")
    (mate.home / ".git/index").write_text("damaged" * 9)
    supervisor.refuses(mate.agent, *RETIRE, saying="index file corrupt")
    kept = Path(sandbox.ok(*FORCED, "--json").json["kept"])
    assert sandbox.git(kept / "checkout/files", "log", "-1", "--format=%s") == "Unpushed"
    assert (kept / "data/charter.md").exists()


def test_a_moved_home_keeps_its_record_and_its_registry_line(sandbox, supervisor, mate):
    moved = mate.home.rename(sandbox.root / "moved")
    mate.registry.write_text(mate.entry.replace(str(mate.home), str(moved)))
    supervisor.refuses(mate.agent, *FORCED, saying=f"secondmates.md gives {moved}")


@pytest.mark.parametrize("project", ["clone", "linked worktree", "home"])
def test_a_childs_rescue_can_be_restored_once_its_project_has_gone(sandbox, supervisor, mate, project):
    if project == "linked worktree":
        shutil.rmtree(mate.clone)
        sandbox.git(sandbox.project, "worktree", "add", "-q", "--detach", mate.clone)
    elif project == "home":
        mate.clone = mate.home
    worktree, _ = mate.spawn("c1")
    Record.read(mate.home / "state/c1.meta").changed({"project": str(mate.clone)}).write()
    supervisor.write(sandbox.root / "user/.config/git/ignore", ".env\n")
    (worktree / ".env").write_text("only here\n")
    done = sandbox.ok(*FORCED, "--json")
    env = {"FM_HOME": done.json["kept"]}
    sandbox.ok("fm-fleet", "restore", "c1", "--to", sandbox.root / "back", env=env)
    assert (sandbox.root / "back/.env").read_text() == "only here\n"


def test_a_liveness_check_in_progress_refuses_the_retirement(supervisor, mate):
    with locks.held(supervisor.state / ".secondmate-liveness-a.b.lock", "busy"):
        supervisor.refuses(mate.agent, *FORCED, saying="a liveness check of secondmate a.b is running")


def test_every_descendant_is_checked_before_any_is_torn_down(sandbox, supervisor, tmux, mate):
    _, first = mate.spawn("c1")
    inner = Mate(supervisor, tmux, "inner", mate.home)
    worktree, deepest = inner.spawn("g1")
    (worktree / "draft.txt").write_text("unsaved\n")
    supervisor.refuses(mate.agent, *RETIRE, saying="REFUSED: secondmate a.b still has in-flight work in")
    for lock, state in {
        ".control-g1.lock": "descendant task g1 has a lifecycle action in flight (control lock is held)",
        ".meta-g1.lock": "descendant task g1 has a metadata update in flight (metadata lock is held)",
        ".task-set.lock": f"secondmate home {inner.home} is publishing a task right now "
        "(task-set lock is held)",
    }.items():
        with locks.held(inner.home / "state" / lock, "busy"):
            line = f"REFUSED: {state}; forced teardown changed nothing\n"
            assert f"held by pid {os.getpid()}" in supervisor.refuses(mate.agent, *FORCED, saying=line).stderr
    (inner.home / "state/g1.check.sh").symlink_to("/nowhere")
    supervisor.refuses(mate.agent, *FORCED, saying="task g1 belongs to secondmate inner")
    (inner.home / "state/g1.check.sh").unlink()
    assert all(agent.untouched for agent in (first, inner.agent, deepest))

    kept = Path(sandbox.ok(*FORCED, "--json").json["kept"])
    assert not any(agent.alive for agent in (mate.agent, first, inner.agent, deepest))
    assert not tmux.panes()
    assert not inner.home.exists()
    env = {"FM_HOME": str(kept / "data/inner/retired/1")}
    sandbox.ok("fm-fleet", "restore", "g1", "--to", sandbox.root / "back", env=env)
    assert (sandbox.root / "back/draft.txt").read_text() == "unsaved\n"


def test_a_childs_legacy_record_heals_by_the_same_path(sandbox, supervisor, mate):
    cmux = DoubleCmux(sandbox)
    _, child = mate.spawn("c1", "--backend", "cmux")
    record = Record.read(mate.home / "state/c1.meta")
    record.changed({key: None for key in record if key.startswith(("fm_", "endpoint_task_id"))}).write()
    cmux.relabel(record, "fm-somebody-else")
    supervisor.refuses(mate.agent, *FORCED, saying="lacks an exact task binding")
    assert child.untouched
    cmux.relabel(record, "fm-c1")
    assert "bound the legacy record of c1" in sandbox.ok(*FORCED).stderr
    assert not child.alive


def test_process_events_are_swept_or_put_back(sandbox, supervisor, mate):
    source, calls = supervisor.write(mate.home / "state/procevent/one.source", "wait"), sandbox.root / "calls"
    supervisor.refuses(mate.agent, *FORCED, saying="no sweep-capable bin/fm-procevent.sh")

    def sweeper(preflight=0, sweep=0, reconcile=0):
        body = f"""echo "$*" >>{calls}; case $* in
            *preflight) exit {preflight};; reconcile) exit {reconcile};;
            *) rm "$FM_HOME"/state/procevent/*; exit {sweep};; esac"""
        supervisor.script("fm-procevent.sh", body, mate.home)

    sweeper(preflight=1)
    supervisor.refuses(mate.agent, *FORCED, saying="cannot be cleared")
    for reconcile, status in ((0, 1), (1, 4)):
        sweeper(sweep=1, reconcile=reconcile)
        assert sandbox.run(*RETIRE).status == status
        assert source.read_text() == "wait"
    sweeper()
    sandbox.ok(*RETIRE)
    assert calls.read_text().endswith("\nsweep-home\n")


def test_a_leased_home_survives_a_failed_return_and_a_kill_and_goes_back_empty(sandbox, supervisor, mate):
    sandbox.ok("fm-control", "a.b", "exit")
    sandbox.ok("tmux", "kill-server")
    lease = sandbox.ok("treehouse", "get", "--lease", "--lease-holder=a.b", cwd=sandbox.project)
    slot = Path(lease.stdout.split()[-1])
    for name in ("data", "state", ".fm-secondmate-home"):
        shutil.move(mate.home / name, slot)
    supervisor.write(sandbox.project / ".git/info/exclude", ".env\nscratch\n")
    for name in (".env", "scratch"):
        supervisor.write(slot / name, "private")
    mate.registry.write_text(mate.entry.replace(str(mate.home), str(slot)))
    sandbox.edit_record("a.b", **dict.fromkeys(("home", "worktree", "project"), str(slot)))

    broken = supervisor.write(sandbox.root / "broken/treehouse", "#!/bin/sh\nexit 1\n", 0o755)
    failed = sandbox.run(*RETIRE, env={"PATH": f"{broken.parent}:{sandbox.env['PATH']}"})
    assert "treehouse return failed" in failed.stderr
    assert (slot / "data/charter.md").exists()
    broken.write_text("#!/bin/sh\nkill -9 $PPID\n")
    assert sandbox.run(*RETIRE, env={"PATH": f"{broken.parent}:{sandbox.env['PATH']}"}).status == -9
    sandbox.ok(*RETIRE)
    assert sandbox.git(slot, "status", "--porcelain", "--ignored") == ""
    assert not list(slot.parent.glob(".fm-retired-*"))
    assert (supervisor.data / "a.b/retired/1/data/charter.md").exists()
    assert (supervisor.data / "a.b/retired/1/scratch").read_text() == "private"


def test_a_remote_secondmate_goes_to_firstmates_own_script(sandbox, supervisor):
    supervisor.write(
        "state/far.meta", "window=remote:far\nkind=secondmate\nremote_host=box\nworktree=/x\nproject=/x\n"
    )
    assert "remotely placed secondmate on box" in sandbox.run("fm-control", "far", "exit").stderr
    assert "bin/fm-teardown.sh is missing" in sandbox.run("fm-teardown", "far").stderr
    script = supervisor.script("fm-teardown.sh", 'echo "original $*"; ls -A state; exit 255')
    assert "original" not in sandbox.ok("fm-teardown", "far", "--dry-run").stdout
    supervisor.script("fm-control.sh")
    sandbox.ok("fm-fleet", "shims", "install")
    assert sandbox.run(script, "far", "--force")[:2] == (255, "original far --force\nfar.meta\n")
    supervisor.script("fm-teardown.sh", 'exec fm-teardown "$@"')
    looped = sandbox.run(script, "far")
    assert (looped.status, "leads back to this command" in looped.stderr) == (1, True)


def test_on_its_own_host_a_remote_secondmate_goes_to_firstmates_script_too(sandbox, supervisor):
    far = sandbox.root / "far"
    record = supervisor.write(far / "state/parent-route/far.meta", f"kind=secondmate\nhome={far}\n")
    supervisor.script("fm-teardown.sh", 'echo "$FM_STATE_OVERRIDE"')
    done = sandbox.ok("fm-teardown", "far", env={"FM_STATE_OVERRIDE": str(record.parent)})
    assert done.stdout == f"{record.parent}\n"
