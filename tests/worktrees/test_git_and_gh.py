"""Old programs, strict settings and rewritten pull requests. An old git or gh is a wrapper."""

import shutil

import pytest

pytestmark = pytest.mark.agent(started=False)

LINES = "seq 20 >lines"
SQUASH = "git merge -q --squash fm/t1; git commit -qm Squash"


def pass_for(bench, version):
    """Have git give this version, and fail where one before 2.38 does."""
    bench.sandbox.install_program(
        "git",
        f'#!/bin/sh\ncase "$*" in version) exec echo "git version {version}";;\n'
        "*--write-tree*) exit 129;; esac\n"
        f'exec {shutil.which("git")} "$@"\n',
    )


@pytest.fixture
def rewritten(bench, github):
    """The pull request was rebased and then edited, so neither its history nor its files hold the work."""
    repository = github.host(bench.project)
    bench.origin = repository.path
    bench.spawn()
    bench.commit()
    bench.tip = bench.commit("more")
    bench.sh("git push -q origin HEAD")
    bench.pull = github.open_pull(repository, "fm/t1")
    bench.elsewhere(
        "git commit -q --allow-empty -m Other; git cherry-pick main..origin/fm/t1 >/dev/null\n"
        "echo reviewed >work; git commit -qam Review; git push -qf origin HEAD:fm/t1"
    )
    github.close(bench.pull)
    bench.sandbox.edit_record("t1", pr=bench.pull.url)
    return bench


def test_commits_whose_patches_a_merged_pull_request_has_go_and_keep_a_name(rewritten):
    rewritten.teardown()
    assert rewritten.tip in rewritten.rescued_commits()


def test_only_a_commit_whose_patch_it_lacks_refuses(rewritten):
    rewritten.commit("later")
    said = rewritten.refused()
    assert ("Add later" in said, "Add more" in said) == (True, False)


def test_a_merge_has_no_patch_to_match(rewritten):
    rewritten.sh("git merge -q --no-ff --no-commit $(git commit-tree -p main -m Side main^{tree})")
    rewritten.sh("echo smuggled >new; git add new; git commit -qm Join")
    assert "Join" in rewritten.refused()


def test_a_pull_request_whose_head_cannot_be_had_matches_nothing(rewritten):
    rewritten.sandbox.git(rewritten.origin, "update-ref", "-d", "refs/pull/1/head")
    assert "Add more" in rewritten.refused()


def test_a_gh_that_is_signed_out_is_named(rewritten):
    assert "gh auth login" in rewritten.refused(env={"GH_TOKEN": ""})


def test_a_gh_that_is_too_old_is_named(rewritten):
    sandbox = rewritten.sandbox
    real = (sandbox.bin / "gh").rename(sandbox.bin / "new-gh")
    sandbox.install_program("gh", f'#!/bin/sh\nexec {real} "$@" --json=fieldOfALaterRelease\n')
    assert "need gh 2.18 or later" in rewritten.refused()
    spawn = ("fm-spawn", "t2", sandbox.project, "--pr", "1", "--harness", "claude", "--json")
    assert sandbox.run(*spawn).json["error"]["code"] == "program_too_old"


def test_a_git_that_is_too_old_for_everything_is_named_before_any_change(bench):
    bench.spawn()
    pass_for(bench, "2.29.2")
    sandbox, before = bench.sandbox, bench.sandbox.stored()
    cause = "git 2.29.2 is too old to work on a task's worktree: that needs git 2.30 or later"
    assert cause in bench.refused("--force")
    assert cause in sandbox.run("fm-spawn", "t2", sandbox.project, "--harness", "claude").stderr
    assert cause in sandbox.run("fm-control", "t1", "land").stderr
    assert sandbox.stored() == before
    assert sandbox.ok("fm-fleet", "status", "--json").json["tasks"][0]["task"] == "t1"


def test_a_git_with_no_trial_merge_finds_a_squash_of_whole_files(bench):
    bench.spawn()
    bench.commit()
    pass_for(bench, "2.34.1")
    bench.track("echo other >other")
    bench.in_project(SQUASH)
    bench.sandbox.edit_record("t1", fm_unattended="0")
    assert bench.sandbox.ok("fm-control", "t1", "land", "--squash").stdout.startswith("already-landed ")
    bench.sandbox.edit_record("t1", fm_landed=None)
    bench.sh("chmod +x work; git commit -qam Mode")
    assert "Mode" in bench.refused()
    bench.sh("git reset -q --hard HEAD~")
    bench.teardown()


def test_a_git_with_no_trial_merge_still_merges_within_a_file_and_foresees_a_conflict(bench):
    bench.track(LINES)
    bench.spawn()
    bench.sh(f"{LINES}; echo last >>lines; git commit -qam Last")
    bench.track("echo first >lines; seq 20 >>lines")
    pass_for(bench, "2.34.1 (Apple Git-1)")
    assert bench.sandbox.ok("fm-control", "t1", "land", "--dry-run").stderr == ""
    bench.in_project(SQUASH)
    bench.sh("echo mine >first; git add first; git commit -qm Mine")
    bench.track("echo theirs >first")
    assert "conflict: first" in bench.sandbox.run("fm-control", "t1", "land").stderr
    bench.sh("git reset -q --hard HEAD~")
    bench.teardown()


def test_a_bare_project_works_where_git_takes_none_unless_it_is_named(bench, github, need):
    sandbox, bare = bench.sandbox, bench.sandbox.root / "bare.git"
    repository = github.host(bench.project)
    bench.in_project(f"git clone -q --bare {repository.url} {bare}")
    fork = github.fork(repository, "ann/app")
    bench.origin = fork.path
    bench.elsewhere("git commit -q --allow-empty -m Fork; git push -q origin HEAD:x")
    github.open_pull(repository, "x", fork)
    sandbox.ok("git", "config", "--global", "safe.bareRepository", "explicit")
    if not sandbox.run("git", "-C", bare, "remote").status:
        sandbox.install_program("git", f'#!/bin/sh\nexec {need("git-latest")} "$@"\n')
    assert "safe.bareRepository" in sandbox.run("git", "-C", bare, "remote").stderr
    sandbox.ok("fm-spawn", "t1", bare, "--pr", "1", "--harness", "claude", "--prompt", "Go.")
    bench.worktree = sandbox.worktree("t1")
    bench.commit()
    sandbox.ok("fm-control", "t1", "exit")
    sandbox.ok("fm-control", "t1", "land", "--squash")
    assert sandbox.ok("git", f"--git-dir={bare}", "show", "main:work").stdout == "work\n"
    bench.sh("echo unsaved >draft; git worktree lock .")
    bench.sh(sandbox.run("fm-teardown", "t1", "--force", "--json").json["error"]["next"])
    bench.teardown("--force")
    assert (bench.restore() / "draft").read_text() == "unsaved\n"
