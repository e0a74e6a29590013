"""An agent that firstmate launched has no tag to hand down, and its orphans are still told from strangers."""

import shlex
import subprocess
from pathlib import Path

import psutil
import pytest

IDLE = "exec sleep 600"


class Task:
    """A task whose agent was typed into its pane as firstmate does it, with its temp folder exported."""

    def __init__(self, sandbox, supervisor, tmux):
        self.sandbox, self.tmux = sandbox, tmux
        supervisor.task("t")
        self.worktree, self.temp = sandbox.worktree("t"), Path(sandbox.record("t")["tasktmp"])
        (self.temp / "gotmp").mkdir(parents=True)
        self.mark = {"GOTMPDIR": f"{self.temp}/gotmp"}
        sandbox.ok("fm-control", "t", "exit")

    def noting_pid(self, name, script=IDLE):
        return shlex.join(["sh", "-c", f"echo $$ >{self.sandbox.root}/{name}.pid; {script}"])

    def orphan(self, name, script=IDLE):
        return f"({self.noting_pid(name, script)} &)"

    def launch(self, *tools):
        self.sandbox.behave(tools=tools)
        line = f"cd {self.worktree}; export GOTMPDIR={self.mark['GOTMPDIR']}; claude"
        self.sandbox.ok("tmux", "send-keys", "-t", self.sandbox.record("t")["window"], line, "Enter")
        self.sandbox.eventually(lambda: any(a.alive and a.events("ready") for a in self.sandbox.agents()))

    def process(self, name):
        path = self.sandbox.root / f"{name}.pid"
        return psutil.Process(int(self.sandbox.eventually(lambda: path.exists() and path.read_text())))


def runs(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture
def task(sandbox, supervisor, tmux):
    return Task(sandbox, supervisor, tmux)


@pytest.mark.parametrize("exited", [False, True])
def test_teardown_stops_the_orphans_in_the_worktree_and_names_those_elsewhere(sandbox, task, exited):
    task.launch(task.orphan("server"), *(f"cd /; {task.orphan(name)}" for name in ("away", "far")))
    server, *elsewhere = map(task.process, ("server", "away", "far"))
    if exited:
        sandbox.ok("fm-control", "t", "exit")
    assert f"stop process pid {server.pid} " in sandbox.ok("fm-teardown", "t", "--dry-run").stdout
    assert runs(server)
    said = sandbox.ok("fm-teardown", "t").stderr
    assert f"teardown: reaping leaked worktree process(es) for t: {server.pid}\n" in said
    assert not runs(server)
    assert all(runs(each) and f"pid {each.pid} (sleep) uses it" in said for each in elsewhere)


def test_what_an_orphan_leaves_as_it_ends_is_stopped_and_checked(sandbox, task):
    heir = sandbox.root / "heir"
    heir.write_text(
        f"echo late >draft\n{task.orphan('heir')}\nuntil [ -s {heir}.pid ]; do sleep 0.01; done\n"
    )
    task.launch(task.orphan("server", f"trap 'sh {heir}; exit' TERM; sleep 600 & wait"))
    server = task.process("server")
    sandbox.eventually(server.children)
    assert "has uncommitted changes" in sandbox.run("fm-teardown", "t").stderr
    heir_pid = int((sandbox.root / "heir.pid").read_text())
    assert not psutil.pid_exists(heir_pid) or not runs(psutil.Process(heir_pid))
    assert (task.worktree / "draft").exists()


def test_a_process_in_the_worktree_that_may_be_anothers_is_named_and_left(sandbox, task):
    inner = f"tmux -S {sandbox.root}/run/inner new-session -d "
    task.launch(
        f"unset GOTMPDIR; {task.orphan('unmarked')}",
        f"GOTMPDIR={task.temp}2/gotmp; {task.orphan('other-task')}",
        f"export FM_TASK_TAG=t:1:1:/another/home; {task.orphan('other-home')}",
        # An editor that works elsewhere, and its helper.
        "cd /; " + task.orphan("editor", f"(cd {task.worktree}; exec {task.noting_pid('helper')}) & wait"),
        inner + shlex.quote(f"(setsid {task.noting_pid('detached')} &); exec {task.noting_pid('guest')}"),
    )
    # A person has copied the variable to a terminal of their own.
    copied = f"GOTMPDIR={task.mark['GOTMPDIR']} setsid -w {task.noting_pid('person')} & wait"
    sandbox.ok("tmux", "new-window", "-d", "-c", task.worktree, "sh", "-c", copied)
    names = ("unmarked", "other-task", "other-home", "helper", "detached", "guest", "person")
    strangers = dict(zip(names, map(task.process, names), strict=True))
    said = sandbox.ok("fm-teardown", "t").stderr
    for name, each in strangers.items():
        assert runs(each), name
        assert f"pid {each.pid} (sleep) stands in the worktree, and was left running" in said, name


def test_nothing_is_stopped_in_a_worktree_that_has_passed_to_another_task(sandbox, task):
    sandbox.record("t").path.with_name("next.meta").write_text(
        f"window=firstmate:fm-next\nworktree={task.worktree}\nproject={sandbox.project}\n"
    )
    (sandbox.project / ".git/worktrees/t/fm-owner").unlink()
    with subprocess.Popen(
        ["sleep", "600"], cwd=task.worktree, env=sandbox.env | task.mark, start_new_session=True
    ) as theirs:
        done = sandbox.run("fm-teardown", "t")
        ended = theirs.poll()
        theirs.kill()
    assert ("worktree left to task next" in done.stdout, ended) == (True, None)
