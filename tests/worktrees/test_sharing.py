"""Tasks share a repository with people, with each other and with other homes."""

import subprocess

import pytest


def at_once(sandbox, commands):
    running = [
        subprocess.Popen(
            argv, env={**sandbox.env, **env}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        for argv, env in commands
    ]
    return [(each.communicate()[0], each.returncode) for each in running]


@pytest.mark.parametrize("checked_out", ["other", "fm/t1"])
def test_a_branch_that_only_has_the_tasks_name_stays(bench, checked_out):
    bench.in_project(f"git branch fm/t1; git branch other; git worktree add -q ../mine {checked_out}")
    bench.spawn("--worktree", bench.sandbox.root / "mine")
    bench.teardown()
    assert bench.refs("refs/heads/fm/t1")


@pytest.mark.parametrize("used", [True, False])
def test_under_firstmate_a_branch_is_the_tasks_only_if_its_worktree_was_on_it(bench, used):
    bench.in_project("git branch fm/t1; git worktree add -q --detach ../mine")
    bench.spawn("--worktree", bench.sandbox.root / "mine")
    if used:
        bench.sh("git switch -q fm/t1; git switch -q --detach")
    bench.sandbox.make_legacy("t1")
    bench.teardown()
    assert bool(bench.refs("refs/heads/fm/t1")) is not used


def test_a_branch_made_by_somebody_else_during_a_spawn_stays(bench):
    bench.sandbox.install_program("codex", f"#!/bin/sh\ngit -C {bench.project} branch fm/t1\n")
    result = bench.sandbox.run("fm-spawn", "t1", "app", "--harness=codex")
    assert ("branch fm/t1 already exists" in result.stderr, bool(bench.refs("refs/heads/fm/t1"))) == (
        True,
        True,
    )
    assert not bench.sandbox.home.joinpath("state/t1.journal").exists()


def test_of_two_records_on_one_worktree_torn_down_at_once_one_checks_it(bench):
    sandbox = bench.sandbox
    bench.spawn()
    sandbox.ok("fm-control", "t1", "exit")
    bench.sh("echo n >new")
    twin = f"window=x:fm-t2\nworktree={bench.worktree}\nproject={bench.project}\nharness=claude\n"
    (sandbox.home / "state/t2.meta").write_text(twin)
    real = sandbox.ok("sh", "-c", "command -v tmux").stdout.strip()
    sandbox.install_program("tmux", f'#!/bin/sh\nsleep 0.2\nexec {real} "$@"\n')
    results = at_once(sandbox, [(["fm-teardown", task], {}) for task in ("t1", "t2")])
    assert sorted((status, "untracked: new" in said) for said, status in results) == [(0, False), (1, True)]


def test_homes_take_turns_at_a_repository(bench):
    sandbox, busy = bench.sandbox, bench.sandbox.root / "busy"
    real = sandbox.ok("sh", "-c", "command -v git").stdout.strip()
    sandbox.install_program(
        "git",
        f'#!/bin/sh\ncase "$*" in *" worktree add "*|*" update-ref "*) ;; *) exec {real} "$@";; esac\n'
        f'mkdir {busy} || exit\nsleep 0.2; {real} "$@"; status=$?; rmdir {busy}; exit $status\n',
    )
    homes = {f"t{number}": {"FM_HOME": str(sandbox.root / f"home{number % 2}")} for number in range(4)}
    for words in (["fm-spawn", bench.project, "--harness=claude"], ["fm-teardown"]):
        results = at_once(sandbox, [([words[0], task, *words[1:]], env) for task, env in homes.items()])
        assert [said for said, status in results if status] == []
    assert not bench.refs("refs/heads/fm")
