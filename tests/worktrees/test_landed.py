"""Commits go only when they have landed, and even then keep a name."""

import shutil

import pytest

from controlplane.worktrees import landed

pytestmark = pytest.mark.agent(started=False)

UNLANDED = "has work not on any remote and not landed."
SQUASH = "git merge -q --squash origin/fm/t1; git commit -qm Squash"
LANDINGS = {
    "squashed": SQUASH,
    "rebased": "git commit -q --allow-empty -m Other; git cherry-pick main..origin/fm/t1",
    "squashed, then edited": f"{SQUASH}; echo later >work; git commit -qam Later",
    "rebased, then deleted": "git commit -q --allow-empty -m Other; git cherry-pick main..origin/fm/t1\n"
    "git rm -q work; git commit -qm Later",
}


@pytest.fixture
def working(bench):
    bench.add_origin()
    bench.spawn()
    bench.commit()
    bench.tip = bench.commit("more")
    return bench


@pytest.mark.agent(started=True)
def test_an_untouched_worktree_goes_without_a_trace(bench):
    bench.spawn()
    assert "restore" not in bench.teardown().stderr
    assert bench.refs().split()[::2] == ["refs/heads/main"]
    assert not bench.worktree.exists()
    assert not list((bench.project / ".git").glob("worktrees/*"))


def test_an_untouched_worktree_from_a_remote_branch_needs_neither_remote_nor_rescue(bench):
    bench.add_origin()
    bench.elsewhere("git commit -q --allow-empty -m Theirs; git push -q origin HEAD:theirs")
    bench.in_project("git fetch -q")
    bench.spawn("--base", "theirs")
    shutil.rmtree(bench.origin)
    assert "restore" not in bench.teardown().stderr


@pytest.mark.agent(started=True)
@pytest.mark.quick
def test_unpushed_commits_refuse_and_are_listed(working):
    said = working.refused()
    assert UNLANDED in said
    assert "Add more" in said
    assert working.agent.untouched
    working.round_trip("--force")


@pytest.mark.parametrize("how", LANDINGS)
def test_work_that_landed_on_the_remote_goes_and_needs_no_rescue(working, how):
    working.sh("git push -q origin HEAD")
    working.elsewhere(f"{LANDINGS[how]}\ngit push -q origin main :fm/t1")
    working.teardown()
    assert not working.refs("refs/heads/fm", "refs/fm-rescue")


def test_pushed_work_has_landed_even_below_a_colleagues_commit(working):
    working.sh("git push -q origin HEAD:review")
    working.elsewhere("git switch -q review; git commit -q --allow-empty -m Fix; git push -q")
    working.teardown()
    assert working.tip in working.rescued_commits()


def test_a_commit_after_the_squash_refuses(working):
    working.sh("git push -q origin HEAD")
    working.elsewhere(f"{SQUASH}; git push -q origin main :fm/t1")
    working.sh("echo ' more' >more; git commit -qam Indent")
    assert "Indent" in working.refused()


def test_a_cached_remote_branch_is_no_proof(working):
    working.sh("git push -q origin HEAD")
    working.elsewhere("git push -q origin :fm/t1")
    assert UNLANDED in working.refused()
    shutil.rmtree(working.origin)
    assert "remote origin could not be asked" in working.refused()


def test_a_remote_that_hangs_is_given_up(working):
    working.sh("git config remote.origin.uploadpack 'sleep 600 #'")
    assert "did not answer" in working.refused(env={"FM_CONTROL_REMOTE_WAIT": "0.3"})


@pytest.mark.parametrize(
    "trick",
    [
        "git replace --graft main fm/t1~0 || git replace -f main fm/t1",
        "mkdir -p .git/info; echo $(git rev-parse main fm/t1) >.git/info/grafts",
        "echo theirs | tee work more; echo '* merge=ours' >.gitattributes; git add -A; git commit -qm Clash\n"
        "git config merge.ours.driver true; git config merge.default ours",
    ],
    ids=["replace ref", "graft", "merge driver"],
)
def test_git_cannot_be_made_to_pretend_that_work_landed(working, trick):
    working.in_project(f"git commit -q --allow-empty -m Next\n{trick}")
    assert UNLANDED in working.refused()


@pytest.fixture
def reviewed(bench, github):
    """The task's branch has a pull request."""
    repository = github.host(bench.project)
    bench.origin = repository.path
    bench.spawn()
    bench.commit()
    bench.sh("git push -q origin HEAD")
    bench.pull = github.open_pull(repository, "fm/t1")
    return bench


@pytest.mark.parametrize(
    ("state", "more", "passes"), [("MERGED", False, True), ("CLOSED", False, False), ("MERGED", True, False)]
)
def test_a_pull_request_proves_only_what_it_merged(reviewed, github, state, more, passes):
    github.close(reviewed.pull, state)
    if more:
        reviewed.commit("more")
    assert reviewed.sandbox.run("fm-teardown", "t1").status == (0 if passes else 1)


@pytest.mark.parametrize("recorded", [True, False])
def test_the_head_of_a_merged_pull_request_is_fetched(reviewed, github, recorded):
    reviewed.elsewhere("git switch -q fm/t1; echo fixed >work; git commit -qam Fix; git push -q")
    github.close(reviewed.pull)
    reviewed.sandbox.edit_record("t1", pr=reviewed.pull.url if recorded else None)
    reviewed.teardown()


def test_a_gh_that_hangs_proves_nothing(reviewed, github):
    github.close(reviewed.pull)
    with github.hung():
        assert "gh did not answer" in reviewed.refused(env={"FM_CONTROL_REMOTE_WAIT": "2"})


def test_local_only_wants_a_true_merge(working):
    working.sandbox.edit_record("t1", mode="local-only")
    working.in_project("git merge -q --squash fm/t1; git commit -qm Squash")
    assert "has work not yet merged into main and not on any remote." in working.refused()
    working.in_project("git merge -q fm/t1")
    assert "restore" not in working.teardown().stderr


def test_a_squash_lands_work_in_a_project_with_no_remote(bench):
    bench.spawn()
    tip = bench.commit()
    assert "commits not yet on main:" in bench.refused()
    bench.in_project("git merge -q --squash fm/t1; git commit -qm Squash")
    bench.teardown()
    assert tip not in bench.rescued_commits()


def test_work_lands_in_a_shallow_clone(bench):
    bench.track("echo old >old")
    bench.add_origin()
    shutil.rmtree(bench.project)
    bench.sandbox.ok("git", "clone", "-q", "--depth=1", f"file://{bench.origin}", bench.project)
    bench.spawn()
    bench.commit()
    assert UNLANDED in bench.refused()
    bench.sh("git push -q origin HEAD")
    bench.elsewhere(f"{SQUASH}; git push -q origin main :fm/t1")
    bench.teardown()


@pytest.mark.parametrize(
    "move",
    [
        "git switch -q --detach main",
        "git switch -q --detach; git branch -f fm/t1 main",
        "git update-ref refs/worktree/saved HEAD; git reset -q --hard main",
    ],
    ids=["branch only", "HEAD only", "per-worktree ref only"],
)
def test_every_ref_that_would_go_is_tested(working, move):
    working.sh(move)
    assert UNLANDED in working.refused()
    working.teardown("--force")
    assert working.tip in working.rescued_commits()


def test_commits_left_only_in_a_reflog_are_rescued(bench):
    bench.spawn()
    dropped = bench.commit()
    bench.sh("git reset -q --hard main; git switch -q --detach")
    stray = bench.commit("stray")
    bench.sh("git switch -q fm/t1")
    bench.teardown()
    assert {dropped, stray} <= set(bench.rescued_commits())


def test_a_stash_survives_and_is_mentioned(bench):
    bench.spawn()
    bench.sh("echo more >>README; git stash -q -m idea")
    assert "t1: idea" in bench.teardown().stderr
    assert "idea" in bench.in_project("git stash list")


def test_a_worktree_deleted_by_hand_still_guards_its_commits_and_index(working):
    working.sh("echo staged >new; git add new")
    working.sandbox.ok("fm-control", "t1", "exit")
    shutil.rmtree(working.worktree)
    assert UNLANDED in working.refused()
    working.in_project("git push -q origin fm/t1")
    working.teardown()
    assert "t1" not in working.in_project("git worktree list")
    assert (
        working.sh("git status --porcelain; git rev-parse HEAD", working.restore())
        == f"A  new\n{working.tip}"
    )


def test_a_branch_whose_worktree_was_pruned_is_rescued(working):
    working.sandbox.ok("fm-control", "t1", "exit")
    working.in_project(f"git worktree remove {working.worktree}")
    assert UNLANDED in working.refused()
    working.teardown("--force")
    assert working.sh("git branch --show-current; cat more", working.restore()).split() == ["fm/t1", "more"]


def test_the_summary_for_status_asks_no_remote(working):
    working.sh("echo n >new; git push -q origin HEAD~:refs/heads/fm/t1")
    shutil.rmtree(working.origin)
    assert landed.at_risk(working.sandbox.record("t1")) == landed.Risk(uncommitted=1, commits=1, ignored=[])


def test_work_in_the_remotes_default_branch_needs_no_rescue(working):
    working.sh("git push -q origin HEAD")
    working.elsewhere("git merge -q --no-ff origin/fm/t1; git push -q origin main :fm/t1")
    assert "restore" not in working.teardown().stderr
    assert not working.refs("refs/heads/fm", "refs/fm-rescue")


def test_a_merge_on_the_remote_does_not_excuse_a_dropped_commit(working):
    working.sh("git reset -q --hard HEAD~; git push -q origin HEAD:main")
    working.teardown()
    assert working.tip in working.rescued_commits()


def test_work_lands_in_a_default_branch_that_the_remote_has_renamed(working):
    working.sh("git push -q origin HEAD")
    working.elsewhere(f"{SQUASH}; git push -q origin main :fm/t1")
    working.sh("git branch -m main trunk", working.origin)
    working.teardown()
    assert not working.refs("refs/heads/fm", "refs/fm-rescue")


def test_local_only_work_with_no_default_branch_says_so(bench):
    bench.spawn()
    bench.commit()
    bench.in_project("git switch -q --detach; git branch -m main trunk")
    said = bench.refused()
    assert f"REFUSED: cannot determine default branch for {bench.project}; expected origin/HEAD" in said
    assert "Add work" in said
