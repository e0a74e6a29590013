"""A new worktree is ready to work in, and a repository's commands run only once accepted."""

import shutil
import sys

import pytest

from tests.core.helpers import patched


def test_ignored_files_that_worktreeinclude_names_are_copied(bench):
    bench.track("printf '.env*\\nbig/\\n' >.gitignore")
    bench.track("printf '.env*\\r\\n!.env.prod\\r\\nloose\\r\\n' >.worktreeinclude")
    bench.in_project("mkdir big sub; touch .env .env.prod sub/.env big/file loose")
    bench.spawn()
    assert bench.sh("git ls-files --others").split() == [".env", "sub/.env"]
    bench.teardown()
    assert not (bench.sandbox.home / "data/t1/rescues").exists()


def test_submodules_are_checked_out_with_no_network(bench):
    library = bench.sandbox.make_project(bench.sandbox.root / "library")
    bench.track(f"git -c protocol.file.allow=always submodule -q add {library} lib")
    library.rename(library.with_name("offline"))
    bench.spawn()
    assert (
        bench.sh("cat lib/README; git status --porcelain; git -C lib remote get-url origin")
        == f"a project\n{library}"
    )
    bench.teardown()
    assert bench.in_project("cat lib/README; git status --porcelain") == "a project"


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="git-crypt is not installed")
def test_a_git_crypt_repository_is_readable_and_lands(bench):
    bench.in_project("git-crypt init")
    bench.track("echo 'secret filter=git-crypt diff=git-crypt' >.gitattributes; echo plain >secret")
    bench.spawn()
    assert bench.sh("cat secret; echo more >>secret; git commit -qam More") == "plain"
    bench.sandbox.ok("fm-control", "t1", "land", "--squash", "--teardown")
    assert bench.in_project("cat secret; git status --porcelain") == "plain\nmore"
    assert "GITCRYPT" in bench.in_project("git cat-file blob main:secret")


def test_each_task_has_a_small_number_that_stays(sandbox, tmux):
    def number(task):
        return int(sandbox.agent(task).start["environment"]["FM_TASK_INDEX"])

    for task in "ab":
        sandbox.spawn(task)
    first, second = number("a"), number("b")
    sandbox.ok("fm-teardown", "a")
    sandbox.ok("fm-control", "b", "relaunch")
    sandbox.spawn("c")
    assert (second, number("b"), number("c")) == (first + 1, second, first)


def test_a_repositorys_commands_run_only_as_they_were_accepted(bench):
    sandbox, ran = bench.sandbox, bench.sandbox.root / "ran"
    commands = f"setup = 'echo up $FM_TASK >>{ran}'\ncleanup = 'echo down $FM_TASK >>{ran}'\n"
    (bench.project / ".fm.toml").write_text(commands)
    bench.track("true")
    refusal = sandbox.run("fm-spawn", "t1", "app", "--harness=claude")
    assert (refusal.status, bench.in_project("git branch"), ran.exists()) == (1, "* main", False)
    assert "fm-fleet accept" in refusal.stderr
    assert "Nothing was changed" in refusal.stderr

    bench.in_project("fm-fleet accept")
    bench.spawn()
    (bench.project / ".fm.toml").write_text(f"{commands}# changed\n")
    assert "fm-fleet accept" in bench.refused()
    assert bench.agent.untouched

    bench.in_project("fm-fleet accept")
    bench.sh(f"echo \"cleanup = 'echo agent >>{ran}'\" >.fm.toml")
    bench.teardown("--force")
    assert ran.read_text() == "up t1\ndown t1\n"


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 1)])
def test_at_a_terminal_the_commands_can_be_accepted_there_and_then(bench, answer, status):
    bench.track("echo \"setup = 'touch $HOME/ran'\" >.fm.toml")
    on_a_terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    script = f'echo {answer} | "$0" -c "$1" fm-spawn t1 app --harness=claude'
    result = bench.sandbox.run("sh", "-c", script, sys.executable, on_a_terminal)
    assert "setup: touch" in result.stdout
    assert (result.status, (bench.sandbox.root / "user/ran").exists()) == (status, status == 0)


@pytest.mark.agent(started=False)
def test_a_failing_cleanup_keeps_the_worktree_unless_forced(bench):
    bench.configure("[projects.app]\ncleanup = 'echo $((6*7)); exit 1'")
    bench.spawn()
    assert "42" in bench.refused()
    bench.teardown("--force")


def test_a_post_checkout_hook_that_is_a_setting_runs_as_git_would_run_it(bench, need):
    need("git-latest")
    bench.sandbox.install_program("git", f'#!/bin/sh\nexec {shutil.which("git-latest")} "$@"\n')
    bench.in_project(
        "git config hook.mine.event post-checkout; git config hook.mine.command 'echo >>ran setting'\n"
        "mkdir -p .git/hooks; cd .git/hooks; printf '#!/bin/sh\\necho >>ran file' >post-checkout\n"
        "chmod +x post-checkout"
    )
    by_git = bench.in_project("git worktree add -q --detach ../own; cat ../own/ran")
    bench.spawn()
    assert bench.sh("cat ran") == by_git
    assert [line.split()[0] for line in by_git.splitlines()] == ["setting", "file"]


def test_a_spawn_killed_before_any_file_was_written_leaves_no_rescue(bench):
    bench.intercept("worktree add", '$real "$@"; kill -9 $PPID; exit')
    assert bench.sandbox.run("fm-spawn", "t1", "app", "--harness=claude").status == -9
    bench.spawn()
    assert bench.sandbox.ok("fm-fleet", "rescued").stdout == "no rescues\n"


def test_a_launch_that_fails_says_that_it_has_numbered_its_task(sandbox, tmux):
    sandbox.spawn("a1")
    sandbox.ok("fm-control", "a1", "exit")
    sandbox.edit_record("a1", fm_index=None)
    prelude = """
        from controlplane.agents.shell import PaneShell
        def fail(shell):
            raise OSError(5, "Input/output error")
        PaneShell.clear_line = fail
    """
    done = sandbox.run(*patched(prelude, "fm-control", "a1", "relaunch", "--json")).json
    assert (done["ok"], done["changes"]) == (False, ["gave the task the number 1"])
