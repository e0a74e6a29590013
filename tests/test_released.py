"""Today's commands against a real install of the last release."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from controlplane.testing import Sandbox
from lab.runtimes.tmux import RealTmux

RELEASE = "41fa16788bf05980caca9a87965abb42644235a5"
SECOND_RELEASE = "8165b82c0ea66f4f39cd964bebc60b95db46629b"
pytestmark = [pytest.mark.slow, pytest.mark.real_commands]


@pytest.fixture(scope="module")
def released(request, tmp_path_factory):
    """The folder that the release is installed in, with its example backend."""
    commit = getattr(request, "param", RELEASE)
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "-C", Path(__file__).parents[1], "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the released commit")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", folder / "site", folder], check=True)
    subprocess.run(
        [*pip, "--target", folder / "plugin", folder / "docs/examples/fm-backend-screen"], check=True
    )
    return folder


def old(released, command, *arguments, prelude=""):
    module = f"controlplane.cli.{command.removeprefix('fm-')}"
    start = f"import sys; sys.path.insert(0, '{released}/site'); import {module} as command"
    return [
        sys.executable,
        "-c",
        f"{start}; assert 'site/' in command.__file__\n{prelude}\ncommand.main()",
        *arguments,
    ]


SCRIPT = """
fm-spawn a --harness claude --prompt Work --dry-run
fm-spawn a --harness claude --prompt Work
fm-spawn a --harness claude
fm-control a interrupt
fm-control a relaunch --note Again --effort high
fm-control --force a exit
fm-control a exit
fm-control a rebind
fm-control a attach
fm-control a exit --note x
fm-control a nonsense
fm-control b exit
fm-fleet doctor
fm-fleet relaunch --all
fm-fleet recover
fm-fleet teardown a
fm-fleet exit a
fm-teardown a --dry-run
fm-teardown a
fm-teardown a
fm-teardown
fm-fleet
fm-fleet rescued
"""


def transcript(command_line, *more):
    with Sandbox() as sandbox:
        RealTmux(sandbox)
        for line in SCRIPT.strip().splitlines():
            done = sandbox.run(*command_line(*line.split(), *more), cwd=sandbox.project)
            text = done.stdout.replace(str(sandbox.root), "")
            # A correction: without -E, attaching hands the caller's variables on to later tasks.
            text = text.replace("attach-session -E", "attach-session")
            yield (
                line,
                done.status,
                done.json if more else re.sub(r"\b[0-9a-f]{12,}\b|pid \d+|[0-9a-f-]{36}", "", text),
            )


def paths(value, above=""):
    """Every key of some JSON."""
    items = (
        value.items()
        if isinstance(value, dict)
        else [("", each) for each in value]
        if isinstance(value, list)
        else ()
    )
    return {above}.union(*(paths(item, f"{above}/{key}") for key, item in items))


def test_a_script_sees_the_same_lines_and_statuses(released, need):
    need("tmux")
    assert list(transcript(lambda *argv: argv)) == list(transcript(lambda *argv: old(released, *argv)))


def test_no_json_key_or_error_code_has_gone(released, need):
    need("tmux")
    before = list(transcript(lambda *argv: old(released, *argv), "--json"))
    for (line, _, was), (_, _, now) in zip(before, transcript(lambda *argv: argv, "--json"), strict=True):
        assert paths(was) <= paths(now), line
        assert (was.get("result"), was.get("error", {}).get("code")) == (
            now.get("result"),
            now.get("error", {}).get("code"),
        )


def test_its_live_task_and_its_rescue_open_whole(sandbox, tmux, released):
    for task in ("live", "kept"):
        sandbox.ok(
            *old(released, "fm-spawn", task, sandbox.project, "--harness", "claude", "--prompt", "Work")
        )
    agent = sandbox.agent("live")
    sandbox.ok(
        "sh", "-ec", "echo 1 >done; git add .; git commit -qm Done; echo 2 >new", cwd=sandbox.worktree("kept")
    )
    sandbox.ok(*old(released, "fm-teardown", "kept", "--force"))

    assert sandbox.ok("fm-fleet", "doctor", "--json").json["findings"] == []
    restored = Path(sandbox.ok("fm-fleet", "restore", "kept", "--json").json["worktree"])
    assert [(restored / name).read_text() for name in ("done", "new")] == ["1\n", "2\n"]
    assert sandbox.ok("fm-control", "live", "status", "--json").json["pid"] == agent.pid
    sandbox.ok("fm-control", "live", "relaunch")
    assert sandbox.ok("fm-teardown", "live", "--json").json["deleted_branch"] == "fm/live"


@pytest.mark.parametrize("released", [RELEASE, SECOND_RELEASE], ids=["first", "second"], indirect=True)
@pytest.mark.parametrize("tidied", [False, True])
def test_its_rescue_of_a_paused_merge_restores_whole_and_leaves_the_project(sandbox, tmux, released, tidied):
    def sh(script, directory):
        return sandbox.ok("sh", "-ec", script, cwd=directory).stdout

    sandbox.ok(*old(released, "fm-spawn", "a", sandbox.project, "--harness", "claude", "--prompt", "Work"))
    state = "git status --porcelain=v2 --branch; git show :staged :2:README :3:README; cat staged new"
    before = sh(
        "touch other; git add other; git commit -qm Other; git switch -qc side; echo 1 >README\n"
        "git commit -qam Side; git switch -q fm/a; echo 2 >README; git commit -qam Mine; echo secret >other\n"
        "git merge --autostash side >/dev/null || true\n"
        f"echo secret 1 >staged; git add staged; echo secret 2 | tee staged >new; {state}",
        sandbox.worktree("a"),
    )
    sandbox.ok(*old(released, "fm-teardown", "a", "--force"))
    if tidied:
        sandbox.spawn("b")
        sandbox.ok("fm-teardown", "b")
    published = sh(
        "git reflog expire --expire=now --all; git gc -q --prune=now; git log -p -m --all", sandbox.project
    )
    assert ("secret" in published) != tidied
    restored = sandbox.ok("fm-fleet", "restore", "a", "--json").json["worktree"]
    assert sh(state, restored) == before
    assert sh("git checkout -q staged; git merge --abort 2>/dev/null >&2; cat other", restored) == "secret\n"


@pytest.mark.parametrize("released", [RELEASE, SECOND_RELEASE], ids=["first", "second"], indirect=True)
def test_what_it_kept_of_a_retired_checkout_stays_whole_and_is_not_published(sandbox, tmux, released):
    def sh(script, directory=sandbox.project):
        return sandbox.ok("sh", "-ec", script, cwd=directory).stdout

    sandbox.spawn("b")
    checkout, kept = sandbox.root / "mate", sandbox.home / "data/ops/retired/1/data/sub/retired/1/checkout"
    sh(f"git worktree add -q --detach {checkout}; mkdir -p {kept}")
    mine = sh(
        "touch other; git add other; git commit -qm Other; git switch -qc side; echo 1 >README\n"
        "git commit -qam Side; git switch -q --detach HEAD^; echo 2 >README; git commit -qam Mine\n"
        "echo secret stashed >other; git merge --autostash side >/dev/null || true\n"
        "echo secret staged >staged; git add staged; git rev-parse HEAD",
        checkout,
    )
    keep = "from pathlib import Path; from controlplane.worktrees.clones import rescue"
    keep += f"; rescue(Path('{checkout}'), Path('{kept}')); sys.exit()"
    sandbox.ok(*old(released, "fm-teardown", prelude=keep))
    sh(f"git worktree remove --force {checkout}")
    published = "git reflog expire --expire=now --all; git gc -q --prune=now; git log -p -m --all"
    assert "secret staged" in sh(published)

    sandbox.ok("fm-teardown", "b")
    assert "secret" not in sh(published)
    assert mine in sh("git rev-list --all")
    packed = " ".join(json.loads((kept / "clone.json").read_text())["packed"].values())
    whole = sh(f"git index-pack --stdin <{kept}/uncommitted.pack; git log -p -m {packed}")
    assert all(text in whole for text in ("secret staged", "secret stashed", "3/README"))


@pytest.mark.parametrize(
    ("command", "entry"),
    [
        ("fm-spawn a --harness claude --prompt Work", "'setup'"),
        ("fm-spawn a --harness claude --prompt Work", "'confirm'"),
        ("fm-control a relaunch --note Again --model big", "'confirm'"),
        ("fm-teardown a --force", "'+worktree.removal'"),
        ("fm-teardown a --force", "'state'"),
    ],
)
def test_a_command_of_its_own_that_was_killed_is_finished(sandbox, tmux, released, command, entry):
    if "spawn" not in command:
        sandbox.ok(
            *old(released, "fm-spawn", "a", sandbox.project, "--harness", "claude", "--prompt", "Work")
        )
        (sandbox.worktree("a") / "new").write_text("work")
    dying = f"""
import os
from controlplane.store.journal import Journal
put = Journal.put
def put_and_die(self, **entries):
    put(self, **entries)
    if {entry} in (entries.get('stage'), *entries):
        os.kill(os.getpid(), 9)
Journal.put = put_and_die
"""
    killed = sandbox.run(*old(released, *command.split(), prelude=dying), cwd=sandbox.project)
    assert killed.status == -signal.SIGKILL
    sandbox.ok(*command.split(), cwd=sandbox.project)
    if "teardown" in command:
        assert (sandbox.home / "data/a/rescues/1/files/new").read_text() == "work"
        assert not [*(sandbox.home / "state").iterdir(), *(sandbox.home / "worktrees").iterdir()]
    else:
        # The same request finds the agent that was started, and starts no other.
        assert len(sandbox.agents()) == 1 + ("relaunch" in command)
        assert sandbox.agent("a").untouched


def test_a_backend_written_for_it_still_works(sandbox, released, need):
    need("screen")
    sandbox.env |= {"PYTHONPATH": str(released / "plugin"), "SCREENDIR": str(sandbox.root / "run")}
    found = sandbox.ok(sys.executable, "-c", "import fm_backend_screen as it; print(it.__file__)").stdout
    assert found.startswith(str(released))
    first = sandbox.spawn("a", "--backend", "screen")
    sandbox.ok("fm-control", "a", "relaunch")
    assert (first.alive, sandbox.agent("a").alive) == (False, True)
    sandbox.ok("fm-teardown", "a")
