"""A landing harms nothing around it: other branches, ignored files, and checkouts in unusual states."""

import pytest

from tests.core.helpers import control, refusal
from tests.worktrees.test_land import install_hook, land, refused
from tests.worktrees.test_land_safety import GIT, THEIRS, files_of, with_check

pytestmark = pytest.mark.agent(started=False)


def test_a_fetch_moves_no_local_branch_whatever_the_remote_maps(bench):
    """Bare repositories are often set up to fetch straight into their branches."""
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.in_project("git push -q origin main:main-next; git tag mine")
    bench.track("echo >unpushed")
    bench.in_project(
        "git branch main-next; git switch -q --detach; git config fetch.pruneTags true\n"
        "git config remote.origin.fetch '+refs/heads/*:refs/heads/*'"
    )
    land(bench)
    assert files_of(bench) == ["README", "unpushed", "work"]
    assert files_of(bench, "main-next") == ["README", "unpushed"]
    assert bench.in_project("git tag") == "mine"


@pytest.mark.parametrize("setting", ["pull.ff only", "pull.rebase true", "branch.main.rebase merges"])
def test_a_diverged_base_is_not_merged_where_git_pull_would_not(bench, setting):
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.track(f"echo >unpushed; git config {setting}")
    bench.elsewhere(THEIRS)
    bench.in_project("git fetch -q")
    assert refusal(bench.sandbox, "land", "--rebase", task="t1")["code"] == "base_diverged"
    bench.in_project("git rebase -q origin/main")
    land(bench, "--rebase")
    assert bench.in_project("git rev-list --merges main") == ""


def test_a_base_that_is_said_to_be_pushed_is_on_the_remote(bench):
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.sh("git config push.recurseSubmodules only")
    assert land(bench, "--push")["commit"] == bench.sandbox.git(bench.origin, "rev-parse", "main")


@pytest.mark.parametrize(
    ("mine", "theirs"), [("local/data", "local"), ("local", "local/new"), ("local/deep/data", "local/deep")]
)
def test_an_ignored_file_is_not_overwritten_by_a_file_or_a_folder(bench, mine, theirs):
    bench.track("echo /local >.gitignore")
    bench.spawn()
    bench.commit()
    bench.sh(f"mkdir -p $(dirname {mine}); echo precious >{mine}")
    bench.track(f"mkdir -p $(dirname {theirs}); echo theirs >{theirs}; git add -f {theirs}")
    assert refused(bench, "update")["code"] == "edits_in_the_way"


def test_an_ignored_file_is_kept_when_its_folder_becomes_a_file(bench):
    bench.track("echo '*.db' >.gitignore; mkdir store; echo >store/tracked")
    bench.spawn()
    bench.commit()
    bench.sh("echo precious >store/local.db")
    bench.track("git rm -qr store; echo file >store")
    assert refused(bench, "update")["details"] == ["store"]


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_an_edit_that_git_was_told_to_overlook_is_in_the_way_too(bench, flag):
    bench.spawn()
    bench.sh("echo more >>README; git commit -qam More")
    bench.in_project(f"git update-index {flag} README; printf 'a pro' >README")
    assert refused(bench, "land")["code"] == "edits_in_the_way"


def test_a_checkout_whose_branch_has_no_commit_yet_is_not_left_behind(bench):
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.in_project("git rm -qr .; git update-ref -d refs/heads/main")
    assert refused(bench, "land")["code"] == "target_busy"


def test_a_folder_that_became_a_link_is_committed(bench):
    bench.track("mkdir docs; echo >docs/page")
    bench.spawn()
    bench.sh("mv docs manual; ln -s manual docs")
    land(bench, "--commit")
    assert files_of(bench) == ["README", "docs", "manual/page"]


def test_a_hook_that_commits_again_leaves_the_task_on_its_branch(bench):
    bench.spawn()
    bench.commit()
    install_hook(
        bench, "post-commit", "test -e stamp || { echo >stamp; git add stamp; git commit -qm Stamp; }"
    )
    land(bench, "--squash")
    assert bench.sh("git status --short --branch") == "## fm/t1"
    assert files_of(bench) == ["README", "stamp", "work"]


def test_a_join_that_did_not_happen_takes_nothing_out_of_the_base(bench):
    bench.spawn()
    bench.commit()
    bench.track("echo theirs >theirs")
    bench.intercept("--no-edit", f"$real -C {bench.worktree} commit -q --allow-empty -m Meanwhile; exit 1")
    refusal(bench.sandbox, "land", "--squash", task="t1")
    assert files_of(bench) == ["README", "theirs"]


def test_landing_in_a_task_whose_own_landing_was_killed_moves_its_files_too(bench):
    bench.spawn()
    bench.commit()
    bench.sandbox.spawn("child", "--base=t1")
    bench.sh("echo >more; git add more; git commit -qm More", bench.sandbox.worktree("child"))
    install_hook(bench, "pre-commit", f"rm $0; {GIT}; kill -9 $ours; exit 1")
    assert bench.sandbox.run("fm-control", "t1", "land", "--squash").status == -9
    control(bench.sandbox, "land", task="child")
    land(bench, "--commit")
    assert files_of(bench) == ["README", "more", "work"]


def test_a_base_whose_upstream_has_another_name_is_fetched_and_pushed_as_git_would(bench):
    bench.add_origin()
    bench.in_project("git branch -qu origin/main; git branch -m trunk")
    bench.spawn("--base=trunk")
    bench.commit()
    bench.elsewhere(THEIRS)
    assert refusal(bench.sandbox, "land", "--push", task="t1")["code"] == "no_remote"
    bench.in_project("git config push.default upstream")
    commit = land(bench, "--push")["commit"]
    assert bench.sandbox.git(bench.origin, "show-ref") == f"{commit} refs/heads/main"
    assert files_of(bench, "trunk") == ["README", "theirs", "work"]


def test_a_base_that_only_branched_off_its_upstream_is_not_pushed_to_it(bench):
    bench.add_origin()
    bench.in_project("git branch -q --track feature origin/main; git config push.default upstream")
    bench.spawn("--base=feature")
    bench.commit()
    commit = land(bench, "--push")["commit"]
    assert bench.sandbox.git(bench.origin, "branch", "--contains", commit).split() == ["feature"]


def test_a_commit_that_was_dropped_from_the_base_does_not_come_back(bench):
    bench.track("echo >secret")
    bench.spawn()
    bench.commit()
    bench.in_project("git reset -q --hard HEAD^")
    assert refused(bench, "land")["code"] == "foreign_commits"
    control(bench.sandbox, "update", "--onto=main", task="t1")
    land(bench)
    assert bench.in_project("git log --format= --name-only main").split() == ["work", "README"]


def test_a_base_that_was_only_reworded_takes_the_work(bench):
    bench.track("echo >kept")
    bench.spawn()
    bench.commit()
    bench.in_project("git commit -q --amend -m Reworded")
    land(bench)
    assert files_of(bench) == ["README", "kept", "work"]


def test_a_check_that_passed_on_edits_in_a_submodule_is_run_again(bench):
    library = bench.sandbox.make_project(bench.sandbox.root / "library")
    bench.in_project("git config --global protocol.file.allow always")
    bench.track(f"git submodule -q add {library} lib")
    with_check(bench, "grep -q mended lib/README")
    bench.spawn("--no-fetch")
    bench.commit()
    bench.sh("echo mended >lib/README")
    control(bench.sandbox, "check", task="t1")
    bench.sh("git -C lib checkout -q README")
    assert refusal(bench.sandbox, "land", task="t1")["code"] == "check_failed"


@pytest.mark.parametrize("replacement", ["echo file >lib", "mkdir lib; echo vendored >lib/README"])
def test_a_submodule_that_is_checked_out_is_not_replaced_with_its_ignored_files(bench, replacement):
    library = bench.sandbox.make_project(bench.sandbox.root / "library")
    bench.sh("echo .env >.gitignore; git add .; git commit -qm Ignore", library)
    bench.in_project("git config --global protocol.file.allow always")
    bench.track(f"git submodule -q add {library} lib")
    bench.spawn("--no-fetch")
    bench.commit()
    bench.sh("git submodule -q update --init; echo hush >lib/.env")
    bench.track(f"git rm -q lib; {replacement}")
    for verb in ("update", "land"):
        assert refusal(bench.sandbox, verb, task="t1")["details"] == ["lib"]
    assert bench.sh("cat lib/.env; git status --porcelain") == "hush"
    bench.sh("git submodule -q deinit lib")
    assert control(bench.sandbox, "land", task="t1")["result"] == "landed"
