"""What users have stored, or written programs against. Add cases here; never change one."""

import json

import controlplane.sdk
import controlplane.testing
from controlplane.hookspecs import Hooks

RECORD_1 = """\
endpoint_task_id=a1
worktree={worktree}
project={project}
harness=claude
kind=ship
fm_branch=fm/a1
fm_base={base}
mode=local-only
yolo=off
fm_format=1
fm_instance=0123456789ab
fm_unattended=no
window=firstmate:fm-a1
tmux_socket={root}/run/gone.sock
tmux_window_id=@0
tmux_pane_id=%0
fm_tag=a1:0123456789ab:s1790000000.1.1:{root}/home/state
fm_pane=4194399:70:0badb007
fm_server=4194398:69:0badb007
model=a\\nb
effort=high
spawn_gen=s1790000000.1.1
fm_model=a%0Ab
fm_agent=4194400:77:0badb007
"""
JOURNAL_1 = {
    "version": 1,
    "instance": "0123456789ab",
    "checksum": 1068543414,
    "entries": {
        "intent": "stopped",
        "verb": "exit",
        "stage": "stop",
        "failure": {"code": "exit_unconfirmed", "stage": "stop", "message": "it stayed"},
        "stopping": {"agents": ["4194400:77:0badb007"], "all": ["4194400:77:0badb007"]},
    },
}
CONFIG_1 = """\
version = 1
backend = "tmux"
harness = "claude"
worktrees = "~/worktrees"
caches = ["target"]
shared_programs = ["bazel"]
disabled_plugins = []
projects.app = { copy = [".env"], setup = "true" }
hosts.build = { command = "fm-fleet", home = "~/fleet" }
harnesses.claude = { arguments = ["--verbose"] }
plugins.tmux = { session = "agents" }
"""
SDK_NAMES = """
ATOM CONTRACT REPLY_LIMIT Activity Address Backend Call Capability Choice ControlError Finished Home
Launch Malformed OwnedWorktree Pane Record Refusal RuntimeUnknown Snapshot Unproven Workspace ask_socket
hookimpl required_field run_runtime wait_for
bracketed last_lines login_environment
"""
HOOKS = """
fm_backend fm_harnesses fm_admit fm_delegate fm_check fm_provide_worktree fm_choose fm_plan_launch
fm_wire_launch fm_stopped fm_wired_files fm_workspace fm_begin_teardown fm_state_files fm_clean_up
fm_torn_down fm_activity
"""


def test_a_home_in_format_1_still_works(sandbox, tmux):
    worktree = sandbox.root / "a1"
    sandbox.git(sandbox.project, "worktree", "add", "-qb", "fm/a1", str(worktree))
    base = sandbox.git(worktree, "rev-parse", "HEAD")
    stored = {
        "state/a1.meta": RECORD_1.format(
            worktree=worktree, project=sandbox.project, base=base, root=sandbox.root
        ),
        "state/a1.journal": json.dumps(JOURNAL_1),
        "config/controlplane.toml": CONFIG_1,
        "data/a1/brief.md": "Do the work.\n",
    }
    for name, text in stored.items():
        (sandbox.home / name).parent.mkdir(parents=True, exist_ok=True)
        (sandbox.home / name).write_text(text)

    row = sandbox.ok("fm-control", "a1", "status", "--json").json
    assert (row["record"], row["intent"], row["unfinished"]) == ("valid", "stopped", "exit")
    sandbox.ok("fm-control", "a1", "relaunch")
    assert sandbox.agent("a1").start["argv"][1:6] == ["--verbose", "--model", "a\nb", "--effort", "high"]
    sandbox.ok("fm-teardown", "a1")


def test_no_public_name_has_gone():
    assert set(SDK_NAMES.split()) <= set(controlplane.sdk.__all__)
    assert set(HOOKS.split()) <= set(vars(Hooks))
    assert {"Agent", "Result", "Runtime", "Sandbox"} <= set(controlplane.testing.__all__)
