"""Listing, restoring and pruning rescues, and keeping a whole clone."""

import json
import shutil

import pytest

from controlplane.worktrees import clones

pytestmark = pytest.mark.agent(started=False)


@pytest.fixture
def twice(bench):
    for name in ("first", "second"):
        bench.spawn()
        bench.commit(name)
        bench.teardown("--force")
    return bench


def test_rescues_of_one_id_stay_apart(twice):
    listed = twice.sandbox.ok("fm-fleet", "rescued").stdout
    assert [line.split()[0] for line in listed.splitlines()] == ["t1@1", "t1@2"]
    assert twice.sh("ls; git branch --show-current", twice.restore()).split() == ["README", "second", "fm/t1"]
    older = twice.sh("ls; git branch --show-current", twice.restore("t1@1"))
    assert older.split() == ["README", "first", "fm/t1-rescue-1"]


def test_a_restored_worktree_can_be_adopted(twice):
    twice.spawn("--worktree", twice.restore())
    assert "Add second" in twice.refused()


def test_pruning_takes_only_what_was_named(twice):
    before = twice.refs(), twice.sandbox.stored()
    assert (
        "refs/fm-rescue/t1/1/head"
        in twice.sandbox.ok("fm-fleet", "rescued", "--prune", "t1", "--dry-run").stdout
    )
    twice.sandbox.ok("fm-fleet", "restore", "t1", "--dry-run")
    assert (twice.refs(), twice.sandbox.stored()) == before
    twice.sandbox.ok("fm-fleet", "rescued", "--prune", "t1@1")
    assert "/t1/1/" not in twice.refs()
    assert (twice.restore() / "second").exists()
    twice.sandbox.ok("fm-fleet", "rescued", "--prune", "t1")
    assert twice.sandbox.ok("fm-fleet", "rescued").stdout == "no rescues\n"
    assert (twice.sandbox.home / "data/t1/brief.md").exists()


def test_a_restore_that_cannot_be_made_says_why(twice):
    def said(*arguments):
        result = twice.sandbox.run("fm-fleet", "restore", *arguments)
        assert result.status == 1
        return result.stderr

    assert "no rescue of ../t1" in said("../t1")
    assert "is in use" in said("t1", "--to", twice.project)
    manifest = twice.sandbox.home / "data/t1/rescues/2/rescue.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 2}))
    assert "has format 2" in said("t1")
    manifest.write_text("[]")
    assert "damaged" in said("t1")
    assert "t1@2 unusable" in twice.sandbox.ok("fm-fleet", "rescued").stdout
    shutil.rmtree(twice.project)
    assert "no longer has the commits" in said("t1@1")


def test_a_clone_is_tested_and_kept_whole(bench):
    bench.track("printf '.env\\ntarget/\\n' >.gitignore")
    bench.add_origin()
    clone, kept = bench.sandbox.root / "clone", bench.sandbox.root / "kept"
    bench.sandbox.ok("git", "clone", "-q", "--shared", bench.origin, clone)
    assert clones.unlanded(clone) == []
    bench.worktree = clone
    bench.commit()
    bench.sh("git switch -qc side origin/main; echo 1 >>README; git stash -q; mkdir target")
    bench.sh("echo n | tee new .env target/out")
    risks = clones.unlanded(clone)
    assert [risk.split(":")[0] for risk in risks] == ["untracked", "stash", "unpushed commits on main"]
    clones.rescue(clone, kept)
    for gone in (clone, bench.origin):
        shutil.rmtree(gone)
    assert bench.sh(
        "git fsck; git show main:work; git stash pop -q; tail -1 README; cat new .env", kept / "files"
    ).split()[-4:] == ["work", "1", "n", "n"]
    assert not (kept / "files/target").exists()


def test_a_linked_checkout_keeps_its_detached_commits(bench):
    bench.worktree, kept = bench.sandbox.root / "linked", bench.sandbox.root / "kept"
    bench.in_project(f"git worktree add -q --detach {bench.worktree}")
    assert clones.unlanded(bench.worktree) == []
    tip = bench.commit()
    bench.sh("echo n >new")
    assert clones.unlanded(bench.worktree) == ["untracked: new", "unpushed commits on HEAD: 1"]
    clones.rescue(bench.worktree, kept)
    assert tip in bench.rescued_commits()
    assert (kept / "files/new").exists()
