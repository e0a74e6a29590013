"""Landing works the result out first, and whatever refuses leaves nothing changed."""

import shlex

import pytest

from lab.doubles.chat import release
from tests.core.helpers import control, in_background, patched, refusal

pytestmark = pytest.mark.agent(started=False)


def land(bench, *options):
    return control(bench.sandbox, "land", *options, task="t1")


def refused(bench, *words):
    def state():
        # A trial leaves objects, and a merge that a hook refuses notes where it began.
        traces = (
            ".git/objects/",
            *(f".git/worktrees/t1/{name}" for name in ("ORIG_HEAD", "AUTO_MERGE", "index")),
        )
        files = {k: v for k, v in bench.files(bench.project).items() if not k.startswith(traces)}
        return bench.refs(), files, bench.state(bench.worktree), worktrees(bench)

    before = state()
    error = refusal(bench.sandbox, *words, task="t1")
    assert state() == before
    return error


def worktrees(bench):
    return bench.in_project("git worktree list").count("\n") + 1


@pytest.fixture
def diverged(bench):
    bench.spawn()
    bench.commit("one")
    bench.commit("two")
    bench.track("echo theirs >theirs")
    return bench


@pytest.mark.parametrize(
    ("options", "subjects"),
    [
        ([], ["Merge fm/t1 into main", "Prepare", "Start"]),
        (["--squash", "--message=All of it"], ["All of it", "Prepare", "Start"]),
        (["--rebase"], ["Add two", "Add one", "Prepare", "Start"]),
    ],
)
def test_the_work_arrives_and_a_plain_teardown_passes(diverged, options, subjects):
    bench, before = diverged, diverged.refs()
    assert land(bench, *options, "--dry-run")["steps"][-1].endswith("2 commit(s) into main")
    assert bench.refs() == before
    assert land(bench, *options)["commit"] == bench.in_project("git rev-parse main")
    assert bench.in_project("git log --first-parent --format=%s").splitlines() == subjects
    assert bench.in_project("cat one two theirs; git status --porcelain") == "one\ntwo\ntheirs"
    assert land(bench, *options)["result"] == "already-landed"
    bench.track("echo rewritten >one")
    bench.teardown()
    assert (bench.rescued_commits(), worktrees(bench)) == ([], 1)


def test_a_commit_after_the_landing_is_still_protected(diverged):
    land(diverged, "--squash")
    diverged.commit("three")
    diverged.refused()


@pytest.mark.parametrize("words", [["land"], ["land", "--rebase"], ["land", "--squash"], ["update"]])
def test_a_conflict_names_its_files_and_the_command_that_hands_it_back(bench, words):
    bench.spawn()
    bench.commit("shared")
    bench.track("echo other >shared")
    error = refused(bench, *words)
    assert (error["code"], error["details"]) == ("conflict", ["conflict: shared"])
    assert shlex.split(error["next"]) == ["fm-control", "t1", *words, "--hand-back"]


@pytest.mark.parametrize(
    ("here", "there", "code"),
    [
        ("echo x >new", "true", "uncommitted_work"),
        ("true", "echo mine >one", "edits_in_the_way"),
        ("true", "mkdir -p .git/info; echo one >>.git/info/exclude; echo mine >one", "edits_in_the_way"),
        ("true", "git bisect start -q 2>&1 || git bisect start; git checkout -q --detach", "target_busy"),
        ("true", "mkdir .git/hooks; echo exit 1 >.git/hooks/commit-msg; chmod +x .git/hooks/*", "git_failed"),
    ],
)
def test_what_is_in_the_way_refuses(diverged, here, there, code):
    diverged.sh(here)
    diverged.in_project(there)
    assert refused(diverged, "land")["code"] == code


def test_other_edits_in_the_checkout_stay_and_uncommitted_work_can_come_along(diverged):
    diverged.in_project("echo edit >>README; echo staged >staged; git add staged")
    diverged.sh("echo new >'new *'; rm two")
    assert land(diverged, "--commit", "--teardown")["teardown"]["task"] == "t1"
    assert diverged.in_project("git status --porcelain; cat 'new *'").split("\n") == [
        "M README",
        "A  staged",
        "new",
    ]
    assert not (diverged.project / "two").exists()
    assert not diverged.worktree.exists()


def test_a_branch_that_is_checked_out_nowhere_is_moved(diverged):
    main = diverged.in_project("git branch side; git rev-parse main")
    land(diverged, "--into=side")
    assert diverged.in_project("git show side:one; git rev-parse main").split() == ["one", main]
    diverged.teardown()


def test_the_projects_signing_is_honoured(diverged, need):
    if "unsupported value" in diverged.in_project("git -c gpg.format=ssh log -1 2>&1 || true"):
        pytest.skip("this git cannot sign with ssh")
    diverged.in_project(
        f"{need('ssh-keygen')} -q -t ed25519 -N '' -f ../key; git config gpg.format ssh\n"
        "git config user.signingkey $PWD/../key; git config commit.gpgsign true"
    )
    land(diverged, "--squash")
    assert "BEGIN SSH SIGNATURE" in diverged.in_project("git cat-file commit main")


def test_landings_at_once_all_arrive(sandbox, bench):
    tasks = ["a", "b", "c"]
    for task in tasks:
        sandbox.spawn(task)
        bench.sh(f"echo >{task}; git add .; git commit -qm {task}", sandbox.worktree(task))
    for landing in [in_background(sandbox, "fm-control", task, "land") for task in tasks]:
        assert landing.communicate(timeout=120)[0].startswith("landed ")
    assert bench.in_project("git ls-files; git status --porcelain").split() == ["README", *tasks]


def test_a_commit_that_reaches_the_base_meanwhile_is_kept(diverged):
    diverged.intercept("merge --quiet", f"$real -C {diverged.project} commit -q --allow-empty -m Late")
    land(diverged)
    assert diverged.in_project("git log --first-parent --format=%s -2").endswith("\nLate")


@pytest.mark.parametrize(
    ("step", "result"),
    [
        ("committing._commit", "landed"),
        ("moving.move", "landed"),
        ("stacks.hand_down", "already-landed"),
    ],
)
def test_a_killed_landing_is_finished_by_its_rerun(diverged, step, result):
    module, name = step.split(".")
    prelude = f"import os, controlplane.landing.{module} as m; m.{name} = lambda *_: os.kill(os.getpid(), 9)"
    assert diverged.sandbox.run(*patched(prelude, "fm-control", "t1", "land", "--squash")).status == -9
    assert diverged.sandbox.run("fm-teardown", "t1", "--dry-run").status == (result == "landed")
    assert land(diverged, "--squash")["result"] == result
    assert diverged.sh("git status --short --branch") == "## fm/t1"
    assert diverged.in_project("git rev-list --count main; git ls-files").split() == [
        *("3", "README", "one", "theirs", "two")
    ]


def test_a_rebase_that_would_drop_a_merge_commits_own_change_refuses(diverged):
    control(diverged.sandbox, "update", task="t1")
    diverged.sh("echo fix >>two; git commit -qa --amend --no-edit")
    diverged.track("echo later >later")
    error = refused(diverged, "land", "--rebase")
    assert (error["code"], error["details"]) == ("rebase_loses_work", ["two"])
    diverged.refused()


def install_hook(bench, name, script):
    bench.in_project(
        f"mkdir -p .git/hooks; echo '#!/bin/sh\n{script}' >.git/hooks/{name}; chmod +x .git/hooks/*"
    )


@pytest.mark.parametrize("signal", ["INT", "KILL"])
def test_a_command_that_is_stopped_during_the_commits_hook_spoils_no_commit(diverged, signal):
    diverged.sh("echo new >new")
    ours = "$(ps -o ppid= -p $PPID)"
    install_hook(diverged, "pre-commit", f"rm $0; kill -{signal} {ours}; sleep 1")
    assert diverged.sandbox.run("fm-control", "t1", "land", "--commit").status in (130, -9)
    land(diverged, "--commit", "--teardown")
    assert diverged.in_project("git log --format= --name-status --grep='Work on t1' --no-merges") == "A\tnew"


def test_a_hook_that_refuses_the_commit_leaves_the_index_as_it_was(diverged):
    diverged.sh("echo new >new; echo staged >one; git add one; echo edited >one")
    install_hook(diverged, "pre-commit", "exit 1")
    before = diverged.sh("git status --porcelain; git ls-files --stage")
    assert refusal(diverged.sandbox, "land", "--commit", task="t1")["code"] == "git_failed"
    assert diverged.sh("git status --porcelain; git ls-files --stage") == before


def test_hooks_run_in_the_worktree_with_what_is_installed_there(diverged):
    diverged.in_project("mkdir -p .git/info; echo tools/ >>.git/info/exclude")
    diverged.sh("mkdir tools; echo true >tools/lint")
    install_hook(diverged, "commit-msg", ". ./tools/lint")
    land(diverged, "--squash")
    assert diverged.in_project("git ls-files").split() == ["README", "one", "theirs", "two"]


@pytest.mark.parametrize(
    "hiding", ["git update-index --skip-worktree one; echo edit >one", "echo >new; git add new; rm new"]
)
def test_what_a_commit_would_not_take_is_not_sent_round_in_a_circle(diverged, hiding):
    diverged.sh(hiding)
    assert "by hand" in refused(diverged, "land", "--commit")["next"]


def test_submodules_follow_a_branch_that_moves(bench):
    library = bench.sandbox.make_project(bench.sandbox.root / "library")
    bench.in_project("git config --global protocol.file.allow always")
    bench.track(f"git submodule -q add {library} lib")
    bench.spawn("--no-fetch")
    bench.sh("git commit -q --allow-empty -m Newer", library)
    bench.track("git -C lib pull -q")
    control(bench.sandbox, "update", task="t1")
    assert bench.sh("git -C lib log -1 --format=%s; git status --porcelain") == "Newer"
    bench.sh("git commit -q --allow-empty -m Newest", library)
    bench.sh("git -C lib fetch -q; git -C lib checkout -q origin/main; git commit -qam Bump")
    land(bench)
    assert bench.in_project("git -C lib log -1 --format=%s; git status --porcelain") == "Newest"


def test_commits_that_diff_did_not_show_land_only_in_a_named_branch(bench):
    bench.in_project(
        "git switch -qc feature; git commit -q --allow-empty -m Half; git tag v; git switch -q main"
    )
    bench.spawn("--base=v")
    bench.commit()
    assert refused(bench, "land")["code"] == "foreign_commits"
    assert "come along" in land(bench, "--into=main")["warnings"][0]


def test_work_on_the_tasks_branch_is_not_called_landed_while_head_is_elsewhere(bench):
    bench.spawn()
    bench.commit()
    bench.sh("git checkout -q --detach HEAD~")
    assert refused(bench, "land")["code"] == "off_its_branch"


def test_what_the_check_writes_does_not_land_unseen(bench):
    bench.track("echo 'check = \"date >check.log\"' >.fm.toml")
    bench.in_project("fm-fleet accept")
    bench.spawn()
    bench.sh("echo new >new")
    assert refusal(bench.sandbox, "land", "--commit", task="t1")["details"] == ["check.log"]
    bench.sh("echo check.log >.gitignore")
    land(bench, "--commit", "--teardown")
    assert bench.in_project("git ls-files").split() == [".fm.toml", ".gitignore", "README", "new"]


def test_the_files_of_another_task_do_not_change_in_the_middle_of_its_turn(sandbox, bench, chat):
    parent = chat("p", "--prompt=hold")
    bench.spawn("--base=fm/p", "--harness=claude")
    bench.commit()
    assert refused(bench, "land")["next"].startswith("fm-control p wait")
    release(sandbox, parent)
    control(sandbox, "wait", task="p")
    land(bench)
    assert (sandbox.worktree("p") / "work").exists()


def test_a_turn_that_is_running_refuses(sandbox, bench, chat):
    agent = chat("t1", "--prompt=hold")
    bench.worktree = sandbox.worktree("t1")
    bench.commit()
    assert refused(bench, "land")["code"] == refused(bench, "update")["code"] == "agent_working"
    release(sandbox, agent)
    control(sandbox, "wait", task="t1")
    assert land(bench)["result"] == "landed"


def test_the_projects_check_runs_first_and_only_once_accepted(bench):
    bench.track("echo 'check = \"test -e passed\"' >.fm.toml")
    bench.spawn()
    bench.sh("echo 'check = \"true\"' >.fm.toml; git commit -qam Cheat")
    assert refused(bench, "land")["code"] == "not_accepted"
    bench.in_project("fm-fleet accept")
    assert refused(bench, "land")["code"] == "check_failed"
    bench.commit("passed")
    assert land(bench)["result"] == "landed"


def test_update_brings_in_what_a_colleague_has_pushed(bench):
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.elsewhere("echo theirs >theirs; git add .; git commit -qm Theirs; git push -q")
    results = [control(bench.sandbox, "update", task="t1")["result"] for _ in range(2)]
    assert results == ["updated", "up-to-date"]
    assert bench.sh("cat theirs work; git status --porcelain") == "theirs\nwork"
    assert bench.sandbox.ok("fm-control", "t1", "diff", "--name-only").stdout == "work\n"


def test_diff_is_all_of_the_tasks_work_and_changes_nothing(diverged):
    diverged.sh(
        "echo s >staged; git add staged; echo more >>README; printf 'n\\r\\n' >'new é'; echo >.DS_Store"
    )
    before = diverged.state(diverged.worktree), diverged.in_project("git count-objects")
    text = control(diverged.sandbox, "diff", task="t1")["diff"]
    assert [line for line in text.split("\n") if line[:1] == "+" and line[:3] != "+++"] == [
        *("+more", "+n\r", "+one", "+s", "+two")
    ]
    assert "5 files changed" in diverged.sandbox.ok("fm-control", "t1", "diff", "--stat").stdout
    assert (diverged.state(diverged.worktree), diverged.in_project("git count-objects")) == before
    diverged.in_project("git stash -q; git checkout -q main~1; fm-control t1 diff | git apply; test -e two")
