"""What lands is what was checked, and nothing is lost or damaged on the way."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.core.helpers import control, in_background, is_running, refusal
from tests.worktrees.test_land import install_hook, land, refused

pytestmark = pytest.mark.agent(started=False)

NOT_BOTH = "! { test -e x && test -e y; }"


def with_check(bench, command):
    bench.configure(f"[projects.app]\ncheck = '''{command}'''\n")


def files_of(bench, revision="main"):
    return bench.in_project(f"git ls-tree -r --name-only {revision}").split()


# Later work lands as later work.


@pytest.mark.parametrize("method", ["--merge", "--squash", "--rebase"])
@pytest.mark.parametrize("pushed", [False, True])
def test_taking_back_or_editing_landed_work_lands_too(bench, method, pushed):
    bench.add_origin()
    bench.spawn()
    bench.commit("gone")
    first = bench.commit("edited")
    bench.sh(f"test {pushed} = False || git push -q origin HEAD")
    bench.track("echo theirs >theirs")
    land(bench, method)
    bench.sh("git rm -q gone; git commit -qm Remove; echo again >edited; git commit -qam Edit")
    bench.refused()
    assert pushed <= (first in bench.sh("git rev-list HEAD"))
    assert land(bench, method, "--teardown")["result"] == "landed"
    assert bench.in_project("git ls-files; cat edited").split() == ["README", "edited", "theirs", "again"]
    assert bench.in_project("git log --format=%B").count("Add gone") == 1
    assert bench.rescued_commits() == []


def test_taking_back_what_somebody_else_squashed_is_neither_landed_nor_guessed_at(bench):
    bench.spawn()
    bench.track("echo before >before")
    bench.commit("gone")
    bench.in_project("git merge -q --squash fm/t1; git commit -qm Squash")
    bench.sh("git rm -q gone; git commit -qm Remove")
    assert "Remove" in bench.refused()
    assert refused(bench, "land", "--squash")["details"] == ["gone"]
    control(bench.sandbox, "update", task="t1")
    bench.sh("git rm -q gone; git commit -qm 'Remove again'")
    land(bench, "--squash", "--teardown")
    assert files_of(bench) == ["README", "before"]


def test_work_after_a_squash_on_the_forge_lands_as_later_work(bench):
    bench.spawn()
    bench.commit("gone")
    bench.in_project("git merge -q --squash fm/t1; git commit -qm Squash")
    bench.sandbox.edit_record("t1", pr="https://forge.invalid/o/r/pull/7")
    bench.sh("git rm -q gone; git commit -qm Remove")
    land(bench)
    assert bench.in_project("git log --format=%s; git ls-files").split() == [
        "Remove",
        "Squash",
        "Start",
        "README",
    ]


def test_a_landing_that_the_tasks_branch_was_never_told_of_still_counts(bench):
    """As a squash by release 0.1 has left it."""
    bench.spawn()
    tip = bench.commit("gone")
    squash = bench.in_project(
        "git merge -q --squash fm/t1 >/dev/null; git commit -qm Squash; git rev-parse @"
    )
    bench.sandbox.edit_record("t1", fm_landed=f"{tip}:{squash}:main")
    bench.sh("git rm -q gone; git commit -qm Remove")
    bench.refused()
    land(bench, "--squash", "--teardown")
    assert files_of(bench) == ["README"]


# The base's checkout.

LAYOUTS = {
    "bare": "git clone -q --bare app repo.git; git -C repo.git worktree add -q ../checkout main",
    "dot-bare": "git clone -q --bare app top/.bare; echo 'gitdir: .bare' >top/.git\n"
    "git -C top worktree add -q ../checkout main",
    "separate": "git clone -q --separate-git-dir=apart app checkout",
    "submodule": "git init -q top; git -C top -c protocol.file.allow=always submodule -q add ../app lib\n"
    "ln -s top/lib checkout",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_checkout_follows_its_branch_in_every_layout(bench, layout):
    bench.sh(LAYOUTS[layout], bench.sandbox.root)
    bench.project = (bench.sandbox.root / "checkout").resolve()
    bench.spawn(bench.project)
    bench.commit()
    bench.track("echo theirs >theirs")
    land(bench, "--squash", "--teardown")
    assert bench.in_project("cat work; git status --porcelain") == "work"


def test_a_checkout_that_cannot_be_found_refuses(bench):
    bench.spawn()
    bench.commit()
    bench.in_project("git worktree add -q ../away -b side; mv ../away ../unmounted")
    assert refused(bench, "land", "--into=side")["code"] == "target_busy"


def slow_checkout(bench, smudge):
    """A task with three files, the second of which passes through `smudge` on its way into the project."""
    bench.track("echo old >a; echo 'b filter=slow' >.gitattributes")
    bench.spawn()
    bench.sh("for name in a b c; do echo new >$name; done; git add .; git commit -qm Three")
    once = bench.sandbox.root / "once"
    once.write_text(f"rm {once}\n{smudge}\n")
    bench.sh(
        f"git config filter.slow.smudge 'test ! -e {once} || . {once}; cat'; git config filter.slow.clean cat"
    )
    bench.sh("git config filter.slow.required true")


GIT = "git=$PPID; ours=$(ps -o ppid= -p $git)"


@pytest.mark.parametrize(
    ("smudge", "status"),
    [
        ("exit 1", 1),
        (f"{GIT}; kill -INT $ours; sleep 5", 130),
        (f"{GIT}; kill -9 $git; exit", 1),
    ],
)
def test_a_checkout_that_fails_part_way_is_undone(bench, smudge, status):
    slow_checkout(bench, smudge)
    before = bench.state(bench.project)[1], bench.in_project("ls; cat a")
    result = bench.sandbox.run("fm-control", "t1", "land")
    assert (result.status, "Nothing was changed" in result.stderr) == (status, status != 130)
    assert (bench.state(bench.project)[1], bench.in_project("ls; cat a")) == before
    land(bench)
    assert bench.in_project("cat a b c; git status --porcelain").split() == ["new"] * 3


@pytest.mark.parametrize("smudge", [f"{GIT}; kill -9 $ours; sleep 1", f"{GIT}; kill -9 $ours $git; exit"])
def test_a_checkout_that_a_kill_cut_short_is_finished_by_the_rerun(bench, smudge):
    slow_checkout(bench, smudge)
    assert bench.sandbox.run("fm-control", "t1", "land").status == -9
    bench.in_project("echo mine >>README")
    land(bench)
    assert bench.in_project("cat a b c; git status --porcelain").split() == [*["new"] * 3, "M", "README"]


def test_a_persons_edit_to_a_half_moved_checkout_is_kept(bench):
    slow_checkout(bench, f"{GIT}; kill -9 $ours $git; exit")
    bench.sandbox.run("fm-control", "t1", "land")
    bench.in_project("echo mine >a")
    assert refusal(bench.sandbox, "land", task="t1")["details"] == ["a"]
    assert bench.in_project("cat a") == "mine"


def test_a_full_disk_leaves_the_checkout_as_it_was(bench, namespaces):
    disk = bench.sandbox.root / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", disk]).returncode:
        pytest.skip("cannot mount a file system")
    try:
        bench.in_project(f"git worktree add -q -b side {disk}/side")
        bench.spawn()
        bench.sh("echo new >README; head -c 900000 /dev/urandom >big; git add .; git commit -qm Big")
        assert refusal(bench.sandbox, "land", "--into=side", task="t1")["code"] == "git_failed"
        assert bench.sh("cat README; git status --porcelain", disk / "side") == "a project"
    finally:
        subprocess.run(["umount", "--lazy", disk])


@pytest.mark.parametrize(
    ("meanwhile", "code"),
    [
        ("GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD", "target_busy"),
        ("echo mine >work", "edits_in_the_way"),
        ("git -C $OLDPWD commit -q --allow-empty -m Unchecked", "task_moved"),
    ],
)
def test_what_happens_while_the_check_runs_is_seen(bench, meanwhile, code):
    with_check(bench, f"cd $FM_PROJECT; {meanwhile}")
    bench.spawn()
    bench.commit()
    before = bench.in_project("git rev-parse main")
    assert refusal(bench.sandbox, "land", task="t1")["code"] == code
    assert bench.in_project("git rev-parse main HEAD").split() == [before] * 2


def test_a_switch_during_the_check_moves_the_branch_and_not_the_checkout(bench):
    with_check(bench, "git -C $FM_PROJECT switch -qc other")
    bench.spawn()
    bench.commit()
    land(bench)
    assert (files_of(bench), files_of(bench, "HEAD")) == (["README", "work"], ["README"])


# The check.


@pytest.mark.parametrize("method", ["--merge", "--squash", "--rebase"])
def test_two_tasks_that_pass_alone_do_not_break_the_base_together(bench, method):
    with_check(bench, NOT_BOTH)
    bench.spawn()
    bench.commit("y")
    bench.track("echo x >x")
    assert refusal(bench.sandbox, "land", method, task="t1")["code"] == "check_failed"
    assert (files_of(bench), files_of(bench, "fm/t1")) == (["README", "x"], ["README", "x", "y"])
    bench.sh("git mv y z; git commit -qm Mend")
    land(bench, method)
    assert files_of(bench) == ["README", "x", "z"]
    assert "Prepare" in bench.in_project("git log --first-parent --format=%s")


def test_a_base_that_moves_during_the_check_is_joined_and_checked_again(bench):
    add_x = "cd $FM_PROJECT; test -e x || { echo >x; git add x; git commit -qm X; }"
    with_check(bench, f"{NOT_BOTH} && ({add_x})")
    bench.spawn()
    bench.commit("y")
    assert refusal(bench.sandbox, "land", task="t1")["code"] == "check_failed"
    assert files_of(bench) == ["README", "x"]


@pytest.mark.parametrize("method", ["--merge", "--squash", "--rebase"])
def test_a_commit_that_is_taken_off_the_base_during_the_check_stays_off(bench, method):
    with_check(bench, "cd $FM_PROJECT; test ! -e mistake || git reset -q --hard HEAD~")
    bench.spawn()
    bench.commit()
    bench.track("echo >mistake")
    land(bench, method)
    assert bench.in_project("git log --format= --name-only").split() == ["work", "README"]


def test_files_that_a_refusing_hook_has_changed_are_reported(bench):
    bench.spawn()
    bench.sh("echo new >new")
    install_hook(bench, "pre-commit", "echo formatted >new; exit 1")
    assert "which changed files" in bench.sandbox.run("fm-control", "t1", "land", "--commit").stderr


def test_the_step_that_a_failed_check_names_takes_uncommitted_work(bench):
    with_check(bench, "false")
    bench.spawn()
    bench.sh("echo new >new")
    assert "land --commit --hand-back" in refusal(bench.sandbox, "check", task="t1")["next"]


def test_what_a_hook_changes_is_checked_too(bench):
    with_check(bench, NOT_BOTH)
    bench.spawn()
    bench.commit("y")
    install_hook(bench, "pre-commit", "echo >x; git add x")
    assert refusal(bench.sandbox, "land", "--squash", task="t1")["code"] == "check_failed"
    assert (files_of(bench), bench.sh("git status --short --branch")) == (["README"], "## fm/t1")


def test_a_check_is_shown_kept_and_not_run_again_on_the_same_files(bench):
    runs = bench.sandbox.root / "runs"
    with_check(bench, f"echo ran | tee -a {runs}; test -e new")
    bench.spawn()
    failed = bench.sandbox.run("fm-control", "t1", "check")
    assert (failed.status, failed.stderr.split("\n")[0]) == (1, "ran")
    bench.sh("echo new >new")
    log = control(bench.sandbox, "check", task="t1")["log"]
    land(bench, "--commit", "--squash")
    assert (runs.read_text(), bench.sh(f"cat {log}")) == ("ran\nran\n", "ran")
    assert bench.in_project("git log -1 --format=%s") == "Work on t1."


@pytest.mark.parametrize("ending", ["timeout", "INT", "KILL"])
def test_a_check_that_is_cut_short_leaves_no_process(bench, ending):
    pids, sandbox = bench.sandbox.root / "pids", bench.sandbox
    with_check(bench, f"trap '' TERM; setsid sleep 300 & echo $! $$ >{pids}; wait")
    bench.spawn()
    sandbox.env["FM_CONTROL_CHECK_WAIT"] = "1" if ending == "timeout" else "60"
    command = in_background(sandbox, "fm-control", "t1", "check")
    started = sandbox.eventually(lambda: pids.exists() and pids.read_text().split())
    if ending != "timeout":
        sandbox.ok("kill", f"-{ending}", str(command.pid))
    command.communicate(timeout=60)
    assert command.returncode != 0
    sandbox.eventually(lambda: not any(is_running(int(pid)) for pid in started))


# Hooks and settings.


def test_a_hook_that_reinstalls_packages_touches_only_its_own_checkout(bench):
    bench.track("echo node_modules/ >.gitignore; mkdir node_modules; echo mine >node_modules/kept")
    bench.spawn()
    bench.commit()
    bench.track("echo theirs >theirs")
    install_hook(bench, "post-merge", "rm -rf node_modules/*; mkdir -p node_modules; echo >node_modules/new")
    control(bench.sandbox, "update", task="t1")
    assert (bench.in_project("ls node_modules"), bench.sh("ls node_modules")) == ("kept", "new")


def test_hooks_under_a_relative_ignored_path_are_run(bench):
    bench.in_project("mkdir -p .husky/_; echo '*' >.husky/_/.gitignore; git config core.hooksPath .husky/_")
    bench.in_project("echo 'echo no; exit 1' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit")
    bench.spawn()
    bench.sh("echo new >new")
    assert refused(bench, "land", "--commit")["details"] == ["no"]


def test_hooks_that_are_settings_run_when_landing_and_never_when_looking(bench, need):
    bench.sandbox.install_program("git", f'#!/bin/sh\nexec {need("git-latest")} "$@"\n')
    bench.spawn()
    bench.sh("echo new >new")
    for event in ("post-index-change", "reference-transaction", "commit-msg"):
        bench.sh(f"git config hook.{event}-log.event {event}")
        bench.sh(f"git config hook.{event}-log.command 'echo {event} >>{bench.sandbox.root}/ran; :'")
    bench.sandbox.ok("fm-control", "t1", "diff")
    assert not (bench.sandbox.root / "ran").exists()
    land(bench, "--commit")
    assert "commit-msg" in (bench.sandbox.root / "ran").read_text()


@pytest.mark.parametrize("how", ["true", "git add -A", "hook"])
def test_a_file_that_was_copied_in_is_not_work(bench, how):
    bench.in_project("echo secret >.env")
    bench.configure('[projects.app]\ncopy = [".env"]\nsetup = "echo made >made; echo more >>README"\n')
    bench.spawn("--no-fetch")
    bench.sh("echo new >new; echo edited >>.env")
    if how == "hook":
        install_hook(bench, "pre-commit", "git add --ignore-errors -A -- . \\:!README")
    else:
        bench.sh(how)
    assert bench.sandbox.ok("fm-control", "t1", "diff", "--name-only").stdout == "new\n"
    land(bench, "--commit", "--squash")
    assert bench.in_project("git log --format= --name-only").split() == ["new", "README"]


def test_a_copied_file_that_the_agent_committed_does_not_land(bench):
    bench.in_project("echo secret >.env")
    bench.configure('[projects.app]\ncopy = [".env"]\n')
    bench.spawn("--no-fetch")
    bench.sh("echo new >new; git add -A; git commit -qm All")
    assert refused(bench, "land", "--squash")["details"] == [".env"]
    bench.sh("git rm -q --cached .env; git commit -qm Oops")
    assert refused(bench, "land")["code"] == "private_file"
    land(bench, "--squash")
    assert files_of(bench) == ["README", "new"]


def test_a_copied_file_that_a_merge_commit_took_in_does_not_land(bench):
    bench.in_project("echo secret >.env")
    bench.configure('[projects.app]\ncopy = [".env"]\n')
    bench.spawn("--no-fetch")
    bench.commit()
    bench.in_project("git commit -q --allow-empty -m Theirs")
    bench.sh("git merge -q --no-commit main; git add -A; git commit -qm Merge")
    bench.in_project("git commit -q --allow-empty -m Again")
    bench.sh("git merge -q --no-commit main; git rm -q --cached .env; git commit -qm Merge")
    assert refused(bench, "land")["details"] == [".env"]


def test_a_rebase_moves_no_other_branch_and_keeps_each_commit_as_written(bench):
    bench.spawn()
    bench.commit("one")
    bench.sh("git branch backup; git config rebase.updateRefs true; git config rebase.autoSquash true")
    bench.sh(
        "echo >two; git add two; git commit -q --author='A B <a@example.invalid>' -m 'fixup! Add one' -m '#1'"
    )
    bench.track("echo theirs >theirs")
    shown = "git log -2 --format='%an %ad %B'"
    before = bench.sh(f"git rev-parse backup; {shown}")
    land(bench, "--rebase")
    assert bench.in_project(f"git rev-parse backup; {shown}") == before


@pytest.mark.parametrize("setting", ["merge.ff no", "merge.ff 0", "branch.main.mergeOptions --no-ff"])
def test_a_setting_against_fast_forwards_is_honoured(bench, setting):
    bench.spawn()
    bench.commit()
    bench.sh(f"git config {setting}")
    land(bench)
    assert bench.in_project("git log -1 --format=%s") == "Merge fm/t1 into main"


def test_a_setting_against_merge_commits_is_honoured(bench):
    bench.spawn()
    bench.commit()
    bench.track("echo theirs >theirs; git config merge.ff only")
    assert refused(bench, "land")["code"] == refused(bench, "update")["code"] == "not_fast_forward"
    land(bench, "--rebase")
    assert bench.in_project("git rev-list --merges --all") == ""


def test_a_signing_keys_passphrase_is_asked_for_at_a_terminal(bench, need):
    if "unsupported value" in bench.in_project("git -c gpg.format=ssh log -1 2>&1 || true"):
        pytest.skip("this git cannot sign with ssh")
    bench.spawn()
    bench.commit()
    bench.in_project(
        f"{need('ssh-keygen')} -q -t ed25519 -N open-sesame -f ../key; git config gpg.format ssh\n"
        "git config user.signingkey $PWD/../key; git config commit.gpgsign true"
    )
    ours, theirs = pty.openpty()
    argv = [shutil.which("fm-control", path=bench.sandbox.env["PATH"]), "t1", "land", "--squash"]
    with subprocess.Popen(argv, env=bench.sandbox.env, preexec_fn=lambda: os.login_tty(theirs)) as command:
        os.close(theirs)
        shown = b""
        while b"passphrase" not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, b"open-sesame\n")
        assert command.wait(60) == 0
    os.close(ours)
    assert "BEGIN SSH SIGNATURE" in bench.in_project("git cat-file commit main")


# Remotes.

THEIRS = "echo theirs >theirs; git add .; git commit -qm Theirs; git push -q"


@pytest.mark.parametrize("here", ["true", "echo >unpushed; git add .; git commit -qm Unpushed"])
def test_work_lands_on_what_a_colleague_has_pushed(bench, here):
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.in_project(here)
    bench.elsewhere(THEIRS)
    land(bench)
    assert bench.in_project("git push -q origin main; cat theirs work; git status -s") == "theirs\nwork"


def test_offline_it_says_so_and_goes_on(bench):
    bench.add_origin()
    bench.spawn()
    bench.commit()
    shutil.rmtree(bench.origin)
    assert "could not fetch" in land(bench)["warnings"][0]
    assert files_of(bench) == ["README", "work"]


def test_a_remote_with_a_relative_url_is_reached(bench):
    bench.add_origin()
    bench.in_project("git remote set-url origin ../origin.git")
    bench.spawn()
    bench.commit()
    bench.elsewhere(THEIRS)
    assert land(bench, "--push")["warnings"] == []
    bench.commit("more")
    bench.in_project("git push -q origin fm/t1; git update-ref -d refs/remotes/origin/fm/t1")
    bench.teardown()


def test_a_push_that_finds_the_remote_moved_joins_and_checks_again(bench):
    bench.add_origin()
    bench.elsewhere("echo theirs >theirs; git add .; git commit -qm Theirs")
    with_check(bench, f"ls >{bench.sandbox.root}/checked; git -C {bench.sandbox.root}/colleague push -q")
    bench.spawn()
    bench.commit()
    bench.sh("git tag -a private -m Private; git config push.followTags true")
    commit = land(bench, "--push", "--squash")["commit"]
    assert bench.sandbox.git(bench.origin, "show-ref") == f"{commit} refs/heads/main"
    assert (
        (bench.sandbox.root / "checked").read_text().split()
        == files_of(bench)
        == ["README", "theirs", "work"]
    )


def test_a_protected_branch_leaves_the_local_base_and_names_a_pull_request(bench):
    bench.add_origin()
    bench.configure("[projects.app]\npush = true\n")
    bench.sh("mkdir -p hooks; echo 'exit 1' >hooks/pre-receive; chmod +x hooks/*", bench.origin)
    bench.spawn()
    bench.commit()
    assert refusal(bench.sandbox, "land", task="t1")["next"] == "fm-control t1 land --pr"
    assert files_of(bench) == ["README"]
    assert land(bench, "--no-push")["pushed"] is False
    (bench.origin / "hooks/pre-receive").unlink()
    assert land(bench)["commit"] == bench.sandbox.git(bench.origin, "rev-parse", "main")


# diff.


def test_diff_and_commit_reach_outside_a_sparse_cone(bench):
    bench.track("mkdir in out; echo >in/a; echo >out/b")
    bench.in_project("git sparse-checkout init --cone; git sparse-checkout set in")
    bench.spawn("--no-fetch")
    bench.sh("mkdir -p out; echo new >out/new")
    assert bench.sandbox.ok("fm-control", "t1", "diff", "--name-only").stdout == "out/new\n"
    land(bench, "--commit")
    assert files_of(bench) == ["README", "in/a", "out/b", "out/new"]


def test_diff_shows_a_new_repository_and_takes_paths_and_another_task(bench):
    bench.spawn()
    bench.sandbox.make_project(bench.worktree / "nested")
    bench.sh("git init -q empty; echo same >same; ln -s same link")
    bench.sandbox.spawn("t2")
    bench.sh("echo same >same; echo other >other", bench.sandbox.worktree("t2"))

    def names(*words):
        return bench.sandbox.ok("fm-control", "t1", "diff", "--name-only", *words).stdout.split()

    assert names() == ["empty", "link", "nested", "same"]
    assert names("--", "same", "l*") == ["link", "same"]
    assert names("--against=t2") == ["empty", "link", "nested", "other"]


@pytest.mark.parametrize(
    ("meanwhile", "files"),
    [
        ("echo mine >late; git add late", ["late"]),
        ("echo mine >late; git add late; echo mine >theirs", ["late", "theirs"]),
        ("echo mine >README; echo mine >theirs", ["README", "theirs"]),
    ],
)
def test_what_is_written_once_git_merge_has_begun_is_not_lost(bench, meanwhile, files):
    bench.spawn()
    bench.commit()
    bench.track("echo theirs >theirs")
    # git moves ORIG_HEAD when it has read the index, and before it tries a strategy.
    hook = bench.sandbox.project / ".git/hooks/reference-transaction"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f'#!/bin/sh\nif grep -q ORIG_HEAD && [ "$1" = committed ]; then {meanwhile}; fi\n')
    hook.chmod(0o755)
    error = bench.sandbox.run("fm-control", "t1", "land", "--json").json["error"]
    assert (error["code"], sorted(error["details"])) == ("uncommitted_work", files)
    assert [(bench.worktree / name).read_text() for name in files] == ["mine\n"] * len(files)


def test_the_merge_with_the_base_runs_the_hooks_of_a_merge(bench):
    bench.spawn()
    bench.commit()
    bench.track("echo theirs >theirs")
    for name in ("pre-commit", "pre-merge-commit", "commit-msg", "post-merge"):
        install_hook(bench, name, f"test -e theirs && echo {name} >>{bench.sandbox.root}/ran")
    bench.sandbox.ok("fm-control", "t1", "update")
    assert (bench.sandbox.root / "ran").read_text().split() == [
        "pre-merge-commit",
        "commit-msg",
        "post-merge",
    ]


def test_a_merge_hook_that_reformats_and_refuses_is_heard_and_its_change_is_told(bench):
    bench.spawn()
    bench.commit()
    bench.track("echo theirs >theirs")
    install_hook(bench, "pre-merge-commit", "echo more >>README; echo reformatted README; exit 1")
    done = bench.sandbox.run("fm-control", "t1", "land", "--json").json
    assert (done["error"]["details"][0], done["error"]["mendable"]) == ("reformatted README", True)
    assert done["changes"]


def test_a_merge_whose_files_cannot_be_written_speaks_of_no_conflict(bench):
    bench.spawn()
    bench.commit()
    bench.track("echo theirs >theirs")
    bench.in_project("git config filter.bad.smudge false; git config filter.bad.clean cat")
    bench.in_project("git config filter.bad.required true; mkdir -p .git/info")
    bench.in_project("echo 'theirs filter=bad' >.git/info/attributes")
    error = bench.sandbox.run("fm-control", "t1", "update", "--json").json["error"]
    said = " ".join(error["details"])
    assert ("filter" in said, "conflict" in said, "mendable" in error) == (True, False, False)
    assert bench.sh("git status --porcelain") == ""
