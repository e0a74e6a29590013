"""Teardown takes one task's state, all of it, and a home without firstmate sees none of this."""

import hashlib
import os
import subprocess

from controlplane.agents.brief import RELAUNCH_NOTICE
from controlplane.store import locks

SUFFIXES = """status turn-ended busy-gen busy-state check.sh pr-poll pr-poll-registration check-trust
pi-ext.ts muse-session muse-session-current cursor-session control-relaunch control-relaunch.meta-prior
control-relaunch.brief-prior control-relaunch.note progress reconcile-nudged gemini-settings.json omp-ext.ts
devin-config.json inbox/001.msg git-hooks/pre-push cortex-plugin/main"""


def plant(supervisor, task):
    names = [
        *(f"{task}.{suffix}" for suffix in SUFFIXES.split()),
        *(f".{task}.{suffix}" for suffix in ("open-decisions-cursor", "branch-outcome-index")),
        *(f".secondmate-relaunch-{name}" for name in (task, f"bound-{task}")),
        *(f".pr-check-quarantine/{task}.{name}" for name in ("check.AbCdEf", "diagnostic.canonical")),
    ]
    digest = hashlib.sha256(bytes(supervisor.home)).hexdigest()
    paths = [supervisor.write(f"state/{name}", "x\n", 0o600) for name in names]
    paths += [
        supervisor.write(f"state/{task}.grok-turnend-token", f"fm.{task}\n"),
        supervisor.write(f"../user/.grok/hooks/fm-turn-end.d/fm.{task}", f"/state/{task}.turn-ended\n"),
        supervisor.write(f"../tmp/fm-{task}+{digest}/launch.sh"),
    ]
    (supervisor.state / f"{task}.git-hooks").chmod(0o500)
    (supervisor.state / ".pr-check-quarantine").chmod(0o700)
    return paths


def test_teardown_removes_this_tasks_state_and_no_neighbours(sandbox, supervisor):
    supervisor.task("a")
    own, others = plant(supervisor, "a"), [*plant(supervisor, "a.b"), *plant(supervisor, "ab")]
    cursors = supervisor.write("state/.status-presentation-cursor", "a.b\t1:1\t5\na\t1:2\t6\nab\t1:3\t7\n")
    assert f"remove {supervisor.state}/a.status" in sandbox.ok("fm-teardown", "a", "--dry-run").stdout
    assert all(path.exists() for path in own)

    assert sandbox.ok("fm-teardown", "a").stdout.splitlines()[-1].startswith("Backlog: a just finished. ")
    assert [path for path in own if path.exists()] == []
    assert all(path.exists() for path in others)
    assert cursors.read_text() == "a.b\t1:1\t5\nab\t1:3\t7\n"


def test_a_later_firstmate_is_asked_to_drop_the_tasks_queued_wakes(sandbox, supervisor):
    supervisor.task("a")
    window, asked = sandbox.record("a")["window"], sandbox.root / "asked"
    supervisor.script("fm-wake-lib.sh", f'fm_wake_queue_prune_task() {{ echo "$*" >{asked}; return 1; }}')
    assert "dropping the task's queued wakes failed" in sandbox.ok("fm-teardown", "a").stderr
    assert asked.read_text() == f"{supervisor.state} a {window}\n"


def test_a_damaged_shared_file_refuses_before_the_stop(supervisor):
    agent = supervisor.task("a")
    supervisor.write("state/.status-presentation-cursor", "b\t1:1\t5\nnonsense\n")
    supervisor.refuses(agent, "fm-teardown", "a", saying="line 2 of")


def test_exit_retires_the_busy_state_past_a_stale_lock(sandbox, supervisor):
    supervisor.task("a")
    busy = [supervisor.write(f"state/a.busy-{name}", "g1\n") for name in ("gen", "state")]
    busy.append(supervisor.state / "a.busy-state.lock")
    busy[-1].mkdir()
    os.utime(busy[-1], (1, 1))
    sandbox.ok("fm-control", "a", "exit")
    assert not any(path.exists() for path in busy)


def test_a_standalone_home_sees_nothing_of_firstmate(sandbox, tmux):
    sandbox.spawn("a")
    sandbox.ok("fm-control", "a", "relaunch")
    assert sandbox.agent("a").start["argv"][-1] == f"Work on a.\n\n{RELAUNCH_NOTICE}"
    assert sorted(os.listdir(sandbox.home / "state")) == [".guard-a", "a.journal", "a.meta"]
    assert sandbox.git(sandbox.worktree("a"), "status", "--porcelain", "--ignored") == ""
    assert len(sandbox.ok("fm-teardown", "a").stdout.splitlines()) == 1


def test_with_the_plugin_off_the_core_knows_nothing_of_firstmate(sandbox, supervisor):
    supervisor.task("a", "--scout")
    supervisor.write("config/controlplane.toml", 'disabled_plugins = ["firstmate"]\n')
    status = supervisor.write("state/a.status", "blocked: x\n")
    assert "Backlog" not in sandbox.ok("fm-teardown", "a", env={"NO_MISTAKES_GATE": "1"}).stdout
    assert status.exists()


def test_spawn_leases_a_slot_under_a_later_firstmates_project_lock(sandbox, supervisor):
    supervisor.script("fm-spawn.sh")
    supervisor.script("fm-teardown.sh", "# knows .treehouse-project-<hash>.lock and .fm-slot-owner")
    supervisor.with_treehouse()
    agent = sandbox.spawn("a", "--prompt", "Delivery contract: mode=no-mistakes")
    slot = sandbox.worktree("a")
    assert (slot.parents[1] / "treehouse-state.json").exists()
    assert (slot.parent / ".fm-slot-owner").read_text().startswith("task=a\n")
    assert sandbox.record("a")["mode"] == "no-mistakes"

    digest = subprocess.check_output(["git", "hash-object", "--stdin"], input=str(sandbox.project), text=True)
    with locks.held(supervisor.state / f".treehouse-project-{digest.strip()}.lock", "busy"):
        supervisor.refuses(agent, "fm-teardown", "a", saying="another treehouse slot allocation or return")
    sandbox.ok("fm-teardown", "a")
    assert not (slot / ".claude/settings.local.json").exists()
