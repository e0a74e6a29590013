"""Projects, their defaults, and coming back to a task."""

import json
import os

import pytest

from lab.doubles.chat import install_chat
from tests.core.helpers import control


def test_a_project_filters_status_and_bulk_verbs_and_a_dot_names_the_task(sandbox, tmux):
    web = sandbox.make_project(sandbox.root / "web")
    ours, theirs = sandbox.spawn("a1"), sandbox.spawn("b1", web)
    for name in ("web", web, sandbox.worktree("b1")):
        assert [row["task"] for row in sandbox.ok("fm-fleet", "--project", name, "--json").json["tasks"]] == [
            "b1"
        ]
    (inner := sandbox.worktree("a1") / "inner").mkdir()
    assert sandbox.ok("fm-control", ".", "path", cwd=inner).stdout == f"{sandbox.worktree('a1')}\n"
    assert sandbox.run("fm-teardown", ".", cwd=web).status == 1

    taken = sandbox.run("fm-spawn", "a1", web, "--harness=claude").stderr
    assert ("for another project" in taken, "such as web-a1" in taken, "teardown" in taken) == (
        True,
        True,
        False,
    )
    assert (
        sandbox.run("fm-fleet", "exit", "a1", "b1", "--project=web", "--json").json["error"]["code"]
        == "filtered_out"
    )
    assert theirs.untouched
    sandbox.ok("fm-fleet", "exit", "--project=web")
    assert (ours.untouched, theirs.alive) == (True, False)


def test_only_tasks_whose_work_has_all_landed_are_swept_away(sandbox, chat):
    for task in ("landed", "open", "fresh", "more"):
        chat(task)
        if task != "fresh":
            sandbox.ok(
                "sh", "-c", f"echo >{task}; git add .; git commit -qm {task}", cwd=sandbox.worktree(task)
            )
    for task in ("landed", "more"):
        control(sandbox, "land", task=task)
    (sandbox.worktree("more") / "new").touch()
    assert sandbox.ok("fm-fleet", "teardown", "--landed", "--yes").stdout.endswith("teardown: 1 done\n")
    assert [row["task"] for row in sandbox.ok("fm-fleet", "--json").json["tasks"]] == [
        "fresh",
        "more",
        "open",
    ]


def test_an_option_outranks_the_project_and_that_the_home(sandbox, tmux):
    install_chat(
        sandbox,
        "harness = 'claude'\nmodel = 'home'\neffort = 'low'\nunattended = true\n"
        "env = { A = 'home', B = 'home' }\n"
        "agent_args = ['--one']\n[projects.app]\nmodel = 'own'\nbase = 'dev'\nenv = ['B=own']\n",
    )
    sandbox.git(sandbox.project, "branch", "dev")
    assert sandbox.ok("fm-spawn", "a1", "app", "--effort=high", "--agent-arg", "--json").stdout.startswith(
        "spawned"
    )
    start = sandbox.agent("a1").start
    assert {"own", "high", "--one", "--json", "--dangerously-skip-permissions"} <= set(start["argv"])
    assert (start["environment"]["A"], start["environment"]["B"]) == ("home", "own")
    assert control(sandbox, "status")["base"] == "dev"
    sandbox.ok("fm-spawn", "a2", "app", "--harness=codex", "--attended")
    assert not {"own", "home", "--one", "--dangerously-bypass-approvals-and-sandbox"} & set(
        sandbox.agent("a2").start["argv"]
    )


def test_variables_and_arguments_outlast_a_reboot_and_a_bare_one_is_never_stored(sandbox, tmux):
    odd, sandbox.env["TOKEN"] = "a=b\n$(c) 'é'", "first-secret"
    first = sandbox.spawn("a1", f"--env=ODD={odd}", "--env=TOKEN", f"--agent-arg={odd}")
    assert first.start["environment"]["TOKEN"] == "first-secret"
    assert not any(b"first-secret" in text for text in sandbox.stored().values())
    tmux.stop(sandbox.record("a1"))
    sandbox.eventually(lambda: not first.alive)
    sandbox.ok("fm-fleet", "recover", env={"TOKEN": "second"})
    start = sandbox.agent("a1").start
    assert (start["environment"]["ODD"], start["environment"]["TOKEN"], odd in start["argv"]) == (
        odd,
        "second",
        True,
    )


@pytest.mark.parametrize(
    "command",
    ["echo Fix it | { sleep 0.2; fm-spawn a1 --harness=claude --dry-run; }", "fm-spawn a1 'Fix it'"],
)
def test_a_prompt_in_the_wrong_place_is_not_dropped_in_silence(sandbox, command):
    said = sandbox.run("sh", "-c", command, cwd=sandbox.project).stderr
    assert ("--prompt" in said, "--brief -" in said) == (True, True)


def test_restore_brings_back_the_task_itself(sandbox, chat):
    sandbox.git(sandbox.project, "branch", "dev")
    first = chat("a1", "--prompt=hold", "--base=dev", "--env=A=b", "--agent-arg=-x")
    (sandbox.worktree("a1") / "work").write_text("kept")
    assert sandbox.ok("fm-teardown", "a1", "--force", "--json").json["mid_turn"]
    assert sandbox.ok("fm-fleet", "restore", "a1", "--relaunch", "--json").json["result"] == "restored"
    start, row = sandbox.agent("a1").start, control(sandbox, "status")
    assert start["argv"][start["argv"].index("--resume") + 1] in first.start["argv"]
    assert (start["environment"]["A"], "-x" in start["argv"]) == ("b", True)
    assert (row["base"], row["branch"], (sandbox.worktree("a1") / "work").read_text()) == (
        "dev",
        "fm/a1",
        "kept",
    )
    assert sandbox.ok("fm-fleet", "doctor").stdout == "no findings\n"


def test_rescues_show_their_size_and_only_old_ones_are_pruned(sandbox, tmux):
    for task in ("old", "new"):
        sandbox.spawn(task)
        (sandbox.worktree(task) / "work").write_bytes(os.urandom(50_000))
        sandbox.ok("fm-teardown", task, "--force")
    [manifest] = sandbox.home.glob("data/old/rescues/1/*.json")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "created": "2020-01-01T00:00:00Z"}))
    assert "with its unit" in sandbox.run("fm-fleet", "rescued", "--prune-older-than=30").stderr
    assert sandbox.ok("fm-fleet", "rescued", "--prune-older-than=30d").stdout == "pruned old@1\n"
    [kept] = sandbox.ok("fm-fleet", "rescued", "--json").json["rescues"]
    assert (kept["task"], kept["size"] >= 50_000) == ("new", True)


def test_a_variable_that_is_named_and_not_set_refuses(sandbox, tmux):
    result = sandbox.run("fm-spawn", "a1", "app", "--harness=claude", "--env=TOKEN", "--json")
    assert (result.json["error"]["code"], sandbox.agents()) == ("variable_missing", [])
    assert not (sandbox.home / "worktrees/a1").exists()
