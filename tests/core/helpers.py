import contextlib
import subprocess
import sys
import textwrap

import psutil

QUICK = {"FM_CONTROL_EXIT_WAIT": "1"}


def status(sandbox, task="a1"):
    return sandbox.run("fm-control", task, "status", "--json").json


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def pane_of(sandbox, task="a1"):
    return sandbox.record(task)["tmux_pane_id"]


def wait_for_prompt(tmux, pane):
    tmux.sandbox.eventually(lambda: tmux.screen(pane).endswith("$"))


def start_by_hand(tmux, session, label, directory, command="claude"):
    """A stand-in that a person, or firstmate, started in a window. Returns its pane and the agent."""
    sandbox = tmux.sandbox
    before = {agent.pid for agent in sandbox.agents()}
    pane = tmux.open_window(session, label, directory)
    wait_for_prompt(tmux, pane)
    tmux.type(pane, f"{command}\r")
    new = sandbox.eventually(
        lambda: [a for a in sandbox.agents() if a.pid not in before and a.events("ready")]
    )
    return pane, new[0]


def write_plain_record(sandbox, task, window):
    """A task as firstmate records it: no pins, no ids, no server. Returns its worktree."""
    worktree = sandbox.root / f"wt-{task}"
    sandbox.git(sandbox.project, "worktree", "add", "-q", "-b", f"fm/{task}", str(worktree))
    (sandbox.home / "data" / task).mkdir(parents=True)
    (sandbox.home / "data" / task / "brief.md").write_text("Do the work.\n")
    lines = f"window={window}\nworktree={worktree}\nproject={sandbox.project}\nharness=claude\n"
    (sandbox.home / "state" / f"{task}.meta").write_text(lines)
    return worktree


def patched(prelude, command, *arguments):
    """The argv that runs a real command after `prelude`, which is Python."""
    module = f"controlplane.cli.{command.removeprefix('fm-')}"
    return [sys.executable, "-c", f"{textwrap.dedent(prelude)}\nimport {module}\n{module}.main()", *arguments]


def control(sandbox, *words, task="a1"):
    return sandbox.ok("fm-control", task, *words, "--json").json


def refusal(sandbox, *words, task="a1"):
    result = sandbox.run("fm-control", task, *words, "--json")
    assert result.status == 1, result
    return result.json["error"]


def in_background(sandbox, *argv, env=None):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, env=sandbox.env | (env or {}), cwd=sandbox.root, text=True, **streams)
